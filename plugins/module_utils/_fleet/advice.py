"""This module checks the versions in the specs against the nodes that will run them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import NamedTuple

from .._api.component import HelperContainer, OptionalOperand
from .._api.driver import Sidecar
from .._common.data import Json
from .._common.text import truncate_lines
from .._engine.conditions import Condition, Reason
from .._k8s.views import Node
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from .._versions import checks
from .._versions.model import Advice, Setup
from .._versions.numbers import is_at_least, is_below, split_exporter_tag
from .compatibility import Compatibility, DriverBuild, tag_of
from .fleet import Fleet
from .gpu_inventory import MIG_CONFIG_LABEL, MIG_MANAGER
from .node_labels import DRIVER_VERSION_LABEL, GPU_PRODUCT_LABEL, NFD_PREFIX, reported_kernel, reported_os
from .pools import Pool


class NodeAdvice(NamedTuple):
    """This is one piece of advice, with all the nodes that it is about. A pool without nodes gets advice too."""

    condition: Condition
    blocks: bool = False

    def __str__(self) -> str:
        return str(self.condition)

    def as_dict(self) -> Json:
        return {**self.condition.as_dict(), "blocks": self.blocks}


def group_advice(advice_by_node: Iterable[tuple[Sequence[str], Advice]]) -> list[NodeAdvice]:
    """Return each distinct piece of advice once, with the blockers first."""
    groups: dict[Advice, set[str]] = defaultdict(set)
    for names, advice in advice_by_node:
        groups[advice].update(names)
    grouped = [
        NodeAdvice(
            Condition.stalled(Reason(advice.reason.value), "", advice.message, advice.remediation).on_nodes(names),
            advice.blocks,
        )
        for advice, names in groups.items()
    ]
    return sorted(grouped, key=lambda advice: not advice.blocks)


def advise_on(setups: Mapping[str, Setup], today: date, without_nodes: Iterable[Setup] = ()) -> list[NodeAdvice]:
    """Thousands of nodes share a few setups, so each setup is checked once."""
    names_by_setup: dict[Setup, list[str]] = defaultdict(list, {setup: [] for setup in without_nodes})
    for name, setup in setups.items():
        names_by_setup[setup].append(name)
    return group_advice(
        (names, advice) for setup, names in names_by_setup.items() for advice in checks.advise(setup, today)
    )


def describe_advice(advice: Iterable[Json]) -> list[str]:
    """Return the lines for the advice in a plan or a report."""
    lines = []
    for entry in advice:
        parts = (
            "Blocked" if entry["blocks"] else "Advice",
            entry["subject"],
            f"{entry['message']} {entry['remediation']}",
        )
        lines.append(": ".join(filter(None, parts)))
    return truncate_lines(lines)


def as_warnings(advice: Iterable[NodeAdvice]) -> list[str]:
    """A blocker is reported as a condition instead, and a driver that is still supported needs no warning."""
    return [str(entry) for entry in advice if not (entry.blocks or entry.condition.reason == Reason.END_OF_LIFE_NEAR)]


def as_notes(advice: Iterable[NodeAdvice]) -> list[str]:
    """Return the advice that is no warning, for whoever is choosing a driver."""
    return describe_advice(entry.as_dict() for entry in advice if entry.condition.reason == Reason.END_OF_LIFE_NEAR)


class Advisor:
    def __init__(self, fleet: Fleet, compatibility: Compatibility | None = None) -> None:
        self._fleet = fleet.as_specified
        self._compatibility = compatibility or Compatibility(fleet)
        self._pool_setups = {name: self._of_pool(pool) for name, pool in self._fleet.pools_by_name.items()}

    def advise(
        self, nodes: Sequence[Node], running: Mapping[str, str], pools: Collection[str] | None = None
    ) -> list[NodeAdvice]:
        """`running` has the version of each outdated driver pod. `pools` limits the advice to their nodes."""
        fleet = self._fleet
        names = fleet.pools_by_name.keys() if pools is None else pools
        nodes = [node for node in nodes if fleet.runs_containers(node) and fleet.pool_of(node).name in names]
        setups = {node.name: self.setup_of(node, running.get(node.name, "")) for node in nodes}
        in_use = {fleet.pool_of(node).name for node in nodes}
        # A first preview comes before any GPU node has been found.
        without_nodes = [
            self._pool_setups[name]
            for name, pool in fleet.pools_by_name.items()
            if name in names and name not in in_use and pool.is_manageable
        ]
        advice = self.with_blockers(advise_on(setups, fleet.scope.now.date(), without_nodes), nodes)
        with_peers = fleet.scope.snapshot.with_peers
        return [
            entry._replace(condition=entry.condition.on_nodes(with_peers(entry.condition.nodes))) for entry in advice
        ]

    def with_blockers(self, advice: Sequence[NodeAdvice], nodes: Sequence[Node]) -> list[NodeAdvice]:
        """Give the blockers their way out in a cluster. One about a driver that a node runs already only warns."""
        groups = defaultdict(list)
        for node in nodes:
            if blocker := self._compatibility.blocker(node):
                groups[blocker].append(node.name)
        blocked = {name for names in groups.values() for name in names}
        result = [NodeAdvice(blocker.on_nodes(names), blocks=True) for blocker, names in groups.items()]
        for entry in advice:
            if not entry.blocks:
                result.append(entry)
            elif others := set(entry.condition.nodes) - blocked:
                result.append(NodeAdvice(entry.condition.on_nodes(others)))
        return result

    def setup_of(self, node: Node, running: str = "") -> Setup:
        """A node that gets no pool's driver is taken to keep the one that GFD reports."""
        labels, pool = node.labels, self._compatibility.pool_for(node)
        setup = self._pool_setups[pool.name] if pool else self._operands
        is_mixed = labels.get("nvidia.com/mig.strategy") == "mixed"
        has_mig = labels.get(MIG_CONFIG_LABEL, "all-disabled") != "all-disabled"
        has_mig = has_mig or "-MIG-" in labels.get(GPU_PRODUCT_LABEL, "")
        return setup._replace(
            gpus=self._compatibility.gpus_of(node),
            driver=setup.driver if pool else labels.get(DRIVER_VERSION_LABEL, ""),
            previous_driver=running,
            mig_manager=setup.mig_manager if labels.get(DEPLOY_LABEL_PREFIX + MIG_MANAGER) else "",
            os=reported_os(node),
            kernel=reported_kernel(node) or node.kernel_version,
            kubelet=node.kubelet_version,
            runtime=node.container_runtime_version.partition(":")[0],
            has_mig=has_mig or (is_mixed and any(key.startswith("nvidia.com/mig-") for key in labels)),
            # GFD gives a GPU in MIG mode no replicas.
            has_whole_gpus=is_mixed and labels.get("nvidia.com/gpu.replicas", "0") != "0",
            lacks_gfd_labels_under_selinux=self._needs_feature_files
            and labels.get(f"{NFD_PREFIX}selinux.enabled") == "true"
            and "nvidia.com/mig.capable" not in labels,
        )

    @cached_property
    def _operands(self) -> Setup:
        """Return what the policy deploys on every node, apart from a driver."""
        policy, spec = self._fleet.policy, self._fleet.policy.spec
        if not policy.is_manageable:
            return Setup()
        exporters_dcgm, exporter = split_exporter_tag(_tag_if_enabled(spec.dcgm_exporter))
        setup = Setup(
            dcgm=_tag_if_enabled(spec.dcgm),
            exporters_dcgm=exporters_dcgm,
            exporter=exporter,
            has_own_counters=bool(
                spec.dcgm_exporter.config.name or _env(spec.dcgm_exporter, "DCGM_EXPORTER_COLLECTORS")
            ),
        )
        if policy.gpu_cluster_spec:
            return setup._replace(has_dra=True)
        return setup._replace(
            toolkit=_tag_if_enabled(spec.toolkit),
            device_plugin=_tag_if_enabled(spec.device_plugin),
            mig_manager=_tag_if_enabled(spec.mig_manager),
        )

    @cached_property
    def _needs_feature_files(self) -> bool:
        """Return whether the MIG manager depends on labels that GFD hands to NFD in a file."""
        gfd = self._fleet.policy.spec.gfd
        # From v0.19 on, GFD's default is NFD's API.
        uses_api = _env(gfd, "USE_NODE_FEATURE_API") or ("false" if is_below(tag_of(gfd), "0.19") else "true")
        return bool(self._operands.mig_manager) and gfd.enabled and uses_api == "false"

    def _of_pool(self, pool: Pool) -> Setup:
        if not self._fleet.is_enabled(pool):
            return self._operands
        spec, driver = pool.spec, DriverBuild.of_pool(pool).as_setup(())
        rdma, manager = spec.driver.rdma, spec.driver.manager
        # The driver manager of GPU Operator 26.3.0 was the first to leave loaded modules in place.
        keeps_modules = is_at_least(tag_of(manager), "0.10") and _env(manager, "FORCE_REINSTALL") != "true"
        return self._operands._replace(
            driver=driver.driver,
            kernel_modules=driver.kernel_modules,
            has_driver_container=True,
            gdrcopy=_tag_if_enabled(spec.gdrcopy),
            has_gds=spec.gds.enabled,
            has_doca_ofed=rdma.enabled and rdma.use_host_mofed,
            keeps_modules_with_rdma=rdma.enabled and keeps_modules,
        )


def _tag_if_enabled(section: OptionalOperand | Sidecar) -> str:
    return tag_of(section) if section.enabled else ""


def _env(section: HelperContainer, name: str) -> str:
    return next((str(variable.value or "").lower() for variable in section.env if variable.name == name), "")
