"""This module checks whether CUDA works on the host: the GPUs, the driver, the daemons, the fabric, and cuInit."""

from __future__ import annotations

import ctypes
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from . import fabric_log, systemd
from .base import HostError, Json, last_lines, read_text
from .conditions import Condition, ReadinessReason, Reason
from .facts import HostFacts, driver_conditions, fabric_problem, fault_conditions, unusable_condition
from .gpus import GpuFacts
from .isolation import ReportStep, UnresponsiveError, run_isolated

IMEX_NODES = Path("/etc/nvidia-imex/nodes_config.cfg")
_CUDA_SYSTEM_NOT_READY = 802
_CUDA_ERRORS = {
    100: "it finds no GPU",
    _CUDA_SYSTEM_NOT_READY: "the NVLink fabric is not ready",
    803: "its library does not match the loaded driver",
}
_CUDA_TIMEOUT, _INITIAL_BACKOFF, _MAX_BACKOFF = 120, 0.25, 5.0


def check_host(facts: HostFacts) -> list[Condition]:
    """Return the conditions of the first check that fails, or none if CUDA works."""
    return check_gpus(facts) or check_driver(facts) or check_daemons() or check_fabric(facts) or _check_cuda(facts)


def check_gpus(facts: HostFacts) -> list[Condition]:
    """Return the faults of the hardware.

    `check_driver` leaves them out, so that one faulty GPU does not keep a role from starting the daemons.
    """
    off_bus = [
        Condition(Reason.GPU_OFF_BUS, condition["message"], condition["remediation"], condition["subject"])
        for condition in facts["conditions"]
        if condition["reason"] == Reason.GPU_OFF_BUS.value
    ]
    return off_bus + [condition for gpu in facts["gpus"] for condition in fault_conditions(gpu)]


def check_driver(facts: HostFacts) -> list[Condition]:
    conditions = [*driver_conditions(facts), *filter(None, map(unusable_condition, facts["gpus"]))]
    if not conditions and not Path("/sys/module/nvidia_uvm").exists():
        message = "The module nvidia_uvm, which CUDA needs, is not loaded."
        return [Condition(ReadinessReason.MODULE_NOT_LOADED, message, "The driver role loads it.", "nvidia_uvm")]
    return conditions


def check_daemons() -> list[Condition]:
    daemons = [unit for unit in systemd.units(systemd.PERSISTENCED, systemd.MIG) if unit.is_enabled]
    return [condition for unit in daemons for condition in _check_unit(unit)]


def check_fabric(facts: HostFacts) -> list[Condition]:
    conditions = []
    imex = systemd.unit(systemd.IMEX)
    if facts["needs"]["imex"] and imex.is_enabled and imex_has_peers():
        conditions += _check_unit(imex)
    unjoined = [] if _is_partitioned(facts) else [gpu for gpu in facts["gpus"] if fabric_problem(gpu)]
    if not facts["needs"]["fabric_manager"]:
        if unjoined:
            remediation = "This host has no NVSwitch, so check the rack's switch trays or the hypervisor."
            conditions.append(_not_joined_condition(unjoined)._replace(remediation=remediation))
        return conditions
    unit = systemd.unit(systemd.FABRIC_MANAGER)
    if not unit.exists:
        message = "This host has NVSwitches, but Fabric Manager is not installed."
        remediation = "The driver role installs the matching version."
        return [Condition(ReadinessReason.FABRIC_MANAGER_MISSING, message, remediation, unit.name)]
    return conditions + _check_fabric_manager(unit, facts, unjoined)


def wait_until_ready(check: Callable[[], list[Condition]], timeout: float) -> None:
    """Retry `check` with backoff until it returns no condition.

    Raise HostError after `timeout` seconds, or at once if a condition is not retryable.
    """
    deadline, backoff = time.monotonic() + timeout, _INITIAL_BACKOFF
    while conditions := check():
        retryable = all(condition.retryable for condition in conditions)
        if not retryable or time.monotonic() >= deadline:
            heading = [f"Not ready after {timeout:g} s."] if retryable and timeout else []
            raise HostError("\n".join(heading + [condition.explanation for condition in conditions]))
        time.sleep(backoff)
        backoff = min(backoff * 1.5, _MAX_BACKOFF)


def imex_has_peers() -> bool:
    return bool(re.search(r"(?m)^\s*[^#\s]", read_text(IMEX_NODES) or ""))


def missing_cuda_prerequisite(facts: HostFacts) -> str:
    """Return what someone else must provide before CUDA has a device, or an empty string.

    The host itself can be ready without it.
    """
    if _is_partitioned(facts):
        return "an active fabric partition"
    modes = [gpu["mig"] for gpu in facts["gpus"]]
    if modes and all(mode and mode["enabled"] and mode["instances"] == {} for mode in modes):
        return "a MIG instance"
    return ""


def _is_partitioned(facts: HostFacts) -> bool:
    """Return whether Fabric Manager serves virtual machines, so that a GPU joins only with its partition."""
    return facts["needs"]["fabric_manager"] and fabric_log.settings().get("FABRIC_MODE", "0") != "0"


def _check_fabric_manager(unit: systemd.Unit, facts: HostFacts, unjoined: list[GpuFacts]) -> list[Condition]:
    nvml_reports_fabric = any(gpu["fabric"] for gpu in facts["gpus"])
    if unit.is_active and not unjoined and (nvml_reports_fabric or _is_partitioned(facts)):
        return []
    log = fabric_log.read_log(unit)
    if not unit.is_active:
        retryable = unit.state != "failed" and not unit.is_masked
        message = f"{unit.name} is {unit.state}."
        condition = Condition(ReadinessReason.UNIT_NOT_ACTIVE, message, subject=unit.name, retryable=retryable)
    elif unjoined:
        condition = _not_joined_condition(unjoined)
    elif fabric_log.shows_success(log, unit.age):
        return []
    else:
        message = "Fabric Manager has not configured the NVSwitches."
        condition = Condition(Reason.FABRIC_NOT_READY, message, subject=unit.name, retryable=True)
    return [condition._replace(message=f"{condition.message} {fabric_log.explain(log)}")]


def _not_joined_condition(gpus: list[GpuFacts]) -> Condition:
    states = ", ".join(sorted({fabric_problem(gpu) for gpu in gpus}))
    subject = f"GPU {', '.join(str(gpu['index']) for gpu in gpus)}"
    verb = "has" if len(gpus) == 1 else "have"
    message = f"{subject} {verb} not joined the NVLink fabric ({states}), so CUDA fails with error 802."
    retryable = not any(gpu["fabric"] and gpu["fabric"]["error"] for gpu in gpus)
    return Condition(Reason.FABRIC_NOT_READY, message, subject=subject, retryable=retryable)


def _check_unit(unit: systemd.Unit) -> list[Condition]:
    if unit.is_active:
        return []
    message = f"{unit.name} is {unit.state}."
    if log := systemd.journal(unit):
        message += f" Its log says:{last_lines(log)}"
    return [Condition(ReadinessReason.UNIT_NOT_ACTIVE, message, subject=unit.name, retryable=unit.state != "failed")]


def _check_cuda(facts: HostFacts) -> list[Condition]:
    """Call cuInit, which creates no context, and so takes no GPU memory and disturbs no job."""

    def call_cuinit(report_step: ReportStep) -> Iterator[Json]:
        report_step("cuInit")
        try:
            yield {"code": ctypes.CDLL("libcuda.so.1").cuInit(0)}
        except OSError:
            yield {"code": None}

    if missing_cuda_prerequisite(facts):
        return []
    reason = ReadinessReason.CUDA_FAILED
    try:
        (answer,) = run_isolated(call_cuinit, _CUDA_TIMEOUT)
    except UnresponsiveError as error:
        return [Condition(reason, f"CUDA does not start: {error}.", "Read dmesg for the cause.")]
    code = answer["code"]
    if code is None:
        return [Condition(reason, "libcuda.so.1 cannot be loaded.", "Install the driver's CUDA library.")]
    if code == 0:
        return []
    message = f"CUDA fails with error {code}: {_CUDA_ERRORS.get(code, 'read dmesg for the cause')}."
    return [Condition(reason, message, retryable=code == _CUDA_SYSTEM_NOT_READY)]
