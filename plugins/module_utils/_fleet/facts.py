"""This module gathers the facts about the cluster that the operand builders need, such as its container runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._api.cluster_policy import ClusterPolicySpec
from .._k8s.kinds import CONFIG_MAP, SERVICE_MONITOR
from .._k8s.objects import files_of
from .._k8s.pod_spec import PodSpec
from .._k8s.views import DaemonSet, Node
from .._operands.base.operand import DriverDaemonSet, Facts, Files, Operand
from .._operands.base.placement import Placement
from .._operands.cluster_policy import with_sccs_and_mirror
from .._operands.driver.daemon_set import daemon_sets, driver
from .._operands.driver.pools import pool_driver
from .._operands.nfd import INSTANCE_LABEL, NFD
from .._operands.toolkit import DISTRIBUTIONS, toolkit
from .fleet import Fleet
from .nfd import needs_nfd
from .node_labels import is_gpu_node, reported_os, runs_operands, workload_of
from .pools import Pool
from .scope import Scope

# This maps a kubelet's name for a runtime to ours. On a mixed fleet, the first one that any node reports wins.
_RUNTIMES = {"containerd": "containerd", "cri-o": "crio", "docker": "docker"}


def policy_facts(fleet: Fleet, nodes: Sequence[Node]) -> Facts:
    """Return the facts from which the policy's operands are built."""
    scope, spec = fleet.scope, fleet.policy.spec
    facts = _driver_facts(fleet, fleet.policy, nodes, spec.defined_config_maps)
    if nfd_workloads := scope.workloads_of(NFD):
        # An NFD that was taken over keeps the names that its Helm release gave it.
        workload = nfd_workloads[0]
        instance = workload.match_labels[INSTANCE_LABEL]
        facts = replace(facts, nfd_instance=instance, nfd_name=workload.name.rpartition("-")[0])
    gpu_nodes = _gpu_nodes_or_all(nodes)
    reporting_nodes = [node for node in gpu_nodes if _reports_runtime(node)]
    facts = replace(facts, distribution=_common_distribution(reporting_nodes))
    if len(reporting_nodes) < len(gpu_nodes):
        facts = _with_deployed_runtime(scope, spec, facts)
    return replace(
        facts,
        vgpu_systems=_vgpu_os_tags(spec, nodes),
        needs_nfd=needs_nfd(scope, spec),
        has_service_monitors=scope.snapshot.serves(scope.query(SERVICE_MONITOR)),
    )


def build_driver_operand(
    fleet: Fleet, pool: Pool, nodes: Sequence[Node], planned_config_maps: Mapping[str, Files]
) -> Operand:
    """Build the pool's driver. `planned_config_maps` holds the ConfigMaps that the same plan writes."""
    facts = _driver_facts(fleet, pool, nodes, planned_config_maps)
    if pool.nvidia_driver:
        operand = pool_driver(pool.name, pool.nvidia_driver.driver_type, pool.spec, facts)
    else:
        operand = driver(pool.spec, facts)
    return with_sccs_and_mirror(operand, pool.spec, facts)


def build_stored_driver(fleet: Fleet, pool: Pool, nodes: Sequence[Node]) -> Operand:
    """Build the pool's driver as its spec means it, even before the ConfigMaps that it defines are written."""
    return build_driver_operand(fleet, pool, nodes, pool.spec.defined_config_maps)


def sample_driver_pod(pool: Pool) -> PodSpec:
    """Return the pool's driver pod for a made-up node, to tell one driver from another whichever nodes there are."""
    placement = Placement(pool.name, "ubuntu24.04", "sample" if pool.spec.driver.use_precompiled else "")
    facts = Facts(
        pool.scope.namespace,
        config_maps=config_files_in(pool.scope) | pool.spec.defined_config_maps,
        driver_daemon_sets=[DriverDaemonSet("sample", placement)],
    )
    operand = Operand(pool.operand, daemon_sets(pool.spec, facts))
    return with_sccs_and_mirror(operand, pool.spec, facts).objects[0].pod_spec


def runtime_of(fleet: Fleet, nodes: Sequence[Node]) -> str:
    return "crio" if fleet.openshift else _container_runtime(_gpu_nodes_or_all(nodes))


def config_files_in(scope: Scope) -> dict[str, Files]:
    """Return the files of each ConfigMap in the scope's namespace, by the ConfigMap's name."""
    return {name: files_of(config_map) for name, config_map in scope.by_name(CONFIG_MAP).items()}


def _driver_facts(fleet: Fleet, pool: Pool, nodes: Sequence[Node], planned_config_maps: Mapping[str, Files]) -> Facts:
    config_maps = config_files_in(pool.scope)
    if pool.scope.namespace == fleet.scope.namespace:
        config_maps.update(planned_config_maps)
    return Facts(
        namespace=pool.scope.namespace,
        runtime=runtime_of(fleet, nodes),
        openshift=fleet.openshift,
        config_maps=config_maps,
        driver_daemon_sets=fleet.driver_daemon_sets_of(pool, nodes),
    )


def _gpu_nodes_or_all(nodes: Sequence[Node]) -> Sequence[Node]:
    """Return the GPU nodes, or all nodes while no GPU has been found."""
    return [node for node in nodes if is_gpu_node(node)] or nodes


def _reports_runtime(node: Node) -> bool:
    """A kubelet whose runtime is down reports containerd://Unknown."""
    version = node.container_runtime_version.partition("://")[2]
    return version not in ("", "Unknown")


def _with_deployed_runtime(scope: Scope, spec: ClusterPolicySpec, facts: Facts) -> Facts:
    """Return the facts with the runtime and distribution that the deployed toolkit was built for.

    These stay in force while a node does not report its runtime. The toolkit's host paths show which they are.
    """
    candidates = [facts]
    candidates += [replace(facts, runtime=runtime, distribution="") for runtime in _RUNTIMES.values()]
    candidates += [replace(facts, runtime="containerd", distribution=name) for name in DISTRIBUTIONS]
    for deployed in scope.workloads_of("toolkit"):
        for candidate in candidates:
            built = next(obj for obj in toolkit(spec, candidate).objects if isinstance(obj, DaemonSet))
            if built.pod_spec.host_paths <= deployed.pod_spec.host_paths:
                return candidate
    return facts


def _container_runtime(nodes: Sequence[Node]) -> str:
    reported = {node.container_runtime_version.partition(":")[0] for node in nodes}
    return next((runtime for name, runtime in _RUNTIMES.items() if name in reported), "containerd")


def _common_distribution(nodes: Sequence[Node]) -> str:
    """Return the Kubernetes distribution that all the nodes share, or an empty string."""
    distributions = {_distribution_of(node) for node in nodes}
    return distributions.pop() if len(distributions) == 1 else ""


def _distribution_of(node: Node) -> str:
    """Return the distribution whose bundled containerd the node runs, or an empty string."""
    runtime = node.container_runtime_version
    if not runtime.startswith("containerd:"):
        return ""
    if "microk8s.io/cluster" in node.labels:
        return "microk8s"
    # K3s and RKE2 can also use an external containerd. The bundled one has "k3s" in its version on both.
    for name in ("k3s", "rke2"):
        if f"+{name}" in node.kubelet_version and "k3s" in runtime:
            return name
    return ""


def _vgpu_os_tags(spec: ClusterPolicySpec, nodes: Sequence[Node]) -> list[str]:
    """Return the operating systems of the nodes that need a vGPU manager."""
    if not (spec.sandbox_workloads.enabled and spec.vgpu_manager.enabled):
        return []
    return sorted({reported_os(node) for node in nodes if runs_operands(node) and workload_of(node, spec) == "vm-vgpu"})
