"""This module diagnoses the hosts that are no Kubernetes nodes, from their own facts and from Slurm."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..._engine.conditions import Condition, Reason
from ..._fleet.quarantine import Quarantine
from ..._rollout.hosts.reports import SlurmNode
from ..nodes import NodeFacts
from .hosts import HostFacts, with_next_step, worst_problem
from .states import Diagnosis, Link

_RESUME = "Resume it with scontrol when that is dealt with."


@dataclass(frozen=True)
class Scheduling:
    """This says what gives a host its jobs."""

    # This is empty if it is not known.
    scheduler: str = ""
    slurm: SlurmNode | None = None
    slurm_error: str = ""


def read_scheduling(reports: Mapping[str, Any]) -> dict[str, Scheduling]:
    """Read the results of _host_report. Slurm also tells the others about a host that could not be reached."""
    nodes = {
        name: node for report in reports.values() for name, node in report.get("slurm", {}).get("nodes", {}).items()
    }
    found = {}
    for name, report in reports.items():
        own_nodes = report.get("slurm", {}).get("nodes", {})
        node = (
            own_nodes.get(report["node_name"])
            if "scheduler" in report
            else nodes.get(name) or nodes.get(name.partition(".")[0])
        )
        scheduler = report.get("scheduler", "slurm" if node else "")
        found[name] = Scheduling(
            scheduler, SlurmNode.model_validate(node) if node else None, report.get("slurm_error", "")
        )
    return found


def describe_host(name: str, host: HostFacts | None, scheduling: Scheduling) -> NodeFacts:
    unknown = dict.fromkeys(("address", "pool", "clique", "upgrade_state", "os", "kernel"), "")
    return NodeFacts(
        name=name,
        product=host.product if host else "",
        gpus=host.gpus if host else 0,
        allocatable=host.working_gpus or 0 if host else 0,
        driver=host.loaded_driver if host else "",
        ready=host is not None,
        cordoned=bool(scheduling.slurm and scheduling.slurm.is_out_of_service),
        **unknown,
    )


def diagnose_host(host: HostFacts | None, scheduling: Scheduling) -> Diagnosis | None:
    condition = _host_condition(host, scheduling)
    if condition is None:
        return None
    return Diagnosis(condition, is_down=condition.reason == Reason.GPU_FAULT and not (host and host.can_compute))


def _host_condition(host: HostFacts | None, scheduling: Scheduling) -> Condition | None:
    slurm = _slurm_condition(scheduling)
    is_quarantined = slurm is not None and slurm.reason == Reason.QUARANTINED
    if host is None and is_quarantined:
        # It may well be switched off for its repair.
        return slurm
    if host is None:
        message = f"Ansible could not read it. {slurm.message if slurm else ''}".strip()
        return Condition.stalled(Reason.HOST_UNREACHABLE, Link.HOST, message, "See its error in the playbook's output.")
    fault = with_next_step(worst_problem(host.problems)) if host.problems else None
    if fault and fault.reason != Reason.GPU_FAULT and not host.can_compute:
        fault = replace(fault, reason=Reason.HOST_NOT_READY)
    if slurm and fault:
        # Whoever has taken the node out of service decides its state, and the fault may be why.
        is_ours = scheduling.slurm is not None and scheduling.slurm.is_our_drain
        remediation = slurm.remediation if is_ours or is_quarantined else fault.remediation
        return replace(slurm, message=f"{slurm.message} On the host: {fault.message}", remediation=remediation)
    return slurm or fault


def _slurm_condition(scheduling: Scheduling) -> Condition | None:
    node = scheduling.slurm
    if scheduling.slurm_error:
        return Condition.stalled(Reason.SLURM_ERROR, Link.SLURM, scheduling.slurm_error, "Check Slurm's controller.")
    if node is None:
        missing = Condition.stalled(Reason.NOT_FOUND, Link.SLURM, "Slurm has no such node.", "Set upgrade_node_name.")
        return missing if scheduling.scheduler == "slurm" else None
    if node.quarantine:
        return Quarantine(**node.quarantine.model_dump()).condition.about(Link.SLURM)
    message = f"Slurm has it as {node.state}" + (
        f", with the reason: {node.reason.removesuffix('.')}." if node.reason else "."
    )
    if node.is_our_drain:
        # Our reason reads like "gpufleet: upgrade", or "gpufleet: upgrade failed".
        _, playbook, *rest = node.reason.split()
        if rest[:1] == ["failed"]:
            return Condition.stalled(
                Reason.UPGRADE_FAILED, Link.SLURM, message, f"Fix the cause, and run the {playbook} playbook again."
            )
        return Condition.waiting(
            Reason.UPGRADE_IN_PROGRESS, Link.SLURM, message, f"Wait, or finish with the {playbook} playbook."
        )
    if node.is_down:
        return Condition.stalled(Reason.SLURM_DOWN, Link.SLURM, message, f"Check slurmd on the host. {_RESUME}")
    return Condition.stalled(Reason.SLURM_DRAINED, Link.SLURM, message, _RESUME) if node.is_out_of_service else None
