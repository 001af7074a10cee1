"""This module defines how the upgrade's planners see the pods on a node."""

from __future__ import annotations

from collections.abc import Sequence, Set
from datetime import datetime
from typing import NamedTuple, Protocol

from .._engine.conditions import Condition
from .._fleet.gpu_pods import GpuUse
from .._fleet.jobs.job import Job, Jobs
from .._k8s.views import DaemonSet, Node, Pod


class EvictionAllowance(NamedTuple):
    name: str
    disruptions_allowed: int


class WorkloadPod(NamedTuple):
    """This is a user's pod, with what decides whether it can be evicted."""

    pod: Pod
    gpu_use: GpuUse
    # This says why PodDisruptionBudgets forbid its eviction at the moment.
    protection: Condition | None = None
    # Its DaemonSet selects nodes by these labels, so pausing one stops the pod.
    deploy_labels: tuple[str, ...] = ()
    budget: EvictionAllowance | None = None
    # This says why Karpenter's annotation protects it at the moment.
    do_not_disrupt: Condition | None = None


class PodLister(Protocol):
    """Pods and taints are costly to read and needed for few nodes, so they are read on demand."""

    @property
    def jobs(self) -> Jobs: ...

    @property
    def quarantined_nodes(self) -> Set[str]:
        """Return the names of the quarantined nodes of all pools."""

    def expected_end(self, job: Job) -> datetime | None: ...

    def notified_pods(self) -> Sequence[Pod]:
        """Return the pods that have been told when they are evicted."""

    def gpu_pods(self, node_name: str) -> Sequence[WorkloadPod]: ...

    def workload_pods(self, node_name: str) -> Sequence[WorkloadPod]: ...

    def validator_pods(self, node_name: str) -> Sequence[Pod]:
        """Return the node's validators that are not terminating, from one list for all nodes."""

    def paused_daemon_sets(self, node: Node) -> Sequence[DaemonSet]:
        """Return the operands that NVIDIA's driver manager takes off the node while it replaces a driver."""

    def passed_over(self, node_name: str) -> Condition | None:
        """Return why the node is left to an autoscaler or to kured."""

    def fatal_fault(self, node_name: str) -> Condition | None:
        """Return the most serious of the node's present GPU faults, if that is fatal."""

    def awaited_plugin(self, validator: Pod) -> Condition | None:
        """Return what is wrong with the device plugin, if the validator is unready only for want of its GPUs."""

    def diagnose(self, pod: Pod) -> Condition:
        """Return why one of our pods is not ready."""
