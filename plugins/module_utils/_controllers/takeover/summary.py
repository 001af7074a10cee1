"""This module tells, in a takeover's summary, which versions and settings are kept in place of our defaults."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from ..._api.component import IMAGE_FIELDS
from ..._api.warnings import NOT_USED, RETIRED
from ..._common.data import Json, Path, dig, leaves
from ..._common.text import truncate_list
from ..._fleet.fleet import Fleet
from ..._fleet.kept_settings import KeptSettings

_MAX_NAMED = 15
_VERSION_FIELDS = ("version", "tag")
# These operands run only with sandboxWorkloads.enabled.
_SANDBOX_SECTIONS = (
    "vgpuManager",
    "vgpuDeviceManager",
    "vfioManager",
    "sandboxDevicePlugin",
    "kataSandboxDevicePlugin",
    "ccManager",
)


def describe_kept_settings(fleet: Fleet, *, has_file: bool) -> list[str]:
    """Without a file, it goes without saying that the settings stay which the user had chosen."""
    lines = []
    for pool in fleet.pools_by_name.values():
        kept, spec = KeptSettings.of(pool.resource), pool.resource["spec"]
        paths = set(kept.paths if has_file else kept.defaults)
        in_effect = [path for path, _ in leaves(spec) if path in paths and _has_effect(path, spec)]
        lines += [f"{pool.scope.owner} keeps {line}" for line in _describe(in_effect, spec)]
    if lines:
        lines.append(
            "later runs keep these too. To move to our defaults, preview and then run with reset_defaults: true "
            "(operands_reset_defaults)"
        )
    return lines


def _has_effect(path: Path, spec: Json) -> bool:
    name, section = ".".join(path), path[0]
    if any(f"{name}.".startswith(f"{unused}.") for unused in (*RETIRED, *NOT_USED)):
        return False
    if section in _SANDBOX_SECTIONS and not dig(spec, "sandboxWorkloads", "enabled"):
        return False
    return path == (section, "enabled") or dig(spec, section, "enabled") is not False


def _describe(paths: Sequence[Path], spec: Json) -> Iterator[str]:
    """Only versions and switches are shown with their values. Others may be long, or secret."""
    versions, settings = [], []
    for path in paths:
        value = dig(spec, *path)
        if path[-1] in _VERSION_FIELDS:
            versions.append(f"{'.'.join(path[:-1]) or 'driver'} {value}")
        elif isinstance(value, bool):
            settings.append(f"{'.'.join(path)}={json.dumps(value)}")
        elif path[-1] not in IMAGE_FIELDS or (*path[:-1], "version") not in paths:
            settings.append(".".join(path[:3] if path[0] == "nfd" else path[:2]))
    if versions:
        yield f"the versions {truncate_list(versions, _MAX_NAMED)}"
    if settings:
        yield f"the settings {truncate_list([*dict.fromkeys(settings)], _MAX_NAMED)}"
