"""This module reads what the GPU Operator's driver DaemonSets run, and on which systems."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from ..._engine.conditions import Reason, RefusedError
from ..._fleet.node_labels import reported_kernel, reported_os, reported_rhcos
from ..._fleet.ownership import is_managed_by_gpu_operator
from ..._fleet.pools import Pool
from ..._fleet.workloads import LiveWorkload
from ..._k8s.views import DaemonSet, Node
from ..._operands.base.placement import Placement
from ..._operands.driver.install import DRIVER_CONTAINER, has_installer


class RunningDriver(NamedTuple):
    daemon_set: DaemonSet
    nodes: list[Node]
    # All nodes of the DaemonSet get this placement, because a node with another one would lose its pod.
    placement: Placement | None


def running_drivers(pool: Pool) -> list[RunningDriver]:
    """Return the pool's driver DaemonSets that still belong to the GPU Operator."""
    daemon_sets = [
        live
        for live in pool.scope.daemon_sets
        if pool.scope.owner.controls(live) and is_managed_by_gpu_operator(live) and has_installer(live.pod_spec)
    ]
    nodes_by_name = {node.name: node for node in pool.scope.snapshot.nodes()}
    return [_running_driver(pool, live, nodes_by_name) for live in daemon_sets]


def _running_driver(pool: Pool, live: DaemonSet, nodes_by_name: Mapping[str, Node]) -> RunningDriver:
    pods = LiveWorkload(pool.scope, live).pods
    nodes = [nodes_by_name[pod.node_name] for pod in pods if pod.node_name in nodes_by_name]
    return RunningDriver(live, nodes, _choose_placement(pool, live, nodes))


def _choose_placement(pool: Pool, live: DaemonSet, nodes: list[Node]) -> Placement | None:
    """Return the placement that matches the driver's image tag, or else the one that most of its nodes report."""
    if not nodes:
        return None
    is_precompiled = live.template.labels.get("nvidia.com/precompiled") == "true"
    has_driver_toolkit = live.pod_spec.container("openshift-driver-toolkit-ctr") is not None
    node_counts: Counter[Placement] = Counter()
    for node in nodes:
        if os_name := reported_os(node):
            kernel = reported_kernel(node) if is_precompiled else ""
            rhcos = reported_rhcos(node) if has_driver_toolkit else ""
            node_counts[Placement(pool.name, os_name, kernel, rhcos)] += 1
    if not node_counts:
        message = f"NFD reports no operating system for the nodes of {live.key}."
        raise RefusedError.because(Reason.OS_UNKNOWN, "", message, "Check NFD's worker pods.")
    image = next(container.image for container in live.pod_spec.containers if container.name == DRIVER_CONTAINER)
    return max(
        node_counts, key=lambda placement: (image.endswith(placement.tag_suffix), node_counts[placement], placement)
    )
