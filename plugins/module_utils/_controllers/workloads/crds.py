"""This module installs the CRDs of our own resources, and the CRDs that operands need."""

from __future__ import annotations

from datetime import datetime

from ..._api.crd import cluster_policy_crd, gpu_cluster_crd, gpu_rollout_crd, nvidia_driver_crd
from ..._common.data import Json, compact, merged
from ..._engine.plan import Failures, Plan, patch_step
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Snapshot
from .apply import apply


def plan_crds(snapshot: Snapshot, _now: datetime | None = None, _failures: Failures | None = None) -> Plan:
    """Create our missing CRDs, so that resources can be applied with kubectl. The modules update existing CRDs."""
    plan = Plan()
    for crd in (cluster_policy_crd(), gpu_cluster_crd(), nvidia_driver_crd(), gpu_rollout_crd()):
        if snapshot.get(crd.key) is None:
            plan += apply(snapshot, crd, f"it defines {crd['spec']['names']['kind']}")
    return plan


def ensure_crd(snapshot: Snapshot, crd: Manifest, why: str) -> Plan:
    """Create the CRD, or add the fields that the existing one lacks.

    A CRD gets no owner, because its deletion would delete other people's resources.
    """
    live = snapshot.get(crd.key)
    if live is None:
        return apply(snapshot, crd, why)
    (desired_version,) = crd["spec"]["versions"]
    versions = [_with_missing_fields(version, desired_version) for version in live["spec"]["versions"]]
    after = merged(live, {"spec": {"versions": versions}})
    if after == live:
        return Plan()
    return Plan([patch_step(live, after, "it lacks fields of this release")])


def _with_missing_fields(version: Json, desired_version: Json) -> Json:
    if version["name"] != desired_version["name"]:
        return version
    missing = _missing_fields(version["schema"]["openAPIV3Schema"], desired_version["schema"]["openAPIV3Schema"])
    return merged(version, {"schema": {"openAPIV3Schema": missing}})


def _missing_fields(schema: Json, desired_schema: Json) -> Json:
    """Return a merge patch that adds the properties and defaults that only `desired_schema` has, at any depth.

    NVIDIA's ComputeDomain CRD requires numNodes, and its controller omits a zero, so it needs the default.
    """
    existing = schema.get("properties", {})
    properties = {
        name: _missing_fields(existing[name], desired) if name in existing else desired
        for name, desired in desired_schema.get("properties", {}).items()
    }
    items = _missing_fields(schema["items"], desired_schema.get("items", {})) if "items" in schema else {}
    default = {"default": desired_schema["default"]} if "default" in desired_schema.keys() - schema.keys() else {}
    return compact(properties=compact(**properties), items=items) | default
