"""This module stores a custom resource, with the CRD and the namespace that it needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from ..._api.base import Section
from ..._common.data import Json, changed_paths
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._engine.guards import refuse_newer_release
from ..._engine.plan import Plan, create_step, patch_step
from ..._engine.vault import mark_vaulted_values
from ..._fleet.pools import Pool
from ..._k8s.kinds import CLUSTER_POLICY, Kind
from ..._k8s.objects import Manifest
from ..._rollout.gpu_rollout.request import NO_REQUEST, RolloutRequest
from ..._values.parse import parse_leniently
from ..workloads.apply import apply
from .namespace import ensure_namespace


@dataclass(frozen=True)
class ResourceRequest:
    """A request is what a task asks of the planner for a ClusterPolicy, a GPUCluster or an NVIDIADriver."""

    state: Literal["present", "absent", "reconciled", "released"] = "present"
    name: str = ""
    namespace: str = ""
    # This spec has been validated. With None, the stored spec is used.
    spec: Json | None = None
    strict: bool = True
    force: bool = False
    # These are the specs of the NVIDIADrivers in a policy's file, by name. It is None if no file was given.
    pools: Mapping[str, Json] | None = None
    # This is true if the pool `default` among them comes from the chart's values, and is no NVIDIADriver in the file.
    has_chart_pool: bool = False
    # This is true inside the operator, which runs the upgrades itself.
    in_operator: bool = False
    kind: Kind = CLUSTER_POLICY
    # This is merged into `spec`, or else into the stored spec.
    overlay: Json | None = None
    # A first install that names no namespace uses the one in its file.
    file_namespace: str = ""
    takeover: bool = False
    reset_defaults: bool = False
    # These values of the given specs came from a vault.
    vaulted: frozenset[str] = frozenset()
    is_all_vaulted: bool = False
    # If the spec calls for a driver upgrade, its rollout gets these limits.
    rollout: RolloutRequest = NO_REQUEST
    # Check mode does not store an edit, so driver_upgrade cannot make the plan of its upgrade.
    wants_forecast: bool = False

    def with_vault_marks(self, pool: Pool) -> Pool:
        """Mark the secret values on a pool or a policy whose spec this request gives."""
        resource = mark_vaulted_values(pool.resource, pool.stored, self.vaulted, is_all_vaulted=self.is_all_vaulted)
        return replace(pool, resource=resource)


def store_resource(
    pool: Pool, crd: Manifest, section: type[Section], namespace_labels: Mapping[str, str] | None = None, why: str = ""
) -> Plan:
    """The whole spec is replaced. Under an apply, a setting that `kubectl edit` added would outlive the user's file."""
    snapshot, stored, wanted = pool.scope.snapshot, pool.stored, pool.resource
    live_crd = snapshot.get(crd.key)
    refuse_newer_release(live_crd)
    plan = apply(snapshot, crd, f"it defines {wanted.kind.name}")
    plan += ensure_namespace(snapshot, pool.scope.namespace, namespace_labels)
    if stored is None:
        step = create_step(wanted, "it holds the spec")
    elif (wanted["spec"], wanted["metadata"]) != (stored.get("spec"), stored["metadata"]):
        step = patch_step(stored, wanted, why or _describe_edit(section, stored, wanted))
    else:
        return plan
    if plan.steps or plan.held:
        plan.deferred.append(step)
    elif not (live_crd and live_crd.condition("Established").is_true):
        plan.deferred.append(step)
        plan.conditions.append(Condition.settling(Reason.API_NOT_SERVED, crd.key, "waiting for it to be served."))
    else:
        plan.steps.append(step)
    return plan


def _describe_edit(section: type[Section], stored: Manifest, wanted: Manifest) -> str:
    before, after = (parse_leniently(section, resource.get("spec") or {}).dump() for resource in (stored, wanted))
    if changed := [".".join(path) for path in changed_paths(before, after)]:
        return f"{truncate_list(changed)} changed"
    return "it is managed from now on" if wanted["spec"] == stored.get("spec") else "its spec is spelled out"
