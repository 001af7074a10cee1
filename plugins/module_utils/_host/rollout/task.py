"""This module implements _host_report: it carries out the bookkeeping of a rollout's order, and reports on the host."""

from __future__ import annotations

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from .. import systemd
from ..base import HostError, Json, read_text
from ..facts import hostname
from . import health_check, progress, slurm
from .inspection import SLURMD, inspect


def run_host_report(module: AnsibleModule) -> Json:
    params = module.params
    order: Json = params["order"]
    report: Json = {
        "changed": False,
        "hostname": hostname(),
        "boot_id": read_text(Path("/proc/sys/kernel/random/boot_id")),
    }
    report["schedulers"] = _running_schedulers() if params["scheduler"] == "auto" else [params["scheduler"]]
    scheduler = report["scheduler"] = next(iter(report["schedulers"]), "none")

    if scheduler == "none":
        report["maintenance_path"] = str(progress.find_unfinished_maintenance() or "")
    path = Path(params["progress_path"] or progress.progress_path())
    stored = progress.read(path) if scheduler != "kubernetes" else None
    # Another run may have paused the rollout since the order was given. The next order takes that into account.
    report["was_order_skipped"] = "progress" in order and stored != order["expected_progress"]
    if report["was_order_skipped"]:
        order = {"inspect": order.get("inspect")}
    node_name, nodes = params["node_name"], {}
    if scheduler == "slurm":
        try:
            node_name = node_name or slurm.own_node_name()
            cluster = params["slurm_cluster"] or slurm.cluster_name()
            if awaited := order.get("awaited_nodes"):
                slurm.wait_for_a_node(awaited, order["wait_seconds"])
            nodes = slurm.read_nodes(
                [node_name, *order.get("survey", [])], with_quarantined=order.get("lists_quarantined", False)
            )
            report["slurm"] = {"cluster": cluster, "nodes": nodes}
        except HostError as error:
            # Slurm's controller may only be restarting, so the rollout waits for it.
            report |= {"slurm_error": str(error), "was_order_skipped": True}
            order = {"inspect": order.get("inspect")}

    # A node is drained only while its progress says so, which is how a later run knows to resume it.
    if order.get("resume") and node_name in nodes:
        slurm.resume(node_name, nodes[node_name])
    if "progress" in order:
        progress.write(path, order["progress"])
        stored, report["changed"] = progress.read(path), True
    if order.get("drain") and node_name in nodes:
        slurm.drain(node_name, nodes[node_name], order["drain"])
    if nodes and (order.get("drain") or order.get("resume")):
        nodes.update(slurm.read_nodes([node_name]))
    if "marker" in order:
        progress.write(progress.UPGRADE_MARKER, order["marker"])
        report["changed"] = True

    report |= {
        "node_name": node_name or report["hostname"],
        "progress": stored,
        "marker": progress.read(progress.UPGRADE_MARKER),
    }
    if order.get("inspect"):
        report["inspection"] = inspect(params["nvml_binding"], is_in_slurm=scheduler == "slurm")
    if check := order.get("check"):
        report["check"] = health_check.poll(order["id"], check["command"], check["seconds"])
    return report


def _running_schedulers() -> list[str]:
    *kubelets, slurmd = (unit.is_running or unit.is_enabled for unit in systemd.units(*systemd.KUBELETS, SLURMD))
    return [name for name, runs in (("kubernetes", any(kubelets)), ("slurm", slurmd)) if runs]
