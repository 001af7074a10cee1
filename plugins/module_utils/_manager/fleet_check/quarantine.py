"""This module plans the operator's own quarantines: a node is cordoned for a fatal fault that lasts, up to a limit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from ..._api.scalars import resolve_int_or_percent
from ..._common.data import checksum
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._engine.events import build_event
from ..._engine.plan import Failures, Plan, Step, create_step, patch_step
from ..._fleet.fleet import read_fleet
from ..._fleet.gpu_faults.fault import GpuFault, Source
from ..._fleet.gpu_faults.monitors import is_handled_by_nvsentinel
from ..._fleet.gpu_faults.reader import GpuFaultReader
from ..._fleet.gpu_inventory import is_changing_mig_layout, read_inventory
from ..._fleet.node_labels import is_paused, runs_operands
from ..._fleet.quarantine import QUARANTINE_LABEL, is_quarantined, quarantine_of, quarantine_step
from ..._k8s.names import KNOWN_FAULTS_ANNOTATION, OPERATOR_NAME
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import FULL_NODES, Snapshot
from ..._k8s.views import Node
from ..._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from ..._rollout.neighbours import passed_over
from ..._rollout.record import is_in_progress
from .gauges import Gauge, Sample
from .managed import is_managed

# A kubelet reports a restarted plugin's GPUs within ten seconds, and NVSentinel needs about as long to take a node.
CONFIRMATION = timedelta(seconds=30)
_MAX_KNOWN_FAULTS = 100
_QUARANTINED_NODES = FULL_NODES._replace(labels=QUARANTINE_LABEL)


class AutoQuarantine:
    """This planner remembers only since when it has seen each fault. A new leader merely waits for that again.

    The limit counts the quarantines that are on the nodes, so it holds across restarts.
    """

    def __init__(self, limit: int | str, confirmation: timedelta) -> None:
        self._limit = limit
        self._confirmation = confirmation
        # The key is a node's UID and a fault's checksum.
        self._first_seen: dict[tuple[str, str], datetime] = {}
        # These describe the last plan.
        self.samples: list[Sample] = []
        self._planned_limits: set[Condition] = set()
        # Each of these has had its Event.
        self._reported_limits: set[Condition] = set()

    def plan(self, snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
        fleet = read_fleet(snapshot, now)
        reader = GpuFaultReader(snapshot, fleet.scope.namespace, now)
        all_nodes = snapshot.nodes(FULL_NODES) if is_managed(fleet) else []
        nodes = [node for node in all_nodes if runs_operands(node) or is_quarantined(node)]
        faults = {node.name: _fatal_faults(node, reader) for node in nodes}
        confirmed_at = self._confirmation_times(nodes, faults, now)
        # A node that could not be written leaves its place to the next one.
        sick = [node for node in nodes if node.name in confirmed_at and node.key not in failures]
        sick = [node for node in sick if confirmed_at[node.name] <= now]
        sick.sort(key=lambda node: (confirmed_at[node.name], node.name))

        plan = Plan(requeue_at=[moment for moment in confirmed_at.values() if moment > now])
        self.samples = []
        sizes: Counter[str] = Counter()
        for node in nodes:
            sizes[fleet.pool_of(node).name] += snapshot.count_with_peers([node.name])
        for pool, size in sizes.items():
            limit = resolve_int_or_percent(self._limit, size)
            taken = sum(_is_quarantined_by_operator(node) and fleet.pool_of(node).name == pool for node in nodes)
            due, room = [node for node in sick if fleet.pool_of(node).name == pool], max(limit - taken, 0)
            for node in due[:room]:
                plan += _quarantine(node, faults[node.name], now)
            if left := sorted(node.name for node in due[room:]):
                plan.conditions.append(_limit_reached(pool, limit, left))
            self.samples.append(Gauge.QUARANTINE_LIMIT.sample(limit, pool=pool))
            self.samples.append(Gauge.QUARANTINE_NODES_OVER_LIMIT.sample(len(left), pool=pool))

        # A cache may lack the quarantines of the last leader, which count against the limit.
        plan.live_reads += [_QUARANTINED_NODES] if plan.steps else []
        written = {step.key for step in plan.steps}
        for node in (node for node in nodes if node.key not in written):
            plan.steps += _update_known_faults(node, faults[node.name])
        for condition in set(plan.conditions) - self._reported_limits:
            plan.notices.append(_warning_event(fleet.policy.resource, condition.reason, str(condition), now))
        self._planned_limits = set(plan.conditions)
        return plan

    def note_events_sent(self) -> None:
        """Call this once the last plan has been applied. A plan from a cache may be discarded with its Events."""
        self._reported_limits = self._planned_limits

    def _confirmation_times(
        self, nodes: Sequence[Node], faults: Mapping[str, Sequence[GpuFault]], now: datetime
    ) -> dict[str, datetime]:
        """Return when each node in service will have had one of its new faults for long enough."""
        first_seen: dict[tuple[str, str], datetime] = {}
        times = {}
        for node in nodes:
            # Whoever has released a node by hand has overruled the faults that it had then.
            present = [fault for fault in faults[node.name] if not fault.may_be_outdated]
            new = _checksums(node, present) - _known_faults(node)
            if new and _is_in_service(node):
                seen = {(node.uid, fault): self._first_seen.get((node.uid, fault), now) for fault in new}
                first_seen |= seen
                times[node.name] = min(seen.values()) + self._confirmation
        self._first_seen = first_seen
        return times


def _fatal_faults(node: Node, reader: GpuFaultReader) -> list[GpuFault]:
    if not (_is_steady(node) or is_quarantined(node)):
        return []
    return [fault for fault in reader.faults_of(node) if fault.is_fatal]


def _is_steady(node: Node) -> bool:
    """While a node is down, or its driver or its MIG layout is changed, its signals say nothing about its GPUs."""
    if node.is_not_ready or is_in_progress(node) or is_changing_mig_layout(node):
        return False
    return not any(is_paused(value) for key, value in node.labels.items() if key.startswith(DEPLOY_LABEL_PREFIX))


def _is_in_service(node: Node) -> bool:
    """A cordoned node takes no jobs as it is, and whoever has cordoned it may be resetting its GPUs."""
    return not (is_quarantined(node) or node.is_cordoned or is_handled_by_nvsentinel(node) or passed_over(node))


def _is_quarantined_by_operator(node: Node) -> bool:
    quarantine = quarantine_of(node)
    return quarantine is not None and quarantine.is_automatic


def _checksums(node: Node, faults: Sequence[GpuFault]) -> set[str]:
    return {checksum(_identity(node, fault))[:8] for fault in faults}


def _identity(node: Node, fault: GpuFault) -> object:
    """The words of a plugin's fault depend on whether its log could be read, so the node's numbers stand for it."""
    if fault.source == Source.DEVICE_PLUGIN:
        return read_inventory(node, [], None).allocatable
    return [fault.source.value, fault.finding, fault.gpu]


def _known_faults(node: Node) -> set[str]:
    return set(node.annotations.get(KNOWN_FAULTS_ANNOTATION, "").split())


def _with_known_faults(node: Manifest, checksums: set[str]) -> Manifest:
    return node.with_metadata(annotations={KNOWN_FAULTS_ANNOTATION: " ".join(sorted(checksums)) or None})


def _update_known_faults(node: Node, faults: Sequence[GpuFault]) -> list[Step]:
    """A node that was released by hand forgets a fault once it is gone, so that it counts again if it comes back."""
    known, present = _known_faults(node), _checksums(node, faults)
    if is_quarantined(node):
        wanted = present | known if len(known) < _MAX_KNOWN_FAULTS else present
    else:
        wanted = present & known if known and _is_steady(node) else known
    if wanted == known:
        return []
    step = patch_step(node, _with_known_faults(node, wanted), "its known faults have changed")
    return [replace(step, is_bookkeeping=True)]


def _quarantine(node: Node, faults: Sequence[GpuFault], now: datetime) -> Plan:
    step = quarantine_step(node, OPERATOR_NAME, faults[0].summary, now, is_automatic=True)
    if step is None or step.after is None:
        return Plan()
    # The same write records the faults, since the node may be released before the next plan.
    after = _with_known_faults(step.after, _checksums(node, faults))
    event = _warning_event(node, Reason.QUARANTINED, f"The node is {step.why}.", now)
    return Plan([patch_step(node, after, step.why)], notices=[replace(event, depends_on=(node.key,))])


def _limit_reached(pool: str, limit: int, names: Sequence[str]) -> Condition:
    message = f"the quarantine is at its limit of {limit}. Left in service with a fatal fault: {truncate_list(names)}."
    remediation = (
        "A fault on many nodes is more likely the monitor's. Run the doctor playbook, then release the sound nodes, "
        "or quarantine the sick ones yourself."
    )
    condition = Condition.held(Reason.QUARANTINE_LIMIT_REACHED, f"pool {pool}", message, remediation)
    return replace(condition, nodes=tuple(names))


def _warning_event(about: Manifest, reason: Reason, message: str, now: datetime) -> Step:
    event = build_event(about, "Warning", reason.value, message, now, source={"component": OPERATOR_NAME})
    return create_step(event, "")
