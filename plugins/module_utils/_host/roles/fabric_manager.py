"""This module plans the fabric_manager role.

It runs Fabric Manager on a host with NVSwitches, and IMEX on a host whose NVLink fabric spans a rack.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from .. import fabric_log, readiness, systemd
from ..base import HostError, truncate_list
from ..commands import try_run
from ..conditions import Condition, ReadinessReason
from ..files import HEADER, File, read_bytes
from ..systemd import FABRIC_MANAGER, IMEX
from . import kernel, services
from .plan import Disruption, Host, PendingMarker, Plan, Step, write_steps
from .variables import FabricManager

NVLSM_AT_BOOT = Path("/etc/modules-load.d/gpufleet-nvlsm.conf")
# NVLSM reaches the switches of an HGX B200 through these modules.
_NVLSM_MODULES = ("mlx5_ib", "ib_umad")
_AFTER_DRIVER_DROP_IN = f"[Unit]\nAfter=systemd-modules-load.service {systemd.PERSISTENCED}\n"


def plan(params: FabricManager, host: Host) -> Plan:
    facts, needs = host.facts, host.facts["needs"]
    if params.imex == "host" and needs["imex"] and not params.imex_nodes:
        raise HostError("fabric_manager_imex is host, which requires fabric_manager_imex_nodes. Nothing was changed.")
    if not (needs["fabric_manager"] or needs["imex"]):
        return Plan(notes=["This host needs neither Fabric Manager nor IMEX."])
    if conditions := readiness.check_driver(facts) or _check_version(facts["driver"]["loaded"]):
        if host.check_mode:
            return Plan([Step.placeholder("start the fabric's daemons once the driver works, and wait for the fabric")])
        raise HostError("\n".join([*(condition.explanation for condition in conditions), "Nothing was changed."]))
    role_plan = Plan()
    if needs["fabric_manager"]:
        role_plan.steps += _fabric_manager_steps(params.config, host, role_plan)
    if needs["imex"]:
        role_plan.steps += _imex_steps(params.imex, params.imex_nodes, host, role_plan)

    def verify() -> str:
        readiness.wait_until_ready(
            lambda: readiness.check_fabric(host.gather_facts()), 0 if host.check_mode else params.timeout
        )
        return "The NVLink fabric is up."

    role_plan.verify = verify
    return role_plan


def edit_config(text: str, changes: Mapping[str, str]) -> str:
    """Return the text of fabricmanager.cfg with the changes. Each setting stays in place, under its comment."""
    current = fabric_log.parse_settings(text)
    for key, value in changes.items():
        line = f"{key}={value}"
        if key not in current:
            if text and not text.endswith("\n"):
                text += "\n"
            text += f"{line}\n"
        elif current[key] != value:
            text = re.sub(rf"(?m)^[ \t]*{key}[ \t]*=[^\r\n]*", line.replace("\\", r"\\"), text)
    return text


def _check_version(driver_version: str | None) -> list[Condition]:
    """Return a condition if Fabric Manager's version differs from the driver's.

    From branch 620 on, Fabric Manager has a version of its own, which the pattern does not match.
    """
    match = re.search(r"\b[3-9]\d\d(\.\d+)+", try_run("nv-fabricmanager", "--version", timeout=30).stdout)
    if not match or match[0] == driver_version:
        return []
    message = f"Fabric Manager is version {match[0]}, but the driver is {driver_version}."
    remediation = "The driver role installs matching versions."
    return [Condition(ReadinessReason.FABRIC_MANAGER_MISMATCH, message, remediation, FABRIC_MANAGER)]


def _fabric_manager_steps(config: Mapping[str, str], host: Host, role_plan: Plan) -> list[Step]:
    unit, restart_pending = systemd.unit(FABRIC_MANAGER), PendingMarker("fabric-manager")
    if not unit.exists and host.check_mode:
        return [Step.placeholder("start Fabric Manager once it is installed, and wait for the fabric")]
    if not unit.exists or unit.is_masked:
        remediation = f"Run systemctl unmask {unit.name}." if unit.is_masked else "The driver role installs it."
        raise HostError(
            f"This host has NVSwitches, but {unit.name} is {unit.load_state}. {remediation} Nothing was changed."
        )
    steps = write_steps([services.drop_in(FABRIC_MANAGER, _AFTER_DRIVER_DROP_IN)])
    # A unit that is not enabled yet gets its daemon-reload when it is enabled.
    if steps and unit.is_enabled:
        steps += services.safe_daemon_reload_steps(host)
    if host.facts["needs"]["nvlsm"]:
        steps += write_steps([File(NVLSM_AT_BOOT, HEADER + "".join(f"{name}\n" for name in _NVLSM_MODULES))])
        steps += [
            Step(f"load {name}", partial(kernel.load, name)) for name in _NVLSM_MODULES if not kernel.is_loaded(name)
        ]
    text = (read_bytes(fabric_log.CONFIG) or b"").decode(errors="surrogateescape")
    if unknown := sorted(set(config) - set(fabric_log.parse_settings(text))):
        role_plan.warnings.append(f"{fabric_log.CONFIG} had no {truncate_list(unknown)}. Check the spelling.")
    edits = write_steps([File(fabric_log.CONFIG, edit_config(text, config))] if config else [], restart_pending)
    return steps + edits + _start_steps(unit, restart_pending, host, is_changed=bool(edits))


def _imex_steps(mode: str, peers: list[str], host: Host, role_plan: Plan) -> list[Step]:
    unit, restart_pending = systemd.unit(IMEX), PendingMarker("imex")
    if mode == "auto":
        is_configured_by_hand = readiness.imex_has_peers() and not unit.is_masked
        has_kubelet = any(kubelet.exists for kubelet in systemd.units(*systemd.KUBELETS))
        if peers:
            mode = "host"
        elif has_kubelet and not is_configured_by_hand:
            mode = "masked"
        else:
            mode = "unmanaged"
        if mode == "unmanaged" and not (is_configured_by_hand or unit.is_masked):
            role_plan.warnings.append("NVLink between hosts needs IMEX. Set fabric_manager_imex_nodes, or mask it.")
    if mode == "masked" and (unit.is_running or not unit.is_masked):

        def mask() -> None:
            if unit.is_running:
                systemd.systemctl("stop", IMEX)
            if unit.is_enabled:
                systemd.systemctl("disable", IMEX)
            systemd.systemctl("mask", IMEX)

        step = Step(f"stop and mask {IMEX}, since ComputeDomains run their own", mask, _job_disruption(unit, host))
        return [step, *services.safe_daemon_reload_steps(host)]
    if mode != "host":
        return []
    if not unit.exists and not host.check_mode:
        raise HostError(f"{IMEX} is not installed. The driver role installs it. Nothing was changed.")
    steps = write_steps([File(readiness.IMEX_NODES, "".join(f"{peer}\n" for peer in peers))], restart_pending)
    if unit.is_masked:
        steps += [Step(f"unmask {IMEX}", partial(systemd.systemctl, "unmask", IMEX)), services.daemon_reload_step(host)]
    return steps + _start_steps(unit, restart_pending, host, is_changed=bool(steps))


def _start_steps(unit: systemd.Unit, restart_pending: PendingMarker, host: Host, *, is_changed: bool) -> list[Step]:
    """Return the steps that enable and start the unit.

    Starting can take minutes, so the steps do not wait. The plan's verification does, and it can explain a failure.
    """
    steps = [] if unit.is_enabled else [services.enable_step(unit.name, host)]
    if is_changed or restart_pending or not unit.is_running:

        def start() -> None:
            # The stop is separate and blocks, so that the old process is never mistaken for the new one.
            systemd.systemctl("stop", unit.name)
            systemd.start(unit.name, wait=False)

        description = f"{'restart' if unit.is_running else 'start'} {unit.name}"
        steps.append(restart_pending.clear_after(Step(description, start, _job_disruption(unit, host))))
    return steps


def _job_disruption(unit: systemd.Unit, host: Host) -> Disruption | None:
    """Return the disruption of stopping or starting the unit.

    Starting Fabric Manager is disruptive too, because on an A100 it trains the links again.
    """
    return host.job_disruption if unit.is_running or unit.name == FABRIC_MANAGER else None
