"""All pools together: which driver each node should have, and which it runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from .._common.data import walk_strings
from .._k8s.kinds import CONFIG_MAP
from .._k8s.names import OPERAND_LABEL
from .._k8s.objects import Manifest
from .._k8s.pod_spec import PodSpec
from .._k8s.selectors import matches_affinity
from .._k8s.views import DaemonSet, Node, Pod, Workload
from .._operands.base.operand import DriverDaemonSet, OpenShift
from .._operands.base.placement import (
    DAEMON_SET_NAME,
    KERNEL_LABEL,
    Placement,
    distinct_name,
    node_placement,
    pod_placement,
    policy_daemon_set_name,
    pool_daemon_set_name,
)
from .._operands.driver.adopted import AdoptedDriverConfig
from .._operands.driver.daemon_set import DRIVER
from .._operands.driver.pools import is_pool_operand
from .checksum_aliases import checksum_aliases
from .node_labels import is_undiscovered, reported_kernel, reported_os, reported_rhcos, runs_operands, workload_of
from .openshift import read_openshift
from .pools import Pool
from .scope import Scope
from .workloads import LiveWorkload


class DriverPod(NamedTuple):
    pod: Pod
    # What it was made from.
    spec: PodSpec


def is_driver(obj: Manifest) -> bool:
    return obj.operand == DRIVER or is_pool_operand(obj.operand)


def _other_operands(scope: Scope) -> set[str]:
    return {live.operand for live in scope.daemon_sets if not is_driver(live)}


class Fleet:
    def __init__(self, policy: Pool, pools: Sequence[Pool]) -> None:
        self.policy, self.pools, self.scope = policy, pools, policy.scope
        self.by_name = {pool.name: pool for pool in (policy, *pools)}
        # By namespace. There are several only where pools have stayed behind after a move.
        self.scopes = {pool.scope.namespace: pool.scope for pool in (*pools, policy)}
        # By the id of a node, which is kept so that the id stays its own.
        self._wanted: dict[int, tuple[Node, Placement | None]] = {}

    def inactive_reason(self, pool: Pool) -> str:
        """Why an NVIDIADriver gets no nodes; empty if it does."""
        if self.policy.is_being_deleted:
            return "there is no ClusterPolicy. Install one with driver.useNvidiaDriverCRD: true, or a GPUCluster."
        if not self.policy.spec.driver.use_nvidia_driver_crd:
            return f"{self.scope.owner} does not set driver.useNvidiaDriverCRD: true."
        if pool.nvidia_driver and pool.nvidia_driver.driver_type == "vgpu-host-manager":
            return "driverType vgpu-host-manager is not supported."
        return ""

    def is_enabled(self, pool: Pool) -> bool:
        return (
            not self.inactive_reason(pool) if pool.nvidia_driver else pool.spec.has_own_driver
        ) and not pool.is_being_deleted

    def is_in_force(self, pool: Pool) -> bool:
        return self.is_enabled(pool) and self.policy.is_manageable

    def nvidia_drivers_selecting(self, node: Node) -> list[Pool]:
        """The NVIDIADrivers that select the node, or else the default ones."""
        chosen: list[Pool] = []
        defaults: list[Pool] = []
        for pool in self.pools:
            is_candidate = (
                pool.nvidia_driver
                and not pool.is_being_deleted
                and pool.nvidia_driver.driver_type != "vgpu-host-manager"
            )
            if pool.nvidia_driver and is_candidate and self.selects(pool, node):
                (defaults if pool.nvidia_driver.default else chosen).append(pool)
        return chosen or defaults

    def selects(self, pool: Pool, node: Node) -> bool:
        """A label that is missing only until discovery runs again takes no node out of its pool."""
        driver, labels, placement = pool.spec.driver, node.labels, node_placement(node)
        is_member = placement is not None and placement.pool == pool.name

        def is_excused(key: str) -> bool:
            return is_member and is_undiscovered(node, key)

        has_labels = all(labels.get(key) == value or is_excused(key) for key, value in driver.node_selector.items())
        return has_labels and (
            matches_affinity(driver.affinity, node) or any(map(is_excused, walk_strings(driver.affinity)))
        )

    def pools_selecting(self, node: Node) -> list[Pool]:
        """The pools in force that would give the node their driver."""
        candidates = [self.policy] * self.selects(self.policy, node) + self.nvidia_drivers_selecting(node)
        return [pool for pool in candidates if self.is_in_force(pool)]

    def runs_containers(self, node: Node) -> bool:
        """A node for virtual machines gets no driver of a pool."""
        return runs_operands(node) and workload_of(node, self.policy.spec) == "container"

    def wanted_placement(self, node: Node) -> Placement | None:
        """In any doubt, that is where the node is now."""
        if id(node) not in self._wanted:
            self._wanted[id(node)] = node, self._place(node)
        return self._wanted[id(node)][1]

    def pool_of(self, node: Node) -> Pool:
        """The pool whose upgradePolicy applies: the one that the node is going to, or else the one that it leaves."""
        names = (placement.pool for placement in (self.wanted_placement(node), node_placement(node)) if placement)
        return next((self.by_name[name] for name in names if name in self.by_name), self.policy)

    def _place(self, node: Node) -> Placement | None:
        current = node_placement(node)
        holder = self.by_name.get(current.pool) if current else None
        if not self.runs_containers(node) or not self.policy.is_manageable or (holder and holder.problem):
            return current
        takers = self.pools_selecting(node)
        if not takers:
            # Only an edit of the pool takes its driver away. Disabling and deleting have guards of their own.
            is_disabled = holder is self.policy and not self.is_in_force(self.policy)
            stays = (is_disabled or holder.is_being_deleted) if holder else current in self.daemon_sets
            return current if stays else None
        pool, is_precompiled = takers[0], takers[0].spec.driver.use_precompiled
        system = reported_os(node) or (current.os_tag if current else "")
        kernel = (reported_kernel(node) or (current.kernel if current else "")) if is_precompiled else ""
        if len(takers) > 1 or pool.problem or not system or (is_precompiled and not kernel):
            return current
        rhcos = (reported_rhcos(node) or (current.rhcos if current else "")) if self._builds_in_toolkit(pool) else ""
        return Placement(pool.name, system, kernel, rhcos)

    def _builds_in_toolkit(self, pool: Pool) -> bool:
        is_wanted = (
            self.policy.spec.operator.use_ocp_driver_toolkit is not False and not pool.spec.driver.use_precompiled
        )
        return bool(is_wanted and self.openshift and self.openshift.toolkit_images is not None)

    @cached_property
    def openshift(self) -> OpenShift | None:
        return read_openshift(self.scope.snapshot)

    @cached_property
    def daemon_sets(self) -> dict[Placement, DaemonSet]:
        live = (one for scope in self.scopes.values() for one in scope.daemon_sets if is_driver(one))
        return {
            placement: one
            for one in live
            if (placement := pod_placement(AdoptedDriverConfig.of(one).complete_pod_spec(one.pod_spec)))
        }

    def workload(self, live: Workload) -> LiveWorkload:
        return LiveWorkload(self.scopes[live.namespace], live)

    @cached_property
    def driver_pods(self) -> dict[str, list[DriverPod]]:
        """By node, with those that are stopping."""
        makers = {live.uid: self.workload(live) for live in self.daemon_sets.values()}
        inheritances = {uid: AdoptedDriverConfig.of(maker.live) for uid, maker in makers.items()}
        found = defaultdict(list)
        for pod in (
            one for scope in self.scopes.values() if makers for one in scope.pods_except(_other_operands(scope))
        ):
            if (uid := pod.controller.uid) in makers:
                # One of the GPU Operator's may not have our label yet.
                ours = pod if pod.operand else pod.with_metadata(labels={OPERAND_LABEL: makers[uid].live.operand})
                found[pod.node_name].append(
                    DriverPod(ours, inheritances[uid].complete_pod_spec(makers[uid].spec_of(pod)))
                )
            elif is_driver(pod):
                found[pod.node_name].append(DriverPod(pod, pod.pod_spec))
        return dict(found)

    def nodes_running(self, operands: Collection[str] | None = None) -> set[str]:
        """Where these drivers, or any, have a pod that is not stopping."""
        return {
            name
            for name, pods in self.driver_pods.items()
            for one in pods
            if not one.pod.is_terminating and (operands is None or one.pod.operand in operands)
        }

    def driver_daemon_sets_of(self, pool: Pool, nodes: Sequence[Node]) -> list[DriverDaemonSet]:
        """A DaemonSet that exists keeps its name, and lasts while a node is placed on it."""
        names = {one: live.name for one, live in self.daemon_sets.items() if one.pool == pool.name}

        def is_described(placement: Placement) -> bool:
            is_alike = placement.pool == pool.name and bool(placement.kernel) == pool.spec.driver.use_precompiled
            is_alike = is_alike and (not placement.rhcos or self._builds_in_toolkit(pool))
            return is_alike and self.is_in_force(pool)

        sizes = Counter(one for one in map(self.wanted_placement, nodes) if one and is_described(one))
        # The policy's first system gets upstream's plain name and keeps it, even while it has no node.
        wanted = {*sizes, *(one for one, name in names.items() if name == DAEMON_SET_NAME and is_described(one))}
        if not (wanted or names or pool.nvidia_driver):
            # As with the GPU Operator, it is there even where every GPU node is for virtual machines.
            systems = sorted(
                {reported_os(node) for node in nodes if runs_operands(node) and not self.runs_containers(node)} - {""}
            )
            wanted = set(filter(is_described, (Placement(pool.name, system) for system in systems[:1])))
        for one in sorted(wanted - names.keys(), key=lambda one: (-sizes[one], one)):
            if pool.nvidia_driver:
                name = pool_daemon_set_name(one, pool.nvidia_driver.driver_type, pool.scope.owner.uid)
            else:
                is_first = not (one.kernel or one.rhcos) and DAEMON_SET_NAME not in names.values()
                name = DAEMON_SET_NAME if is_first else policy_daemon_set_name(one)
            names[one] = distinct_name(
                name, one, {*names.values(), *(daemon_set.name for daemon_set in self.daemon_sets.values())}
            )
        in_use = wanted | set(map(node_placement, nodes))
        return [self._driver_set(name, one, is_kept=one not in wanted) for one, name in names.items() if one in in_use]

    def _driver_set(self, name: str, placement: Placement, *, is_kept: bool) -> DriverDaemonSet:
        live = self.daemon_sets.get(placement)
        if live is None:
            return DriverDaemonSet(name, placement, is_kept)
        config_maps = self.scopes[live.namespace].by_name(CONFIG_MAP)
        aliases, checksums = AdoptedDriverConfig.of(live).aliases, checksum_aliases(live, config_maps)
        return DriverDaemonSet(name, placement, is_kept, aliases, checksums, live.template.labels.get(KERNEL_LABEL, ""))
