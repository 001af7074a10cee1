"""Reads from the snapshot what the operands' builders need to know."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._data import dig
from .._objects import CONFIG_MAP, SERVICE_MONITOR, Manifest, labels_of, name_of
from .._operands.cluster_policy import finished
from .._operands.driver import driver
from .._operands.nfd import INSTANCE, NFD
from .._operands.nvidia_driver import pool_driver
from .._operands.operand import Facts, Files, Operand
from .._spec.cluster_policy import ClusterPolicySpec
from .discovery import needs_nfd
from .fleet import Fleet
from .node_labels import is_gpu_node, is_served, reported_os, workload_of
from .pools import Pool

# By how a kubelet reports them, in order of precedence on a mixed fleet.
_RUNTIMES = {"containerd": "containerd", "cri-o": "crio", "docker": "docker"}
_VERSIONS = ("containerRuntimeVersion", "kubeletVersion")


def policy_facts(fleet: Fleet, nodes: Sequence[Manifest]) -> Facts:
    scope, spec = fleet.scope, fleet.policy.spec
    facts = _driver_facts(fleet, fleet.policy, nodes, spec.defined_config_maps)
    # An NFD that was taken over keeps the names that its release gave it.
    for live in scope.workloads_of(NFD)[:1]:
        selector = live["spec"]["selector"]["matchLabels"]
        facts = replace(facts, nfd_instance=selector[INSTANCE], nfd_name=name_of(live).rpartition("-")[0])
    return replace(
        facts,
        distribution=_distribution([node for node in nodes if is_gpu_node(node)] or nodes),
        vgpu_systems=_vgpu_systems(spec, nodes),
        needs_nfd=needs_nfd(scope, spec),
        has_service_monitors=scope.snapshot.serves(scope.query(SERVICE_MONITOR)),
    )


def driver_of(fleet: Fleet, pool: Pool, nodes: Sequence[Manifest], coming: Mapping[str, Files]) -> Operand:
    """`coming` are the ConfigMaps that the same plan writes."""
    facts = _driver_facts(fleet, pool, nodes, coming)
    own = pool_driver(pool.name, pool.own.driver_type, pool.spec, facts) if pool.own else driver(pool.spec, facts)
    return finished(own, pool.spec, facts)


def _driver_facts(fleet: Fleet, pool: Pool, nodes: Sequence[Manifest], coming: Mapping[str, Files]) -> Facts:
    live = {
        name: {**config.get("binaryData", {}), **config.get("data", {})}
        for name, config in pool.scope.by_name(CONFIG_MAP).items()
    }
    return Facts(
        namespace=pool.scope.namespace,
        runtime="crio" if fleet.openshift else _runtime([node for node in nodes if is_gpu_node(node)] or nodes),
        openshift=fleet.openshift,
        config_maps={**live, **coming} if pool.scope.namespace == fleet.scope.namespace else live,
        driver_sets=fleet.sets_of(pool, nodes),
    )


def _runtime(nodes: Sequence[Manifest]) -> str:
    reported = {(dig(node, "status", "nodeInfo", "containerRuntimeVersion") or "").partition(":")[0] for node in nodes}
    return next((runtime for name, runtime in _RUNTIMES.items() if name in reported), "containerd")


def _distribution(nodes: Sequence[Manifest]) -> str:
    def of(node: Manifest) -> str:
        runtime, release = (dig(node, "status", "nodeInfo", name) or "" for name in _VERSIONS)
        if not runtime.startswith("containerd:"):
            return ""
        if "microk8s.io/cluster" in labels_of(node):
            return "microk8s"
        # Either can be given another containerd, and calls its own k3s.
        return next((name for name in ("k3s", "rke2") if f"+{name}" in release and "k3s" in runtime), "")

    found = set(map(of, nodes))
    return found.pop() if len(found) == 1 else ""


def _vgpu_systems(spec: ClusterPolicySpec, nodes: Sequence[Manifest]) -> list[str]:
    if not (spec.sandbox_workloads.enabled and spec.vgpu_manager.enabled):
        return []
    return sorted({reported_os(node) for node in nodes if is_served(node) and workload_of(node, spec) == "vm-vgpu"})
