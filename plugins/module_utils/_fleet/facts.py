"""Reads from the snapshot what the operands' builders need to know."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._api.cluster_policy import ClusterPolicySpec
from .._common.data import dig
from .._k8s.kinds import CONFIG_MAP, SERVICE_MONITOR
from .._k8s.objects import Manifest, files_of
from .._k8s.views import DaemonSet, Node
from .._operands.base.operand import Facts, Files, Operand
from .._operands.cluster_policy import with_sccs_and_mirror
from .._operands.driver.daemon_set import driver
from .._operands.driver.pools import pool_driver
from .._operands.nfd import INSTANCE_LABEL, NFD
from .._operands.toolkit import DISTRIBUTIONS, toolkit
from .fleet import Fleet
from .nfd import needs_nfd
from .node_labels import is_gpu_node, reported_os, runs_operands, workload_of
from .pools import Pool
from .scope import Scope

# By how a kubelet reports them, in order of precedence on a mixed fleet.
_RUNTIMES = {"containerd": "containerd", "cri-o": "crio", "docker": "docker"}
_VERSIONS = ("containerRuntimeVersion", "kubeletVersion")


def policy_facts(fleet: Fleet, nodes: Sequence[Node]) -> Facts:
    scope, spec = fleet.scope, fleet.policy.spec
    facts = _driver_facts(fleet, fleet.policy, nodes, spec.defined_config_maps)
    # An NFD that was taken over keeps the names that its release gave it.
    for live in scope.workloads_of(NFD)[:1]:
        selector = live["spec"]["selector"]["matchLabels"]
        facts = replace(facts, nfd_instance=selector[INSTANCE_LABEL], nfd_name=live.name.rpartition("-")[0])
    gpu_nodes = [node for node in nodes if is_gpu_node(node)] or nodes
    reporting = [node for node in gpu_nodes if _reports_runtime(node)]
    facts = replace(facts, distribution=_distribution(reporting))
    if len(reporting) < len(gpu_nodes):
        facts = _as_deployed(scope, spec, facts)
    return replace(
        facts,
        vgpu_systems=_vgpu_systems(spec, nodes),
        needs_nfd=needs_nfd(scope, spec),
        has_service_monitors=scope.snapshot.serves(scope.query(SERVICE_MONITOR)),
    )


def build_driver_operand(fleet: Fleet, pool: Pool, nodes: Sequence[Node], coming: Mapping[str, Files]) -> Operand:
    """`coming` are the ConfigMaps that the same plan writes."""
    facts = _driver_facts(fleet, pool, nodes, coming)
    own = (
        pool_driver(pool.name, pool.nvidia_driver.driver_type, pool.spec, facts)
        if pool.nvidia_driver
        else driver(pool.spec, facts)
    )
    return with_sccs_and_mirror(own, pool.spec, facts)


def _driver_facts(fleet: Fleet, pool: Pool, nodes: Sequence[Node], coming: Mapping[str, Files]) -> Facts:
    live = config_files_in(pool.scope)
    return Facts(
        namespace=pool.scope.namespace,
        runtime="crio" if fleet.openshift else _runtime([node for node in nodes if is_gpu_node(node)] or nodes),
        openshift=fleet.openshift,
        config_maps={**live, **coming} if pool.scope.namespace == fleet.scope.namespace else live,
        driver_daemon_sets=fleet.driver_daemon_sets_of(pool, nodes),
    )


def config_files_in(scope: Scope) -> dict[str, Files]:
    return {name: files_of(config) for name, config in scope.by_name(CONFIG_MAP).items()}


def _reports_runtime(node: Node) -> bool:
    """A kubelet whose runtime is down reports containerd://Unknown."""
    version = (dig(node, "status", "nodeInfo", "containerRuntimeVersion") or "").partition("://")[2]
    return version not in ("", "Unknown")


def _as_deployed(scope: Scope, spec: ClusterPolicySpec, facts: Facts) -> Facts:
    """While a node does not report its runtime, the facts that the live toolkit was built from stay in force."""
    candidates = [facts, *(replace(facts, runtime=runtime, distribution="") for runtime in _RUNTIMES.values())]
    candidates += [replace(facts, runtime="containerd", distribution=name) for name in DISTRIBUTIONS]
    for live in scope.workloads_of("toolkit"):
        for candidate in candidates:
            built = next(obj for obj in toolkit(spec, candidate).objects if isinstance(obj, DaemonSet))
            if _host_paths(built) <= _host_paths(live):
                return candidate
    return facts


def _host_paths(daemon_set: Manifest) -> set[str]:
    return {volume["hostPath"]["path"] for volume in daemon_set.pod_spec["volumes"] if "hostPath" in volume}


def _runtime(nodes: Sequence[Node]) -> str:
    reported = {(dig(node, "status", "nodeInfo", "containerRuntimeVersion") or "").partition(":")[0] for node in nodes}
    return next((runtime for name, runtime in _RUNTIMES.items() if name in reported), "containerd")


def _distribution(nodes: Sequence[Node]) -> str:
    def of(node: Node) -> str:
        runtime, release = (dig(node, "status", "nodeInfo", name) or "" for name in _VERSIONS)
        if not runtime.startswith("containerd:"):
            return ""
        if "microk8s.io/cluster" in node.labels:
            return "microk8s"
        # Either can be given another containerd, and calls its own k3s.
        return next((name for name in ("k3s", "rke2") if f"+{name}" in release and "k3s" in runtime), "")

    found = set(map(of, nodes))
    return found.pop() if len(found) == 1 else ""


def _vgpu_systems(spec: ClusterPolicySpec, nodes: Sequence[Node]) -> list[str]:
    if not (spec.sandbox_workloads.enabled and spec.vgpu_manager.enabled):
        return []
    return sorted({reported_os(node) for node in nodes if runs_operands(node) and workload_of(node, spec) == "vm-vgpu"})
