"""Whether CUDA works on this host: the module, the daemons, the fabric, and at last CUDA's own word."""

from __future__ import annotations

import ctypes
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from . import fabric_log, systemd
from .base import HostError, Json, last_lines, read_text
from .facts import driver_conditions, fabric_problem, unusable_condition
from .isolation import Announce, NoAnswer, isolated

IMEX_NODES = Path("/etc/nvidia-imex/nodes_config.cfg")
_CUDA_ERRORS = {
    100: "it sees no GPU",
    802: "the NVLink fabric is not ready",
    803: "its library does not match the loaded driver",
}
_CUDA_SECONDS, _FIRST_PAUSE, _LONGEST_PAUSE = 120, 0.25, 5.0


class Problem(NamedTuple):
    text: str
    # Waiting will not mend it.
    is_final: bool = True


def of_driver(facts: Json) -> list[Problem]:
    conditions = [*driver_conditions(facts), *filter(None, map(unusable_condition, facts["gpus"]))]
    lines = [condition.text for condition in conditions]
    if not lines and not Path("/sys/module/nvidia_uvm").exists():
        lines.append("The module nvidia_uvm, which CUDA needs, is not loaded. The driver role loads it.")
    return [Problem(line) for line in lines]


def of_fabric(facts: Json) -> list[Problem]:
    imex = systemd.unit(systemd.IMEX)
    found = _of_unit(imex) if facts["needs"]["imex"] and imex.is_enabled and imex_has_peers() else []
    gpus = [gpu for gpu in facts["gpus"] if fabric_problem(gpu)] if not _is_partitioned(facts) else []
    has_failed = any(gpu["fabric"]["error"] for gpu in gpus)
    finding = _not_joined(gpus) if gpus else ""
    if not facts["needs"]["fabric_manager"]:
        advice = "This host has no NVSwitch, so look at the rack's switch trays or at the hypervisor."
        return found + [Problem(f"{finding} {advice}", has_failed)] * bool(gpus)
    unit = systemd.unit(systemd.FABRIC_MANAGER)
    if not unit.exists:
        return [Problem("This host has NVSwitches, and no Fabric Manager. The driver role installs the matching one.")]
    is_told_by_nvml = any(gpu["fabric"] for gpu in facts["gpus"])
    if unit.is_active and not gpus and (is_told_by_nvml or _is_partitioned(facts)):
        return found
    lines = fabric_log.lines_of(unit)
    if not unit.is_active:
        finding, has_failed = f"{unit.name} is {unit.state}.", unit.state == "failed" or unit.is_masked
    elif not gpus and fabric_log.shows_success(lines, unit.age):
        return found
    elif not gpus:
        finding = "Fabric Manager has not configured the NVSwitches."
    return [*found, Problem(f"{finding} {fabric_log.explained(lines)}", has_failed)]


def of_daemons() -> list[Problem]:
    daemons = [unit for unit in systemd.units(systemd.PERSISTENCED, systemd.MIG) if unit.is_enabled]
    return [problem for unit in daemons for problem in _of_unit(unit)]


def of_host(facts: Json) -> list[Problem]:
    return of_driver(facts) or of_daemons() or of_fabric(facts) or _of_cuda(facts)


def await_none(look: Callable[[], list[Problem]], timeout: float) -> None:
    end, pause = time.monotonic() + timeout, _FIRST_PAUSE
    while problems := look():
        is_final = any(problem.is_final for problem in problems)
        if is_final or time.monotonic() >= end:
            lead = [] if is_final or not timeout else [f"Not ready after {timeout:g} s."]
            raise HostError("\n".join(lead + [problem.text for problem in problems]))
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def imex_has_peers() -> bool:
    return bool(re.search(r"(?m)^\s*[^#\s]", read_text(IMEX_NODES) or ""))


def cuda_awaits(facts: Json) -> str:
    """What somebody else has to provide before CUDA has a device. The host itself can be ready without it."""
    if _is_partitioned(facts):
        return "an active fabric partition"
    modes = [gpu["mig"] or {} for gpu in facts["gpus"]]
    return "a MIG instance" if modes and all(one.get("enabled") and one["instances"] == {} for one in modes) else ""


def _is_partitioned(facts: Json) -> bool:
    """In the modes for virtual machines, a GPU joins the fabric only when its partition is activated."""
    return bool(facts["needs"]["fabric_manager"]) and fabric_log.settings().get("FABRIC_MODE", "0") != "0"


def _not_joined(gpus: list[Json]) -> str:
    states = sorted({fabric_problem(gpu) for gpu in gpus})
    subject = f"GPU {', '.join(str(gpu['index']) for gpu in gpus)} {'has' if len(gpus) == 1 else 'have'}"
    return f"{subject} not joined the NVLink fabric ({', '.join(states)}), so CUDA fails with error 802."


def _of_unit(unit: systemd.Unit) -> list[Problem]:
    if unit.is_active:
        return []
    lines = systemd.journal(unit)
    said = f" Its log says:{last_lines(lines)}" if lines else ""
    return [Problem(f"{unit.name} is {unit.state}.{said}", unit.state == "failed")]


def _of_cuda(facts: Json) -> list[Problem]:
    """cuInit makes no context, so it takes no memory and disturbs no job."""

    def start(announce: Announce) -> Iterator[Json]:
        announce("cuInit")
        try:
            yield {"code": ctypes.CDLL("libcuda.so.1").cuInit(0)}
        except OSError:
            yield {"code": None}

    if cuda_awaits(facts):
        return []
    try:
        (answer,) = isolated(start, _CUDA_SECONDS)
    except NoAnswer as error:
        return [Problem(f"CUDA does not start: {error}. Read dmesg for the cause.")]
    code = answer["code"]
    if code is None:
        return [Problem("libcuda.so.1 cannot be loaded. Install the driver's CUDA library.")]
    if code == 0:
        return []
    return [
        Problem(f"CUDA fails with error {code}: {_CUDA_ERRORS.get(code, 'read dmesg for the cause')}.", code != 802)
    ]
