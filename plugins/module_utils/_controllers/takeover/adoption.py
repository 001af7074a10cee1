"""Makes the GPU Operator's objects ours, under their names and UIDs. That changes no pod."""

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
from ..._fleet.pools import Pool
from ..._fleet.resources import APPLIED_HASH_ANNOTATION, RELEASED_ANNOTATION, is_managed_by_gpu_operator
from ..._fleet.scope import Scope
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import CRD, DAEMON_SET, NODE, SERVICE_ACCOUNT, WORKLOADS, Key
from ..._k8s.names import FIELD_MANAGER, OPERAND_LABEL
from ..._k8s.objects import Manifest
from ..._k8s.overlay import OverlaySnapshot
from ..._k8s.snapshot import Snapshot
from ..._k8s.views import DaemonSet
from ..._operands.base.operand import Operand
from ..._operands.base.placement import Placement, placement_patch
from ..._operands.driver.adopted import ADOPTED_CONFIG, AdoptedDriverConfig
from ..._operands.driver.install import DRIVER_CONTAINER, has_installer
from ..._operands.nfd import INSTANCE_LABEL, NFD, NFD_APP_NAME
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
        if labels.get("app.kubernetes.io/name") == NFD_APP_NAME
        and labels.get("role") in _NFD_ROLES
        and INSTANCE_LABEL in labels
    ]


class Adoption:
    """In rounds, since which objects we want depends on which nodes, drivers and NFD are ours already."""

    def __init__(self, upstream: GpuOperatorInstall, fleet: Fleet, read: Reader, *, with_nfd: bool) -> None:
        self.upstream, self.real = upstream, upstream.snapshot
        self.objects: dict[Key, Manifest] = {}
        self.snapshot = OverlaySnapshot(self.real, self.objects)
        self.warnings: list[str] = []
        self._nodes = {node.name: node for node in self.real.nodes()}
        for node in self._nodes.values():
            self.objects[node.key] = adopt_labels(node)
        for pool in fleet.by_name.values():
            self._resource(pool)
        self._nfd(fleet.policy, is_wanted=with_nfd)
        fleet, operands = read(self.snapshot)
        for pool in fleet.by_name.values():
            driver = build_driver_operand(fleet, pool, self.snapshot.nodes(), {})
            self._complete_inheritance(driver)
            for operand in [driver] if pool.nvidia_driver else operands:
                self._operand(pool, operand)
        for live in fleet.scope.daemon_sets:
            if is_managed_by_gpu_operator(live):
                self.objects[live.key] = live.with_metadata(annotations={APPLIED_HASH_ANNOTATION: None})
                self.warnings.append(f"{live.key} is none of our operands. It goes on running, and nothing updates it.")

    def stages(self) -> Iterator[Plan]:
        """The nodes come first, because a driver's new template selects on their labels.

        The DaemonSets come last, because one that is still theirs keeps every other run away.
        """
        steps = []
        for key, after in self.objects.items():
            before = self._nodes[key.name] if key.kind == NODE else self.real.get(key)
            if before and before.with_metadata() != after.with_metadata():
                steps.append(patch_step(before, after, _WHY, any_version=key.kind in WORKLOADS))
        yield Plan([step for step in steps if step.key.kind != DAEMON_SET], sticky_warnings=self.warnings)
        yield Plan([step for step in steps if step.key.kind == DAEMON_SET])

    def _resource(self, pool: Pool) -> None:
        if pool.nvidia_driver and pool.stored:
            self.objects[pool.stored.key] = pool.stored.with_metadata(annotations={RELEASED_ANNOTATION: None})
        for live in filter(pool.scope.owner.controls, pool.scope.daemon_sets):
            if pool.nvidia_driver and pool.nvidia_driver.driver_type == "vgpu-host-manager":
                raise RefusedError.because(
                    Reason.TAKEOVER_UNSUPPORTED,
                    pool.scope.owner,
                    f"{pool.scope.owner} runs a vGPU host manager, which our pools cannot.",
                )
            if has_installer(live.pod_spec) and is_managed_by_gpu_operator(live):
                self._driver(pool, live)

    def _driver(self, pool: Pool, live: DaemonSet) -> None:
        """All nodes of one DaemonSet get one placement. Any other would cost them their pods."""
        pods = LiveWorkload(pool.scope, live).pods
        nodes = [self._nodes[pod.node_name] for pod in pods if pod.node_name in self._nodes]
        is_precompiled = live.template.labels.get("nvidia.com/precompiled") == "true"
        has_toolkit = any(one["name"] == "openshift-driver-toolkit-ctr" for one in live.pod_spec.containers)
        found = Counter(
            Placement(
                pool.name, reported_os(node), reported_kernel(node) * is_precompiled, reported_rhcos(node) * has_toolkit
            )
            for node in nodes
            if reported_os(node)
        )
        if nodes and not found:
            raise RefusedError.because(
                Reason.OS_UNKNOWN,
                "",
                f"NFD reports no operating system for the nodes of {live.key}.",
                "Check its workers.",
            )
        image = next(one["image"] for one in live.pod_spec.containers if one["name"] == DRIVER_CONTAINER)
        placement = max(found, key=lambda one: (image.endswith(one.tag_suffix), found[one], one), default=None)
        self._adopt(pool, pool.operand, live)
        if placement:
            self._annotate(live.key, AdoptedDriverConfig.for_nodes(placement, live.pod_spec))
            for key in (node.key for node in nodes):
                self.objects[key] = self.objects[key].with_metadata(labels=placement_patch(placement))

    def _annotate(self, key: Key, inheritance: AdoptedDriverConfig) -> None:
        self.objects[key] = self.objects[key].with_metadata(annotations=inheritance.annotation)

    def _complete_inheritance(self, driver: Operand) -> None:
        for desired in (obj for obj in driver.objects if isinstance(obj, DaemonSet)):
            if (live := self.objects.get(desired.key)) and ADOPTED_CONFIG in live.annotations:
                self._annotate(live.key, AdoptedDriverConfig.of(live).matched_to(live.pod_spec, desired.pod_spec))

    def _nfd(self, policy: Pool, *, is_wanted: bool) -> None:
        parts = [live for live in nfd_workloads(policy.scope) if self.upstream.has_made(live) and not live.operand]
        if is_wanted and policy.spec.nfd.enabled is not False:
            for live in parts:
                self._adopt(policy, NFD, live)
        elif parts and not is_wanted:
            self.warnings.append(
                "NFD is left as it runs, since its settings are not known. Take over with the chart's values as src."
            )

    def _operand(self, pool: Pool, operand: Operand) -> None:
        keys = [obj.key for obj in operand.objects if obj.kind != CRD] + list(operand.kept_workloads)
        keys += [Key(SERVICE_ACCOUNT, pool.scope.namespace, one.name) for one in operand.service_accounts if one.create]
        self.real.prefetch(keys)
        for live in filter(None, map(self.real.get, keys)):
            is_theirs = pool.scope.owner.controls(live) or (
                operand.enabled and not live.controller and self.upstream.has_made(live)
            )
            if is_theirs and live.key not in self.objects:
                self._adopt(pool, operand.name, live)

    def _adopt(self, pool: Pool, operand: str, live: Manifest) -> None:
        owner = pool.scope.owner
        if live.operand and not is_managed_by_gpu_operator(live) and _with_our_fields(live) is None:
            return
        self.objects[live.key] = live.with_metadata(
            labels={OPERAND_LABEL: operand},
            annotations={APPLIED_HASH_ANNOTATION: None},
            ownerReferences=live.owners if owner.controls(live) else [*live.owners, owner.reference],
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
    if not old or live.kind == SERVICE_ACCOUNT:
        return None
    old += [entry for entry in whole if (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Apply")]
    fields: Json = reduce(merged, (entry["fieldsV1"] for entry in old))
    ours = {**old[0], "manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}
    return [ours, *(entry for entry in entries if entry not in old)]
