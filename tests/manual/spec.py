"""This module lists the fields of the custom resources, from the models in `_api`."""

from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic import AfterValidator

from plugins.module_utils._api import cluster_policy, component, driver, nfd, operands, pods, rollout, scalars, schedule
from plugins.module_utils._api.base import Section
from plugins.module_utils._api.compute_domain import ComputeDomainSpec
from plugins.module_utils._api.gpu_cluster import GpuClusterSpec
from plugins.module_utils._api.nvidia_driver import NvidiaDriverSpec
from plugins.module_utils._api.warnings import NOT_USED, RETIRED

from .comments import UndescribedError, attributes_of, description_above
from .markdown import code_list, link_to, table, value_text

_KINDS = {
    "ClusterPolicy": cluster_policy.ClusterPolicySpec,
    "GPUCluster": GpuClusterSpec,
    "NVIDIADriver": NvidiaDriverSpec,
    "GPURollout": rollout.GpuRolloutSpec,
    "GPURollout status": rollout.GpuRolloutStatus,
    "ComputeDomain": ComputeDomainSpec,
}
# Several fields hold these sections or extend them, so each gets one table, to which those fields link.
_SHARED = {
    component.OptionalOperand: "Operand",
    component.OperandSettings: "Workload",
    component.HelperContainer: "Container",
    component.Image: "Image",
    component.PodSettings: "PodSettings",
    component.ServiceAccount: "ServiceAccount",
    driver.DriverSettings: "DriverSettings",
    driver.Sidecar: "Sidecar",
    driver.UpgradePolicy: "UpgradePolicy",
    cluster_policy.DaemonSets: "DaemonSets",
    operands.DcgmExporter: "DcgmExporter",
    nfd.Nfd: "NFD",
    nfd.NfdComponent: "NfdComponent",
    rollout.DriverVersion: "DriverVersion",
}
# These mean what they mean in Kubernetes or Prometheus, so the page lists only the names of their fields.
_STANDARD = (pods.EnvVar, pods.Resources, pods.Toleration, pods.Probe, pods.PodSecurityContext, operands.Relabeling)
_SCALARS = {str: "string", int: "integer", bool: "boolean"}
_NAMED_SCALARS = {
    "count or percentage": scalars.IntOrPercent,
    "duration": schedule.TimeSpan,
    "time": rollout.Timestamp,
    "mapping": scalars.Verbatim,
}
_WITHOUT_EFFECT = RETIRED | NOT_USED


def content():
    standard = [(f"`{cls.__name__}`", code_list(f.alias for f in cls.model_fields.values())) for cls in _STANDARD]
    return {
        "kinds": {name: fields_of(cls) for name, cls in _KINDS.items()},
        "shared": {name: fields_of(cls) for cls, name in _SHARED.items()},
        "standard": table(("Type", "Fields"), standard),
    }


def fields_of(cls):
    bases = _shared_bases(cls.__mro__[1:])
    fields = table(("Field", "Type", "Default", "Meaning"), _rows(cls, None, "", bases))
    return f"It has the fields of {_links(bases)}, and these:\n\n{fields}" if bases else fields


def _shared_bases(classes):
    """Return the shared sections among `classes`, without those that another of them extends."""
    shared = [cls for cls in classes if cls in _SHARED]
    return [cls for cls in shared if not any(other is not cls and issubclass(other, cls) for other in shared)]


def _links(bases):
    return " and ".join(link_to(_SHARED[base]) for base in bases)


def _owner_of(cls, name):
    return next(base for base in cls.__mro__ if name in vars(base).get("__annotations__", {}))


def _own_fields(cls, bases):
    """Return the fields that the tables of `bases` lack, or that `cls` defines anew."""
    return {
        name: field
        for name, field in cls.model_fields.items()
        if not any(issubclass(base, _owner_of(cls, name)) for base in bases)
    }


def _rows(cls, instance, prefix, bases):
    """Yield a row for each own field and for those inside it. `instance` has the defaults at this place, if any."""
    for name, field in _own_fields(cls, bases).items():
        path = prefix + field.alias
        default = None if field.is_required() else field.default if instance is None else getattr(instance, name)
        if path in _WITHOUT_EFFECT:
            yield f"`{path}`", "", "", _comment(cls, name) or f"It has no effect: {_WITHOUT_EFFECT[path]}."
            continue
        type_text, section, is_list = _type_of(field.annotation, field.metadata)
        default_text = "required" if field.is_required() else _default_text(default)
        yield f"`{path}`", type_text, default_text, _meaning(cls, name, section)
        if section and not issubclass(section, _STANDARD):
            inner_prefix = f"{path}[]." if is_list else f"{path}."
            yield from _rows(section, None if is_list else default, inner_prefix, _shared_bases(section.__mro__))


def _comment(cls, name):
    """Return the comment of a field. One that only gets another default keeps the comment of its base class."""
    places = (attributes_of(base).get(name) for base in cls.__mro__ if issubclass(base, Section))
    return next(filter(None, (description_above(*place) for place in places if place)), "")


def _meaning(cls, name, section):
    meaning = " ".join(filter(None, (cls.model_fields[name].description, _comment(cls, name))))
    # The docstring of such a class says nothing about the field that holds it.
    is_generic = section in (component.OptionalOperand, component.HelperContainer, component.ObjectReference)
    if not meaning and section and not is_generic:
        meaning = section.__doc__
    if not meaning:
        raise UndescribedError(f"The field {cls.__name__}.{name}")
    return meaning


def _type_of(annotation, metadata=()):
    """Return the text for a type, the section that it holds if any, and whether it is a list."""
    for text, scalar in _NAMED_SCALARS.items():
        if all(entry in metadata for entry in get_args(scalar)[1:]):
            return text, None, False
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_of(arguments[0], [*arguments[1:], *metadata])
    if origin in (Union, UnionType):
        return _type_of(arguments[0], metadata)
    if origin is list:
        text, section, _ = _type_of(arguments[0])
        return f"list of {text}", section, True
    if origin is dict:
        return f"map of {_type_of(arguments[1])[0]}", None, False
    if choices := arguments if origin is Literal else _choices_in(metadata):
        return code_list(choice or '""' for choice in choices), None, False
    if annotation in _SCALARS:
        return _SCALARS[annotation], None, False
    if standard := next((cls for cls in _STANDARD if issubclass(annotation, cls)), None):
        return f"[{standard.__name__}](#standard-types)", annotation, False
    return _links(_shared_bases(annotation.__mro__)) or "object", annotation, False


def _choices_in(metadata):
    for entry in metadata:
        pattern = entry.func if isinstance(entry, AfterValidator) else None
        if isinstance(pattern, scalars.Pattern) and pattern.expected.startswith("one of "):
            return pattern.pattern.split("|")
    return ()


def _default_text(default):
    """Return a default. That of a section leaves out what its own rows or a shared table show."""
    if isinstance(default, list):
        return value_text([item.dump() if isinstance(item, Section) else item for item in default])
    if not isinstance(default, Section):
        return value_text(default)
    if isinstance(default, _STANDARD):
        return value_text(default.dump())
    cls = type(default)
    elsewhere = _own_fields(cls, _shared_bases(cls.__mro__)).keys()
    changed = {cls.model_fields[name].alias: getattr(default, name) for name in default.model_fields_set - elsewhere}
    parts = []
    if changed.keys() >= set(component.IMAGE_FIELDS):
        parts.append(f"`{default.reference}`")
        changed = {name: value for name, value in changed.items() if name not in component.IMAGE_FIELDS}
    return ", ".join(filter(None, [*parts, value_text(dict(sorted(changed.items())))]))
