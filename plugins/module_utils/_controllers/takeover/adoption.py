"""This module makes the GPU Operator's objects ours. They keep their names and UIDs, and no pod changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from ..._common.data import Json, dig, merged
from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Plan, patch_step
from ..._fleet.facts import build_driver_operand
from ..._fleet.fleet import Fleet
from ..._fleet.node_labels import adopt_labels, reported_kernel, reported_os, reported_rhcos
from ..._fleet.ownership import APPLIED_HASH_ANNOTATION, RELEASED_ANNOTATION, is_managed_by_gpu_operator
from ..._fleet.pools import Pool
from ..._fleet.scope import Scope
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import CRD, DAEMON_SET, NODE, SERVICE_ACCOUNT, WORKLOADS, Key
from ..._k8s.names import FIELD_MANAGER, OPERAND_LABEL
from ..._k8s.objects import Manifest
from ..._k8s.overlay import OverlaySnapshot
from ..._k8s.snapshot import Snapshot
from ..._k8s.views import DaemonSet, Node, Workload
from ..._operands.base.operand import Operand
from ..._operands.base.placement import Placement, placement_patch
from ..._operands.driver.adopted import ADOPTED_CONFIG, AdoptedDriverConfig
from ..._operands.driver.install import DRIVER_CONTAINER, has_installer
from ..._operands.nfd import INSTANCE_LABEL, NFD, NFD_APP_NAME
from .gpu_operator import GpuOperatorInstall

# This reads the fleet from a snapshot, and builds the operands of its policy.
OperandReader = Callable[[Snapshot], tuple[Fleet, Sequence[Operand]]]

_NFD_ROLES = ("master", "worker", "gc")
_PREVIOUS_FIELD_MANAGERS = (
    "gpu-operator",
    "helm",
    "helm-controller",
    "argocd-controller",
    "argocd-application-controller",
)


def nfd_workloads(scope: Scope) -> list[Workload]:
    """Return the NFD workloads of the kinds that we deploy too, whoever owns them."""
    workloads = [live for kind in WORKLOADS for live in scope.list_objects(kind) if isinstance(live, Workload)]
    return [
        workload
        for workload in workloads
        if workload.match_labels.get("app.kubernetes.io/name") == NFD_APP_NAME
        and workload.match_labels.get("role") in _NFD_ROLES
        and INSTANCE_LABEL in workload.match_labels
    ]


class Adoption:
    """An adoption works out the metadata of every adopted object. `snapshot` shows the cluster as it will be then."""

    def __init__(
        self, install: GpuOperatorInstall, fleet: Fleet, read_operands: OperandReader, *, with_nfd: bool
    ) -> None:
        self._install = install
        self._live = install.snapshot
        self._adopted: dict[Key, Manifest] = {}
        self._warnings: list[str] = []
        self._nodes = {node.name: node for node in self._live.nodes()}
        self.snapshot = OverlaySnapshot(self._live, self._adopted)

        # Nodes, drivers and NFD come first, because they decide which other objects we want.
        for node in self._nodes.values():
            self._adopted[node.key] = adopt_labels(node)
        for pool in fleet.pools_by_name.values():
            self._adopt_pool(pool)
        self._adopt_nfd(fleet.policy, knows_settings=with_nfd)
        fleet, operands = read_operands(self.snapshot)
        self._adopt_operands(fleet, operands)
        self._release_unknown_daemon_sets(fleet.scope)

    def stages(self) -> Iterator[Plan]:
        """Yield the patches of everything except DaemonSets, then the patches of the DaemonSets.

        The nodes come first, because a driver's new template selects on their labels. The DaemonSets come last, because
        every other run refuses to start while one of them still belongs to the GPU Operator.
        """
        steps = []
        for key, after in self._adopted.items():
            before = self._nodes[key.name] if key.kind == NODE else self._live.get(key)
            if before and before.with_metadata() != after.with_metadata():
                steps.append(patch_step(before, after, "taken over", any_version=key.kind in WORKLOADS))
        yield Plan([step for step in steps if step.key.kind != DAEMON_SET], sticky_warnings=self._warnings)
        yield Plan([step for step in steps if step.key.kind == DAEMON_SET])

    def _adopt_pool(self, pool: Pool) -> None:
        owner = pool.scope.owner
        if pool.nvidia_driver and pool.stored:
            self._adopted[pool.stored.key] = pool.stored.with_metadata(annotations={RELEASED_ANNOTATION: None})
        for live in filter(owner.controls, pool.scope.daemon_sets):
            if pool.nvidia_driver and pool.nvidia_driver.driver_type == "vgpu-host-manager":
                message = "it runs a vGPU host manager, which our pools do not support."
                raise RefusedError.because(Reason.TAKEOVER_UNSUPPORTED, owner, message)
            if has_installer(live.pod_spec) and is_managed_by_gpu_operator(live):
                self._adopt_driver(pool, live)

    def _adopt_driver(self, pool: Pool, live: DaemonSet) -> None:
        """Give all nodes of the DaemonSet the same placement, because a node with another one would lose its pod."""
        pods = LiveWorkload(pool.scope, live).pods
        nodes = [self._nodes[pod.node_name] for pod in pods if pod.node_name in self._nodes]
        placement = _choose_placement(pool, live, nodes)
        self._adopt(pool, pool.operand, live)
        if placement:
            self._record_driver_config(live.key, AdoptedDriverConfig.for_nodes(placement, live.pod_spec))
            for node in nodes:
                self._adopted[node.key] = self._adopted[node.key].with_metadata(labels=placement_patch(placement))

    def _record_driver_config(self, key: Key, config: AdoptedDriverConfig) -> None:
        self._adopted[key] = self._adopted[key].with_metadata(annotations=config.annotation)

    def _adopt_nfd(self, policy: Pool, *, knows_settings: bool) -> None:
        workloads = [
            live for live in nfd_workloads(policy.scope) if self._install.has_installed(live) and not live.operand
        ]
        if knows_settings and policy.spec.nfd.enabled is not False:
            for live in workloads:
                self._adopt(policy, NFD, live)
        elif workloads and not knows_settings:
            self._warnings.append(
                "NFD is left as it runs, since its settings are not known. Take over with the chart's values as src."
            )

    def _adopt_operands(self, fleet: Fleet, policy_operands: Sequence[Operand]) -> None:
        for pool in fleet.pools_by_name.values():
            driver = build_driver_operand(fleet, pool, self.snapshot.nodes(), {})
            self._match_driver_configs(driver)
            operands = [driver] if pool.nvidia_driver else policy_operands
            for operand in operands:
                self._adopt_objects_of(pool, operand)

    def _match_driver_configs(self, driver: Operand) -> None:
        """Complete each adopted DaemonSet's record, now that the pod spec that we would give it is known."""
        for desired in (obj for obj in driver.objects if isinstance(obj, DaemonSet)):
            adopted = self._adopted.get(desired.key)
            if adopted and ADOPTED_CONFIG in adopted.annotations:
                config = AdoptedDriverConfig.of(adopted).matched_to(adopted.pod_spec, desired.pod_spec)
                self._record_driver_config(adopted.key, config)

    def _adopt_objects_of(self, pool: Pool, operand: Operand) -> None:
        keys = [obj.key for obj in operand.objects if obj.kind != CRD]
        keys += operand.kept_workloads
        for account in operand.service_accounts:
            if account.create:
                keys.append(Key(SERVICE_ACCOUNT, pool.scope.namespace, account.name))
        self._live.prefetch(keys)
        for key in keys:
            live = self._live.get(key)
            if live is None or live.key in self._adopted:
                continue
            is_from_chart = operand.enabled and not live.controller and self._install.has_installed(live)
            if pool.scope.owner.controls(live) or is_from_chart:
                self._adopt(pool, operand.name, live)

    def _release_unknown_daemon_sets(self, scope: Scope) -> None:
        """Remove the GPU Operator's mark from the DaemonSets that no operand adopted, so that they block no run."""
        for live in scope.daemon_sets:
            if is_managed_by_gpu_operator(live):
                self._adopted[live.key] = live.with_metadata(annotations={APPLIED_HASH_ANNOTATION: None})
                self._warnings.append(f"{live.key} is none of our operands. It keeps running, and nothing updates it.")

    def _adopt(self, pool: Pool, operand: str, live: Manifest) -> None:
        owner = pool.scope.owner
        managed_fields = _transfer_managed_fields(live)
        is_already_ours = live.operand and not is_managed_by_gpu_operator(live) and managed_fields is None
        if is_already_ours:
            return
        self._adopted[live.key] = live.with_metadata(
            labels={OPERAND_LABEL: operand},
            annotations={APPLIED_HASH_ANNOTATION: None},
            ownerReferences=live.owners if owner.controls(live) else [*live.owners, owner.reference],
            managedFields=managed_fields or dig(live, "metadata", "managedFields"),
        )


def _choose_placement(pool: Pool, live: DaemonSet, nodes: Sequence[Node]) -> Placement | None:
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


def _transfer_managed_fields(live: Manifest) -> list[Json] | None:
    """Return `managedFields` with the previous manager's fields as ours, or None if there is nothing to transfer.

    Our apply can then remove those fields. A field that was patched by hand or injected keeps its manager.
    """
    entries = dig(live, "metadata", "managedFields") or []
    main_entries = [entry for entry in entries if "subresource" not in entry]
    transferred = [entry for entry in main_entries if _is_previous_manager(entry)]
    if not transferred or live.kind == SERVICE_ACCOUNT:
        return None
    transferred += [
        entry for entry in main_entries if (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Apply")
    ]
    fields: Json = reduce(merged, (entry["fieldsV1"] for entry in transferred))
    our_entry = {**transferred[0], "manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}
    return [our_entry, *(entry for entry in entries if entry not in transferred)]


def _is_previous_manager(entry: Json) -> bool:
    if entry["manager"] == FIELD_MANAGER:
        return False
    # A manager with another name is taken to have created the object if it set the owner or the selector.
    sets_owner = dig(entry, "fieldsV1", "f:metadata", "f:ownerReferences")
    sets_selector = dig(entry, "fieldsV1", "f:spec", "f:selector")
    return entry["manager"] in _PREVIOUS_FIELD_MANAGERS or bool(sets_owner or sets_selector)
