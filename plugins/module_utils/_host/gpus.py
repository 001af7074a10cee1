"""This module reads the facts of each GPU from NVML. An NVML error becomes a fact and is never raised."""

from __future__ import annotations

import ctypes
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from .base import Json
from .isolation import ReportStep, UnresponsiveError, run_isolated
from .mig_instances import MigInstances
from .nvml import UNSUPPORTED, Code, Nvml, NvmlError, as_text, pci_address, session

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


def gather_nvml_facts(binding: str, timeout: float, library: str = "") -> Json:
    """Return the facts `nvml` and `gpus`. If a GPU hangs, a new process continues with the next GPU."""
    system: Json = {"state": "ok", **dict.fromkeys(("error", "driver_version", "version", "cuda_version"))}
    gpus: list[Json] = []
    while True:
        current_gpu = None
        try:
            for update in run_isolated(partial(_read_all, binding, library, len(gpus)), timeout):
                if "index" in update:
                    current_gpu = {**update, "state": "ok", **dict.fromkeys(_READERS), "errors": {}}
                    gpus.append(current_gpu)
                elif "system" in update:
                    current_gpu = None
                    system.update(update["system"])
                elif current_gpu is not None:
                    current_gpu.update(update, errors={**current_gpu["errors"], **update.get("errors", {})})
        except UnresponsiveError as error:
            if current_gpu is not None:
                current_gpu.update(state="unresponsive", errors={**current_gpu["errors"], "nvml": str(error)})
                continue
            system.update(state="unresponsive", error=str(error))
        return {"nvml": system, "gpus": gpus}


def _read_all(binding: str, library: str, first_index: int, report_step: ReportStep) -> Iterator[Json]:
    # The binding loads the library by name, so it gets the copy that is loaded here first.
    with suppress(OSError):
        ctypes.CDLL(library or None)
    try:
        with session(binding, report_step) as nvml:
            cuda = nvml.optional("SystemGetCudaDriverVersion")
            versions = {
                "driver_version": as_text(nvml("SystemGetDriverVersion")),
                "version": _text_reader("SystemGetNVMLVersion")(nvml),
                "cuda_version": f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
            }
            yield {"system": versions}
            for index in range(first_index, nvml("DeviceGetCount")):
                yield {"index": index}
                yield from _read_gpu(nvml, index)
            # This update ends the last GPU, so that a later failure is not blamed on that GPU.
            yield {"system": {}}
    except NvmlError as error:
        yield {"system": {"state": _STATES.get(error.code, "error"), "error": error.description}}


def _read_gpu(nvml: Nvml, index: int) -> Iterator[Json]:
    try:
        gpu = nvml("DeviceGetHandleByIndex", index)
    except NvmlError as error:
        yield {"state": "lost" if error.code == Code.GPU_IS_LOST else "error", "errors": {"nvml": error.description}}
        return
    for name, read in _READERS.items():
        try:
            yield {name: read(nvml, gpu)}
        except NvmlError as error:
            if error.code == Code.GPU_IS_LOST:
                yield {"state": "lost", "errors": {name: error.description}}
                return
            if error.code not in UNSUPPORTED:
                yield {"errors": {name: error.description}}


def _text_reader(call: str) -> Callable[..., str | None]:
    def read(nvml: Nvml, *arguments: Any) -> str | None:
        value = nvml.optional(call, *arguments)
        return None if value is None else as_text(value)

    return read


def _memory(nvml: Nvml, gpu: Any) -> Json:
    memory = nvml("DeviceGetMemoryInfo", gpu)
    return {"total": memory.total, "used": memory.used, "free": memory.free}


def _ecc(nvml: Nvml, gpu: Any) -> Json:
    enabled, pending = map(bool, nvml("DeviceGetEccMode", gpu))
    counts = (nvml.optional("DeviceGetTotalEccErrors", gpu, kind, nvml.binding.NVML_VOLATILE_ECC) for kind in (0, 1))
    return {"enabled": enabled, "pending": pending, "corrected": next(counts), "uncorrected": next(counts)}


def _remapped_rows(nvml: Nvml, gpu: Any) -> Json:
    correctable, uncorrectable, pending, failed = nvml("DeviceGetRemappedRows", gpu)
    return {
        "correctable": correctable,
        "uncorrectable": uncorrectable,
        "pending": bool(pending),
        "failed": bool(failed),
    }


def _mig(nvml: Nvml, gpu: Any) -> Json:
    enabled, pending = map(bool, nvml("DeviceGetMigMode", gpu))
    try:
        instances: Json | None = MigInstances(nvml, gpu).layout() if enabled else {}
    except NvmlError as error:
        # Only root may list MIG instances.
        if error.code != Code.NO_PERMISSION:
            raise
        instances = None
    return {"enabled": enabled, "pending": pending, "instances": instances}


def _nvlink(nvml: Nvml, gpu: Any) -> Json | None:
    links = range(nvml.binding.NVML_NVLINK_MAX_LINKS)
    states = [nvml.optional("DeviceGetNvLinkState", gpu, link, ignore=(Code.INVALID_ARGUMENT,)) for link in links]
    present = [state for state in states if state is not None]
    return {"links": len(present), "active": sum(map(bool, present))} if present else None


def _fabric(nvml: Nvml, gpu: Any) -> Json | None:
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


_READERS: dict[str, Callable[[Nvml, Any], Any]] = {
    "pci_address": lambda nvml, gpu: pci_address(nvml("DeviceGetPciInfo", gpu).busId),
    "uuid": _text_reader("DeviceGetUUID"),
    "name": _text_reader("DeviceGetName"),
    "serial": _text_reader("DeviceGetSerial"),
    "vbios": _text_reader("DeviceGetVbiosVersion"),
    "architecture": lambda nvml, gpu: _ARCHITECTURES.get(nvml("DeviceGetArchitecture", gpu)),
    "compute_capability": lambda nvml, gpu: "{}.{}".format(*nvml("DeviceGetCudaComputeCapability", gpu)),
    "persistence_mode": lambda nvml, gpu: bool(nvml("DeviceGetPersistenceMode", gpu)),
    "memory": _memory,
    "ecc": _ecc,
    "remapped_rows": _remapped_rows,
    "mig": _mig,
    "nvlink": _nvlink,
    "fabric": _fabric,
    "recovery_action": _recovery_action,
    "processes": Nvml.processes,
}
