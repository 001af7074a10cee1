"""This module finds the settings that apply under the GPU Operator, but that its resource and the user's file omit."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ..._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from ..._api.component import IMAGE_FIELDS, is_full_reference
from ..._common.data import Json, compact, dig, merged, nested
from ..._common.text import truncate_list
from ..._fleet.fleet import Fleet
from ..._operands.driver.adopted import AdoptedDriverConfig
from ..._operands.driver.install import driver_settings_of
from ..._values.chart import from_values, umbrella_key
from ..._values.parse import SpecInput, parse
from ..._values.yaml_file import Document, SourceMap
from .gpu_operator import GpuOperatorInstall

# The GPU Operator's resource has no fields for these values of the chart.
_CHART_ONLY_PATHS = (
    "nfd",
    "devicePlugin.config.create",
    "devicePlugin.config.data",
    "migManager.config.create",
    "migManager.config.data",
    "dcgmExporter.config.create",
    "dcgmExporter.config.data",
)
# The GPU Operator assumes these values for omitted fields. The chart's defaults, and so ours, are different.
_GPU_OPERATOR_DEFAULTS = {
    "driver.upgradePolicy.autoUpgrade": False,
    "migManager.config.default": "",
    "dcgm.enabled": True,
    "ccManager.enabled": False,
    "vfioManager.enabled": False,
    "vgpuDeviceManager.enabled": False,
    "sandboxDevicePlugin.enabled": False,
    "kataSandboxDevicePlugin.enabled": False,
}


def chart_settings(install: GpuOperatorInstall, stored: Json) -> tuple[Json, list[str]]:
    """Return the release's values that the stored spec has no fields for, and any warnings about NFD's values."""
    chart_defaults = dig(install.content, "chart", "values") or {}
    values = dig(install.content, "config") or {}
    if key := umbrella_key(values) or umbrella_key(chart_defaults):
        values = merged(chart_defaults.get(key) or {}, values.get(key) or {})
    from_release = from_values(Document(values, SourceMap()), f"The Helm release {install.release_name}")
    settings: Json = {}
    for path in _CHART_ONLY_PATHS:
        value = _value_at(from_release.data, path)
        if value and _value_at(stored, path) is None:
            settings = _with_value(settings, path, value)
    if "nfd" not in settings:
        return settings, []
    spec, warnings = parse(ClusterPolicySpec, SpecInput(from_release.source, {"nfd": settings["nfd"]}), strict=False)
    return settings | {"nfd": spec.nfd.dump()}, warnings + from_release.nfd_warnings


def implicit_settings(stored: Json, given: Json | None) -> tuple[Json, list[str]]:
    """Return the settings that our defaults would change, and a warning that lists them.

    Under a ClusterPolicy that was written by hand, our defaults would enable upgrades or undo MIG layouts.
    """
    settings: Json = {}
    descriptions = []
    for path, gpu_operator_default in _GPU_OPERATOR_DEFAULTS.items():
        value = _value_at(stored, path)
        if value is None:
            value = gpu_operator_default
        if _value_at(given, path) is None and value != _value_at(DEFAULT_DATA, path):
            settings = _with_value(settings, path, value)
            descriptions.append(f"{path}: {json.dumps(value)}")
    if not descriptions:
        return {}, []
    warning = (
        "These stay as the GPU Operator has them, until a file that leaves them out is stored: "
        f"{truncate_list(descriptions, 10)}."
    )
    return settings, [warning]


def running_driver_settings(adopted: Fleet, specs: Sequence[Json | None]) -> Json:
    """Return the settings that pin the running driver's image, unless one of `specs` names a version.

    Without a version, the GPU Operator runs its own default, which may differ from ours.
    """
    if any(dig(spec, "driver", "version") or is_full_reference(dig(spec, "driver", "image")) for spec in specs):
        return {}
    for placement, live in adopted.daemon_sets.items():
        if placement.pool == adopted.policy.name:
            settings = driver_settings_of(AdoptedDriverConfig.of(live).complete_pod_spec(live.pod_spec))
            return compact(driver={name: settings[name] for name in IMAGE_FIELDS if name in settings})
    return {}


def _value_at(spec: Json | None, path: str) -> object:
    return dig(spec, *path.split("."))


def _with_value(spec: Json, path: str, value: object) -> Json:
    *parents, field = path.split(".")
    return merged(spec, nested(tuple(parents), {field: value}))
