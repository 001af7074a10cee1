"""The settings that are in force under the GPU Operator, though neither its resource nor the user's file says so."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import reduce
from itertools import starmap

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

_CHART_ONLY = [
    "nfd",
    *(
        f"{section}.config.{part}"
        for section in ("devicePlugin", "migManager", "dcgmExporter")
        for part in ("create", "data")
    ),
]
# What the GPU Operator makes of a field that is left out, where the chart's default is another.
_WHEN_ABSENT = {
    "driver.upgradePolicy.autoUpgrade": False,
    "migManager.config.default": "",
    "dcgm.enabled": True,
    **{
        f"{section}.enabled": False
        for section in (
            "ccManager",
            "vfioManager",
            "vgpuDeviceManager",
            "sandboxDevicePlugin",
            "kataSandboxDevicePlugin",
        )
    },
}


def _at(path: str, value: object) -> Json:
    *parents, last = path.split(".")
    return nested(tuple(parents), {last: value})


def chart_settings(upstream: GpuOperatorInstall, stored: Json) -> tuple[Json, list[str]]:
    """What the release's values say that the GPU Operator's resource has no place for, and the warnings of NFD's."""
    chart, values = (dig(upstream.content, *path) or {} for path in (("chart", "values"), ("config",)))
    if key := umbrella_key(values) or umbrella_key(chart):
        values = merged(chart.get(key) or {}, values.get(key) or {})
    given = from_values(Document(values, SourceMap()), f"The Helm release {upstream.instance}")
    lacking = (path for path in _CHART_ONLY if dig(stored, *path.split(".")) is None)
    settings: Json = reduce(
        merged, (_at(path, value) for path in lacking if (value := dig(given.data, *path.split(".")))), {}
    )
    if "nfd" not in settings:
        return settings, []
    spec, warnings = parse(ClusterPolicySpec, SpecInput(given.source, {"nfd": settings["nfd"]}), strict=False)
    return settings | {"nfd": spec.nfd.dump()}, warnings + given.nfd_warnings


def implicit_settings(stored: Json, given: Json | None) -> tuple[Json, list[str]]:
    """Our defaults would switch on upgrades, or undo MIG layouts, under a ClusterPolicy that was written by hand."""
    kept = {}
    for path, absent in _WHEN_ABSENT.items():
        theirs, ours, default = (dig(spec, *path.split(".")) for spec in (stored, given, DEFAULT_DATA))
        if ours is None and (value := absent if theirs is None else theirs) != default:
            kept[path] = value
    said = [f"{path}: {json.dumps(value)}" for path, value in kept.items()]
    notice = f"These stay as the GPU Operator has them, until a file that leaves them out is stored: {truncate_list(said, 10)}."
    return reduce(merged, starmap(_at, kept.items()), {}), [notice] * bool(kept)


def running_driver(adopted: Fleet, specs: Sequence[Json | None]) -> Json:
    """Where none of the `specs` names the driver's version, the GPU Operator's own default is what runs."""
    if any(dig(spec, "driver", "version") or is_full_reference(dig(spec, "driver", "image")) for spec in specs):
        return {}
    own = (live for placement, live in adopted.daemon_sets.items() if placement.pool == adopted.policy.name)
    settings = next(
        (driver_settings_of(AdoptedDriverConfig.of(live).complete_pod_spec(live.pod_spec)) for live in own), {}
    )
    return compact(driver={name: settings[name] for name in IMAGE_FIELDS if name in settings})
