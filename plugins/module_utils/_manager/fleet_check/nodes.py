"""This module turns the doctor's diagnosis, the lost GPUs and the quarantines into gauges."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from ..._fleet.fleet import read_fleet
from ..._fleet.gpu_faults.fault import GpuFault, Source
from ..._fleet.gpu_faults.reader import GpuFaultReader
from ..._fleet.gpu_inventory import read_inventory
from ..._fleet.quarantine import quarantine_of
from ..._fleet.scope import Scope
from ..._health.doctor.diagnosis import Doctor, health_of
from ..._health.doctor.setup import may_have_gpus
from ..._health.doctor.states import Health
from ..._k8s.snapshot import FULL_NODES, Snapshot
from ..._k8s.views import Node
from ..._rollout.record import is_in_progress
from ..._rollout.sample.sampler import Findings, JobsRead, Sampler
from .gauges import MAX_NODE_SERIES, Gauge, Sample
from .managed import is_managed

_REPLICAS_LABEL = "nvidia.com/gpu.replicas"


class _NodeState(NamedTuple):
    name: str
    state: Health
    reason: str


def node_samples(snapshot: Snapshot, now: datetime) -> list[Sample]:
    return Sampler.of(snapshot, Doctor, JobsRead.NONE).examine(snapshot, now, partial(_diagnose, now=now))


def _diagnose(snapshot: Snapshot, now: datetime) -> tuple[list[Sample], Findings]:
    """A node that is not healthy has series of its own, so it stands for no other."""
    fleet = read_fleet(snapshot, now)
    if not is_managed(fleet):
        return [], Findings(set())
    all_nodes = snapshot.nodes(FULL_NODES)
    doctor = Doctor(snapshot, now, all_nodes, fleet=fleet)
    nodes = list(filter(may_have_gpus, all_nodes))
    states = [_state_of(node, doctor) for node in nodes]
    pools = {node.name: fleet.pool_of(node).name for node in nodes}
    samples = [*_states(snapshot, states, pools), *_lost_gpus(fleet.scope, nodes, pools), *_quarantines(nodes, pools)]
    return samples, Findings({node.name for node in states if node.state != Health.HEALTHY})


def _state_of(node: Node, doctor: Doctor) -> _NodeState:
    facts = doctor.facts_of(node)
    diagnosis = doctor.diagnose(node, facts)
    return _NodeState(node.name, health_of(diagnosis, facts), diagnosis.condition.reason.value if diagnosis else "")


def has_waiting_nodes(samples: Sequence[Sample]) -> bool:
    """Return whether time alone can change a node's state, since every wait has a limit."""
    states = (sample.labels["state"] for sample in samples if sample.gauge == Gauge.NODES)
    return any(state in (Health.STARTING, Health.UPGRADING) for state in states)


def _states(snapshot: Snapshot, reports: Sequence[_NodeState], pools: Mapping[str, str]) -> Iterator[Sample]:
    counts: Counter[tuple[str, str, str]] = Counter()
    for report in reports:
        counts[pools[report.name], report.state.value, report.reason] += snapshot.count_with_peers([report.name])
    for (pool, state, reason), count in counts.items():
        yield Gauge.NODES.sample(count, pool=pool, state=state, reason=reason)
    unhealthy = [report for report in reports if report.state != Health.HEALTHY]
    unhealthy.sort(key=lambda report: list(Health).index(report.state))
    for report in unhealthy[:MAX_NODE_SERIES]:
        pool = pools[report.name]
        yield Gauge.NODE_STATE.sample(1, node=report.name, pool=pool, state=report.state.value, reason=report.reason)


def _lost_gpus(scope: Scope, nodes: Sequence[Node], pools: Mapping[str, str]) -> Iterator[Sample]:
    reader = GpuFaultReader(scope.snapshot, scope.namespace, scope.now)
    totals, of_nodes = dict.fromkeys(pools.values(), 0), []
    # A node in mid-upgrade is expected to offer no GPU.
    for node in (node for node in nodes if not is_in_progress(node)):
        if count := _count_lost(scope.snapshot, node, reader.faults_of(node)):
            totals[pools[node.name]] += count
            of_nodes.append(Gauge.NODE_GPUS_LOST.sample(count, node=node.name, pool=pools[node.name]))
    yield from (Gauge.GPUS_LOST.sample(count, pool=pool) for pool, count in totals.items())
    yield from of_nodes[:MAX_NODE_SERIES]


def _count_lost(snapshot: Snapshot, node: Node, faults: Sequence[GpuFault]) -> int:
    """Only a fault tells a lost GPU from a plugin that restarts."""
    sources = {fault.source for fault in faults if fault.is_withdrawn}
    lost = sum(fault.missing for fault in faults)
    if sources:
        inventory = read_inventory(node, [], snapshot if Source.DRA in sources else None)
        lost += sum(count - inventory.allocatable.get(name, count) for name, count in inventory.capacity.items())
    # A shared GPU is offered several times.
    replicas = node.labels.get(_REPLICAS_LABEL, "")
    return math.ceil(lost / max(int(replicas), 1)) if replicas.isdecimal() else lost


def _quarantines(nodes: Sequence[Node], pools: Mapping[str, str]) -> Iterator[Sample]:
    totals = {(pool, by): 0 for pool in set(pools.values()) for by in ("operator", "user")}
    of_nodes = []
    for node in nodes:
        if quarantine := quarantine_of(node):
            pool, by = pools[node.name], "operator" if quarantine.is_automatic else "user"
            totals[pool, by] += 1
            of_nodes.append(Gauge.NODE_QUARANTINED.sample(1, node=node.name, pool=pool, by=by))
    yield from (Gauge.NODES_QUARANTINED.sample(count, pool=pool, by=by) for (pool, by), count in totals.items())
    # Nobody knows yet of the operator's own, so those come first.
    yield from sorted(of_nodes, key=lambda sample: sample.labels["by"] != "operator")[:MAX_NODE_SERIES]
