"""This module tells, in a summary, what a takeover keeps in place of our defaults, and what a reset moves to them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from ..._api.component import IMAGE_FIELDS
from ..._api.warnings import is_unused
from ..._common.data import Json, Path, dig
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
    """Without a file, it goes without saying that the user's own settings stay."""
    lines = []
    for pool in fleet.pools_by_name.values():
        kept, spec = KeptSettings.of(pool.resource), pool.resource["spec"]
        paths = [path for path in kept.paths if has_file or path in kept.defaults or path[-1] in _VERSION_FIELDS]
        lines += [f"{pool.scope.owner} keeps {line}" for line in _describe(paths, spec)]
    if lines:
        lines.append(
            "later runs keep these too. To move to our defaults, preview and then run with reset_defaults: true "
            "(operands_reset_defaults)"
        )
    return lines


def describe_reset(fleet: Fleet) -> list[str]:
    lines = []
    for pool in fleet.pools_by_name.values():
        if pool.stored:
            before, after = pool.stored["spec"], pool.resource["spec"]
            paths = [path for path in KeptSettings.of(pool.stored).paths if dig(before, *path) != dig(after, *path)]
            lines += [f"{pool.scope.owner} moves to {line}" for line in _describe(paths, after, before)]
    return lines or ["no setting that a takeover has kept is left to reset"]


def _describe(paths: Sequence[Path], spec: Json, before: Json | None = None) -> Iterator[str]:
    """Only versions and switches are shown with their values. Others may be long, or secret."""
    versions, settings = [], []
    for path in sorted((path for path in paths if _has_effect(path, spec)), key=_importance):
        value = dig(spec, *path)
        if path[-1] in _VERSION_FIELDS:
            origin = f" (from {dig(before, *path)})" if before else ""
            versions.append(f"{'.'.join(path[:-1]) or 'driver'} {value}{origin}")
        elif isinstance(value, bool):
            settings.append(f"{'.'.join(path)}={json.dumps(value)}")
        elif path[-1] not in IMAGE_FIELDS or (*path[:-1], "version") not in paths:
            settings.append(".".join(path[:3] if path[0] == "nfd" else path[:2]))
    if versions:
        yield f"the versions {truncate_list(versions, _MAX_NAMED)}"
    if settings:
        listed = truncate_list([*dict.fromkeys(settings)], _MAX_NAMED)
        yield f"our defaults for {listed}" if before else f"the settings {listed}"


def _importance(path: Path) -> tuple[bool, bool, bool, int, Path]:
    """The switches of whole operands come first, then the driver's settings, and NFD's come last."""
    return path[0] == "nfd", path[1:] != ("enabled",), path[0] != "driver", len(path), path


def _has_effect(path: Path, spec: Json) -> bool:
    section = path[0]
    if is_unused(path) or (section in _SANDBOX_SECTIONS and not dig(spec, "sandboxWorkloads", "enabled")):
        return False
    return path == (section, "enabled") or dig(spec, section, "enabled") is not False
