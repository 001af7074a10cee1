"""This module reads the facts of each GPU from NVML. An NVML error becomes a fact and is never raised."""

from __future__ import annotations

import ctypes
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypedDict

from .isolation import ReportStep, UnresponsiveError, run_isolated
from .mig_instances import MigInstances
from .nvml import UNSUPPORTED, Code, Nvml, NvmlError, ProcessFacts, as_text, pci_address, session

_STATES: dict[int, str] = {
    Code.LIBRARY_NOT_FOUND: "no_library",
    Code.DRIVER_NOT_LOADED: "no_driver",
    Code.VERSION_MISMATCH: "mismatch",
}
_ARCHITECTURES = dict(enumerate(["kepler", "maxwell", "pascal", "volta", "turing", "ampere", "ada", "hopper"], 2))
_ARCHITECTURES |= {10: "blackwell", 13: "rubin"}
_FABRIC_STATES = {1: "not_started", 2: "in_progress", 3: "completed"}
_FABRIC_HEALTH = {1: "healthy", 2: "unhealthy", 3: "limited_capacity"}
_RECOVERY_ACTIONS = "none gpu_reset node_reboot drain_p2p drain_and_reset recover_imex_domain bus_reset system_reboot"


class NvmlFacts(TypedDict):
    state: str
    error: str | None
    driver_version: str | None
    version: str | None
    cuda_version: str | None


class MemoryFacts(TypedDict):
    total: int
    reserved: int | None
    used: int
    free: int


class EccFacts(TypedDict):
    enabled: bool
    pending: bool
    corrected: int | None
    uncorrected: int | None


class RemappedRowsFacts(TypedDict):
    correctable: int
    uncorrectable: int
    pending: bool
    failed: bool


class MigFacts(TypedDict):
    enabled: bool
    pending: bool
    instances: dict[str, int] | None


class NvlinkFacts(TypedDict):
    links: int
    active: int


class FabricFacts(TypedDict):
    state: str
    ready: bool
    error: str | None
    health: str | None
    clique_id: int | None
    cluster_uuid: str | None


class GpuFacts(TypedDict):
    """A fact is None if the GPU does not support it, or if it could not be read."""

    index: int
    state: str
    pci_address: str | None
    uuid: str | None
    name: str | None
    serial: str | None
    vbios: str | None
    architecture: str | None
    compute_capability: str | None
    persistence_mode: bool | None
    memory: MemoryFacts | None
    ecc: EccFacts | None
    remapped_rows: RemappedRowsFacts | None
    mig: MigFacts | None
    nvlink: NvlinkFacts | None
    fabric: FabricFacts | None
    recovery_action: str | None
    processes: list[ProcessFacts] | None
    # This maps the name of each fact that could not be read to NVML's error.
    errors: dict[str, str]


class _Snapshot(TypedDict):
    """The child process sends a snapshot after each read, so that a hang or a crash loses nothing that was read."""

    system: NvmlFacts
    # This is the GPU that is being read, if any.
    gpu: GpuFacts | None


def gather_nvml_facts(binding: str, timeout: float, library: str = "") -> tuple[NvmlFacts, list[GpuFacts]]:
    """Return the facts `nvml` and `gpus`. If a GPU hangs, a new process continues with the next GPU."""
    system: NvmlFacts = {"state": "ok", "error": None, "driver_version": None, "version": None, "cuda_version": None}
    gpus: dict[int, GpuFacts] = {}
    while True:
        current_gpu: GpuFacts | None = None
        try:
            for snapshot in run_isolated(partial(_read_all, binding, library, system, len(gpus)), timeout):
                system, current_gpu = snapshot["system"], snapshot["gpu"]
                if current_gpu is not None:
                    gpus[current_gpu["index"]] = current_gpu
        except UnresponsiveError as error:
            if current_gpu is not None:
                current_gpu["state"] = "unresponsive"
                current_gpu["errors"]["nvml"] = str(error)
                continue
            system.update({"state": "unresponsive", "error": str(error)})
        return system, list(gpus.values())


def _read_all(
    binding: str, library: str, system: NvmlFacts, first_index: int, report_step: ReportStep
) -> Iterator[_Snapshot]:
    # The binding loads the library by name, so it gets the copy that is loaded here first.
    with suppress(OSError):
        ctypes.CDLL(library or None)
    try:
        with session(binding, report_step) as nvml:
            cuda = nvml.optional("SystemGetCudaDriverVersion")
            system.update(
                {
                    "driver_version": as_text(nvml("SystemGetDriverVersion")),
                    "version": _optional_text(nvml, "SystemGetNVMLVersion"),
                    "cuda_version": f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
                }
            )
            yield {"system": system, "gpu": None}
            for index in range(first_index, nvml("DeviceGetCount")):
                for gpu in _read_gpu(nvml, index):
                    yield {"system": system, "gpu": gpu}
            # This snapshot ends the last GPU, so that a later failure is not blamed on that GPU.
            yield {"system": system, "gpu": None}
    except NvmlError as error:
        system.update({"state": _STATES.get(error.code, "error"), "error": error.description})
        yield {"system": system, "gpu": None}


def _read_gpu(nvml: Nvml, index: int) -> Iterator[GpuFacts]:
    """Yield the GPU's facts before the first read, and again after each read."""
    facts = _unread_gpu(index)
    yield facts
    try:
        gpu = nvml("DeviceGetHandleByIndex", index)
    except NvmlError as error:
        facts["state"] = "lost" if error.code == Code.GPU_IS_LOST else "error"
        facts["errors"]["nvml"] = error.description
        _note_required_reset(facts, error)
        yield facts
        return
    for name, read in _readers(nvml, gpu, facts).items():
        try:
            read()
        except NvmlError as error:
            if error.code not in UNSUPPORTED:
                facts["errors"][name] = error.description
            if error.code == Code.GPU_IS_LOST:
                facts["state"] = "lost"
            _note_required_reset(facts, error)
        yield facts
        if facts["state"] == "lost":
            return


def _note_required_reset(facts: GpuFacts, error: NvmlError) -> None:
    """Record the reset that an error asks for. A driver without the field for recovery actions has no other way."""
    if error.code == Code.RESET_REQUIRED and facts["recovery_action"] in (None, "none"):
        facts["recovery_action"] = "gpu_reset"


def _unread_gpu(index: int) -> GpuFacts:
    return {
        "index": index,
        "state": "ok",
        "pci_address": None,
        "uuid": None,
        "name": None,
        "serial": None,
        "vbios": None,
        "architecture": None,
        "compute_capability": None,
        "persistence_mode": None,
        "memory": None,
        "ecc": None,
        "remapped_rows": None,
        "mig": None,
        "nvlink": None,
        "fabric": None,
        "recovery_action": None,
        "processes": None,
        "errors": {},
    }


def _readers(nvml: Nvml, gpu: Any, facts: GpuFacts) -> dict[str, Callable[[], None]]:
    """Return, for the name of each fact, a function that reads the fact and stores it in `facts`."""
    return {
        "pci_address": lambda: facts.update({"pci_address": pci_address(nvml("DeviceGetPciInfo", gpu).busId)}),
        # This comes early, so that it is known of a GPU on which a later call hangs or asks for a reset.
        "recovery_action": lambda: facts.update({"recovery_action": _recovery_action(nvml, gpu)}),
        "uuid": lambda: facts.update({"uuid": _optional_text(nvml, "DeviceGetUUID", gpu)}),
        "name": lambda: facts.update({"name": _optional_text(nvml, "DeviceGetName", gpu)}),
        "serial": lambda: facts.update({"serial": _optional_text(nvml, "DeviceGetSerial", gpu)}),
        "vbios": lambda: facts.update({"vbios": _optional_text(nvml, "DeviceGetVbiosVersion", gpu)}),
        "architecture": lambda: facts.update({"architecture": _ARCHITECTURES.get(nvml("DeviceGetArchitecture", gpu))}),
        "compute_capability": lambda: facts.update({"compute_capability": _compute_capability(nvml, gpu)}),
        "persistence_mode": lambda: facts.update({"persistence_mode": bool(nvml("DeviceGetPersistenceMode", gpu))}),
        "memory": lambda: facts.update({"memory": _memory(nvml, gpu)}),
        "ecc": lambda: facts.update({"ecc": _ecc(nvml, gpu)}),
        "remapped_rows": lambda: facts.update({"remapped_rows": _remapped_rows(nvml, gpu)}),
        "mig": lambda: facts.update({"mig": _mig(nvml, gpu)}),
        "nvlink": lambda: facts.update({"nvlink": _nvlink(nvml, gpu)}),
        "fabric": lambda: facts.update({"fabric": _fabric(nvml, gpu)}),
        "processes": lambda: facts.update({"processes": nvml.processes(gpu)}),
    }


def _optional_text(nvml: Nvml, call: str, *arguments: Any) -> str | None:
    value = nvml.optional(call, *arguments)
    return None if value is None else as_text(value)


def _compute_capability(nvml: Nvml, gpu: Any) -> str:
    major, minor = nvml("DeviceGetCudaComputeCapability", gpu)
    return f"{major}.{minor}"


def _memory(nvml: Nvml, gpu: Any) -> MemoryFacts:
    """Return the memory as nvidia-smi shows it.

    The call's first version counts the driver's reserve as used, so it serves only drivers that lack the second.
    """
    memory = nvml.optional("DeviceGetMemoryInfo", gpu, nvml.binding.nvmlMemory_v2) or nvml("DeviceGetMemoryInfo", gpu)
    reserved = getattr(memory, "reserved", None)
    return {"total": memory.total, "reserved": reserved, "used": memory.used, "free": memory.free}


def _ecc(nvml: Nvml, gpu: Any) -> EccFacts:
    enabled, pending = map(bool, nvml("DeviceGetEccMode", gpu))
    counts = (nvml.optional("DeviceGetTotalEccErrors", gpu, kind, nvml.binding.NVML_VOLATILE_ECC) for kind in (0, 1))
    return {"enabled": enabled, "pending": pending, "corrected": next(counts), "uncorrected": next(counts)}


def _remapped_rows(nvml: Nvml, gpu: Any) -> RemappedRowsFacts:
    correctable, uncorrectable, pending, failed = nvml("DeviceGetRemappedRows", gpu)
    return {
        "correctable": correctable,
        "uncorrectable": uncorrectable,
        "pending": bool(pending),
        "failed": bool(failed),
    }


def _mig(nvml: Nvml, gpu: Any) -> MigFacts:
    enabled, pending = map(bool, nvml("DeviceGetMigMode", gpu))
    try:
        instances: dict[str, int] | None = MigInstances(nvml, gpu).layout() if enabled else {}
    except NvmlError as error:
        # Only root may list MIG instances.
        if error.code != Code.NO_PERMISSION:
            raise
        instances = None
    return {"enabled": enabled, "pending": pending, "instances": instances}


def _nvlink(nvml: Nvml, gpu: Any) -> NvlinkFacts | None:
    links = range(nvml.binding.NVML_NVLINK_MAX_LINKS)
    states = [nvml.optional("DeviceGetNvLinkState", gpu, link, ignore=(Code.INVALID_ARGUMENT,)) for link in links]
    present = [state for state in states if state is not None]
    return {"links": len(present), "active": sum(map(bool, present))} if present else None


def _fabric(nvml: Nvml, gpu: Any) -> FabricFacts | None:
    """Return the GPU's fabric state, from the newest version of the call that the driver has.

    The 535 branch has only the first version.
    """
    for version in ("_v3", "_v2", ""):
        info = getattr(nvml.binding, f"c_nvmlGpuFabricInfo{version}_t")()
        function = "DeviceGetGpuFabricInfoV" if version else "DeviceGetGpuFabricInfo"
        if nvml.optional(function, gpu, ctypes.byref(info)) is not None:
            break
    state = _FABRIC_STATES.get(info.state)
    if state is None:
        return None
    is_complete, cluster = state == "completed", bytes(info.clusterUuid)
    return {
        "state": state,
        "ready": is_complete and info.status == Code.SUCCESS,
        "error": nvml.error_string(info.status) if is_complete and info.status != Code.SUCCESS else None,
        "health": _FABRIC_HEALTH.get(getattr(info, "healthSummary", 0)),
        "clique_id": info.cliqueId if is_complete else None,
        "cluster_uuid": str(uuid.UUID(bytes=cluster)) if is_complete and any(cluster) else None,
    }


def _recovery_action(nvml: Nvml, gpu: Any) -> str | None:
    (field,) = nvml("DeviceGetFieldValues", gpu, [nvml.binding.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    actions = dict(enumerate(_RECOVERY_ACTIONS.split()))
    return actions.get(field.value.uiVal, str(field.value.uiVal)) if field.nvmlReturn == Code.SUCCESS else None
