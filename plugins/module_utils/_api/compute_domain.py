"""The ComputeDomain, and the CRDs that NVIDIA's DRA driver works with."""

from __future__ import annotations

from typing import ClassVar, Literal

from .._common.data import Json, merged
from .._k8s.kinds import COMPUTE_DOMAIN, COMPUTE_DOMAIN_CLIQUE
from .._k8s.objects import Manifest
from .base import Section
from .crd import OBJECT_FIELDS, definition, schema_of
from .scalars import Count, Name

_TEXT = {"type": "string"}
_READINESS = {**_TEXT, "enum": ["Ready", "NotReady"], "default": "NotReady"}


class TemplateName(Section):
    name: Name


class Channel(Section):
    """The ResourceClaimTemplate that the controller makes for the domain's pods."""

    resource_claim_template: TemplateName
    allocation_mode: Literal["Single", "All"] = "Single"


class ComputeDomainSpec(Section):
    """The pods that share GPU memory over multi-node NVLink."""

    cel_rules: ClassVar[list[Json]] = [{"rule": "self == oldSelf", "message": "the spec cannot change"}]

    num_nodes: Count = 0
    channel: Channel


def _members(key: str) -> Json:
    texts = [key, "ipAddress", "cliqueID"]
    properties = {**dict.fromkeys(texts, _TEXT), "index": {"type": "integer"}, "status": _READINESS}
    items = {"type": "object", "required": texts, "properties": properties}
    return {"type": "array", "items": items, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


def compute_domain_crds() -> list[Manifest]:
    """With defaults, unlike ours: the controller writes a whole domain back, which must not count as a change."""
    defaults = {"numNodes": {"default": 0}, "channel": {"properties": {"allocationMode": {"default": "Single"}}}}
    spec = merged(schema_of(ComputeDomainSpec), {"properties": defaults})
    status = {"type": "object", "properties": {"status": _READINESS, "nodes": _members("name")}}
    domain = {"type": "object", "properties": {**OBJECT_FIELDS, "spec": spec, "status": status}}
    clique = {"type": "object", "properties": {**OBJECT_FIELDS, "daemons": _members("nodeName")}}
    return [definition(COMPUTE_DOMAIN, domain, subresources={"status": {}}), definition(COMPUTE_DOMAIN_CLIQUE, clique)]
