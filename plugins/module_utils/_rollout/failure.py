"""This module explains a node whose new driver has failed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .._common.data import Json
from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._fleet.node_labels import SKIP_LABEL
from .._fleet.pod_conditions import NODE_NOT_READY
from .._k8s.views import Pod
from .._operands.base.placement import POLICY_POOL
from .node_state import NodeUpgradeState
from .record import Purpose, UpgradeState


def upgrade_failure(node: NodeUpgradeState) -> Condition:
    cause = failure_cause(node)
    return replace(cause, remediation=f"{cause.remediation} {node.recovery_advice or recovery_advice(node)}".strip())


def failure_cause(node: NodeUpgradeState) -> Condition:
    if failure := node.record.health_failure:
        message, remediation, pod = (str(failure.get(field, "")) for field in ("message", "remediation", "pod"))
        return replace(Condition.stalled(Reason.UPGRADE_FAILED, "", message, remediation).on_node(node.name), pod=pod)
    if node.record.failed_in_state == UpgradeState.VALIDATE:
        return describe_failure(node, "validator", node.validators)
    return describe_failure(node, "driver", node.driver_pods)


def blame(node: NodeUpgradeState, component: str, unready: Pod) -> tuple[str, Condition]:
    """Return the component that keeps this one's pod from being ready, and why."""
    if cause := node.pod_lister.awaited_plugin(unready):
        return "device plugin", cause
    return component, node.pod_lister.diagnose(unready)


def describe_failure(node: NodeUpgradeState, component: str, pods: Sequence[Pod]) -> Condition:
    unready = next((pod for pod in pods if not pod.is_ready), None)
    if node.manifest.is_not_ready:
        cause = replace(NODE_NOT_READY, remediation="")
    elif unready:
        component, cause = blame(node, component, unready)
        if cause.pod:
            cause = replace(cause, message=f"{cause.message} Its pod is {cause.pod}.")
    else:
        cause = Condition.stalled(Reason.UPGRADE_FAILED, "", "" if pods else "it has no pod.")
    return replace(
        cause.on_node(node.name),
        reason=Reason.UPGRADE_FAILED,
        message=f"its {component} has failed: {cause.message}".strip(),
        progress=Progress.STALLED,
    )


def module_in_use_message(node: NodeUpgradeState) -> str:
    jobs = truncate_list(node.jobs_holding_module, 10)
    return f"NVIDIA's driver manager keeps failing. It cannot unload the old driver while that is used by {jobs}."


def recovery_advice(node: NodeUpgradeState) -> str:
    if patch := node.rollback_patch:
        if node.pool == POLICY_POOL:
            settings = _describe_patch(patch, "driver.{} to {}")
        else:
            settings = f"{_describe_patch(patch, '{} to {}')} in NVIDIADriver {node.pool}"
        advice = f"undo the change (set {settings}) and run again"
    elif node.record.purpose == Purpose.UPGRADE:
        advice = "undo the last change to the driver's settings or pools, and run again"
    else:
        advice = "repair the host, and run again"
    if node.has_given_up_slot:
        return f"To recover, {advice}."
    return f"To recover, {advice}. To go on without this node, label it {SKIP_LABEL}=true."


def _describe_patch(patch: Json, template: str) -> str:
    """Describe each field of the patch with `template`, which takes its name and its value."""
    values = {name: str(value).lower() if isinstance(value, bool) else value for name, value in patch.items()}
    return " and ".join(template.format(name, value) for name, value in values.items())
