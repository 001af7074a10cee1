"""This module keeps a rollout's list of failures, and decides which of them halt it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from ..._api.driver import UpgradePolicy
from ..._api.rollout import GpuRolloutStatus, NodeFailure, NodeReference
from ..._common.secrets import redact
from ..._common.text import truncate_list
from ..._common.times import timestamp
from ..._engine.conditions import Condition, Progress, Reason
from ..failure import failure_cause
from ..node_state import NodeUpgradeState
from ..record import UpgradeState
from .lifecycle import Target
from .rollout import HOST_ACTIONS, Rollout
from .watch import is_healthy, quarantine_failure

_VANISHED_IN_UPGRADE = "it left the cluster in mid-upgrade, before its driver had validated."
_VANISHED_UNHEALTHY = "after its upgrade, it stopped being ready and then left the cluster."
# A large fleet loses under 1% of its nodes a day with no change at all, which must not halt a long rollout.
SUCCESSES_PER_AUTOMATIC_QUARANTINE = 20


class FailureLog:
    """A failure outlives its node, and the run that saw it."""

    def __init__(self, rollout: Rollout, target: Target, nodes: Mapping[str, NodeUpgradeState], now: datetime) -> None:
        """Start from the stored failures that still count. `nodes` has the nodes of all pools."""
        self._rollout = rollout
        self._target = target
        self._nodes = nodes
        self._now = now
        own = [failure for failure in rollout.status.failures if not failure.is_of_other_pool]
        self.by_node = {failure.node: failure for failure in own if not self._is_over(failure)}
        self._ended = {failure.node for failure in own} - self.by_node.keys()

    def written_to(self, rollout: Rollout) -> Rollout:
        """Accepting a failure does not accept the same node's next one."""
        accepted = [name for name in rollout.spec.accepted_failures if name not in self._ended]
        return rollout.with_status(failures=list(self.by_node.values())).with_spec(accepted_failures=accepted)

    def add_vanished_nodes(self) -> None:
        """An autoscaler may replace a broken node before anybody sees it fail."""
        status = self._rollout.status
        for reference in (*status.in_progress, *status.unhealthy):
            if find_node(self._nodes, reference) is None:
                had_validated = reference in status.unhealthy
                message = _VANISHED_UNHEALTHY if had_validated else _VANISHED_IN_UPGRADE
                cause = Condition.stalled(Reason.UPGRADE_FAILED, reference.name, message)
                self._add(cause, reference.uid, had_validated=had_validated)

    def add_failed_upgrades(self, nodes: Sequence[NodeUpgradeState]) -> None:
        # A node that is to be tried again waits for its DaemonSet to have the target again.
        awaits_target = not self.by_node
        for node in nodes:
            has_failed = node.halts_its_pool and (node.state == UpgradeState.FAILED or node.has_broken_driver)
            if has_failed and not node.needs_upgrade and not (awaits_target and node.daemonset_outdated):
                self._add(failure_cause(node), node.manifest.uid, had_validated=False)

    def add_failed_canaries(self, stored: Sequence[Rollout]) -> None:
        """A canary stands for every pool that names it, even after its own pool has been rolled back."""
        spec, manifest = self._rollout.spec, self._rollout.manifest
        created_at = timestamp(manifest.created_at if manifest.is_stored else self._now)
        for other in (other for other in stored if other.spec.pool != spec.pool):
            canaries = set(spec.canary).intersection(other.spec.canary).difference(other.spec.accepted_failures)
            for failure in other.status.failures:
                # A failure from before this rollout was one of another driver.
                if failure.node in canaries and failure.failed_at >= created_at and not failure.is_of_other_pool:
                    copy = failure.model_copy(update={"is_of_other_pool": True, "had_validated": False})
                    self.by_node.setdefault(failure.node, copy)

    def add_quarantined_nodes(self) -> None:
        """A node that got the change and was then quarantined has failed, whoever has noticed that it is sick."""
        spec, status, manifest = self._rollout.spec, self._rollout.status, self._rollout.manifest
        if not manifest.is_stored:
            return
        # Their upgrades have not been counted as successes.
        uncounted = {started.name for started in status.in_progress}
        for node in (node for node in self._nodes.values() if node.quarantine):
            is_own = node.pool == spec.pool
            is_awaited_canary = node.name in spec.canary and not status.canaries_passed
            is_ignored = node.is_skipped or node.name in status.unwatched_hosts or not (is_own or is_awaited_canary)
            if not is_ignored and node.was_changed_before_quarantine(manifest.created_at):
                had_validated = is_own and node.has_finished_upgrade and node.name not in uncounted
                cause = quarantine_failure(node, self._now)
                self._add(cause, node.manifest.uid, had_validated=had_validated, is_of_other_pool=not is_own)

    def add_late_failures(self, failures: Sequence[Condition]) -> None:
        for failure in failures:
            node = self._nodes[failure.subject]
            self._add(failure, node.manifest.uid, had_validated=node.state == UpgradeState.DONE)

    def _add(self, cause: Condition, uid: str, *, had_validated: bool, is_of_other_pool: bool = False) -> None:
        if cause.subject not in self.by_node:
            self.by_node[cause.subject] = NodeFailure.model_construct(
                node=cause.subject,
                uid=uid,
                failed_at=timestamp(self._now),
                message=redact(cause.message, self._target.secrets),
                remediation=redact(cause.remediation, self._target.secrets),
                pod=cause.pod,
                had_validated=had_validated and cause.subject not in self._rollout.status.sick_nodes,
                is_of_other_pool=is_of_other_pool,
                download_checksum=self._target.download_checksum,
            )

    def _is_over(self, failure: NodeFailure) -> bool:
        node = self._nodes.get(failure.node)
        if node and node.quarantine and not node.is_skipped:
            # Its pods may look well, although it has failed a check. Only its release shows that it is healthy.
            return False
        is_listed = any(started.name == failure.node for started in self._rollout.status.in_progress)
        if node and node.is_upgrading and not node.record.failed_in_state and not is_listed:
            # The node has been started again, and a second failure is a new one.
            return True
        if node is None or node.manifest.uid != failure.uid or failure.had_validated:
            return False
        may_start_now = node.is_in_progress and failure.download_checksum != self._target.download_checksum
        return node.is_skipped or is_healthy(node) or may_start_now


def find_node(nodes: Mapping[str, NodeUpgradeState], reference: NodeReference) -> NodeUpgradeState | None:
    """A cloud may give a new machine the name of the one that it replaces."""
    node = nodes.get(reference.name)
    return node if node and node.manifest.uid == reference.uid else None


def has_succeeded(rollout: Rollout) -> bool:
    """Return whether some node has been upgraded, and has not failed since."""
    return _successes(rollout) > 0


def with_sick_nodes_accepted(rollout: Rollout, nodes: Mapping[str, NodeUpgradeState]) -> Rollout:
    """Accept the failures of quarantined nodes while the change has succeeded often enough not to be blamed.

    A person has judged the node itself to be sick, so one success for each is enough. The operator cannot tell a sick
    node from a bad driver, and needs many. Nothing makes up for a failed canary.
    """
    spec, successes = rollout.spec, _successes(rollout)
    left_out = {*spec.canary, *rollout.status.sick_nodes}
    quarantines = {
        failure.node: node.quarantine
        for failure in rollout.status.failures
        if (node := nodes.get(failure.node)) and node.quarantine and failure.node not in left_out
    }
    if not quarantines or successes < len(quarantines):
        return rollout
    automatic = [name for name, quarantine in quarantines.items() if quarantine.is_automatic]
    are_rare = successes >= SUCCESSES_PER_AUTOMATIC_QUARANTINE * len(automatic)
    sick = [name for name in quarantines if are_rare or name not in automatic]
    return rollout.with_spec(accepted_failures=list(dict.fromkeys([*spec.accepted_failures, *sick])))


def _successes(rollout: Rollout) -> int:
    return rollout.status.upgraded - sum(failure.had_validated for failure in rollout.status.failures)


def tolerated_failures(policy: UpgradePolicy, status: GpuRolloutStatus) -> int:
    """Return maxFailures as a count. A share is rounded down."""
    limit = policy.max_failures
    return int(limit.removesuffix("%")) * status.total // 100 if isinstance(limit, str) else limit


def halting_failures(rollout: Rollout, policy: UpgradePolicy) -> list[NodeFailure]:
    """Return the failures that are not accepted, unless maxFailures tolerates them all."""
    spec, status = rollout.spec, rollout.status
    # The driver is not to blame for a node that was sick before. Nothing makes up for a failed canary, though.
    excused = {*spec.accepted_failures, *set(status.sick_nodes).difference(spec.canary)}
    failures = [failure for failure in status.failures if failure.node not in excused]
    limit = tolerated_failures(policy, status)
    has_failed_canary = any(failure.node in spec.canary for failure in failures)
    is_tolerated = len(failures) <= limit and has_succeeded(rollout) and not has_failed_canary
    return [] if is_tolerated else failures


def justifies_rollback(rollout: Rollout, halting: Sequence[NodeFailure]) -> bool:
    """A rollback costs the upgraded nodes their jobs, and a node that is down or gone proves no driver bad."""
    return not rollout.status.upgraded or any(failure.pod for failure in halting)


def halt_condition(rollout: Rollout, failures: Sequence[NodeFailure]) -> Condition:
    """Return why the rollout's other nodes do not start."""
    names = truncate_list([failure.node for failure in failures])
    steps = "Undo the change, or accept the failure and go on with upgrade_state=running."
    if rollout.spec.action in HOST_ACTIONS:
        steps = "Fix the cause and run again on that host too, or accept the failure with upgrade_state=running."
    elif rollout.spec.last_good:
        steps = (
            f"Go back to driver {rollout.spec.last_good.version} in your file, or run the upgrade playbook: "
            "upgrade_rollback=true goes back, and upgrade_state=running accepts the failure and goes on."
        )
    return Condition.stalled(Reason.UPGRADE_HALTED, "", f"the failure of {names} has halted {rollout.key}.", steps)


def failure_conditions(
    rollout: Rollout, halting: Sequence[NodeFailure], nodes: Sequence[NodeUpgradeState]
) -> list[Condition]:
    """Return the rollout's failures, except on the nodes that have a condition of their own already."""
    # Whoever has aborted the rollout has dealt with them.
    if rollout.spec.state == "aborted":
        return []
    reported = {node.name for node in nodes if node.is_advancing and not node.needs_upgrade}
    conditions = [
        as_condition(failure).with_progress(Progress.STALLED if failure in halting else Progress.HELD)
        for failure in rollout.status.failures
        if failure.node not in reported
    ]
    if halting and not rollout.status.remaining:
        # No queued node is left to say how to go on.
        conditions.append(halt_condition(rollout, halting).about(rollout.spec.pool))
    return conditions


def as_condition(failure: NodeFailure) -> Condition:
    condition = Condition.stalled(Reason.UPGRADE_FAILED, "", failure.message, failure.remediation)
    return replace(condition.on_node(failure.node), pod=failure.pod)
