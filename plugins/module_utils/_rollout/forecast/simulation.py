"""This module runs the real planner forward, on a copy of the nodes and with a clock of its own.

It stands in only for the cluster: it applies the planner's steps, and lets each new driver succeed after a set time.
The planner is shown the nodes that are under way, and the next ones in its own order as slots come free. Showing it the
whole fleet in each plan would make the forecast's time grow with the square of the fleet's size.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from ..._api.driver import UpgradePolicy
from ..._api.scalars import resolve_int_or_percent
from ..._common.times import timestamp
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.plan import Plan, Step
from ..._fleet.jobs.job import Job
from ..._fleet.node_labels import SKIP_LABEL
from ..._k8s.kinds import POD
from ..._k8s.views import Node, Pod, manifest
from ..budget import DisruptionBudget, lease_key
from ..drain import protected_pod
from ..gpu_rollout.advance import AdvancedRollouts, advance_rollouts
from ..gpu_rollout.failures import tolerated_failures
from ..gpu_rollout.gate import Gate
from ..gpu_rollout.holds import HOLDS_THAT_END
from ..gpu_rollout.lifecycle import CurrentRollouts, Target
from ..gpu_rollout.rollout import Rollout
from ..node_state import Driver, NodeUpgradeState
from ..planner import plan_upgrade
from ..queue import Queue
from ..record import STATE_LABEL, UpgradeState
from ..run_options import RunOptions
from ..units import Unit
from .pods import ForecastPodLister, PodChanges

_LEASE = lease_key("")
# A node takes about six plans. This limit only keeps a fault in the planner from hanging a preview.
_MAX_PLANS_PER_NODE = 100
# Each day of the week can have a window of its own.
_MAX_GIVE_UPS = 7
_DUE_LABEL = {STATE_LABEL: UpgradeState.REQUIRED.value}
_STATES_WITH_SLOT = (UpgradeState.EVICT, UpgradeState.RESTART, UpgradeState.VALIDATE, UpgradeState.MAINTENANCE)


@dataclass
class NodeTimes:
    start: datetime
    wave: int
    end: datetime | None = None


@dataclass
class Timeline:
    nodes: dict[str, NodeTimes] = field(default_factory=dict)
    evicted_at: dict[Job, datetime] = field(default_factory=dict)
    # These jobs were evicted while some of their nodes had yet to start.
    split_jobs: set[Job] = field(default_factory=set)
    # These were waited for until they ended. Nothing says when those in the second set will.
    finished_jobs: set[Job] = field(default_factory=set)
    jobs_without_end: set[Job] = field(default_factory=set)
    # These say why the nodes that have no end stay as they are.
    obstacles: list[Condition] = field(default_factory=list)


class _UnstoredRollouts(AdvancedRollouts):
    """The simulation keeps the rollouts as objects, which saves writing and parsing them for each plan."""

    def store(self, now: datetime, evictions: object = None) -> Plan:
        return Plan()


class Simulation:
    """This class is for driver pods. For another action, override `_is_acting` and `_with_action`."""

    def __init__(
        self,
        rollouts: AdvancedRollouts,
        targets: Mapping[str, Target],
        stored: Sequence[Rollout],
        node_times: Mapping[str, timedelta],
        now: datetime,
        options: RunOptions,
    ) -> None:
        """`node_times` says how long a drained node of each pool takes to get its driver and pass its checks."""
        self._targets, self._stored, self._node_times, self._now = targets, stored, node_times, now
        self._options = options
        self._changes = PodChanges(rollouts.nodes[0].pod_lister)
        self._timeline = Timeline()
        self._ready_at: dict[str, datetime] = {}
        self._waves: dict[str, dict[int, int]] = defaultdict(dict)
        budget = DisruptionBudget(rollouts.nodes, _LEASE, None, None)
        self._rollouts = {pool: _as_stored(gate.rollout, now) for pool, gate in rollouts.gates.items()}
        self._policies = {
            node.pool: _with_counts(rollouts.gates[node.pool], budget.max_unavailable(node))
            for node in {node.pool: node for node in rollouts.nodes if node.pool in rollouts.gates}.values()
        }
        self._canaries = {name for rollout in self._rollouts.values() for name in rollout.spec.canary}
        # The planner sees these nodes.
        self._visible: dict[str, NodeUpgradeState] = {}
        # These units have yet to be shown, by their pool and by whether they wait for jobs.
        self._backlog: dict[tuple[str, bool], deque[Unit]] = defaultdict(deque)
        # These have been shown, and are about to take a slot or have one.
        self._claimants: dict[tuple[str, bool], list[Unit]] = defaultdict(list)
        # These turned out to be held only once their window had opened.
        self._held: set[str] = set()
        self._give_ups: Counter[str] = Counter()
        self._divide_nodes(rollouts, budget)
        self._max_plans = _MAX_PLANS_PER_NODE * len(rollouts.nodes)

    def run(self) -> Timeline:
        for _ in range(self._max_plans):
            self._show_next_units()
            plan, nodes = self._plan()
            steps = [step for step in plan.steps if step.key != _LEASE]
            held = {name for hold in plan.holds if hold.reason not in HOLDS_THAT_END for name in hold.nodes}
            if held - self._held:
                self._held |= held
                continue
            for step in steps:
                self._apply(step)
            if not (steps or self._pass_time(plan, nodes)):
                self._timeline.obstacles += plan.conditions
                break
        return self._timeline

    def _divide_nodes(self, rollouts: AdvancedRollouts, budget: DisruptionBudget) -> None:
        named = self._canaries.union(*(rollout.spec.order for rollout in self._rollouts.values()))
        due = []
        for node in rollouts.nodes:
            is_unavailable = node.is_in_progress or node.manifest.is_cordoned or node.manifest.is_not_ready
            if is_unavailable or node.is_held_by_quarantine or node.name in named:
                self._show(node)
            if (
                node.pool in rollouts.gates
                and node.needs_upgrade
                and not (node.is_in_progress or node.is_exempt_from_rollouts)
            ):
                if obstacle := _lasting_obstacle(node, rollouts.gates[node.pool]):
                    self._timeline.obstacles.append(obstacle.on_node(node.name))
                else:
                    due.append(node)
        for unit in Queue(rollouts.nodes, budget, rollouts.gates, self._now).units_in_order(due):
            protection = next(filter(None, map(protected_pod, unit.queued)), None)
            if protection and protection.progress != Progress.WAITING:
                self._timeline.obstacles.append(protection.on_nodes(node.name for node in unit.queued))
            elif protection or any(node.name in self._visible for node in unit.nodes):
                for node in unit.nodes:
                    self._show(node)
            else:
                self._backlog[unit.pool, unit.awaits_jobs].append(unit)

    def _show_next_units(self) -> None:
        """Show as many units as could be under way at once."""
        for (pool, awaits_jobs), backlog in self._backlog.items():
            policy = self._policies[pool]
            limit = resolve_int_or_percent(policy.max_unavailable, 0)
            at_once = min((policy.max_parallel_upgrades or limit) + policy.wait_for_completion.max_waiting, limit)
            shown = self._claimants[pool, awaits_jobs]
            shown[:] = filter(self._claims_slot, shown)
            # Even where nothing may start, the planner has to see a unit to say why. Where a job's nodes go apart, its
            # eviction can move the next unit ahead.
            while backlog and len(shown) < max(at_once, 1) + (0 if policy.jobs.together else 1):
                shown.append(backlog.popleft())
                for node in shown[-1].nodes:
                    # The real rollout gives this label to all of its nodes in its first plan.
                    self._show(replace(node, manifest=node.manifest.with_metadata(labels=_DUE_LABEL)))

    def _claims_slot(self, unit: Unit) -> bool:
        """A unit that waits or has failed may have given up its slot. Only the planner knows, so it sees another."""
        nodes = (self._visible[node.name] for node in unit.nodes if node.name in self._visible)
        return any(node.state in _STATES_WITH_SLOT for node in nodes) or all(map(self._is_queued, unit.nodes))

    def _is_queued(self, node: NodeUpgradeState) -> bool:
        return node.name not in self._timeline.nodes and node.name not in self._held

    def _show(self, node: NodeUpgradeState) -> None:
        policy = self._policies.get(node.pool, node.policy)
        self._visible[node.name] = replace(
            node, policy=policy, expects_validator=False, startup_timeout=0, inspector=None, awaited_on_linked_nodes=()
        )
        if node.is_advancing and not node.is_held_by_quarantine:
            self._note_start(node)
            if not (node.needs_upgrade or node.record.failed_in_state):
                self._start_action(node.name)

    def _plan(self) -> tuple[Plan, Sequence[NodeUpgradeState]]:
        lister = ForecastPodLister(self._changes, self._visible, self._now)
        nodes = [replace(node, pod_lister=lister) for node in self._visible.values()]
        current = CurrentRollouts(self._stored, self._rollouts)
        advanced = advance_rollouts(current, self._targets, nodes, self._now, self._policies)
        self._rollouts = {pool: gate.rollout for pool, gate in advanced.gates.items()}
        # The rollout has now counted the nodes that are back in service.
        for node in nodes:
            times = self._timeline.nodes.get(node.name)
            if times and times.end and not (node.manifest.is_cordoned or node.name in self._canaries):
                del self._visible[node.name]
        rollouts = _UnstoredRollouts(advanced.gates, advanced.nodes, ())
        budget = DisruptionBudget(rollouts.nodes, _LEASE, None, None)
        return plan_upgrade(rollouts, budget, self._options, self._now), rollouts.nodes

    def _apply(self, step: Step) -> None:
        if isinstance(step.after, Node) and step.key.name in self._visible:
            self._apply_to_node(self._visible[step.key.name], step.after)
        elif isinstance(step.after, Pod):
            self._changes.rewritten[step.after.uid] = step.after
        elif step.verb == "evict" and isinstance(step.before, Pod) and (job := self._changes.remove(step.before)):
            self._timeline.evicted_at.setdefault(job, self._now)
            if any(self._visible[name].is_closed for name in job.nodes if name in self._visible):
                self._timeline.split_jobs.add(job)
        elif step.verb == "delete" and isinstance(step.before, Pod):
            self._start_action(step.before.node_name)

    def _apply_to_node(self, before: NodeUpgradeState, written: Node) -> None:
        node = self._visible[before.name] = replace(before, manifest=written)
        if node.is_held_by_quarantine:
            return
        if node.is_in_progress:
            self._note_start(node)
        if self._is_acting(node) and node.name not in self._ready_at:
            self._start_action(node.name)
        elif before.is_in_progress and not (node.is_in_progress or node.needs_upgrade):
            self._timeline.nodes[node.name].end = self._now
        elif before.is_in_progress and not node.is_in_progress:
            self._note_give_up(node)

    def _note_give_up(self, node: NodeUpgradeState) -> None:
        """A node is given back if its window closes before its job is evicted, which may happen in every window."""
        self._give_ups[node.name] += 1
        del self._timeline.nodes[node.name]
        if self._give_ups[node.name] > _MAX_GIVE_UPS:
            message = "no window is long enough for the notice or the wait of its job."
            self._timeline.obstacles.append(Condition.stalled(Reason.OUTSIDE_WINDOW, "", message).on_node(node.name))
            self._held.add(node.name)
            self._visible[node.name] = replace(node, manifest=node.manifest.with_metadata(labels={SKIP_LABEL: "true"}))

    def _note_start(self, node: NodeUpgradeState) -> None:
        if node.name not in self._timeline.nodes:
            rollout, waves = self._rollouts.get(node.pool), self._waves[node.pool]
            wave = waves.setdefault(rollout.status.nodes_in_finished_waves if rollout else 0, len(waves) + 1)
            self._timeline.nodes[node.name] = NodeTimes(self._now, wave)

    def _start_action(self, name: str) -> None:
        node = self._visible[name]
        self._ready_at[name] = self._now + self._node_times[node.pool]
        self._visible[name] = self._with_action(node, is_done=False)

    def _is_acting(self, node: NodeUpgradeState) -> bool:
        """Return whether the node is drained, and the change itself has begun."""
        return node.state == UpgradeState.RESTART

    def _with_action(self, node: NodeUpgradeState, *, is_done: bool) -> NodeUpgradeState:
        """Return the node as it is while the change is made, or once that has succeeded."""
        return _with_new_driver(node, self._now, is_ready=is_done)

    def _pass_time(self, plan: Plan, nodes: Sequence[NodeUpgradeState]) -> bool:
        """Go to the next moment at which something happens. Return False if nothing ever will."""
        awaited = [pod for node in nodes if node.is_waiting for pod in node.awaited_pods]
        ends = {pod.uid: self._end_of(pod) for pod in awaited}
        moments = [*plan.requeue_at, *self._ready_at.values(), *filter(None, ends.values()), *self._expiries(nodes)]
        if not (moments or awaited):
            return False
        self._now = max(self._now, min(moments, default=self._now))
        for name in [name for name, ready_at in self._ready_at.items() if ready_at <= self._now]:
            del self._ready_at[name]
            self._visible[name] = self._with_action(self._visible[name], is_done=True)
        for pod in awaited:
            # A job with no known end is taken to outlast everything else that can be done.
            end = ends[pod.uid]
            if (end <= self._now if end else not moments) and (job := self._changes.remove(pod)):
                self._timeline.finished_jobs.add(job)
                if not end:
                    self._timeline.jobs_without_end.add(job)
        return True

    def _end_of(self, pod: Pod) -> datetime | None:
        job = self._changes.snapshot.jobs.of(pod)
        return self._changes.snapshot.expected_end(job) if job else None

    def _expiries(self, nodes: Sequence[NodeUpgradeState]) -> Iterator[datetime]:
        """Yield when each protection against disruption ends."""
        for workload in (workload for node in nodes for workload in node.pod_lister.gpu_pods(node.name)):
            if workload.do_not_disrupt and (end := self._end_of(workload.pod)) and end > self._now:
                yield end


def _lasting_obstacle(node: NodeUpgradeState, gate: Gate) -> Condition | None:
    hold = gate.hold_on(node)
    if hold and hold.reason in HOLDS_THAT_END:
        hold = node.pod_lister.passed_over(node.name)
    return hold or gate.blocker or node.start_blocker


def _as_stored(rollout: Rollout, now: datetime) -> Rollout:
    if rollout.manifest.is_stored:
        return rollout
    return replace(rollout, manifest=rollout.manifest.with_metadata(uid="forecast", creationTimestamp=timestamp(now)))


def _with_counts(gate: Gate, max_unavailable: int) -> UpgradePolicy:
    """Turn the shares into counts, since the planner will not see the whole pool that they are shares of."""
    policy, status = gate.progress.policy, gate.rollout.status
    counts = {
        "max_unavailable": max_unavailable,
        "max_failures": tolerated_failures(policy, status),
        "waves": sorted({resolve_int_or_percent(wave, status.total) for wave in policy.waves}),
    }
    return policy.model_copy(update=counts)


def _with_new_driver(node: NodeUpgradeState, now: datetime, *, is_ready: bool) -> NodeUpgradeState:
    status = {"conditions": [{"type": "Ready", "status": str(is_ready)}]}
    pod = manifest(POD, node.name, spec={"nodeName": node.name}, status=status)
    driver = Driver(Pod(pod.with_metadata(uid=f"new-{node.name}", creationTimestamp=timestamp(now))), is_wanted=True)
    return replace(node, drivers=[driver], wanted_placement=node.current_placement)
