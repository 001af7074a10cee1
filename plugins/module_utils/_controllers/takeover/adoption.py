"""Makes the GPU Operator's objects ours, under their names and UIDs. That changes no pod."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from ..._common.data import Json, dig, merged
from ..._common.errors import FleetError
from ..._engine.plan import Plan, patch_step
from ..._fleet.facts import driver_of
from ..._fleet.fleet import Fleet
from ..._fleet.node_labels import adopt_labels, reported_kernel, reported_os, reported_rhcos
from ..._fleet.pools import Pool
from ..._fleet.resources import APPLIED_HASH, RELEASED, is_managed_by_gpu_operator
from ..._fleet.scope import Scope
from ..._fleet.workloads import LiveWorkload, node_of
from ..._k8s.objects import (
    CRD,
    DAEMON_SET,
    FIELD_MANAGER,
    NODE,
    OPERAND_LABEL,
    SERVICE_ACCOUNT,
    WORKLOADS,
    Key,
    Manifest,
    annotations_of,
    controller_of,
    key_of,
    kind_of,
    labels_of,
    name_of,
    operand_of,
    owners_of,
    pod_spec_of,
    with_metadata,
)
from ..._k8s.overlay import OverlaySnapshot
from ..._k8s.snapshot import NODES, Snapshot
from ..._operands.base.operand import Operand
from ..._operands.base.placement import Placement, placement_patch
from ..._operands.driver.adopted import ADOPTED_CONFIG, AdoptedDriverConfig
from ..._operands.driver.install import CONTAINER, has_installer
from ..._operands.nfd import APP, INSTANCE, NFD
from .gpu_operator import GpuOperatorInstall

# Reads the fleet from a snapshot, and gives the operands of its policy.
Reader = Callable[[Snapshot], tuple[Fleet, Sequence[Operand]]]

_WHY = "taken over"
_NFD_ROLES = ("master", "worker", "gc")
_OLD_MANAGERS = ("gpu-operator", "helm", "helm-controller", "argocd-controller", "argocd-application-controller")


def nfd_workloads(scope: Scope) -> list[Manifest]:
    """Whoever's they are, but only the parts that we deploy too."""
    found = ((live, live["spec"]["selector"].get("matchLabels", {})) for kind in WORKLOADS for live in scope.live(kind))
    return [
        live
        for live, labels in found
        if labels.get("app.kubernetes.io/name") == APP and labels.get("role") in _NFD_ROLES and INSTANCE in labels
    ]


class Adoption:
    """In rounds, since which objects we want depends on which nodes, drivers and NFD are ours already."""

    def __init__(self, upstream: GpuOperatorInstall, fleet: Fleet, read: Reader, *, with_nfd: bool) -> None:
        self.upstream, self.real = upstream, upstream.snapshot
        self.objects: dict[Key, Manifest] = {}
        self.snapshot = OverlaySnapshot(self.real, self.objects)
        self.warnings: list[str] = []
        self._nodes = {name_of(node): node for node in self.real.list(NODES)}
        for node in self._nodes.values():
            self.objects[key_of(node)] = adopt_labels(node)
        for pool in fleet.by_name.values():
            self._resource(pool)
        self._nfd(fleet.policy, is_wanted=with_nfd)
        fleet, operands = read(self.snapshot)
        for pool in fleet.by_name.values():
            driver = driver_of(fleet, pool, self.snapshot.list(NODES), {})
            self._complete_inheritance(driver)
            for operand in [driver] if pool.own else operands:
                self._operand(pool, operand)
        for live in fleet.scope.live(DAEMON_SET):
            if is_managed_by_gpu_operator(live):
                self.objects[key_of(live)] = with_metadata(live, annotations={APPLIED_HASH: None})
                self.warnings.append(
                    f"{key_of(live)} is none of our operands. It goes on running, and nothing updates it."
                )

    def stages(self) -> Iterator[Plan]:
        """The nodes come first, because a driver's new template selects on their labels.

        The DaemonSets come last, because one that is still theirs keeps every other run away.
        """
        steps = []
        for key, after in self.objects.items():
            before = self._nodes[key.name] if key.kind == NODE else self.real.get(key)
            if before and with_metadata(before) != with_metadata(after):
                steps.append(patch_step(before, after, _WHY, busy=key.kind in WORKLOADS))
        yield Plan([step for step in steps if step.key.kind != DAEMON_SET], notices=self.warnings)
        yield Plan([step for step in steps if step.key.kind == DAEMON_SET])

    def _resource(self, pool: Pool) -> None:
        if pool.own and pool.stored:
            self.objects[key_of(pool.stored)] = with_metadata(pool.stored, annotations={RELEASED: None})
        for live in filter(pool.scope.owner.controls, pool.scope.live(DAEMON_SET)):
            if pool.own and pool.own.driver_type == "vgpu-host-manager":
                raise FleetError(
                    f"{pool.scope.owner} runs a vGPU host manager, which our pools cannot. Nothing was changed."
                )
            if has_installer(pod_spec_of(live)) and is_managed_by_gpu_operator(live):
                self._driver(pool, live)

    def _driver(self, pool: Pool, live: Manifest) -> None:
        """All nodes of one DaemonSet get one placement. Any other would cost them their pods."""
        pods = LiveWorkload(pool.scope, live).pods
        nodes = [self._nodes[node_of(pod)] for pod in pods if node_of(pod) in self._nodes]
        is_precompiled = labels_of(live["spec"]["template"]).get("nvidia.com/precompiled") == "true"
        has_toolkit = any(one["name"] == "openshift-driver-toolkit-ctr" for one in pod_spec_of(live)["containers"])
        found = Counter(
            Placement(
                pool.name, reported_os(node), reported_kernel(node) * is_precompiled, reported_rhcos(node) * has_toolkit
            )
            for node in nodes
            if reported_os(node)
        )
        if nodes and not found:
            raise FleetError(
                f"NFD reports no operating system for the nodes of {key_of(live)}. Nothing was changed. Check its "
                "workers."
            )
        image = next(one["image"] for one in pod_spec_of(live)["containers"] if one["name"] == CONTAINER)
        placement = max(found, key=lambda one: (image.endswith(one.build), found[one], one), default=None)
        self._adopt(pool, pool.operand, live)
        if placement:
            self._annotate(key_of(live), AdoptedDriverConfig.for_nodes(placement, pod_spec_of(live)))
            for key in map(key_of, nodes):
                self.objects[key] = with_metadata(self.objects[key], labels=placement_patch(placement))

    def _annotate(self, key: Key, inheritance: AdoptedDriverConfig) -> None:
        self.objects[key] = with_metadata(self.objects[key], annotations=inheritance.annotation)

    def _complete_inheritance(self, driver: Operand) -> None:
        for desired in (obj for obj in driver.objects if kind_of(obj) == DAEMON_SET):
            if ADOPTED_CONFIG in annotations_of(live := self.objects.get(key_of(desired))) and live:
                self._annotate(
                    key_of(live), AdoptedDriverConfig.of(live).knowing(pod_spec_of(live), pod_spec_of(desired))
                )

    def _nfd(self, policy: Pool, *, is_wanted: bool) -> None:
        parts = [live for live in nfd_workloads(policy.scope) if self.upstream.has_made(live) and not operand_of(live)]
        if is_wanted and policy.spec.nfd.enabled is not False:
            for live in parts:
                self._adopt(policy, NFD, live)
        elif parts and not is_wanted:
            self.warnings.append(
                "NFD is left as it runs, since its settings are not known. Take over with the chart's values as src."
            )

    def _operand(self, pool: Pool, operand: Operand) -> None:
        keys = [key_of(obj) for obj in operand.objects if kind_of(obj) != CRD] + list(operand.kept)
        keys += [Key(SERVICE_ACCOUNT, pool.scope.namespace, one.name) for one in operand.accounts if one.create]
        self.real.expect(keys)
        for live in filter(None, map(self.real.get, keys)):
            is_theirs = pool.scope.owner.controls(live) or (
                operand.enabled and not controller_of(live) and self.upstream.has_made(live)
            )
            if is_theirs and key_of(live) not in self.objects:
                self._adopt(pool, operand.name, live)

    def _adopt(self, pool: Pool, operand: str, live: Manifest) -> None:
        owner = pool.scope.owner
        if operand_of(live) and not is_managed_by_gpu_operator(live) and _with_our_fields(live) is None:
            return
        self.objects[key_of(live)] = with_metadata(
            live,
            labels={OPERAND_LABEL: operand},
            annotations={APPLIED_HASH: None},
            ownerReferences=owners_of(live) if owner.controls(live) else [*owners_of(live), owner.reference],
            managedFields=_with_our_fields(live) or dig(live, "metadata", "managedFields"),
        )


def _with_our_fields(live: Manifest) -> list[Json] | None:
    """The record of who set which field, with the old manager's as ours, so that an apply can remove them.

    What was patched by hand or injected stays its author's. None if there is nothing to transfer.
    """
    entries = dig(live, "metadata", "managedFields") or []

    def is_old(entry: Json) -> bool:
        made_it = dig(entry, "fieldsV1", "f:metadata", "f:ownerReferences") or dig(
            entry, "fieldsV1", "f:spec", "f:selector"
        )
        return entry["manager"] != FIELD_MANAGER and (entry["manager"] in _OLD_MANAGERS or bool(made_it))

    whole = [entry for entry in entries if "subresource" not in entry]
    old = list(filter(is_old, whole))
    if not old or kind_of(live) == SERVICE_ACCOUNT:
        return None
    old += [entry for entry in whole if (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Apply")]
    fields: Json = reduce(merged, (entry["fieldsV1"] for entry in old))
    ours = {**old[0], "manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}
    return [ours, *(entry for entry in entries if entry not in old)]
