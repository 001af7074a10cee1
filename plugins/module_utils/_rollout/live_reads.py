"""This module says what has to be read from the API server before a plan that was made from a cache is applied.

A write fails if its own object is stale. These reads cover the other objects that it rests on. They are in the order
of ClusterState.read: the specs and the rollouts, the Lease, the nodes, and then the pods.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from .._api.rollout import GpuRolloutStatus
from .._engine.plan import Step
from .._fleet.gpu_inventory import resource_slices_of
from .._fleet.gpu_pods import UNFINISHED_PODS
from .._fleet.jobs.job import Job
from .._fleet.live_reads import (
    BOUND_PODS,
    Read,
    pods_on,
    reads_of_specs,
    reads_of_template,
    reads_of_workload,
)
from .._fleet.node_labels import DRA_DRIVER_LABEL
from .._fleet.quarantine import is_quarantined
from .._k8s.kinds import GPU_ROLLOUT, LEASE, NODE, POD, Key
from .._k8s.names import OPERAND_LABEL
from .._k8s.snapshot import FULL_NODES, Query, Snapshot, newest_dra_query
from .._k8s.views import DaemonSet, Node, Pod
from .._operands.base.placement import Placement, node_placement
from .._operands.validator import VALIDATOR
from .budget import DisruptionBudget
from .gpu_rollout.advance import AdvancedRollouts
from .gpu_rollout.gate import Gate
from .node_state import NodeUpgradeState
from .record import BEFORE_RESTART, STATE_LABEL, UpgradeRecord, UpgradeState, is_in_progress, state_of

# Every start is a cordon, so this finds the nodes of all runs, and those that people have taken out of service.
CORDONED_NODES = FULL_NODES._replace(fields="spec.unschedulable=true")
_UPGRADED_NODES = FULL_NODES._replace(labels=f"{STATE_LABEL}={UpgradeState.DONE}")


def live_reads(
    steps: Sequence[Step],
    snapshot: Snapshot,
    rollouts: AdvancedRollouts,
    budget: DisruptionBudget,
    daemon_sets: Mapping[Placement, DaemonSet],
) -> list[Read]:
    """Return the reads that these steps rest on. `daemon_sets` are those of the drivers."""
    if not steps:
        return []
    reads = _LiveReads(snapshot, rollouts, budget, daemon_sets)
    for step in steps:
        reads.add(step)
    return reads.in_order()


class _LiveReads:
    def __init__(
        self,
        snapshot: Snapshot,
        rollouts: AdvancedRollouts,
        budget: DisruptionBudget,
        daemon_sets: Mapping[Placement, DaemonSet],
    ) -> None:
        self._snapshot = snapshot
        self._gates = rollouts.gates
        self._budget = budget
        self._daemon_sets = daemon_sets
        self._nodes = {node.name: node for node in rollouts.nodes}
        # A rollout that the plan would create may exist already.
        self._specs = [*reads_of_specs(snapshot), *(gate.rollout.key for gate in self._gates.values())]
        self._admits = False
        self._has_nodes_under_way = False
        self._node_names: set[str] = set()
        # These are the nodes whose driver and validator are read, and those whose pods are all read.
        self._drivers: set[str] = set()
        self._jobs: set[str] = set()
        self._pods: list[Pod] = []
        self._others: list[Read] = []
        self._evicted_jobs: set[Job] = set()

    def add(self, step: Step) -> None:
        if step.key.kind == LEASE:
            self._add_admission()
        elif step.key.kind == GPU_ROLLOUT:
            self._add_rollout(step)
        elif isinstance(step.before, Node) and isinstance(step.after, Node) and step.key.name in self._nodes:
            self._add_node(self._nodes[step.key.name], step.after)
        elif isinstance(step.before, Pod):
            self._add_pod(step, step.before)

    def in_order(self) -> list[Read]:
        """Objects of one kind stand together, so that they are read in parallel. None is read beside its list."""
        nodes, listed = self._nodes, self._jobs
        names = self._node_names | self._drivers | listed
        lease, *reserved = self._budget.lease_reads
        if self._admits:
            # The Lease names a node only until the next reservation, and the status only once a run has seen it start.
            names |= {key.name for key in reserved}
            names -= {node.name for node in nodes.values() if node.manifest.is_cordoned}
        reads = self._specs + ([lease, CORDONED_NODES] if self._admits else [])
        reads += [Key(NODE, "", name) for name in sorted(names)]

        others, pods = list(self._others), list(self._pods)
        for node in (nodes[name] for name in sorted((self._drivers | listed) & nodes.keys())):
            others += self._sources_of_driver(node)
            pods += _driver_and_validator(node)
        others += [pod.key for pod in pods if not (pod.is_scheduled and pod.node_name in listed)]
        reads += sorted(others, key=lambda read: (isinstance(read, Query), read.kind))
        reads += map(pods_on, sorted(listed))
        return list(dict.fromkeys(reads))

    def _add_admission(self) -> None:
        self._admits = True
        self._add_nodes_under_way()

    def _add_nodes_under_way(self) -> None:
        """A failure on one of these keeps all others from starting, and from losing their jobs or their driver."""
        if self._has_nodes_under_way:
            return
        self._has_nodes_under_way = True
        for gate in self._gates.values():
            for status in filter(None, (gate.rollout.stored_status, gate.rollout.status)):
                self._node_names |= {node.name for node in status.in_progress}
                self._drivers |= {node.name for node in status.unhealthy}
            if not gate.rollout.status.upgraded:
                self._node_names.update(gate.rollout.spec.canary)
        for node in self._nodes.values():
            if node.is_advancing and not node.has_given_up_slot:
                (self._node_names if node.is_untouched else self._drivers).add(node.name)

    def _add_rollout(self, step: Step) -> None:
        gate = next((gate for gate in self._gates.values() if gate.rollout.key == step.key), None)
        if gate is None:
            return
        stored, status = gate.rollout.stored_status, gate.rollout.status
        if stored is None:
            # One node that really needs it shows that the rollout has not been finished long ago.
            due = (node for node in self._nodes.values() if node.pool == gate.rollout.spec.pool and node.needs_rollout)
            self._drivers.update(sorted(node.name for node in due)[:1])
            stored = GpuRolloutStatus.model_construct()
        for before, after in zip(_named_nodes(stored), _named_nodes(status), strict=True):
            self._drivers |= before ^ after
        if status.first_node != stored.first_node:
            self._add_nodes_under_way()
        if stored.soaking_since and _finished_waves(status) != _finished_waves(stored):
            self._add_end_of_soak(gate)
        if status.canaries_passed and not stored.canaries_passed:
            self._drivers.update(gate.rollout.spec.canary)

    def _add_end_of_soak(self, gate: Gate) -> None:
        """A soak is there to find a late failure, so its end is the one time that all upgraded nodes are read."""
        drivers = [live for placement, live in self._daemon_sets.items() if placement.pool == gate.rollout.spec.pool]
        self._others.append(_UPGRADED_NODES)
        for driver in drivers:
            labels = f"{OPERAND_LABEL} in ({driver.operand},{VALIDATOR})"
            self._others.append(Query(POD, driver.namespace, labels, UNFINISHED_PODS))

    def _add_node(self, node: NodeUpgradeState, after: Node) -> None:
        if not node.is_in_progress:
            # Any other write of such a node is a label or a taint, which the next plan can take back.
            if is_in_progress(after):
                self._drivers.add(node.name)
                if not is_quarantined(after):
                    self._add_admission()
            return
        if _rests_on_all_pods(node, after):
            self._jobs.add(node.name)
        elif state_of(after) != node.state:
            self._drivers.add(node.name)
        if node.is_untouched and UpgradeRecord.of(after).pods_to_replace:
            self._add_nodes_under_way()
        if state_of(after) == UpgradeState.FAILED or not is_in_progress(after):
            self._add_health(node)

    def _add_pod(self, step: Step, pod: Pod) -> None:
        self._node_names.update(filter(None, [pod.node_name]))
        node = self._nodes.get(pod.node_name)
        if node and (step.verb == "evict" or any(pod.uid == driver.uid for driver in node.driver_pods)):
            self._jobs.add(node.name)
        if node and step.verb == "evict":
            self._add_nodes_under_way()
            self._add_job_of(pod, node)

    def _add_job_of(self, pod: Pod, node: NodeUpgradeState) -> None:
        """A quarantine of any of its nodes spares a job, and so does an annotation on any of its pods."""
        job, gate = node.pod_lister.jobs.of(pod), self._gates.get(node.pool)
        if job is None or job in self._evicted_jobs:
            return
        self._evicted_jobs.add(job)
        self._node_names.update(job.nodes)
        self._pods += job.pods
        if gate and gate.progress.holds.job_limits.depends_on_new_pods(job):
            self._others.append(Query(POD, pod.namespace, fields=BOUND_PODS))

    def _sources_of_driver(self, node: NodeUpgradeState) -> list[Read]:
        """Return what says whether the node's driver is the wanted one, and which one it would get."""
        live = self._daemon_sets.get(node.wanted_placement) if node.wanted_placement else None
        reads = reads_of_workload(live) if live else []
        reads += [read for driver in node.drivers for read in reads_of_template(driver.pod)]
        # A GET finds that a pod has been replaced. Only a list finds one that the cache has not seen.
        if node.expects_driver and not node.drivers:
            reads.append(pods_on(node.name))
        return reads

    def _add_health(self, node: NodeUpgradeState) -> None:
        """Add the pods of its checks, and the ResourceSlices by which its GPUs are counted."""
        self._pods += node.inspector.check_pods(node.name) if node.inspector else []
        if node.state not in BEFORE_RESTART and node.manifest.labels.get(DRA_DRIVER_LABEL):
            self._others += filter(None, [newest_dra_query(self._snapshot, resource_slices_of(node.name))])


def _driver_and_validator(node: NodeUpgradeState) -> list[Pod]:
    is_in_service = not (node.is_in_progress or node.needs_upgrade)
    validators = node.pod_lister.validator_pods(node.name) if is_in_service else node.validators
    return [*(driver.pod for driver in node.drivers), *validators]


def _rests_on_all_pods(node: NodeUpgradeState, after: Node) -> bool:
    """Return whether the write of a node in progress follows from the absence of some pod, or from a timeout."""
    record, state = UpgradeRecord.of(after), state_of(after)
    takes_driver = not set(record.pods_to_replace) <= set(node.record.pods_to_replace)
    pauses_operands = not set(record.paused) <= set(node.record.paused)
    if takes_driver or pauses_operands or node_placement(after) != node.current_placement:
        return True
    if state == node.state:
        return False
    if state == UpgradeState.EVICT:
        return node.state in BEFORE_RESTART and bool(node.policy.wait_for_completion.pod_selector)
    return node.state in BEFORE_RESTART or UpgradeState.FAILED in (node.state, state)


def _named_nodes(status: GpuRolloutStatus) -> Iterable[set[str]]:
    yield {node.name for node in status.in_progress}
    yield {node.name for node in status.unhealthy}
    yield {failure.node for failure in status.failures}


def _finished_waves(status: GpuRolloutStatus) -> tuple[int, bool]:
    return status.nodes_in_finished_waves, status.canaries_passed
