"""This module defines the spec of a ComputeDomain, and the CRDs that NVIDIA's DRA driver uses."""

from __future__ import annotations

from typing import ClassVar, Literal

from .._common.data import Json, merged
from .._k8s.kinds import COMPUTE_DOMAIN, COMPUTE_DOMAIN_CLIQUE
from .._k8s.objects import Manifest
from .base import Section
from .crd import OBJECT_FIELDS, STRING_SCHEMA, build_crd, schema_of
from .scalars import Count, Name

_READINESS_SCHEMA = {**STRING_SCHEMA, "enum": ["Ready", "NotReady"], "default": "NotReady"}


class TemplateName(Section):
    #: The template's name, by which pods claim a channel.
    name: Name


class Channel(Section):
    """The controller creates this ResourceClaimTemplate for the domain's pods."""

    #: The template, which is created in the domain's namespace.
    resource_claim_template: TemplateName
    #: Whether a claim gets one IMEX channel or all of them.
    allocation_mode: Literal["Single", "All"] = "Single"


class ComputeDomainSpec(Section):
    """A ComputeDomain groups the pods that share GPU memory over multi-node NVLink."""

    cel_rules: ClassVar[list[Json]] = [{"rule": "self == oldSelf", "message": "the spec cannot change"}]

    #: The domain is ready once this many nodes have joined it.
    num_nodes: Count = 0
    channel: Channel


def _member_list_schema(key: str) -> Json:
    """Return the schema of a list of a domain's members, which `key` identifies."""
    string_fields = [key, "ipAddress", "cliqueID"]
    properties = {
        **dict.fromkeys(string_fields, STRING_SCHEMA),
        "index": {"type": "integer"},
        "status": _READINESS_SCHEMA,
    }
    items = {"type": "object", "required": string_fields, "properties": properties}
    return {"type": "array", "items": items, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


def compute_domain_crds() -> list[Manifest]:
    """Return the CRDs of ComputeDomain and ComputeDomainClique.

    Unlike our own CRDs, these have defaults. NVIDIA's controller writes a whole domain back, and the fields that it
    fills in must not count as a change of the immutable spec.
    """
    defaults = {"numNodes": {"default": 0}, "channel": {"properties": {"allocationMode": {"default": "Single"}}}}
    spec = merged(schema_of(ComputeDomainSpec), {"properties": defaults})
    status = {"type": "object", "properties": {"status": _READINESS_SCHEMA, "nodes": _member_list_schema("name")}}
    domain = {"type": "object", "properties": {**OBJECT_FIELDS, "spec": spec, "status": status}}
    clique = {"type": "object", "properties": {**OBJECT_FIELDS, "daemons": _member_list_schema("nodeName")}}
    return [build_crd(COMPUTE_DOMAIN, domain, subresources={"status": {}}), build_crd(COMPUTE_DOMAIN_CLIQUE, clique)]
