"""This module finds what would make a run on hosts fail, before it changes anything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason, RefusedError
from ..._values.upgrade_plan import SavedPlan
from ..gpu_rollout.request import RolloutRequest
from .forecast import plan_identity
from .observer import HostFleet, has_mig_manager
from .reports import Host
from .state import HostState
from .work import HostStep


def host_refusals(nodes: Sequence[HostState]) -> list[Condition]:
    return [
        Condition.failed(Reason.HOST_REFUSED, "", message).on_node(node.name)
        for node in nodes
        if node.host
        for message in (
            *_mig_refusals(node, node.host),
            *(_refusals_of_due_host(node, node.host) if node.is_due else ()),
        )
    ]


def _refusals_of_due_host(node: HostState, host: Host) -> Iterator[str]:
    yield from host.refusals
    if host.slurm and host.slurm_node is None:
        yield f"Slurm has no node {host.node_name}. Set upgrade_node_name for this host."
    elif host.slurm_error:
        yield f"Slurm does not answer: {host.slurm_error}"
    if host.is_controller and HostStep.REBOOT in node.steps:
        yield "it runs this playbook, and is never rebooted. Leave it out, or run the playbook elsewhere."
    if host.scheduler != "none":
        return
    # No drain will stop these processes.
    if host.role_plan and host.role_plan.consent_refusals:
        yield from host.role_plan.consent_refusals
    elif not (node.work.is_driver or host.allows_disruption) and (jobs := host.inspection.gpu_jobs):
        yield (
            f"its GPUs are used by {truncate_list(jobs)}, and no scheduler can drain it. Wait for that work to finish, "
            "or set hosts_allow_disruption=true."
        )


def _mig_refusals(node: HostState, host: Host) -> Iterator[str]:
    if not node.work.mig_config:
        return
    if has_mig_manager(node) and not isinstance(node.work.mig_config, str):
        yield "its MIG manager takes only the name of a layout. Add yours to migManager.config, and give its name."
    elif not has_mig_manager(node) and host.inspection.gpus and not host.inspection.has_driver:
        yield "it has neither a driver of its own nor a MIG manager, so nothing could apply the MIG layout."


def refuse_selector_without_labels(request: RolloutRequest, nodes: Sequence[HostState]) -> None:
    outside = [node.name for node in nodes if node.host and not node.is_in_kubernetes]
    options = {
        "upgrade_node_selector": request.node_selector,
        "upgrade_topology_key": request.overrides and request.overrides.topology_key,
    }
    for name in (name for name, value in options.items() if value and outside):
        message = f"it goes by the labels of Kubernetes nodes, and {truncate_list(outside)} is none."
        raise RefusedError.because(Reason.INVALID_INPUT, name, message, "Choose hosts with --limit or hosts_pattern.")


def refuse_foreign_plan(plan: SavedPlan | None, fleet: HostFleet, nodes: Sequence[HostState]) -> None:
    if plan and plan_identity(fleet, nodes) != {"policy_uid": plan.policy_uid, "spec_checksum": plan.spec_checksum}:
        message = "The plan was made for other work, or for another cluster, than this run has."
        raise RefusedError.because(Reason.PLAN_MISMATCH, "", message, "Preview again, and approve that plan.")


def refuse_forgotten_checks(fleet: HostFleet, request: RolloutRequest) -> None:
    """A rollout stores only the names of its checks, because a command may hold a secret."""
    for rollout in fleet.continued_rollouts(request).values():
        if rollout.spec.host_checks and not fleet.work.has_chosen_checks:
            message = f"{rollout.key} was begun with the checks {truncate_list(rollout.spec.host_checks)}."
            remediation = "Give them again, or give [] to go on without any."
            raise RefusedError.because(Reason.INVALID_INPUT, "upgrade_health_checks", message, remediation)


def refuse_passing_over_all(fleet: HostFleet, request: RolloutRequest, nodes: Sequence[HostState]) -> None:
    """Such a run may be a new request, or the end of the earlier one. Neither a second reboot nor none is safe."""
    if fleet.work.is_driver or not request.asks_for_upgrade:
        return
    has_work = any(node.is_upgrading or not node.is_done for node in nodes if node.host)
    left = [node.name for node in nodes if node.host is None and (node.is_due or node.is_upgrading)]
    if left and not has_work:
        message = f"These hosts have had this work, in a rollout that has not ended on {truncate_list(left)}."
        remediation = "Include that, or run with upgrade_state=aborted to have the work done again afterwards."
        raise RefusedError.because(Reason.HOST_NOT_IN_RUN, "", message, remediation)
