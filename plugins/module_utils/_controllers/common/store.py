"""Stores a custom resource, with the CRD and the namespace that it needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..._api.base import Section
from ..._common.data import Json, changed_paths
from ..._common.errors import FleetError
from ..._common.text import truncate_list
from ..._engine.guards import refuse_newer_release
from ..._engine.plan import Plan, create_step, patch_step
from ..._engine.vault import mark_vaulted_values
from ..._k8s.kinds import CLUSTER_POLICY, Kind
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Snapshot
from ..._values.parse import parse_leniently
from ..workloads.apply import apply
from .namespace import provide_namespace


@dataclass(frozen=True)
class ResourceRequest:
    state: Literal["present", "absent", "reconciled", "released"] = "present"
    name: str = ""
    namespace: str = ""
    # Known to be valid. None means the stored spec.
    spec: Json | None = None
    strict: bool = True
    force: bool = False
    # The specs of the NVIDIADrivers in a ClusterPolicy's file. None if no file was given.
    pools: Mapping[str, Json] | None = None
    # Whether the operator's loop asks, which also runs the upgrades.
    is_replayed: bool = False
    kind: Kind = CLUSTER_POLICY
    # From a module's options. It is laid over `spec`, or else over the stored one.
    overlay: Json | None = None
    # The file's, for a first install that names none.
    usual_namespace: str = ""
    takeover: bool = False
    # The values of the given specs that came from a vault, and whether all did.
    vaulted: frozenset[str] = frozenset()
    is_all_vaulted: bool = False

    def marked(self, resource: Manifest, stored: Manifest | None) -> Manifest:
        """Return a resource whose spec this request gives, with its secret values marked."""
        return mark_vaulted_values(resource, stored, self.vaulted, is_all_vaulted=self.is_all_vaulted)


def store_resource(
    snapshot: Snapshot,
    crd: Manifest,
    section: type[Section],
    stored: Manifest | None,
    wanted: Manifest,
    namespace: str,
    labels: Mapping[str, str] | None = None,
) -> Plan:
    """The whole spec is replaced. Under an apply, a setting that `kubectl edit` added would outlive the user's file.

    `labels` are the namespace's.
    """
    refuse_newer_release(snapshot.get(crd.key))
    plan = apply(snapshot, crd, f"it defines {wanted['kind']}")
    plan += provide_namespace(snapshot, namespace, labels)
    if stored is None:
        step = create_step(wanted, "it holds the spec")
    elif (wanted["spec"], wanted["metadata"]) != (stored.get("spec"), stored["metadata"]):
        before, after = (parse_leniently(section, one.get("spec") or {}).dump() for one in (stored, wanted))
        fields = [".".join(path) for path in changed_paths(before, after)]
        alike = "it is managed from now on" if wanted["spec"] == stored.get("spec") else "its spec is spelled out"
        step = patch_step(stored, wanted, f"{truncate_list(fields)} changed" if fields else alike)
    else:
        return plan
    if plan.steps or plan.held:
        plan.later.append(step)
    elif not _is_established(snapshot.get(crd.key)):
        plan += Plan(later=[step], settling=[f"Waiting for {crd.key} to be served."])
    else:
        plan.steps.append(step)
    return plan


def after_storing(plan: Plan, work: Plan, *, is_new: bool) -> bool:
    """Adds `work` to a `plan` that stores resources, to follow it. True if nothing at all is left to write.

    An `is_new` spec that the work vetoes is refused.
    """
    if plan.steps or plan.later or plan.held or plan.settling:
        if work.vetoes and is_new:
            raise FleetError("\n".join([*dict.fromkeys(work.vetoes), "Nothing was changed."]))
        plan += work.postpone()
        return False
    plan += work
    return not plan.steps


def _is_established(crd: Manifest | None) -> bool:
    return crd is not None and crd.condition("Established").is_true
