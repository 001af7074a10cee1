"""This module parses a MIG configuration in mig-parted's format, and finds each GPU's layout in it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from .base import HostError

_KEYS = ("devices", "device-filter", "mig-enabled", "mig-devices")


class Layout(NamedTuple):
    enabled: bool
    instances: dict[str, int]

    def __str__(self) -> str:
        parts = ", ".join(f"{count} x {name}" for name, count in sorted(self.instances.items()))
        return (parts or "MIG on, without instances") if self.enabled else "MIG off"


class Entry(NamedTuple):
    layout: Layout
    # None selects every GPU, here and in `models`.
    indexes: Sequence[int] | None
    # Each model is a PCI device ID followed by the vendor ID, as in 0x233010DE.
    models: Sequence[int] | None


def parse(config: Any, option: str = "config") -> list[Entry]:
    """Return the entries of `config`. Raise HostError, with every problem under the name `option`, if it is invalid."""
    if not isinstance(config, list) or not config:
        raise HostError(
            f"{option} must be a layout's name, such as all-1g.10gb, or a list of entries. Nothing was changed."
        )
    problems: list[str] = []
    entries = [_parse_entry(item, f"{option}[{index}]", problems) for index, item in enumerate(config)]
    if problems:
        raise HostError("\n- ".join([f"{option} is not valid. Nothing was changed.", *problems]))
    return [entry for entry in entries if entry]


def layout_for(entries: Sequence[Entry], index: int, model: int) -> Layout | None:
    """Return the GPU's layout, or None if no entry selects the GPU."""
    layouts = [
        entry.layout
        for entry in entries
        if (entry.indexes is None or index in entry.indexes) and (entry.models is None or model in entry.models)
    ]
    if any(layout != layouts[0] for layout in layouts):
        raise HostError(
            f"config gives GPU {index} several layouts: {'; '.join(map(str, layouts))}. Nothing was changed."
        )
    return layouts[0] if layouts else None


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0


def _parse_model(value: Any) -> int | None:
    """Return the PCI ID as a number, or None if it is invalid. YAML reads an unquoted 0x233010DE as a number."""
    if isinstance(value, str) and re.fullmatch(r"0[xX][0-9a-fA-F]{8}", value):
        return int(value, 16)
    return value if _is_count(value) and value > 0xFFFF else None


def _parse_entry(item: Any, path: str, problems: list[str]) -> Entry | None:
    if not isinstance(item, dict):
        problems.append(f"{path}: must be a mapping.")
        return None
    entry_problems = [
        f"{path}.{key}: unknown field. Valid here: {', '.join(_KEYS)}." for key in item if key not in _KEYS
    ]
    devices, enabled, instances = item.get("devices", "all"), item.get("mig-enabled"), item.get("mig-devices") or {}
    filters = item.get("device-filter") or []
    models = [_parse_model(value) for value in (filters if isinstance(filters, list) else [filters])]
    if devices != "all" and not (isinstance(devices, list) and all(map(_is_count, devices))):
        entry_problems.append(f"{path}.devices: must be all, or a list of GPU indexes.")
    if None in models:
        entry_problems.append(f"{path}.device-filter: must hold PCI ids such as 0x233010DE.")
    if not isinstance(enabled, bool):
        entry_problems.append(f"{path}.mig-enabled: must be true or false.")
    if not (isinstance(instances, dict) and all(map(_is_count, instances.values()))):
        entry_problems.append(f"{path}.mig-devices: must give a count for each profile, such as 1g.10gb: 7.")
    elif enabled is False and instances:
        entry_problems.append(f"{path}.mig-devices: needs mig-enabled: true.")
    problems += entry_problems
    if entry_problems:
        return None
    layout = Layout(bool(enabled), {str(name): count for name, count in instances.items() if count})
    return Entry(layout, None if devices == "all" else devices, [model for model in models if model] or None)
