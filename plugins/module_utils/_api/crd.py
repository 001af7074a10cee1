"""This module generates CustomResourceDefinitions from the typed specs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, WithJsonSchema
from pydantic.fields import FieldInfo

from .._common.data import Json, Path, compact
from .._common.version import VERSION
from .._k8s.kinds import CLUSTER_POLICY, CRD, GPU_CLUSTER, GPU_ROLLOUT, NVIDIA_DRIVER, Kind
from .._k8s.names import VERSION_ANNOTATION
from .._k8s.objects import Manifest
from .._k8s.views import manifest
from .base import Section
from .cluster_policy import ClusterPolicySpec
from .gpu_cluster import GPU_CLUSTER_NAME, GpuClusterSpec
from .nvidia_driver import NvidiaDriverSpec
from .rollout import GpuRolloutSpec, GpuRolloutStatus
from .scalars import Pattern

STRING_SCHEMA = {"type": "string"}
_BOUNDS = {"ge": "minimum", "le": "maximum"}
_MAX_KEYS = 1000
OBJECT_FIELDS = {"apiVersion": STRING_SCHEMA, "kind": STRING_SCHEMA, "metadata": {"type": "object"}}
_STATUS_SCHEMA = {
    "type": "object",
    "required": ["state"],
    "properties": {
        "state": {**STRING_SCHEMA, "enum": ["ignored", "ready", "notReady", "disabled"]},
        "namespace": STRING_SCHEMA,
        # These are the causes behind a Ready condition that is False, as data.
        "details": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {
                    "subject": STRING_SCHEMA,
                    "reason": STRING_SCHEMA,
                    "message": STRING_SCHEMA,
                    "remediation": STRING_SCHEMA,
                },
            },
        },
        "conditions": {
            "type": "array",
            "items": {
                "type": "object",
                "required": ["lastTransitionTime", "message", "reason", "status", "type"],
                "properties": {
                    "type": STRING_SCHEMA,
                    "status": {**STRING_SCHEMA, "enum": ["True", "False", "Unknown"]},
                    "reason": STRING_SCHEMA,
                    "message": STRING_SCHEMA,
                    "observedGeneration": {"type": "integer"},
                    "lastTransitionTime": {**STRING_SCHEMA, "format": "date-time"},
                },
            },
        },
    },
}
_STATE_COLUMN = {"name": "Status", "type": "string", "jsonPath": ".status.state"}
_AGE_COLUMN = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


def build_crd(kind: Kind, schema: Json, *, short_names: tuple[str, ...] = (), **version: object) -> Manifest:
    """Return the CRD of a kind that has one version. `version` holds additional fields of that version."""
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
    """Return the structural OpenAPI schema of a section.

    The schema has no defaults, because the API server would apply a newer release's defaults to a stored resource.
    Every run needs the schema, and pydantic's own generator would double the time of a run that changes nothing.
    """
    fields = section.model_fields.values()
    properties = {
        field.alias: _schema_of_type(field.annotation, field.metadata) | compact(description=field.description)
        for field in fields
    }
    return compact(
        type="object",
        description=section.__doc__,
        properties=properties,
        required=[field.alias for field in fields if field.is_required()],
        **{"x-kubernetes-validations": section.cel_rules},
    )


def field_paths(schema: Json, path: Path = ()) -> Iterator[Path]:
    """Yield the path of every field in a schema, without list indexes."""
    for name, child in schema.get("items", schema).get("properties", {}).items():
        yield (*path, name)
        yield from field_paths(child, (*path, name))


def _schema_of_type(annotation: Any, metadata: Sequence[Any] = ()) -> Json:
    """Return the schema of a type. `metadata` holds the extra arguments of its `Annotated`."""
    for entry in metadata:
        if isinstance(entry, WithJsonSchema):
            return dict(entry.json_schema or {})
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        # The only unions without a schema of their own are `X | None`.
        return _schema_of_type(arguments[0], [*arguments[1:], *metadata])
    if origin is Literal:
        return {**STRING_SCHEMA, "enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _without_key_constraints(_schema_of_type(arguments[0]))}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema_of_type(arguments[1])} | _key_constraints(
            arguments[0]
        )
    if issubclass(annotation, Section):
        return schema_of(annotation)
    return {"type": {str: "string", int: "integer", bool: "boolean"}[annotation]} | _value_constraints(metadata)


def _value_constraints(metadata: Sequence[Any]) -> Json:
    """Return the pattern, length and range constraints. Every pattern allows "", which means unset."""
    constraints: Json = {}
    for entry in metadata:
        if isinstance(entry, FieldInfo):
            constraints |= _value_constraints(entry.metadata)
        elif isinstance(entry, AfterValidator) and isinstance(entry.func, Pattern):
            constraints |= {"pattern": f"^({entry.func.crd_pattern})?$", "maxLength": entry.func.max_length}
        else:
            constraints |= {name: getattr(entry, bound) for bound, name in _BOUNDS.items() if hasattr(entry, bound)}
    return constraints


def _key_constraints(key_type: Any) -> Json:
    """Return a CEL rule that validates a map's keys, since a schema has no pattern for keys.

    The API server accepts the cost of the rule only if the size of the map is bounded.
    """
    for entry in get_args(key_type):
        if isinstance(entry, AfterValidator) and isinstance(entry.func, Pattern):
            rule = {
                "rule": f"self.all(key, key.matches(r'^({entry.func.crd_pattern})$'))",
                "message": f"each key must be {entry.func.expected}",
            }
            return {"maxProperties": _MAX_KEYS, "x-kubernetes-validations": [rule]}
    return {}


def _without_key_constraints(schema: Json) -> Json:
    """Return `schema` without its rules for keys, which the API server finds too costly inside an unbounded list."""
    result = {}
    for name, value in schema.items():
        if "maxProperties" in schema and name in ("maxProperties", "x-kubernetes-validations"):
            continue
        result[name] = _without_key_constraints(value) if isinstance(value, dict) else value
    return result


def cluster_policy_crd() -> Manifest:
    return _resource_crd(CLUSTER_POLICY, ClusterPolicySpec, [_STATE_COLUMN, _AGE_COLUMN])


def nvidia_driver_crd() -> Manifest:
    default = {"name": "Default", "type": "boolean", "jsonPath": ".spec.default"}
    return _resource_crd(
        NVIDIA_DRIVER, NvidiaDriverSpec, [_STATE_COLUMN, default, _AGE_COLUMN], ("nvd", "nvdriver", "nvdrivers")
    )


def gpu_cluster_crd() -> Manifest:
    rule = {"rule": f"self.metadata.name == '{GPU_CLUSTER_NAME}'", "message": f"its name must be {GPU_CLUSTER_NAME}"}
    return _resource_crd(GPU_CLUSTER, GpuClusterSpec, [_STATE_COLUMN, _AGE_COLUMN], ("gc",), [rule])


def gpu_rollout_crd() -> Manifest:
    """The status is no subresource, so one write changes spec and status together, and a backup keeps the failures."""
    paths = {"Target": ".spec.target.version", "Phase": ".status.phase", "Progress": ".status.progress"}
    columns = [{"name": name, "type": "string", "jsonPath": path} for name, path in paths.items()]
    message = {"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}
    properties = {**OBJECT_FIELDS, "spec": schema_of(GpuRolloutSpec), "status": schema_of(GpuRolloutStatus)}
    crd = build_crd(
        GPU_ROLLOUT,
        {"type": "object", "properties": properties},
        additionalPrinterColumns=[*columns, _AGE_COLUMN, message],
    )
    return crd.with_metadata(annotations={VERSION_ANNOTATION: VERSION})


def _resource_crd(
    kind: Kind, spec: type[Section], columns: list[Json], short_names: tuple[str, ...] = (), rules: Sequence[Json] = ()
) -> Manifest:
    properties = {**OBJECT_FIELDS, "spec": schema_of(spec), "status": _STATUS_SCHEMA}
    crd = build_crd(
        kind,
        compact(type="object", properties=properties, **{"x-kubernetes-validations": list(rules)}),
        short_names=short_names,
        subresources={"status": {}},
        additionalPrinterColumns=columns,
    )
    return crd.with_metadata(annotations={VERSION_ANNOTATION: VERSION})
