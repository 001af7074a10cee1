"""Installs CRDs: those of our own resources, and those that operands need."""

from __future__ import annotations

from ..._api.crd import cluster_policy_crd, gpu_cluster_crd, nvidia_driver_crd
from ..._common.data import Json, compact, merged
from ..._engine.plan import Plan, patch_step
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Snapshot
from .apply import apply


def plan_crds(snapshot: Snapshot, *_: object) -> Plan:
    """So that resources can be applied with kubectl. A CRD that exists is for the modules to update."""
    plan = Plan()
    for crd in (cluster_policy_crd(), gpu_cluster_crd(), nvidia_driver_crd()):
        if snapshot.get(crd.key) is None:
            plan += apply(snapshot, crd, f"it defines {crd['spec']['names']['kind']}")
    return plan


def ensure_crd(snapshot: Snapshot, crd: Manifest, why: str) -> Plan:
    """Deleting a CRD deletes others' data, so it has no owner. One that exists only gains the fields that it lacks."""
    live = snapshot.get(crd.key)
    if live is None:
        return apply(snapshot, crd, why)
    (ours,) = crd["spec"]["versions"]
    versions = [
        {
            **one,
            "schema": merged(
                one["schema"], {"openAPIV3Schema": _lacking(*(v["schema"]["openAPIV3Schema"] for v in (one, ours)))}
            ),
        }
        if one["name"] == ours["name"]
        else one
        for one in live["spec"]["versions"]
    ]
    after = merged(live, {"spec": {"versions": versions}})
    return Plan([patch_step(live, after, "it lacks fields of this release")] if after != live else [])


def _lacking(schema: Json, fuller: Json) -> Json:
    have = schema.get("properties", {})
    fields = {
        name: _lacking(have[name], one) if name in have else one for name, one in fuller.get("properties", {}).items()
    }
    return compact(
        properties=compact(**fields), items="items" in schema and _lacking(schema["items"], fuller.get("items", {}))
    )
