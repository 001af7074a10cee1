"""This module plans the fabric_manager role.

It runs Fabric Manager on a host with NVSwitches, and IMEX on a host whose NVLink fabric spans a rack.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from .. import fabric_log, readiness, systemd
from ..base import HostError, Json, read_text, truncate_list
from ..commands import try_run
from ..conditions import Condition, ReadinessReason
from ..systemd import FABRIC_MANAGER, IMEX
from . import disruptions, kernel, units, verification
from .markers import PendingMarker
from .plan import Host, Plan
from .variables import FabricManager

NVLSM_AT_BOOT = Path("/etc/modules-load.d/gpufleet-nvlsm.conf")
# NVLSM reaches the switches of an HGX B200 through these modules.
_NVLSM_MODULES = ("mlx5_ib", "ib_umad")
_MANAGER_CHANGED, _IMEX_CHANGED = PendingMarker("fabric-manager"), PendingMarker("imex")


def plan(params: FabricManager, host: Host) -> Plan:
    facts, needs = host.facts, host.facts["needs"]
    role_plan = Plan(details={"manager": {}, "imex": {}, "mask_imex": False, "config": {}, "load": [], "wait": False})
    if params.imex == "host" and needs["imex"] and not params.imex_nodes:
        raise HostError("fabric_manager_imex is host, which requires fabric_manager_imex_nodes. Nothing was changed.")
    if not (needs["fabric_manager"] or needs["imex"]):
        role_plan.notes.append("This host needs neither Fabric Manager nor IMEX.")
        return role_plan
    if conditions := readiness.check_driver(facts) or _check_version(facts["driver"]["loaded"]):
        if not host.is_preview:
            raise HostError("\n".join([*(condition.explanation for condition in conditions), "Nothing was changed."]))
        role_plan.add("start the fabric's daemons once the driver works, and wait for the fabric")
        return role_plan
    if needs["fabric_manager"]:
        role_plan.details["manager"] = _plan_fabric_manager(role_plan, host, params.config)
    if needs["imex"]:
        role_plan.details["imex"] = _plan_imex(role_plan, host, params)
    if not role_plan.steps and not readiness.check_fabric(facts):
        role_plan.status = verification.FABRIC_IS_UP
    role_plan.details["wait"] = not role_plan.status and not (host.is_preview and role_plan.steps)
    return role_plan


def installed_version() -> str:
    """Return Fabric Manager's version, if it is installed and has the version of a driver. From 620 on, it has not."""
    match = re.search(r"\b[3-9]\d\d(\.\d+)+", try_run("nv-fabricmanager", "--version", timeout=30).stdout)
    return match[0] if match else ""


def _check_version(driver_version: str | None) -> list[Condition]:
    version = installed_version()
    if version in ("", driver_version):
        return []
    message = f"Fabric Manager is version {version}, but the driver is {driver_version}."
    remediation = "The driver role installs matching versions."
    return [Condition(ReadinessReason.FABRIC_MANAGER_MISMATCH, message, remediation, FABRIC_MANAGER)]


def _plan_fabric_manager(role_plan: Plan, host: Host, config: Mapping[str, str]) -> Json:
    unit = systemd.unit(FABRIC_MANAGER)
    if not unit.exists and host.is_preview:
        role_plan.add("start Fabric Manager once it is installed, and wait for the fabric")
        return {}
    if not unit.exists or unit.is_masked:
        remediation = f"Run systemctl unmask {unit.name}." if unit.is_masked else "The driver role installs it."
        raise HostError(
            f"This host has NVSwitches, but {unit.name} is {unit.load_state}. {remediation} Nothing was changed."
        )
    # The drop-in only orders the unit at boot, so it is no reason to restart.
    reload = units.RELOAD_IF_SAFE if role_plan.write_if_outdated(host, units.drop_in(FABRIC_MANAGER)) else ""
    if host.facts["needs"]["nvlsm"]:
        role_plan.write_if_outdated(host, NVLSM_AT_BOOT)
        if missing := [name for name in _NVLSM_MODULES if not kernel.is_loaded(name)]:
            role_plan.add(f"load {truncate_list(missing)}")
            role_plan.details["load"] = missing
    current = fabric_log.settings()
    if unknown := sorted(set(config) - set(current)):
        role_plan.warnings.append(f"{fabric_log.CONFIG} had no {truncate_list(unknown)}. Check the spelling.")
    if changes := {key: value for key, value in config.items() if current.get(key) != value}:
        role_plan.write(fabric_log.CONFIG, _MANAGER_CHANGED)
        role_plan.details["config"] = changes
    # Starting Fabric Manager is disruptive too, because on an A100 it trains the links again.
    disruption = disruptions.of_restart(host.holders)
    return units.plan_service(
        role_plan, host, unit, restart=bool(changes), reload=reload, markers=[_MANAGER_CHANGED], disruption=disruption
    )


def _plan_imex(role_plan: Plan, host: Host, params: FabricManager) -> Json:
    unit = systemd.unit(IMEX)
    mode = _choose_imex_mode(role_plan, unit, params.imex_nodes) if params.imex == "auto" else params.imex
    disruption = disruptions.of_restart(host.holders if unit.is_running else [])
    if mode == "masked" and (unit.is_running or not unit.is_masked):
        role_plan.add(f"stop and mask {IMEX}, since ComputeDomains run their own", disruption)
        role_plan.remove(systemd.AT_BOOT / IMEX)
        role_plan.units_to_stop += [IMEX] if unit.is_running else []
        role_plan.details["mask_imex"] = True
    if mode != "host":
        return {}
    if not unit.exists and not host.is_preview:
        raise HostError(f"{IMEX} is not installed. The driver role installs it. Nothing was changed.")
    is_changed = (read_text(readiness.IMEX_NODES) or "").splitlines() != params.imex_nodes
    if is_changed:
        role_plan.write(readiness.IMEX_NODES, _IMEX_CHANGED)
    if unit.is_masked:
        role_plan.remove(systemd.UNIT_DIRECTORY / IMEX)
    reload = units.RELOAD_REQUIRED if unit.is_masked else ""
    return units.plan_service(
        role_plan, host, unit, restart=is_changed, reload=reload, markers=[_IMEX_CHANGED], disruption=disruption
    )


def _choose_imex_mode(role_plan: Plan, unit: systemd.Unit, peers: list[str]) -> str:
    if peers:
        return "host"
    if readiness.imex_has_peers() and not unit.is_masked:
        # Somebody has configured it by hand.
        return "unmanaged"
    if any(kubelet.exists for kubelet in systemd.units(*systemd.KUBELETS)):
        return "masked"
    if not unit.is_masked:
        role_plan.warnings.append("NVLink between hosts needs IMEX. Set fabric_manager_imex_nodes, or mask it.")
    return "unmanaged"
