"""Installs CRDs: those of our own resources, and those that operands need."""

from __future__ import annotations

import re

from .._data import Json, compact, merged
from .._errors import FleetError
from .._objects import VERSION_ANNOTATION, Manifest, annotations_of, key_of, name_of
from .._spec.crd import cluster_policy_crd, gpu_cluster_crd, nvidia_driver_crd
from .._version import VERSION
from .objects import apply
from .snapshot import Snapshot
from .steps import Plan, edit


def plan_crds(snapshot: Snapshot, *_: object) -> Plan:
    """So that resources can be applied with kubectl. A CRD that exists is for the modules to update."""
    plan = Plan()
    for crd in (cluster_policy_crd(), gpu_cluster_crd(), nvidia_driver_crd()):
        if snapshot.get(key_of(crd)) is None:
            plan += apply(snapshot, crd, f"it defines {crd['spec']['names']['kind']}")
    return plan


def refuse_a_newer_release(crd: Manifest | None) -> None:
    """Two releases would undo each other's writes, and restart the operands each time."""
    stored = annotations_of(crd).get(VERSION_ANNOTATION, "")
    theirs, ours = ([int(number) for number in re.findall(r"\d{1,9}", one)[:3]] for one in (stored, VERSION))
    if crd and theirs > ours:
        raise FleetError(
            f"This is gpufleet.nvidia {VERSION}, and the cluster is run by {stored}. Nothing was changed. Upgrade the "
            "collection, or the operator's image. To go back on purpose, first run: kubectl annotate crd "
            f"{name_of(crd)} {VERSION_ANNOTATION}-"
        )


def define(snapshot: Snapshot, crd: Manifest, why: str) -> Plan:
    """Deleting a CRD deletes others' data, so it has no owner. One that exists only gains the fields that it lacks."""
    live = snapshot.get(key_of(crd))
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
    return Plan([edit(live, after, "it lacks fields of this release")] if after != live else [])


def _lacking(schema: Json, fuller: Json) -> Json:
    have = schema.get("properties", {})
    fields = {
        name: _lacking(have[name], one) if name in have else one for name, one in fuller.get("properties", {}).items()
    }
    return compact(
        properties=compact(**fields), items="items" in schema and _lacking(schema["items"], fuller.get("items", {}))
    )
