"""This module explains a node whose new driver has failed, halts its pool, and works out the rollback."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from .._common.data import Json
from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._fleet.pod_conditions import NODE_NOT_READY
from .._operands.base.placement import POLICY_POOL
from .node_state import NodeUpgradeState
from .record import SKIP_LABEL, Purpose, UpgradeState


def upgrade_failure(node: NodeUpgradeState) -> Condition:
    if node.record.failed_in_state == UpgradeState.VALIDATE:
        component, pods = "validator", node.validators
    else:
        component, pods = "driver", node.driver_pods
    unready = next((pod for pod in pods if not pod.is_ready), None)
    if node.manifest.is_not_ready:
        cause = replace(NODE_NOT_READY, remediation="")
    elif unready:
        diagnosis = node.pod_lister.diagnose(unready)
        cause = replace(diagnosis, message=f"{diagnosis.message} Its pod is {diagnosis.pod}.")
    else:
        cause = Condition.stalled(Reason.UPGRADE_FAILED, "", "" if pods else "it has no pod.")
    return replace(
        cause.on_node(node.name),
        reason=Reason.UPGRADE_FAILED,
        message=f"its {component} has failed: {cause.message}".strip(),
        remediation=f"{cause.remediation} {recovery_advice(node)}".strip(),
        progress=Progress.STALLED,
    )


def module_in_use_message(node: NodeUpgradeState) -> str:
    jobs = truncate_list(node.jobs_holding_module, 10)
    return f"NVIDIA's driver manager keeps failing. It cannot unload the old driver while that is used by {jobs}."


def recovery_advice(node: NodeUpgradeState) -> str:
    if patch := node.rollback_patch(node.record.previous):
        if node.pool == POLICY_POOL:
            settings = describe_patch(patch, "driver.{} to {}")
        else:
            settings = f"{describe_patch(patch, '{} to {}')} in NVIDIADriver {node.pool}"
        advice = f"set {settings} and run again, which is what upgrade_rollback=true does"
    elif node.record.purpose == Purpose.UPGRADE:
        advice = "undo the last change to the driver's settings or pools, and run again"
    else:
        advice = "repair the host, and run again"
    return f"To recover, {advice}. To go on without this node, label it {SKIP_LABEL}=true."


def describe_patch(patch: Json, template: str) -> str:
    """Describe each field of the patch with `template`, which takes its name and its value."""
    values = {name: str(value).lower() if isinstance(value, bool) else value for name, value in patch.items()}
    return " and ".join(template.format(name, value) for name, value in values.items())


def rollback_patches(nodes: Sequence[NodeUpgradeState]) -> dict[str, Json]:
    """Return, for each pool with a failed node, the edit of its spec that restores what most of its nodes ran."""
    patches = {}
    for pool, failed in {node.pool: node for node in nodes if node.halts_its_pool}.items():
        if failed.rollback_patch(failed.record.previous):
            earlier = (node.record.previous or node.settings for node in nodes if node.pool == pool)
            counts = Counter(tuple(patch.items()) for patch in map(failed.rollback_patch, earlier) if patch)
            patches[pool] = dict(counts.most_common(1)[0][0])
    return patches


def halted_pools(nodes: Sequence[NodeUpgradeState]) -> dict[str, Condition]:
    failed = defaultdict(list)
    for node in nodes:
        if node.halts_its_pool:
            failed[node.pool].append(node.name)
    return {
        pool: Condition.stalled(Reason.UPGRADE_HALTED, "", f"held back until {truncate_list(names)} has recovered.")
        for pool, names in failed.items()
    }


def halted_nodes(queue: Sequence[NodeUpgradeState], nodes: Sequence[NodeUpgradeState]) -> list[Condition]:
    """Return a condition for each queued node that a failure keeps from starting."""
    # A failed node that needs another upgrade may yet recover.
    halts = halted_pools([node for node in nodes if not node.needs_upgrade])
    return [halts[node.pool].on_node(node.name) for node in queue if node.pool in halts]
