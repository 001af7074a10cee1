"""This module keeps watch on the nodes that have got a rollout's driver and are in service."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._fleet.node_labels import SKIP_LABEL
from ..._fleet.pod_conditions import has_failed
from ..._k8s.views import Pod
from ..failure import describe_failure
from ..node_state import VALIDATION_SECONDS, NodeUpgradeState
from ..record import UpgradeState

_COMPONENTS = ("node", "host", "driver", "device plugin", "validator")


class _Fault(NamedTuple):
    node: NodeUpgradeState
    component: str
    # A node that is NotReady, or a fault of the host, has no pod to blame.
    pod: Pod | None
    # Otherwise it is only not ready, and may be starting again.
    has_failed: bool


@dataclass
class FleetHealth:
    # The change is blamed for these. Each is about one node.
    failures: list[Condition] = field(default_factory=list)
    # The change may be to blame for the trouble of these nodes, which time will tell.
    unhealthy: list[NodeUpgradeState] = field(default_factory=list)
    # No node may start while this is set.
    wait: Condition | None = None


def check_upgraded_nodes(
    nodes: Sequence[NodeUpgradeState], deployed_at: datetime, known_sick: Collection[str], now: datetime
) -> FleetHealth:
    """`deployed_at` is the time from which the rollout's driver could reach nodes."""
    serving = [
        node
        for node in nodes
        if node.is_watched and not (node.is_in_progress or node.is_skipped or node.name in known_sick)
    ]
    changed = [node for node in serving if not node.needs_upgrade and node.has_driver_since(deployed_at)]
    # A node that has joined is expected to take a while.
    faults = [
        fault for fault in _faults_of(changed, now) if _was_upgraded(fault.node) or (fault.pod and fault.has_failed)
    ]
    health = FleetHealth()
    if not faults:
        return health

    changed_names = {node.name for node in changed}
    untouched = [node for node in serving if node.name not in changed_names]
    untouched_faults = _faults_of(untouched, now)
    for component in _COMPONENTS:
        ours = [fault for fault in faults if fault.component == component]
        # A node with a fault has no peers, so a sample has them all, and a sound node if there is any.
        theirs = sum(fault.component == component for fault in untouched_faults)
        if ours and untouched and theirs == len(untouched):
            health.wait = health.wait or _wait_for_repair(ours)
        # Counting keeps one broken old node from hiding a driver that fails everywhere.
        elif len(ours) > theirs:
            health.failures += [_as_failure(fault) for fault in ours if fault.has_failed]
            if unsettled := [fault for fault in ours if not fault.has_failed]:
                health.unhealthy += [fault.node for fault in unsettled]
                health.wait = _wait_for_outcome(unsettled)
    return health


def quarantine_failure(node: NodeUpgradeState, now: datetime) -> Condition:
    """Describe a node that has got the change, and has been quarantined since."""
    fault = _fault_of(node, now)
    if fault and fault.pod and fault.has_failed:
        return _as_failure(fault)
    description = node.quarantine.description if node.quarantine else "quarantined."
    return Condition.stalled(Reason.UPGRADE_FAILED, "", f"after the change, it was {description}").on_node(node.name)


def is_healthy(node: NodeUpgradeState) -> bool:
    """Return whether the node serves with the wanted driver."""
    if node.is_in_progress or node.needs_upgrade or not node.has_ready_driver:
        return False
    return not node.expects_validator or any(pod.is_ready for pod in node.pod_lister.validator_pods(node.name))


def _was_upgraded(node: NodeUpgradeState) -> bool:
    return node.state == UpgradeState.DONE


def _faults_of(nodes: Sequence[NodeUpgradeState], now: datetime) -> list[_Fault]:
    """A node that another tool is taking down says nothing about its driver."""
    faults = (_fault_of(node, now) for node in nodes)
    return [fault for fault in faults if fault and not fault.node.pod_lister.passed_over(fault.node.name)]


def _fault_of(node: NodeUpgradeState, now: datetime) -> _Fault | None:
    startup_timeout = timedelta(seconds=node.startup_timeout)
    # A driver can hang the whole machine.
    if node.manifest.is_not_ready:
        return _Fault(node, "node", None, now - (node.manifest.condition("Ready").changed_at or now) > startup_timeout)
    if node.host_problem:
        return _Fault(node, "host", None, not node.host_problem.is_retryable)
    driver = next(iter(node.driver_pods), None)
    if driver and not driver.is_ready:
        has_timed_out = now - _readiness_changed_at(driver) > startup_timeout
        return _Fault(node, "driver", driver, has_failed(driver, counts_restarts=True) or has_timed_out)
    validators = node.pod_lister.validator_pods(node.name)
    validator = next((pod for pod in validators if not pod.is_ready), None)
    if validator is None:
        return None
    # While a node starts up, its validator fails until the toolkit is ready. Only time tells that from a fault.
    unready_at = _readiness_changed_at(validator)
    driver_ready_at = _readiness_changed_at(driver) if driver else unready_at
    is_starting_up = unready_at < driver_ready_at or not _was_upgraded(node)
    has_timed_out = now - max(driver_ready_at, unready_at) > timedelta(seconds=VALIDATION_SECONDS)
    if node.pod_lister.awaited_plugin(validator):
        return _Fault(node, "device plugin", validator, has_timed_out)
    is_crashing = has_failed(validator, counts_restarts=False) and not is_starting_up
    return _Fault(node, "validator", validator, is_crashing or has_timed_out)


def _readiness_changed_at(pod: Pod) -> datetime:
    return pod.condition("Ready").changed_at or pod.created_at


def _as_failure(fault: _Fault) -> Condition:
    component, pods = (fault.component, [fault.pod]) if fault.pod else ("machine", [])
    failure = describe_failure(fault.node, component, pods)
    if fault.component == "host" and (problem := fault.node.host_problem):
        failure = replace(failure, message=f"its host has a fault: {problem.message}", remediation=problem.remediation)
    return failure.with_prefix("after its upgrade," if _was_upgraded(fault.node) else "with the new driver,")


def _wait_for_outcome(faults: Sequence[_Fault]) -> Condition:
    message = f"waiting for {_describe(faults)}, which was upgraded and is no longer ready."
    remediation = f"If the driver is not the cause, label that node {SKIP_LABEL}=true to go on."
    return Condition.waiting(Reason.UPGRADED_NODE_UNHEALTHY, "", message, remediation)


def _wait_for_repair(faults: Sequence[_Fault]) -> Condition:
    return Condition.uncertain(
        Reason.UPGRADED_NODE_UNHEALTHY,
        "",
        f"{_describe(faults)} is not ready, and all untouched nodes have the same fault. The new driver is not the "
        "cause, but no node could finish its upgrade.",
        f"Repair that, or label the upgraded nodes {SKIP_LABEL}=true to go on.",
    )


def _describe(faults: Sequence[_Fault]) -> str:
    names = truncate_list([fault.node.name for fault in faults])
    return f"the {faults[0].component} of {names}" if faults[0].pod else f"the node {names}"
