"""Add each report of _host_report to what the run knows about that host.

The result has the fields of Host in `_rollout/hosts/reports.py`. It stays plain data, because loading that model would
slow down every task on every host.
"""

from __future__ import annotations

from ..module_utils._common.data import Json

_PLAN_FIELDS = ("pending", "disrupts", "version", "previous", "was_ready", "consent_refusals", "advice")
_TWO_SCHEDULERS = "it runs both a kubelet and slurmd, and only one can be drained. Choose with upgrade_scheduler."


def located(name: str, given: Json, wish: Json, report: Json, now: float) -> Json:
    """Return the fields of Location in `_rollout/quarantine/locations.py`."""
    location = {
        "name": name,
        "schedulers": [given["scheduler"]],
        "node_name": given["node_name"],
        "is_reachable": bool(wish["is_reachable"]),
        "driver_version": str(wish.get("driver_version", "")),
    }
    if "hostname" not in report:
        return location
    location |= {"hostname": report["hostname"], "rollouts": (report["progress"] or {}).get("rollouts", [])}
    if "slurm" in report:
        location |= {"slurm": {**report["slurm"], "at": now}, "slurm_name": report["node_name"]}
    return location | {"schedulers": report["schedulers"] or location["schedulers"]}


def enrolled(name: str, position: int, report: Json, role_result: Json) -> Json:
    """Return what stays the same for the whole run."""
    return {
        "name": name,
        "position": position,
        "scheduler": report["scheduler"],
        "node_name": report["node_name"],
        "refusals": [_TWO_SCHEDULERS] if len(report["schedulers"]) > 1 else [],
        "role_plan": {field: role_result[field] for field in _PLAN_FIELDS if field in role_result} or None,
        "marker_at_start": report["marker"],
    }


def left_out(name: str, quarantine: Json) -> Json:
    """To the rollout, a quarantined host has been out of reach for long, so it gets no order."""
    return {"name": name, "unreachable_since": 1, **quarantine}


def with_report(host: Json, order: Json, report: Json, now: float) -> Json:
    if report.get("unreachable") or report.get("failed"):
        since = (host.get("unreachable_since") or now) if report.get("unreachable") else None
        error = report.get("msg") or ""
        return host | {"error": error, "unreachable_since": since, "looked_at": now, "is_inspection_stale": True}
    if report["boot_id"] != host.get("boot_id"):
        host = host | {"is_inspection_stale": True}
    host = host | {field: report[field] for field in ("boot_id", "progress", "marker")}
    host |= {"unreachable_since": None, "error": "", "slurm_error": report.get("slurm_error", "")}
    if "slurm" in report:
        host["slurm"] = {**report["slurm"], "at": now}
        if host["node_name"] not in report["slurm"]["nodes"]:
            host["slurm_error"] = f"it does not know the node {host['node_name']}."
    if "inspection" in report:
        host |= {"inspection": report["inspection"], "looked_at": now, "is_inspection_stale": False}
    if report.get("check"):
        host["outcome"] = {"order_id": order["id"], **report["check"]}
    return host


def may_begin_step(host: Json, order: Json, report: Json) -> bool:
    """This is the last look before a step. The order was given on what the host had reported a round earlier."""
    if report.get("unreachable") or report["was_order_skipped"]:
        return False
    if order.get("boot_id", report["boot_id"]) != report["boot_id"]:
        return False
    if order.get("needs_idle_gpus") and report["inspection"]["gpu_jobs"]:
        return False
    if host["scheduler"] != "slurm":
        return True
    node = report["slurm"]["nodes"].get(host["node_name"])
    return bool(node and node["is_out_of_service"] and not node["is_busy"])


def order_after_step(order: Json, outcome: Json) -> Json:
    """The host is inspected after each step. Its marker goes once its driver has been changed."""
    is_driver_done = "marker" in order and outcome["status"] == "done"
    return {"inspect": True, "is_rebooting": order["step"] == "reboot", **({"marker": None} if is_driver_done else {})}
