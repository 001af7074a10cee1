"""This module makes the GPU Operator's objects ours. They keep their names and UIDs, and no pod changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ..._common.data import dig
from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Plan, patch_step
from ..._fleet.facts import build_driver_operand
from ..._fleet.fleet import Fleet
from ..._fleet.node_labels import adopt_labels
from ..._fleet.ownership import APPLIED_HASH_ANNOTATION, is_managed_by_gpu_operator
from ..._fleet.pools import Pool
from ..._fleet.scope import Scope
from ..._k8s.kinds import CRD, DAEMON_SET, NODE, SERVICE_ACCOUNT, WORKLOADS, Key
from ..._k8s.names import OPERAND_LABEL
from ..._k8s.objects import Manifest
from ..._k8s.overlay import OverlaySnapshot
from ..._k8s.snapshot import Snapshot
from ..._k8s.views import DaemonSet
from ..._operands.base.operand import Operand
from ..._operands.base.placement import placement_patch
from ..._operands.driver.adopted import ADOPTED_CONFIG, AdoptedDriverConfig
from ..._operands.nfd import NFD
from .field_managers import take_fields
from .gpu_operator import GpuOperatorInstall
from .running_drivers import running_drivers

# This reads the fleet from a snapshot, and builds the operands of its policy.
OperandReader = Callable[[Snapshot], tuple[Fleet, Sequence[Operand]]]


class Adoption:
    """An adoption works out the metadata of every adopted object. `snapshot` shows the cluster as it will be then."""

    def __init__(self, install: GpuOperatorInstall, fleet: Fleet, read_operands: OperandReader) -> None:
        self._install = install
        self._live = fleet.scope.snapshot
        self._adopted: dict[Key, Manifest] = {}
        self._warnings: list[str] = []
        self._nodes = {node.name: node for node in self._live.nodes()}
        self.snapshot = OverlaySnapshot(self._live, self._adopted)

        # Nodes, drivers and NFD come first, because they decide which other objects we want.
        for node in self._nodes.values():
            self._adopted[node.key] = adopt_labels(node)
        for pool in fleet.pools_by_name.values():
            self._adopt_pool(pool)
        self._adopt_nfd(fleet.policy)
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
        is_vgpu_manager = pool.nvidia_driver and pool.nvidia_driver.driver_type == "vgpu-host-manager"
        if is_vgpu_manager and any(map(owner.controls, pool.scope.daemon_sets)):
            message = "it runs a vGPU host manager, which our pools do not support."
            raise RefusedError.because(Reason.TAKEOVER_UNSUPPORTED, owner, message)
        for live, nodes, placement in running_drivers(pool):
            self._adopt(pool, pool.operand, live)
            if placement:
                self._record_driver_config(live.key, AdoptedDriverConfig.for_nodes(placement, live.pod_spec))
                for node in nodes:
                    self._adopted[node.key] = self._adopted[node.key].with_metadata(labels=placement_patch(placement))

    def _record_driver_config(self, key: Key, config: AdoptedDriverConfig) -> None:
        self._adopted[key] = self._adopted[key].with_metadata(annotations=config.annotation)

    def _adopt_nfd(self, policy: Pool) -> None:
        workloads = self._install.unadopted_nfd_workloads(policy.scope)
        if policy.spec.nfd.enabled:
            for live in workloads:
                self._adopt(policy, NFD, live)
        elif workloads and policy.spec.nfd.enabled is None:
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
        managed_fields = take_fields(live)
        is_already_ours = live.operand and not is_managed_by_gpu_operator(live) and managed_fields is None
        if is_already_ours:
            return
        self._adopted[live.key] = live.with_metadata(
            labels={OPERAND_LABEL: operand},
            annotations={APPLIED_HASH_ANNOTATION: None},
            ownerReferences=live.owners if owner.controls(live) else [*live.owners, owner.reference],
            managedFields=managed_fields or dig(live, "metadata", "managedFields"),
        )
