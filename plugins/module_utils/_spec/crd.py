"""CustomResourceDefinitions, generated from the typed specs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import WithJsonSchema

from .._data import Json, compact
from .._objects import (
    CLUSTER_POLICY,
    CRD,
    GPU_CLUSTER,
    NVIDIA_DRIVER,
    VERSION_ANNOTATION,
    Kind,
    Manifest,
    manifest,
    with_metadata,
)
from .._version import VERSION
from .base import Section
from .cluster_policy import ClusterPolicySpec
from .gpu_cluster import GPU_CLUSTER_NAME, GpuClusterSpec
from .nvidia_driver import NvidiaDriverSpec

_TEXT = {"type": "string"}
OBJECT_FIELDS = {"apiVersion": _TEXT, "kind": _TEXT, "metadata": {"type": "object"}}
_STATUS = {
    "type": "object",
    "required": ["state"],
    "properties": {
        "state": {**_TEXT, "enum": ["ignored", "ready", "notReady", "disabled"]},
        "namespace": _TEXT,
        "conditions": {
            "type": "array",
            "items": {
                "type": "object",
                "required": ["lastTransitionTime", "message", "reason", "status", "type"],
                "properties": {
                    "type": _TEXT,
                    "status": {**_TEXT, "enum": ["True", "False", "Unknown"]},
                    "reason": _TEXT,
                    "message": _TEXT,
                    "observedGeneration": {"type": "integer"},
                    "lastTransitionTime": {**_TEXT, "format": "date-time"},
                },
            },
        },
    },
}
_STATE = {"name": "Status", "type": "string", "jsonPath": ".status.state"}
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


def definition(kind: Kind, schema: Json, *, short_names: tuple[str, ...] = (), **version: object) -> Manifest:
    """The CRD of a kind with one version."""
    names: Json = {"kind": kind.name, "listKind": f"{kind.name}List", "plural": kind.plural}
    names["singular"] = kind.name.lower()
    if short_names:
        names["shortNames"] = list(short_names)
    served = {"name": kind.api_version.rpartition("/")[2], "served": True, "storage": True}
    return manifest(
        CRD,
        kind.crd_name,
        spec={
            "group": kind.group,
            "names": names,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [{**served, "schema": {"openAPIV3Schema": schema}, **version}],
        },
    )


@cache
def schema_of(section: type[Section]) -> Json:
    """A structural schema. It has no defaults: the server would apply a newer release's to a stored resource.

    pydantic's own generator takes as long as all the rest of a run with nothing to do, and this is needed in each.
    """
    fields = section.model_fields.values()
    properties = {
        field.alias: _schema(field.annotation, field.metadata) | compact(description=field.description)
        for field in fields
    }
    return compact(
        type="object",
        description=section.__doc__,
        properties=properties,
        required=[field.alias for field in fields if field.is_required()],
        **{"x-kubernetes-validations": section.cel_rules},
    )


def _schema(annotation: Any, notes: Sequence[Any] = ()) -> Json:
    for note in notes:
        if isinstance(note, WithJsonSchema):
            return dict(note.json_schema or {})
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        # The only unions without a schema of their own are `X | None`.
        return _schema(arguments[0], arguments[1:])
    if origin is Literal:
        return {**_TEXT, "enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _schema(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(arguments[1])}
    if issubclass(annotation, Section):
        return schema_of(annotation)
    return {"type": {str: "string", int: "integer", bool: "boolean"}[annotation]}


def cluster_policy_crd() -> Manifest:
    return _resource_crd(CLUSTER_POLICY, ClusterPolicySpec, [_STATE, _AGE])


def nvidia_driver_crd() -> Manifest:
    default = {"name": "Default", "type": "boolean", "jsonPath": ".spec.default"}
    return _resource_crd(NVIDIA_DRIVER, NvidiaDriverSpec, [_STATE, default, _AGE], ("nvd", "nvdriver", "nvdrivers"))


def gpu_cluster_crd() -> Manifest:
    rule = {"rule": f"self.metadata.name == '{GPU_CLUSTER_NAME}'", "message": f"its name must be {GPU_CLUSTER_NAME}"}
    return _resource_crd(GPU_CLUSTER, GpuClusterSpec, [_STATE, _AGE], ("gc",), [rule])


def _resource_crd(
    kind: Kind, spec: type[Section], columns: list[Json], short_names: tuple[str, ...] = (), rules: Sequence[Json] = ()
) -> Manifest:
    properties = {**OBJECT_FIELDS, "spec": schema_of(spec), "status": _STATUS}
    crd = definition(
        kind,
        compact(type="object", properties=properties, **{"x-kubernetes-validations": list(rules)}),
        short_names=short_names,
        subresources={"status": {}},
        additionalPrinterColumns=columns,
    )
    return with_metadata(crd, annotations={VERSION_ANNOTATION: VERSION})
