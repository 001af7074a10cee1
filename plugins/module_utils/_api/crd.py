"""CustomResourceDefinitions, generated from the typed specs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, WithJsonSchema
from pydantic.fields import FieldInfo

from .._common.data import Json, compact
from .._common.version import VERSION
from .._k8s.kinds import CLUSTER_POLICY, CRD, GPU_CLUSTER, NVIDIA_DRIVER, Kind
from .._k8s.names import VERSION_ANNOTATION
from .._k8s.objects import Manifest
from .._k8s.views import manifest
from .base import Section
from .cluster_policy import ClusterPolicySpec
from .gpu_cluster import GPU_CLUSTER_NAME, GpuClusterSpec
from .nvidia_driver import NvidiaDriverSpec
from .scalars import Pattern

_TEXT = {"type": "string"}
_BOUNDS = {"ge": "minimum", "le": "maximum"}
_MOST_KEYS = 1000
OBJECT_FIELDS = {"apiVersion": _TEXT, "kind": _TEXT, "metadata": {"type": "object"}}
_STATUS = {
    "type": "object",
    "required": ["state"],
    "properties": {
        "state": {**_TEXT, "enum": ["ignored", "ready", "notReady", "disabled"]},
        "namespace": _TEXT,
        # These are the causes behind a Ready condition that is False, as data.
        "details": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {"subject": _TEXT, "reason": _TEXT, "message": _TEXT, "remediation": _TEXT},
            },
        },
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
        return _schema(arguments[0], [*arguments[1:], *notes])
    if origin is Literal:
        return {**_TEXT, "enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _without_key_checks(_schema(arguments[0]))}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(arguments[1])} | _key_checks(arguments[0])
    if issubclass(annotation, Section):
        return schema_of(annotation)
    return {"type": {str: "string", int: "integer", bool: "boolean"}[annotation]} | _checks(notes)


def _checks(notes: Sequence[Any]) -> Json:
    """An empty text means unset, so every pattern allows it."""
    checks: Json = {}
    for note in notes:
        if isinstance(note, FieldInfo):
            checks |= _checks(note.metadata)
        elif isinstance(note, AfterValidator) and isinstance(note.func, Pattern):
            checks |= {"pattern": f"^({note.func.for_crd})?$", "maxLength": note.func.max_length}
        else:
            checks |= {name: getattr(note, bound) for bound, name in _BOUNDS.items() if hasattr(note, bound)}
    return checks


def _key_checks(key_type: Any) -> Json:
    """A schema has no pattern for keys, so a CEL rule checks them. Its cost is accepted only for a bounded map."""
    validators = (note.func for note in get_args(key_type) if isinstance(note, AfterValidator))
    check = next((func for func in validators if isinstance(func, Pattern)), None)
    if check is None:
        return {}
    rule = {
        "rule": f"self.all(key, key.matches(r'^({check.for_crd})$'))",
        "message": f"each key must be {check.expected}",
    }
    return {"maxProperties": _MOST_KEYS, "x-kubernetes-validations": [rule]}


def _without_key_checks(schema: Json) -> Json:
    """In a list of any length, the API server finds such a rule too costly."""
    dropped = ("maxProperties", "x-kubernetes-validations") if "maxProperties" in schema else ()
    kept = {name: part for name, part in schema.items() if name not in dropped}
    return {name: _without_key_checks(part) if isinstance(part, dict) else part for name, part in kept.items()}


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
    return crd.with_metadata(annotations={VERSION_ANNOTATION: VERSION})
