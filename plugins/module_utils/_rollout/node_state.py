"""This module defines what the upgrade's planners know about one GPU node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple, Protocol

from .._api.driver import UpgradePolicy
from .._common.data import Json, checksum
from .._engine.conditions import Condition
from .._fleet.gpu_inventory import GpuInventory
from .._fleet.gpu_pods import pod_names
from .._fleet.jobs.job import Job
from .._fleet.node_labels import SKIP_LABEL
from .._fleet.pod_conditions import NODE_NOT_READY, has_failed, has_failing_manager
from .._fleet.quarantine import Quarantine, quarantine_of
from .._k8s.objects import Manifest
from .._k8s.selectors import Selector
from .._k8s.views import Node, Pod
from .._operands.base.placement import Placement, node_placement
from .._operands.health_check import CheckPod
from .record import (
    BEFORE_RESTART,
    REQUESTED_ANNOTATION,
    Purpose,
    UpgradeRecord,
    UpgradeState,
    is_in_progress,
    is_with_quarantine_task,
    pending_taint,
    state_of,
)
from .workloads import PodLister

# A validator may take this long. The GPU Operator has the same limit.
VALIDATION_SECONDS = 600


class NodeInspector(Protocol):
    """An inspector reads what shows whether a node may return to service."""

    def inventory(self, node: NodeUpgradeState) -> GpuInventory: ...

    def checks(self, node: NodeUpgradeState) -> Sequence[CheckPod]:
        """Return the node's health checks, in order."""

    def check_pods(self, node_name: str) -> Sequence[Pod]:
        """Return the pods of health checks that exist for the node, even if they have finished."""

    def exists(self, obj: Manifest) -> bool: ...

    def log_of(self, pod: Pod, container: str, lines: int) -> str:
        """Return the last lines of a log, without secrets. Raise ApiError if it cannot be read."""


def unit_name(nodes: Sequence[NodeUpgradeState]) -> str:
    """Return a name for these nodes as a unit. It is a valid value for a taint."""
    return checksum(sorted({node.domain or node.name for node in nodes}))[:10]


def labelled_domain(node: Node, topology_key: str) -> str:
    value = node.labels.get(topology_key)
    return f"{topology_key}={value}" if value else ""


class Driver(NamedTuple):
    pod: Pod
    is_wanted: bool


@dataclass(frozen=True)
class NodeUpgradeState:
    """This is a node as a rollout of driver pods sees it. HostState is the same for a playbook's work on its host."""

    manifest: Node
    # This pool's policy and budget apply. It is the one that the node is moving to, or else the one that it leaves.
    pool: str
    policy: UpgradePolicy
    wanted_placement: Placement | None
    pod_lister: PodLister
    # Terminating pods are included.
    drivers: Sequence[Driver] = ()
    # The validators and the operand pods are read only for a node that is in progress, or that may be released.
    validators: Sequence[Pod] = ()
    # These are the pods that pausing a deploy label would stop, except the driver.
    operand_pods: Sequence[Pod] = ()
    expects_driver: bool = True
    expects_validator: bool = True
    # The driver may take this many seconds to start.
    startup_timeout: int = 1800
    # Either of these two keeps the wanted driver from starting on the node.
    daemonset_outdated: Condition | None = None
    unschedulable_reason: Condition | None = None
    # These have the pool and the image settings of the running driver, and of the wanted one.
    settings: Json = field(default_factory=dict)
    wanted_settings: Json = field(default_factory=dict)
    # These are the settings of its rollout's last good driver, which may not be the one that this node had.
    last_good: Json = field(default_factory=dict)
    # Its rollout has accepted or tolerated its failure.
    is_excused: bool = False
    # These are awaited on the due nodes that jobs link with this one, which go together with it.
    awaited_on_linked_nodes: Sequence[Pod] = ()
    # A forecast has none, since it takes every node to be healthy.
    inspector: NodeInspector | None = None
    # A rollout with another action has yet to take the node, and needs its state label and its taint.
    is_due_elsewhere: bool = False
    # Nodes that are otherwise equal start in this order, and then by name.
    position: int = 0
    # Its scheduler lets every job finish.
    never_evicts: bool = False
    # Only a playbook that has looked at the node's host knows this.
    host_problem: Condition | None = None
    # This says why its GPUs cannot run the wanted driver. Such a node needs no upgrade, since it must not have one.
    incompatibility: Condition | None = None
    # In a sample, it stands for these nodes too. Whatever counts or lists nodes has to add them.
    peers: Mapping[str, Node] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        return self.manifest.name

    @cached_property
    def state(self) -> UpgradeState | None:
        return state_of(self.manifest)

    @cached_property
    def record(self) -> UpgradeRecord:
        return UpgradeRecord.of(self.manifest)

    @cached_property
    def is_in_progress(self) -> bool:
        return is_in_progress(self.manifest)

    @cached_property
    def quarantine(self) -> Quarantine | None:
        return quarantine_of(self.manifest)

    @property
    def is_held_by_quarantine(self) -> bool:
        """Return whether rollouts have to go round the node because of its quarantine."""
        return self.quarantine is not None

    @cached_property
    def domain(self) -> str:
        """Return its topology domain, or an empty string if it has none."""
        key = self.policy.topology_key
        return key and (self.record.domain or labelled_domain(self.manifest, key))

    @cached_property
    def unit(self) -> str:
        """Return the unit that it has started in or has been closed for, or an empty string."""
        if self.is_in_progress:
            return self.record.unit or unit_name([self])
        taint = pending_taint(self.manifest)
        return taint.value if taint and taint.effect == "NoSchedule" else ""

    @property
    def is_closed(self) -> bool:
        """Return whether our taint keeps new pods away until its turn, because its unit has begun without it."""
        return bool(self.unit) and not self.is_in_progress

    @cached_property
    def jobs(self) -> list[Job]:
        """Return the jobs that use its GPUs."""
        return self.pod_lister.jobs.of_pods(workload.pod for workload in self.pod_lister.gpu_pods(self.name))

    @property
    def is_idle(self) -> bool:
        return not (self.jobs or self.awaited_pods)

    @property
    def is_waiting(self) -> bool:
        """Return whether its upgrade has cordoned it, and has not gone on to drain it."""
        return self.state == UpgradeState.WAIT_FOR_JOBS and self.is_upgrading

    @property
    def start_blocker(self) -> Condition | None:
        return NODE_NOT_READY if self.manifest.is_not_ready else self.daemonset_outdated or self.unschedulable_reason

    @property
    def is_under_maintenance(self) -> bool:
        return self.record.purpose == Purpose.MAINTENANCE

    @property
    def is_advancing(self) -> bool:
        """Any upgrade run takes such a node further. A node under maintenance waits for gpu_node instead."""
        return self.is_in_progress and not (self.is_under_maintenance or is_with_quarantine_task(self.manifest))

    @property
    def is_upgrading(self) -> bool:
        return self.is_in_progress and self.record.purpose == Purpose.UPGRADE

    @property
    def is_with_rollout(self) -> bool:
        """Return whether a rollout that has started the node still has it."""
        return self.is_in_progress

    @property
    def is_watched(self) -> bool:
        """Return whether the node's health says something about a rollout."""
        return bool(self.driver_pods) and not (self.incompatibility or self.quarantine)

    @property
    def parallel_limit_name(self) -> str:
        """Return the setting by which users know the policy's max_parallel_upgrades."""
        return "maxParallelUpgrades"

    @property
    def start_record(self) -> Json:
        """Return the fields of its record that say what a rollout starts it for."""
        return {"purpose": Purpose.UPGRADE.value}

    @property
    def recovery_advice(self) -> str:
        """Return the way out of its failure, where that does not follow from its driver pod."""
        return ""

    @property
    def is_untouched(self) -> bool:
        """Return whether a node in progress still has the driver that it had, with nothing set to replace that."""
        return not (self.record.pods_to_replace or self.record.failed_in_state)

    @property
    def needs_rollout(self) -> bool:
        """Return whether the node is outdated, or has got its pool's driver and has yet to validate."""
        if self.needs_upgrade:
            return True
        was_never_outdated = self.is_untouched and self.has_ready_driver
        return self.is_upgrading and self.expects_driver and not (was_never_outdated or self.is_exempt_from_rollouts)

    @property
    def is_up_to_date(self) -> bool:
        return not (self.needs_upgrade or self.incompatibility)

    def has_driver_since(self, moment: datetime) -> bool:
        return any(driver.pod.created_at >= moment for driver in self.drivers)

    def was_changed_before_quarantine(self, rollout_began: datetime) -> bool:
        """Return whether it got the wanted driver after that moment, and was quarantined afterwards."""
        quarantined_at = self.quarantine and self.quarantine.started_at
        arrivals = (driver.pod.created_at for driver in self.drivers if driver.is_wanted)
        return bool(quarantined_at and any(rollout_began <= arrival < quarantined_at for arrival in arrivals))

    @property
    def has_finished_upgrade(self) -> bool:
        """A node that has joined with its driver has no state."""
        return self.state is not None and not self.is_upgrading

    @cached_property
    def driver_pods(self) -> list[Pod]:
        """Return the driver pods that are not terminating."""
        return [driver.pod for driver in self.drivers if not driver.pod.is_terminating]

    @property
    def are_drivers_ready(self) -> bool:
        return all(pod.is_ready for pod in self.driver_pods)

    @property
    def has_ready_driver(self) -> bool:
        return bool(self.driver_pods) and self.are_drivers_ready

    @property
    def is_upgrade_requested(self) -> bool:
        return bool(self.driver_pods) and self.manifest.annotations.get(REQUESTED_ANNOTATION) == "true"

    @property
    def fault_before_upgrade(self) -> Condition | None:
        """Return a fatal GPU fault of a node that has yet to be changed. A quarantine has dealt with its node's."""
        is_ahead = self.needs_upgrade and self.is_untouched and not self.quarantine
        return self.pod_lister.fatal_fault(self.name) if is_ahead else None

    @cached_property
    def needs_upgrade(self) -> bool:
        if self.incompatibility:
            return False
        if self.is_upgrade_requested:
            return True
        if any(not driver.is_wanted and not driver.pod.is_terminating for driver in self.drivers):
            return True
        if self.jobs_holding_module:
            return True
        # Once the jobs are gone, a new pod saves waiting for the kubelet's backoff.
        is_draining = self.state in BEFORE_RESTART and self.record.purpose == Purpose.UPGRADE
        return is_draining and any(map(has_failing_manager, self.driver_pods))

    @cached_property
    def jobs_holding_module(self) -> list[str]:
        """Return the GPU pods of a node whose driver manager keeps failing, as it cannot unload a module in use."""
        failing = next(filter(has_failing_manager, self.driver_pods), None)
        if failing is None:
            return []
        jobs = [workload.pod for workload in self.pod_lister.gpu_pods(self.name)]
        # If the driver pod is older than all jobs, as after a reboot, none of them can hold an earlier module.
        return pod_names(jobs) if any(job.created_at <= failing.created_at for job in jobs) else []

    @property
    def awaited_pods(self) -> Sequence[Pod]:
        """Return the pods that have to finish before the node is drained."""
        return self.own_awaited_pods or (self.awaited_on_linked_nodes if self._is_before_drain else ())

    @cached_property
    def own_awaited_pods(self) -> list[Pod]:
        """Return the pods that waitForCompletion selects on the node, or among those of its jobs wherever they run."""
        pod_selector = self.policy.wait_for_completion.pod_selector
        if not (pod_selector and self._is_before_drain):
            return []
        selector = Selector.parse(pod_selector)
        here = (workload.pod for workload in self.pod_lister.workload_pods(self.name))
        selected = [pod for pod in here if selector.selects(pod.labels)]
        members = (pod for job in self.jobs for pod in job.pods if pod.node_name != self.name)
        # One pod is enough to keep a job, and a large job has thousands.
        return selected or list(islice((pod for pod in members if selector.selects(pod.labels)), 1))

    @property
    def _is_before_drain(self) -> bool:
        return not self.is_in_progress or self.state in (UpgradeState.CORDON, UpgradeState.WAIT_FOR_JOBS)

    @property
    def restarted_daemon_sets(self) -> tuple[str, ...]:
        """Return the DaemonSets whose pods restart on the node when its driver is replaced."""
        drivers = [pod.controller.name for pod in self.driver_pods if pod.controller]
        if not drivers:
            return ()
        return (*drivers, *(daemon_set.name for daemon_set in self.pod_lister.paused_daemon_sets(self.manifest)))

    @property
    def current_placement(self) -> Placement | None:
        return node_placement(self.manifest)

    @property
    def is_changing_placement(self) -> bool:
        return self.current_placement != self.wanted_placement

    @property
    def is_skipped(self) -> bool:
        return self.manifest.labels.get(SKIP_LABEL) == "true"

    @property
    def is_exempt_from_rollouts(self) -> bool:
        """Return whether no rollout starts the node, or waits for it."""
        return self.is_skipped or self.is_held_by_quarantine

    @property
    def has_left_rollout(self) -> bool:
        """Return whether a rollout that has started the node no longer counts on it."""
        return self.is_held_by_quarantine or (bool(self.record.failed_in_state) and self.is_skipped)

    @property
    def has_given_up_slot(self) -> bool:
        """A failed node may never recover, so it holds no slot once it is left out, accepted or tolerated."""
        return self.is_excused or self.has_left_rollout

    @property
    def has_broken_driver(self) -> bool:
        """Restarts count only for a pod that this upgrade created. An older pod has had one for each reboot."""
        old_pods = self.record.pods_to_replace
        return any(
            has_failed(pod, counts_restarts=bool(old_pods)) for pod in self.driver_pods if pod.uid not in old_pods
        )

    @property
    def has_failed_in_quarantine(self) -> bool:
        """Return whether a failure in its record is one of a node that was known to be sick by then."""
        if self.record.purpose == Purpose.RELEASE:
            return True
        return self.quarantine is not None and 0 < self.quarantine.since < self.record.started

    @property
    def halts_its_pool(self) -> bool:
        if self.has_failed_in_quarantine:
            return False
        has_failed_here = self.record.failed_in_state or (self.record.pods_to_replace and self.has_broken_driver)
        # A failure of the work on its host says nothing about the driver pods.
        return bool(has_failed_here) and not (self.is_skipped or self.is_excused or self.record.work)

    @property
    def rollback_patch(self) -> Json:
        """Return the fields of the image to set back, with their values. No patch restores another pool's driver."""
        previous = self.record.previous
        if previous.get("pool") != self.wanted_settings.get("pool"):
            return {}
        image = {name: self.last_good.get(name, value) for name, value in previous.items()}
        return {name: value for name, value in image.items() if self.wanted_settings.get(name) != value}


def names_with_peers(nodes: Iterable[NodeUpgradeState]) -> list[str]:
    return sorted(chain.from_iterable((node.name, *node.peers) for node in nodes))


def count_with_peers(nodes: Iterable[NodeUpgradeState]) -> int:
    return sum(1 + len(node.peers) for node in nodes)


def with_policy(policy: UpgradePolicy, nodes: Sequence[NodeUpgradeState]) -> list[NodeUpgradeState]:
    return [node if node.policy is policy else replace(node, policy=policy) for node in nodes]
