"""This module gives the objects of the GPU Operator's chart back to Helm, as they run now.

Helm 3 removes a field only if its record of the last manifest has it, and Helm 4 only if the field is its own. Both
would otherwise mix their version of an object with ours, and Helm 4 would also refuse to change a field of ours.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._common.data import dig, merged
from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Plan, Step, patch_step
from ..._fleet.pools import Pool
from ..._fleet.scope import Scope
from ..._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER, NVIDIA_DRIVER, Key
from ..._k8s.names import OPERAND_LABEL
from ..._k8s.objects import Manifest
from ..._k8s.views import Workload
from ..workloads.helm import Release, edit_manifest, helm_marks, hide_release_content, manifest_objects
from .field_managers import creator_of, give_fields
from .gpu_operator import GpuOperatorInstall

_WHY = "it is Helm's again"


def hand_over_to_helm(install: GpuOperatorInstall, scope: Scope) -> Iterator[Plan]:
    """The field managers come last, because each earlier patch makes us the manager of what it changes."""
    if not (install.release and install.content):
        return
    kinds = [*scope.managed_kinds, CLUSTER_POLICY, GPU_CLUSTER, NVIDIA_DRIVER]
    try:
        in_chart = manifest_objects(install.content, install.release.namespace, kinds)
        scope.snapshot.prefetch(in_chart)
        live = {key: obj for key in in_chart if (obj := scope.snapshot.get(key))}
        adopted = {key: obj for key, obj in live.items() if obj.operand}
        yield Plan(_record_templates(install, install.release, adopted))
    except ValueError as error:
        message = f"The manifest of the Helm release {install.release_name} cannot be read."
        raise RefusedError.because(Reason.TAKEOVER_UNSUPPORTED, "", message) from error
    yield Plan([_give_metadata(obj, in_chart[key], install.release, scope) for key, obj in adopted.items()])

    manager, operation = next(filter(None, map(creator_of, install.deployments)), ("helm", "Update"))
    steps = []
    for obj in live.values():
        if managed_fields := give_fields(obj, manager, operation):
            step = patch_step(obj, obj.with_metadata(managedFields=managed_fields), _WHY)
            steps.append(replace(step, is_bookkeeping=True))
    yield Plan(steps)


def versions_unlike_chart(install: GpuOperatorInstall, policy: Pool) -> list[str]:
    """Return the enabled operands whose version is not the one in the Helm release's manifest. Any driver suits."""
    if not (install.release and install.content):
        return []
    in_chart = manifest_objects(install.content, install.release.namespace, [CLUSTER_POLICY]).get(policy.resource.key)
    differences = []
    for section, settings in policy.spec.dump().items():
        theirs, ours = dig(in_chart, "spec", section, "version"), dig(settings, "version")
        if section != "driver" and theirs not in (None, ours) and ours and settings.get("enabled", True):
            differences.append(f"{section} {ours} (not {theirs})")
    return differences


def _record_templates(install: GpuOperatorInstall, release: Release, adopted: dict[Key, Manifest]) -> list[Step]:
    workloads = {key: obj for key, obj in adopted.items() if isinstance(obj, Workload)}

    def with_live_template(key: Key, recorded: Manifest) -> Manifest:
        return Manifest(recorded, spec={**recorded["spec"], "template": workloads[key]["spec"]["template"]})

    steps = []
    for record in install.current_records:
        edited = edit_manifest(record, release.namespace, workloads, with_live_template)
        if edited != record:
            step = patch_step(record, edited, "the Helm release is restored, with the pods that run now")
            steps.append(hide_release_content(step, templates=sorted(map(str, workloads))))
    return steps


def _give_metadata(live: Manifest, in_chart: Manifest, release: Release, scope: Scope) -> Step:
    """Our apply has removed the marks without which Helm neither changes nor deletes an object."""
    marked = merged(live, {"metadata": helm_marks(release)})
    after = marked.with_metadata(
        labels=in_chart.labels | {OPERAND_LABEL: None},
        ownerReferences=[owner for owner in live.owners if owner.uid != scope.owner.uid],
    )
    return patch_step(live, after, _WHY, any_version="status" in live)
