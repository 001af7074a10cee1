"""This module stops the services that hold the GPUs for a change, and starts the same ones again afterwards."""

from __future__ import annotations

from collections.abc import Sequence

from .. import systemd
from ..base import truncate_list
from .markers import STOPPED_UNITS

# NVIDIA's path unit is stopped because it would load the old module again in mid-installation. It misses changes while
# stopped, so its service is started afterwards.
_CDI_REFRESH = "nvidia-cdi-refresh"
DRIVER_DEPENDENT = (systemd.SENTINEL, f"{_CDI_REFRESH}.path", systemd.CDI, systemd.MIG, *systemd.DAEMONS)


def to_stop(names: Sequence[str]) -> list[systemd.Unit]:
    """Return the named units that must stop for a change and start after it.

    Besides the running units, these are the enabled ones that have failed, and ours that may have found no driver.
    """
    units = systemd.units(*names) if names else []
    should_run = [unit for unit in units if unit.state == "failed" or unit.name in (systemd.CDI, systemd.MIG)]
    return [unit for unit in units if unit.is_running or (unit.is_enabled and unit in should_run)]


def stop(names: Sequence[str]) -> None:
    """Stop the units, and record them so that they are started again."""
    STOPPED_UNITS.add(*names)
    systemd.systemctl("stop", *names)


def start_again() -> list[str]:
    """Start the recorded units, and return those that do not run afterwards."""
    stopped = STOPPED_UNITS.items
    if f"{_CDI_REFRESH}.path" in stopped:
        stopped.append(f"{_CDI_REFRESH}.service")
    units = systemd.units(*stopped) if stopped else []
    names = [unit.name for unit in units if unit.exists and not unit.is_masked]
    has_failed = bool(names) and not systemd.start(*names)
    STOPPED_UNITS.clear()
    return [unit.name for unit in systemd.units(*names) if not unit.is_running] if has_failed else []


def short_names(names: Sequence[str]) -> str:
    return truncate_list((name.removesuffix(".service") for name in dict.fromkeys(names)), limit=20)
