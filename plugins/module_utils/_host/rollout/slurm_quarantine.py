"""This module implements _slurm_quarantine on a host of the Slurm cluster, which need not be the sick one."""

from __future__ import annotations

from ansible.module_utils.basic import AnsibleModule

from ..base import HostError, Json
from . import health_check, progress, slurm
from .inspection import inspect


def run_slurm_quarantine(module: AnsibleModule) -> Json:
    order: Json = module.params["order"]
    if check := order.get("check"):
        return {"changed": False, "check": health_check.poll(order["id"], check["command"], check["seconds"])}
    nodes = slurm.read_nodes(order["nodes"])
    if unknown := [name for name in order["nodes"] if name not in nodes]:
        raise HostError(f"Slurm has no node {', '.join(unknown)}. Nothing was changed.")
    report: Json = {"changed": False, "nodes": nodes}
    if order.get("inspect"):
        report["inspection"] = inspect(module.params["nvml_binding"], is_in_slurm=True)
    if wanted := order.get("quarantine"):
        report["quarantined"] = [
            name
            for name, node in nodes.items()
            if slurm.quarantine(name, node, wanted["by"], wanted["reason"], dry_run=module.check_mode)
        ]
    if order.get("requeue") and not module.check_mode:
        # The nodes are read again, since a job may have started just before the drain.
        jobs = {job["id"]: job for node in slurm.read_nodes(order["nodes"]).values() for job in node["jobs"]}
        report["requeues"] = [{**job, "refusal": slurm.requeue(number)} for number, job in jobs.items()]
    if (checked := order.get("release")) and not module.check_mode:
        # The order has the quarantine as it was before the checks, which say nothing about a later one.
        ((name, node),) = nodes.items()
        report["has_newer_quarantine"] = node["quarantine"] not in (None, checked)
        if not report["has_newer_quarantine"]:
            _forget_unfinished_work()
            slurm.release(name, node)
    return report


def _forget_unfinished_work() -> None:
    """The host may have been quarantined in mid-upgrade, and a later run must not take that up again."""
    path = progress.progress_path()
    if (stored := progress.read(path)) and stored.get("node"):
        progress.write(path, {**stored, "node": None})
