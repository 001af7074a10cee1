"""This module defines Fleet, which tells which driver each node should have and which driver it runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from .._common.data import walk_strings
from .._k8s.kinds import CONFIG_MAP
from .._k8s.names import OPERAND_LABEL
from .._k8s.pod_spec import PodSpec
from .._k8s.snapshot import Snapshot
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
from .checksum_aliases import checksum_aliases
from .node_labels import is_awaiting_discovery, reported_kernel, reported_os, reported_rhcos, runs_operands, workload_of
from .openshift import read_openshift
from .pools import Pool, read_pools, stored_policy
from .workloads import LiveWorkload, is_driver, possible_driver_pods


class DriverPod(NamedTuple):
    """This pairs a driver pod with the spec that it was created from, before the scheduler and webhooks added to it."""

    pod: Pod
    spec: PodSpec


def read_fleet(snapshot: Snapshot, now: datetime) -> Fleet:
    """Return the fleet as it is stored."""
    policy = stored_policy(snapshot, now)
    return Fleet(policy, read_pools(policy, {}))


class Fleet:
    """A fleet is the policy and all NVIDIADrivers, read from one snapshot. It assigns the nodes to their drivers.

    Each driver DaemonSet serves one Placement: a pool, an operating system and, for some drivers, a kernel or an RHCOS
    version. A node's labels hold its current placement, and `wanted_placement` returns the one that it should have.

    A fleet caches its answers, so every reconcile builds a new one.
    """

    def __init__(self, policy: Pool, pools: Sequence[Pool], as_specified: Fleet | None = None) -> None:
        # This is the ClusterPolicy or the GPUCluster.
        self.policy = policy
        # These are the NVIDIADrivers. The policy is not among them.
        self.pools = pools
        self.scope = policy.scope
        self._as_specified = as_specified
        self.pools_by_name = {pool.name: pool for pool in (policy, *pools)}
        # Each namespace has one scope here. There are several only if pools stayed behind when the policy moved.
        self.scopes_by_namespace = {pool.scope.namespace: pool.scope for pool in (*pools, policy)}
        # The key is the node's id(). The node is stored too, so that Python cannot reuse that id.
        self._placement_cache: dict[int, tuple[Node, Placement | None]] = {}

    def with_pools(self, replacements: Mapping[str, Pool]) -> Fleet:
        """Return the fleet with the policy or some NVIDIADrivers replaced, by their names."""
        pools = [replacements.get(pool.name, pool) for pool in self.pools]
        return Fleet(replacements.get(self.policy.name, self.policy), pools, self.as_specified)

    @property
    def as_specified(self) -> Fleet:
        """Return the fleet as it was before any pool was replaced."""
        return self._as_specified or self

    @cached_property
    def openshift(self) -> OpenShift | None:
        return read_openshift(self.scope.snapshot)

    def inactive_reason(self, pool: Pool) -> str:
        """Return why an NVIDIADriver can get no nodes, or an empty string if it can."""
        if self.policy.is_being_deleted:
            return "there is no ClusterPolicy. Install one with driver.useNvidiaDriverCRD: true, or a GPUCluster."
        if not self.policy.spec.driver.use_nvidia_driver_crd:
            return f"{self.scope.owner} does not set driver.useNvidiaDriverCRD: true."
        if pool.nvidia_driver and pool.nvidia_driver.driver_type == "vgpu-host-manager":
            return "driverType vgpu-host-manager is not supported."
        return ""

    def is_enabled(self, pool: Pool) -> bool:
        """Return whether the specs ask for the pool's driver."""
        if pool.is_being_deleted:
            return False
        if pool.nvidia_driver:
            return not self.inactive_reason(pool)
        return pool.spec.has_own_driver

    def _is_active(self, pool: Pool) -> bool:
        """A pool takes nodes only while it is enabled and the policy is valid and not being deleted."""
        return self.is_enabled(pool) and self.policy.is_manageable

    def selects(self, pool: Pool, node: Node) -> bool:
        """Return whether the pool's node selector and affinity match the node.

        A node stays in its pool while a label from NFD or GFD is missing only because discovery has to run again.
        """
        driver, labels, placement = pool.spec.driver, node.labels, node_placement(node)
        is_member = placement is not None and placement.pool == pool.name

        def awaits_discovery(key: str) -> bool:
            return is_member and is_awaiting_discovery(node, key)

        if not all(labels.get(key) == value or awaits_discovery(key) for key, value in driver.node_selector.items()):
            return False
        return node.matches_affinity(driver.affinity) or any(map(awaits_discovery, walk_strings(driver.affinity)))

    def nvidia_drivers_selecting(self, node: Node) -> list[Pool]:
        """Return the NVIDIADrivers that select the node. A default one counts only if no other does."""
        specific_pools: list[Pool] = []
        default_pools: list[Pool] = []
        for pool in self.pools:
            if not pool.nvidia_driver or pool.is_being_deleted:
                continue
            if pool.nvidia_driver.driver_type == "vgpu-host-manager" or not self.selects(pool, node):
                continue
            if pool.nvidia_driver.default:
                default_pools.append(pool)
            else:
                specific_pools.append(pool)
        return specific_pools or default_pools

    def pools_selecting(self, node: Node) -> list[Pool]:
        """Return the active pools that would give the node their driver. More than one is a conflict."""
        candidates = [self.policy] if self.selects(self.policy, node) else []
        candidates += self.nvidia_drivers_selecting(node)
        return [pool for pool in candidates if self._is_active(pool)]

    def runs_containers(self, node: Node) -> bool:
        """Return whether the node's GPUs serve containers. A node for virtual machines gets no pool's driver."""
        return runs_operands(node) and workload_of(node, self.policy.spec) == "container"

    def pool_of(self, node: Node) -> Pool:
        """Return the pool whose upgradePolicy applies: the one that the node joins, or else the one that it leaves."""
        for placement in (self.wanted_placement(node), node_placement(node)):
            if placement and placement.pool in self.pools_by_name:
                return self.pools_by_name[placement.pool]
        return self.policy

    def wanted_placement(self, node: Node) -> Placement | None:
        """Return the placement that the node should have. If that is in any doubt, return its current one."""
        if id(node) not in self._placement_cache:
            self._placement_cache[id(node)] = node, self._choose_placement(node)
        return self._placement_cache[id(node)][1]

    def _choose_placement(self, node: Node) -> Placement | None:
        current = node_placement(node)
        current_pool = self.pools_by_name.get(current.pool) if current else None
        if not self.runs_containers(node) or not self.policy.is_manageable or (current_pool and current_pool.problem):
            return current
        pools = self.pools_selecting(node)
        if not pools:
            return current if self._keeps_driver_when_unselected(current, current_pool) else None
        if len(pools) > 1 or pools[0].problem:
            return current
        return self._placement_in(pools[0], node, current) or current

    def _keeps_driver_when_unselected(self, current: Placement | None, current_pool: Pool | None) -> bool:
        """Return whether a node keeps its driver although no pool selects it.

        Only an edit of the pool takes the driver away here. Disabling and deleting have their own guards.
        """
        if current_pool is None:
            return current in self.daemon_sets
        is_disabled = current_pool is self.policy and not self._is_active(self.policy)
        return is_disabled or current_pool.is_being_deleted

    def _placement_in(self, pool: Pool, node: Node, current: Placement | None) -> Placement | None:
        """Return the node's placement in the pool, or None if its operating system or a needed kernel is unknown."""
        # NFD's labels can vanish for a while, and the current placement then fills in for them.
        last_known = current or Placement(pool.name, "")
        os_tag = reported_os(node) or last_known.os_tag
        if not os_tag:
            return None
        kernel = rhcos = ""
        if pool.spec.driver.use_precompiled:
            kernel = reported_kernel(node) or last_known.kernel
            if not kernel:
                return None
        if self._uses_driver_toolkit(pool):
            rhcos = reported_rhcos(node) or last_known.rhcos
        return Placement(pool.name, os_tag, kernel, rhcos)

    def _uses_driver_toolkit(self, pool: Pool) -> bool:
        """Return whether the pool's driver is compiled in OpenShift's Driver Toolkit."""
        if self.policy.spec.operator.use_ocp_driver_toolkit is False or pool.spec.driver.use_precompiled:
            return False
        return self.openshift is not None and self.openshift.toolkit_images is not None

    @cached_property
    def daemon_sets(self) -> dict[Placement, DaemonSet]:
        """Return the driver DaemonSets that exist, by the placement that each serves."""
        by_placement = {}
        for scope in self.scopes_by_namespace.values():
            for daemon_set in filter(is_driver, scope.daemon_sets):
                pod_spec = AdoptedDriverConfig.of(daemon_set).complete_pod_spec(daemon_set.pod_spec)
                if placement := pod_placement(pod_spec):
                    by_placement[placement] = daemon_set
        return by_placement

    def live_workload(self, workload: Workload) -> LiveWorkload:
        """Return the workload with access to its pods and revisions."""
        return LiveWorkload(self.scopes_by_namespace[workload.namespace], workload)

    @cached_property
    def driver_pods(self) -> dict[str, list[DriverPod]]:
        """Return the driver pods by node name, including those that are terminating."""
        workloads = {daemon_set.uid: self.live_workload(daemon_set) for daemon_set in self.daemon_sets.values()}
        if not workloads:
            return {}
        adopted_configs = {uid: AdoptedDriverConfig.of(workload.live) for uid, workload in workloads.items()}
        pods_by_node = defaultdict(list)
        for pod in self._possible_driver_pods():
            owner_uid = pod.controller.uid
            if workload := workloads.get(owner_uid):
                # A pod from the GPU Operator may not have our label yet.
                labelled = pod if pod.operand else pod.with_metadata(labels={OPERAND_LABEL: workload.live.operand})
                spec = adopted_configs[owner_uid].complete_pod_spec(workload.spec_of(pod))
                pods_by_node[pod.node_name].append(DriverPod(labelled, spec))
            elif is_driver(pod):
                pods_by_node[pod.node_name].append(DriverPod(pod, pod.pod_spec))
        return dict(pods_by_node)

    def _possible_driver_pods(self) -> Iterator[Pod]:
        for scope in self.scopes_by_namespace.values():
            yield from possible_driver_pods(scope)

    def nodes_running(self, operands: Collection[str] | None = None) -> set[str]:
        """Return the nodes with a driver pod that is not terminating. `operands` limits which drivers count."""
        return {
            node_name
            for node_name, driver_pods in self.driver_pods.items()
            for pod, _ in driver_pods
            if not pod.is_terminating and (operands is None or pod.operand in operands)
        }

    def driver_daemon_sets_of(self, pool: Pool, nodes: Sequence[Node]) -> list[DriverDaemonSet]:
        """Return the DaemonSets that the pool needs. An existing one keeps its name, and stays while it has a node."""
        names = {
            placement: daemon_set.name
            for placement, daemon_set in self.daemon_sets.items()
            if placement.pool == pool.name
        }
        node_counts: Counter[Placement] = Counter()
        for node in nodes:
            if (placement := self.wanted_placement(node)) and self._spec_covers(pool, placement):
                node_counts[placement] += self.scope.snapshot.count_with_peers([node.name])
        wanted = set(node_counts)
        for placement, name in names.items():
            # The DaemonSet with the GPU Operator's plain name stays even while it has no node.
            if name == DAEMON_SET_NAME and self._spec_covers(pool, placement):
                wanted.add(placement)
        if not (wanted or names or pool.nvidia_driver):
            wanted = self._placements_on_vm_only_fleet(pool, nodes)
        # The placement with the most nodes is named first, so it gets the plain name.
        for placement in sorted(wanted - names.keys(), key=lambda new: (-node_counts[new], new)):
            names[placement] = self._new_daemon_set_name(pool, placement, names.values())
        in_use = wanted | set(map(node_placement, nodes))
        return [
            self._describe_daemon_set(name, placement, is_kept=placement not in wanted)
            for placement, name in names.items()
            if placement in in_use
        ]

    def _spec_covers(self, pool: Pool, placement: Placement) -> bool:
        """Return whether a DaemonSet for the placement can be built from the pool's present spec."""
        if placement.pool != pool.name or bool(placement.kernel) != pool.spec.driver.use_precompiled:
            return False
        if placement.rhcos and not self._uses_driver_toolkit(pool):
            return False
        return self._is_active(pool)

    def _placements_on_vm_only_fleet(self, pool: Pool, nodes: Sequence[Node]) -> set[Placement]:
        """As with the GPU Operator, one driver DaemonSet exists even if every GPU node is for virtual machines."""
        os_tags = {reported_os(node) for node in nodes if runs_operands(node) and not self.runs_containers(node)} - {""}
        if not os_tags:
            return set()
        placement = Placement(pool.name, min(os_tags))
        return {placement} if self._spec_covers(pool, placement) else set()

    def _new_daemon_set_name(self, pool: Pool, placement: Placement, names_in_pool: Collection[str]) -> str:
        if pool.nvidia_driver:
            name = pool_daemon_set_name(placement, pool.nvidia_driver.driver_type, pool.scope.owner.uid)
        elif placement.kernel or placement.rhcos or DAEMON_SET_NAME in names_in_pool:
            name = policy_daemon_set_name(placement)
        else:
            name = DAEMON_SET_NAME
        taken_names = {*names_in_pool, *(daemon_set.name for daemon_set in self.daemon_sets.values())}
        return distinct_name(name, placement, taken_names)

    def _describe_daemon_set(self, name: str, placement: Placement, *, is_kept: bool) -> DriverDaemonSet:
        existing = self.daemon_sets.get(placement)
        if existing is None:
            return DriverDaemonSet(name, placement, is_kept)
        config_maps = self.scopes_by_namespace[existing.namespace].by_name(CONFIG_MAP)
        aliases = AdoptedDriverConfig.of(existing).aliases
        checksums = checksum_aliases(existing, config_maps)
        kernel_label = existing.template.labels.get(KERNEL_LABEL, "")
        return DriverDaemonSet(name, placement, is_kept, aliases, checksums, kernel_label)
