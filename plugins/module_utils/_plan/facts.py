"""Reads from the snapshot what the operands' builders need to know."""

from __future__ import annotations

from collections.abc import Sequence

from .._data import dig
from .._objects import CONFIG_MAP, SERVICE_MONITOR, Manifest
from .._operands.operand import Facts
from .._spec.cluster_policy import ClusterPolicySpec
from .discovery import needs_nfd
from .driver_pools import driver_pools
from .node_labels import is_gpu_node
from .scope import Scope

# By how a kubelet reports them, in order of precedence on a mixed fleet.
_RUNTIMES = {"containerd": "containerd", "cri-o": "crio", "docker": "docker"}


def gather_facts(scope: Scope, spec: ClusterPolicySpec, nodes: Sequence[Manifest]) -> Facts:
    live = {
        name: {**config.get("binaryData", {}), **config.get("data", {})}
        for name, config in scope.by_name(CONFIG_MAP).items()
    }
    return Facts(
        namespace=scope.namespace,
        runtime=_runtime([node for node in nodes if is_gpu_node(node)] or nodes),
        config_maps=live | spec.defined_config_maps,
        driver_pools=driver_pools(scope, nodes),
        needs_nfd=needs_nfd(scope, spec),
        has_service_monitors=scope.snapshot.serves(scope.query(SERVICE_MONITOR)),
    )


def _runtime(nodes: Sequence[Manifest]) -> str:
    reported = {(dig(node, "status", "nodeInfo", "containerRuntimeVersion") or "").partition(":")[0] for node in nodes}
    return next((runtime for name, runtime in _RUNTIMES.items() if name in reported), "containerd")
