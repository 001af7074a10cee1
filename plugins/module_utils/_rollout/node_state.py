"""A GPU node as the upgrade sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from .._api.driver import UpgradePolicy
from .._common.data import Json
from .._fleet.gpu_pods import GpuUse, pod_names
from .._fleet.pod_conditions import has_failed, has_failing_manager
from .._k8s.selectors import Selector
from .._k8s.views import DaemonSet, Node, Pod
from .._operands.base.placement import Placement, placement_of
from .record import (
    BEFORE_RESTART,
    REQUESTED,
    SKIP_LABEL,
    Purpose,
    UpgradeRecord,
    UpgradeState,
    is_in_progress,
    state_of,
)


class PodDisruptionBudget(NamedTuple):
    """A PodDisruptionBudget, with the number of disruptions that it allows now."""

    name: str
    allowed: int


class WorkloadPod(NamedTuple):
    """A pod that is not ours."""

    pod: Pod
    use: GpuUse
    # Why disruption budgets forbid its eviction just now.
    protection: str = ""
    # The deploy labels by which its DaemonSet selects nodes.
    switches: tuple[str, ...] = ()
    budget: PodDisruptionBudget | None = None


class PodLister(Protocol):
    """What is costly to read, and needed of few nodes."""

    def gpu_users(self, node: str) -> Sequence[WorkloadPod]: ...

    def tenants(self, node: str) -> Sequence[WorkloadPod]: ...

    def dependents(self, node: Node) -> Sequence[DaemonSet]:
        """The operands' DaemonSets that NVIDIA's driver manager takes off the node while it replaces a driver."""

    def trouble(self, pod: Pod) -> str:
        """Why one of our pods is not ready."""


class Driver(NamedTuple):
    pod: Pod
    is_wanted: bool


@dataclass(frozen=True)
class NodeUpgradeState:
    node: Node
    # The pool whose policy and budget apply: the one that the node is going to, or else the one that it leaves.
    pool: str
    policy: UpgradePolicy
    wanted: Placement | None
    surroundings: PodLister
    # Stopping pods included.
    drivers: Sequence[Driver] = ()
    # These two are read only for a node that is under way.
    validators: Sequence[Pod] = ()
    # The pods of all operands that a deploy label can stop, but for the driver.
    clients: Sequence[Pod] = ()
    expects_driver: bool = True
    expects_validator: bool = True
    # How long the driver may take to start, in seconds.
    patience: int = 1800
    # Why the wanted driver would not start here: its DaemonSet is behind the spec, or something keeps it away.
    lag: str = ""
    obstacle: str = ""
    # The pool and the settings of the running driver, and of the wanted one.
    settings: Json = field(default_factory=dict)
    wanted_settings: Json = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        return self.node.name

    @cached_property
    def state(self) -> UpgradeState | None:
        return state_of(self.node)

    @cached_property
    def record(self) -> UpgradeRecord:
        return UpgradeRecord.of(self.node)

    @cached_property
    def is_under_way(self) -> bool:
        return is_in_progress(self.node)

    @property
    def is_advancing(self) -> bool:
        """Any upgrade run takes it further. A node that is drained for maintenance waits for gpu_node instead."""
        return self.is_under_way and self.record.purpose != Purpose.MAINTENANCE

    @property
    def running(self) -> list[Pod]:
        return [one.pod for one in self.drivers if not one.pod.is_terminating]

    @property
    def is_requested(self) -> bool:
        return self.node.annotations.get(REQUESTED) == "true" and bool(self.running)

    @property
    def needs_upgrade(self) -> bool:
        if self.is_requested or any(not driver.is_wanted and not driver.pod.is_terminating for driver in self.drivers):
            return True
        # Once the jobs are gone, a new pod saves waiting for the kubelet's backoff.
        is_being_drained = self.state in BEFORE_RESTART and self.record.purpose == Purpose.UPGRADE
        return bool(self.jobs_holding_module) or (is_being_drained and any(map(has_failing_manager, self.running)))

    @cached_property
    def jobs_holding_module(self) -> list[str]:
        """The GPU pods on a node whose driver manager keeps failing. It cannot unload a module that is in use."""
        failing = [pod["metadata"]["creationTimestamp"] for pod in self.running if has_failing_manager(pod)]
        jobs = [tenant.pod for tenant in self.surroundings.gpu_users(self.name)] if failing else []
        # Where the driver pod is older than all of them, as after a reboot, no job can hold an earlier module.
        return pod_names(jobs) if any(job["metadata"]["creationTimestamp"] <= failing[0] for job in jobs) else []

    @property
    def awaited_pods(self) -> list[Pod]:
        """The pods that waitForCompletion selects, unless the node is past that wait."""
        text = self.policy.wait_for_completion.pod_selector
        if not text or (self.is_under_way and self.state not in (UpgradeState.CORDON, UpgradeState.WAIT_FOR_JOBS)):
            return []
        selector = Selector.parse(text)
        return [tenant.pod for tenant in self.surroundings.tenants(self.name) if selector.selects(tenant.pod.labels)]

    @property
    def restarted(self) -> tuple[str, ...]:
        """The DaemonSets whose pods restart here when the driver is replaced."""
        drivers = tuple(filter(None, (pod.controller.name for pod in self.running)))
        return (*drivers, *(node.name for node in self.surroundings.dependents(self.node))) if drivers else ()

    @property
    def is_moving(self) -> bool:
        return placement_of(self.node) != self.wanted

    @property
    def is_skipped(self) -> bool:
        return self.node.labels.get(SKIP_LABEL) == "true"

    @property
    def is_set_aside(self) -> bool:
        """The skip label is how a failed node that will never recover gives up its slot."""
        return bool(self.record.failed) and self.is_skipped

    @property
    def has_broken_driver(self) -> bool:
        """Restarts count only for a pod that this upgrade made. An older one has had one for each reboot."""
        doomed = self.record.doomed
        return any(has_failed(pod, counts_restarts=bool(doomed)) for pod in self.running if pod.uid not in doomed)

    @property
    def halts_its_pool(self) -> bool:
        has_failed_here = self.record.failed or (self.record.doomed and self.has_broken_driver)
        return bool(has_failed_here) and not self.is_skipped

    def way_back(self, previous: Json) -> Json:
        """The edit that would give the node the image of a `previous` driver. Empty if that was in another pool."""
        if previous.get("pool") != self.wanted_settings.get("pool"):
            return {}
        return {name: value for name, value in previous.items() if self.wanted_settings.get(name) != value}
