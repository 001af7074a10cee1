"""This module plans nvidia_peermem, through which RDMA adapters reach the GPUs' memory."""

from __future__ import annotations

from pathlib import Path

from .. import systemd
from . import kernel, units
from .plan import Host, Plan

UNIT = "gpufleet-peermem.service"
_ADAPTERS = Path("/sys/class/infiniband")


def plan(role_plan: Plan, host: Host, *, is_wanted: bool | None, reloads: bool = False) -> None:
    """Plan the module and the unit that loads it. A module that is no longer wanted stays until the next boot."""
    if is_wanted is False:
        role_plan.remove(systemd.AT_BOOT / UNIT, systemd.UNIT_DIRECTORY / UNIT)
    if not is_wanted:
        return
    # The NVLink bridges of an HGX B200 are listed there too, but carry no RDMA traffic.
    bridges = {bridge["address"] for bridge in host.facts["pci"]["nvlink_bridges"]}
    if not {device.resolve().name for device in _ADAPTERS.glob("*/device")} - bridges:
        role_plan.notes.append("This host has no RDMA adapter, so it needs no nvidia_peermem.")
        return
    loads = reloads or not kernel.is_loaded("nvidia_peermem")
    if loads:
        role_plan.add("load nvidia_peermem")
    unit = units.plan_own_service(role_plan, host, UNIT)
    if loads or unit["is_due"]:
        role_plan.details["peermem"] = unit
