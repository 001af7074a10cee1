"""Stores a custom resource, with the CRD and the namespace that it needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from .._data import Json, changed_paths, dig, some
from .._errors import FleetError
from .._objects import (
    CLUSTER_POLICY,
    DEPLOYMENT,
    OPERATOR_SELECTOR,
    PREFIX,
    Kind,
    Manifest,
    annotations_of,
    condition_of,
    finalizers_of,
    key_of,
    with_metadata,
)
from .._spec.base import Section
from .._spec.parse import salvage
from .._vault import with_marks
from .crds import refuse_a_newer_release
from .namespace import provide_namespace
from .objects import apply
from .snapshot import Query, Snapshot
from .steps import Plan, create, edit
from .takeover.upstream import RELEASED

DEFAULT_NAMESPACE = "gpu-operator"
FINALIZER = PREFIX + "teardown"
# Ours does its job, and nobody would remove it. The GPU Operator puts it back by itself.
_THEIR_FINALIZER = "gpucluster.nvidia.com/dra-resourceclaim"
# The status names the namespace too, but a run can be cut short before it writes one.
_NAMESPACE = PREFIX + "namespace"


@dataclass(frozen=True)
class Request:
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
        return with_marks(resource, stored, self.vaulted, is_all_vaulted=self.is_all_vaulted)


def recorded_namespace(stored: Manifest | None) -> str:
    return str(dig(stored, "status", "namespace") or annotations_of(stored).get(_NAMESPACE, ""))


def namespace_for(stored: Manifest | None, requested: str) -> str:
    current = recorded_namespace(stored)
    if stored and current and requested and requested != current:
        raise FleetError(
            f"{key_of(stored)} runs its operands in the namespace {current}. Moving them to {requested} would restart "
            "them all, so it is not done in place. Nothing was changed. Leave the namespace out; or uninstall "
            f"(state: absent), then install in {requested}."
        )
    return current or requested or DEFAULT_NAMESPACE


def operators_namespace(snapshot: Snapshot) -> str:
    """Where the operator's Deployment runs, if there is one. Its rights hold only there."""
    return next((key_of(live).namespace for live in snapshot.list(Query(DEPLOYMENT, labels=OPERATOR_SELECTOR))), "")


def managed(resource: Manifest, namespace: str) -> Manifest:
    finalizers = [name for name in dict.fromkeys([*finalizers_of(resource), FINALIZER]) if name != _THEIR_FINALIZER]
    return with_metadata(resource, finalizers=finalizers, annotations={_NAMESPACE: namespace, RELEASED: None})


def store(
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
    refuse_a_newer_release(snapshot.get(key_of(crd)))
    plan = apply(snapshot, crd, f"it defines {wanted['kind']}")
    plan += provide_namespace(snapshot, namespace, labels)
    if stored is None:
        step = create(wanted, "it holds the spec")
    elif (wanted["spec"], wanted["metadata"]) != (stored.get("spec"), stored["metadata"]):
        before, after = (salvage(section, one.get("spec") or {}).dump() for one in (stored, wanted))
        fields = [".".join(path) for path in changed_paths(before, after)]
        alike = "it is managed from now on" if wanted["spec"] == stored.get("spec") else "its spec is spelled out"
        step = edit(stored, wanted, f"{some(fields)} changed" if fields else alike)
    else:
        return plan
    if plan.steps or plan.held:
        plan.later.append(step)
    elif condition_of(snapshot.get(key_of(crd)), "Established").get("status") != "True":
        plan += Plan(later=[step], settling=[f"Waiting for {key_of(crd)} to be served."])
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
