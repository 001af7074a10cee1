"""Reads from the snapshot what the operands' builders need to know."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._data import dig
from .._objects import CONFIG_MAP, SERVICE_MONITOR, Manifest
from .._operands.driver import driver
from .._operands.nvidia_driver import pool_driver
from .._operands.operand import Facts, Files, Operand
from .discovery import needs_nfd
from .fleet import Fleet
from .node_labels import is_gpu_node
from .pools import Pool

# By how a kubelet reports them, in order of precedence on a mixed fleet.
_RUNTIMES = {"containerd": "containerd", "cri-o": "crio", "docker": "docker"}


def policy_facts(fleet: Fleet, nodes: Sequence[Manifest]) -> Facts:
    scope, spec = fleet.scope, fleet.policy.spec
    return replace(
        _driver_facts(fleet, fleet.policy, nodes, spec.defined_config_maps),
        needs_nfd=needs_nfd(scope, spec),
        has_service_monitors=scope.snapshot.serves(scope.query(SERVICE_MONITOR)),
    )


def driver_of(fleet: Fleet, pool: Pool, nodes: Sequence[Manifest], coming: Mapping[str, Files]) -> Operand:
    """`coming` are the ConfigMaps that the same plan writes."""
    facts = _driver_facts(fleet, pool, nodes, coming)
    return pool_driver(pool.name, pool.own.driver_type, pool.spec, facts) if pool.own else driver(pool.spec, facts)


def _driver_facts(fleet: Fleet, pool: Pool, nodes: Sequence[Manifest], coming: Mapping[str, Files]) -> Facts:
    live = {
        name: {**config.get("binaryData", {}), **config.get("data", {})}
        for name, config in pool.scope.by_name(CONFIG_MAP).items()
    }
    return Facts(
        namespace=pool.scope.namespace,
        runtime=_runtime([node for node in nodes if is_gpu_node(node)] or nodes),
        config_maps={**live, **coming} if pool.scope.namespace == fleet.scope.namespace else live,
        driver_sets=fleet.sets_of(pool, nodes),
    )


def _runtime(nodes: Sequence[Manifest]) -> str:
    reported = {(dig(node, "status", "nodeInfo", "containerRuntimeVersion") or "").partition(":")[0] for node in nodes}
    return next((runtime for name, runtime in _RUNTIMES.items() if name in reported), "containerd")
