"""The fabric_manager role: Fabric Manager where the host has NVSwitches, and IMEX where its GPUs span a rack."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from .. import fabric_log, readiness, systemd
from ..base import HostError, listed
from ..commands import attempt
from ..files import HEADER, File, content_of
from ..systemd import FABRIC_MANAGER, IMEX
from . import kernel, services
from .host import Host
from .plan import Due, Harm, Plan, Step, writing
from .variables import FabricManager

NVLSM_AT_BOOT = Path("/etc/modules-load.d/gpufleet-nvlsm.conf")
# NVLSM reaches the switches of an HGX B200 through these.
_NVLSM_MODULES = ("mlx5_ib", "ib_umad")
_AFTER_THE_DRIVER = f"[Unit]\nAfter=systemd-modules-load.service {systemd.PERSISTENCED}\n"


def plan(wishes: FabricManager, host: Host) -> Plan:
    facts, needs = host.facts, host.facts["needs"]
    if wishes.imex == "host" and needs["imex"] and not wishes.imex_nodes:
        raise HostError("fabric_manager_imex is host, which takes fabric_manager_imex_nodes. Nothing was changed.")
    if not (needs["fabric_manager"] or needs["imex"]):
        return Plan(notes=["This host needs neither Fabric Manager nor IMEX."])
    if problems := readiness.of_driver(facts) or _mismatch(facts["driver"]["loaded"]):
        if host.is_preview:
            return Plan([Step.foreseen("start the fabric's daemons once the driver works, and wait for the fabric")])
        raise HostError("\n".join([*(problem.text for problem in problems), "Nothing was changed."]))
    result = Plan()
    result.steps += _fabric_manager(wishes.config, host, result) if needs["fabric_manager"] else []
    result.steps += _imex(wishes.imex, wishes.imex_nodes, host, result) if needs["imex"] else []

    def verify() -> str:
        readiness.await_none(lambda: readiness.of_fabric(host.look()), 0 if host.is_preview else wishes.timeout)
        return "The NVLink fabric is up."

    result.verify = verify
    return result


def edited(text: str, changes: Mapping[str, str]) -> str:
    """Each setting stays where it is, under its comment."""
    current = fabric_log.settings_in(text)
    for key, value in changes.items():
        line = f"{key}={value}"
        if key not in current:
            text += ("" if text.endswith("\n") or not text else "\n") + f"{line}\n"
        elif current[key] != value:
            text = re.sub(rf"(?m)^[ \t]*{key}[ \t]*=[^\r\n]*", line.replace("\\", r"\\"), text)
    return text


def _mismatch(driver: str) -> list[readiness.Problem]:
    """From 620 on it has a version of its own, which says nothing."""
    found = re.search(r"\b[3-9]\d\d(\.\d+)+", attempt("nv-fabricmanager", "--version", timeout=30).out)
    if not found or found[0] == driver:
        return []
    return [readiness.Problem(f"Fabric Manager is {found[0]}, and the driver {driver}. The driver role matches them.")]


def _fabric_manager(config: Mapping[str, str], host: Host, result: Plan) -> list[Step]:
    unit, due = systemd.unit(FABRIC_MANAGER), Due("fabric-manager")
    if not unit.exists and host.is_preview:
        return [Step.foreseen("start Fabric Manager once it is installed, and wait for the fabric")]
    if not unit.exists or unit.is_masked:
        way = f"Run systemctl unmask {unit.name}." if unit.is_masked else "The driver role installs the matching one."
        raise HostError(f"This host has NVSwitches, and {unit.name} is {unit.load_state}. {way} Nothing was changed.")
    steps = writing([services.drop_in(FABRIC_MANAGER, _AFTER_THE_DRIVER)])
    # Enabling it reloads too.
    steps += services.reloading_if_harmless(host) if steps and unit.is_enabled else []
    if host.facts["needs"]["nvlsm"]:
        steps += writing([File(NVLSM_AT_BOOT, HEADER + "".join(f"{name}\n" for name in _NVLSM_MODULES))])
        steps += [
            Step(f"load {name}", partial(kernel.load, name)) for name in _NVLSM_MODULES if not kernel.is_loaded(name)
        ]
    text = (content_of(fabric_log.CONFIG) or b"").decode(errors="surrogateescape")
    if unknown := sorted(set(config) - set(fabric_log.settings_in(text))):
        result.warnings.append(f"{fabric_log.CONFIG} had no {listed(unknown)}. Check the spelling.")
    edits = writing([File(fabric_log.CONFIG, edited(text, config))] if config else [], due)
    return steps + edits + _serving(unit, due, host, is_changed=bool(edits))


def _imex(mode: str, peers: list[str], host: Host, result: Plan) -> list[Step]:
    unit, due = systemd.unit(IMEX), Due("imex")
    if mode == "auto":
        is_by_hand = readiness.imex_has_peers() and not unit.is_masked
        has_kubelet = any(kubelet.exists for kubelet in systemd.units(*systemd.KUBELETS))
        mode = "host" if peers else "masked" if has_kubelet and not is_by_hand else "unmanaged"
        if mode == "unmanaged" and not (is_by_hand or unit.is_masked):
            result.warnings.append("NVLink between hosts needs IMEX. Set fabric_manager_imex_nodes, or mask it.")
    if mode == "masked" and not (unit.is_masked and not unit.is_running):

        def mask() -> None:
            systemd.systemctl("stop", IMEX) if unit.is_running else None
            systemd.systemctl("disable", IMEX) if unit.is_enabled else None
            systemd.systemctl("mask", IMEX)

        step = Step(f"stop and mask {IMEX}, since ComputeDomains run their own", mask, _to_jobs(unit, host))
        return [step, *services.reloading_if_harmless(host)]
    if mode != "host":
        return []
    if not unit.exists and not host.is_preview:
        raise HostError(f"{IMEX} is not installed. The driver role installs the matching one. Nothing was changed.")
    steps = writing([File(readiness.IMEX_NODES, "".join(f"{peer}\n" for peer in peers))], due)
    if unit.is_masked:
        steps += [Step(f"unmask {IMEX}", partial(systemd.systemctl, "unmask", IMEX)), services.reloading(host)]
    return steps + _serving(unit, due, host, is_changed=bool(steps))


def _serving(unit: systemd.Unit, due: Due, host: Host, *, is_changed: bool) -> list[Step]:
    """Starting it can take minutes. The wait is the check's, which knows what to say."""
    steps = [] if unit.is_enabled else [services.enabling(unit.name, host)]
    if is_changed or due or not unit.is_running:

        def start() -> None:
            # In two moves, so that the old process is never mistaken for the new.
            systemd.systemctl("stop", unit.name)
            systemd.start(unit.name, wait=False)

        text = f"{'restart' if unit.is_running else 'start'} {unit.name}"
        steps.append(due.settled_by(Step(text, start, _to_jobs(unit, host))))
    return steps


def _to_jobs(unit: systemd.Unit, host: Host) -> Harm | None:
    """A start counts too: on an A100, Fabric Manager trains the links again."""
    return host.to_jobs if unit.is_running or unit.name == FABRIC_MANAGER else None
