"""What NVML says of each GPU. Whatever goes wrong becomes a fact."""

from __future__ import annotations

import ctypes
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from .base import Json
from .instances import Instances
from .isolation import Announce, NoAnswer, isolated
from .nvml import ABSENT, Code, Nvml, NvmlError, as_text, pci_address, session

_STATES: dict[int, str] = {
    Code.LIBRARY_NOT_FOUND: "no_library",
    Code.DRIVER_NOT_LOADED: "no_driver",
    Code.VERSION_MISMATCH: "mismatch",
}
_ARCHITECTURES = dict(enumerate(["kepler", "maxwell", "pascal", "volta", "turing", "ampere", "ada", "hopper"], 2))
_ARCHITECTURES |= {10: "blackwell", 13: "rubin"}
_FABRIC_STATES = {1: "not_started", 2: "in_progress", 3: "completed"}
_FABRIC_HEALTH = {1: "healthy", 2: "unhealthy", 3: "limited_capacity"}
_RECOVERY = "none gpu_reset node_reboot drain_p2p drain_and_reset recover_imex_domain bus_reset system_reboot"


def survey_nvml(binding: str, timeout: float, library: str = "") -> Json:
    """`nvml` and `gpus`. After a GPU that hangs, a new process goes on with the next."""
    system: Json = {"state": "ok", **dict.fromkeys(("error", "driver_version", "version", "cuda_version"))}
    gpus: list[Json] = []
    while True:
        current = None
        try:
            for news in isolated(partial(_survey, binding, library, len(gpus)), timeout):
                if "index" in news:
                    current = {**news, "state": "ok", **dict.fromkeys(_READERS), "errors": {}}
                    gpus.append(current)
                elif "system" in news:
                    current = None
                    system.update(news["system"])
                elif current is not None:
                    current.update(news, errors={**current["errors"], **news.get("errors", {})})
        except NoAnswer as error:
            if current is not None:
                current.update(state="unresponsive", errors={**current["errors"], "nvml": str(error)})
                continue
            system.update(state="unresponsive", error=str(error))
        return {"nvml": system, "gpus": gpus}


def _survey(binding: str, library: str, first: int, announce: Announce) -> Iterator[Json]:
    # The binding asks for the library by its name, and gets the one that is loaded already.
    with suppress(OSError):
        ctypes.CDLL(library or None)
    try:
        with session(binding, announce) as nvml:
            cuda = nvml.optional("SystemGetCudaDriverVersion")
            versions = {
                "driver_version": as_text(nvml("SystemGetDriverVersion")),
                "version": _text("SystemGetNVMLVersion")(nvml),
                "cuda_version": cuda and f"{cuda // 1000}.{cuda % 1000 // 10}",
            }
            yield {"system": versions}
            for index in range(first, nvml("DeviceGetCount")):
                yield {"index": index}
                yield from _read_gpu(nvml, index)
            # What goes wrong from here on is no GPU's doing.
            yield {"system": {}}
    except NvmlError as error:
        yield {"system": {"state": _STATES.get(error.code, "error"), "error": error.meaning}}


def _read_gpu(nvml: Nvml, index: int) -> Iterator[Json]:
    try:
        gpu = nvml("DeviceGetHandleByIndex", index)
    except NvmlError as error:
        yield {"state": "lost" if error.code == Code.GPU_IS_LOST else "error", "errors": {"nvml": error.meaning}}
        return
    for name, read in _READERS.items():
        try:
            yield {name: read(nvml, gpu)}
        except NvmlError as error:
            if error.code == Code.GPU_IS_LOST:
                yield {"state": "lost", "errors": {name: error.meaning}}
                return
            if error.code not in ABSENT:
                yield {"errors": {name: error.meaning}}


def _text(call: str) -> Callable[..., str | None]:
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
        instances: Json | None = Instances(nvml, gpu).layout() if enabled else {}
    except NvmlError as error:
        # Listing them takes root.
        if error.code != Code.NO_PERMISSION:
            raise
        instances = None
    return {"enabled": enabled, "pending": pending, "instances": instances}


def _nvlink(nvml: Nvml, gpu: Any) -> Json | None:
    links = range(nvml.binding.NVML_NVLINK_MAX_LINKS)
    states = [nvml.optional("DeviceGetNvLinkState", gpu, link, also=(Code.INVALID_ARGUMENT,)) for link in links]
    present = [state for state in states if state is not None]
    return {"links": len(present), "active": sum(map(bool, present))} if present else None


def _fabric(nvml: Nvml, gpu: Any) -> Json | None:
    """Each version of the call came with a newer driver. 535 has only the first."""
    for version in ("_v3", "_v2", ""):
        info = getattr(nvml.binding, f"c_nvmlGpuFabricInfo{version}_t")()
        if (
            nvml.optional("DeviceGetGpuFabricInfoV" if version else "DeviceGetGpuFabricInfo", gpu, ctypes.byref(info))
            is not None
        ):
            break
    state = _FABRIC_STATES.get(info.state)
    if state is None:
        return None
    is_complete, cluster = state == "completed", bytes(info.clusterUuid)
    return {
        "state": state,
        "ready": is_complete and info.status == Code.SUCCESS,
        "error": nvml.meaning(info.status) if is_complete and info.status != Code.SUCCESS else None,
        "health": _FABRIC_HEALTH.get(getattr(info, "healthSummary", 0)),
        "clique_id": info.cliqueId if is_complete else None,
        "cluster_uuid": str(uuid.UUID(bytes=cluster)) if is_complete and any(cluster) else None,
    }


def _recovery_action(nvml: Nvml, gpu: Any) -> str | None:
    (field,) = nvml("DeviceGetFieldValues", gpu, [nvml.binding.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    known = dict(enumerate(_RECOVERY.split()))
    return known.get(field.value.uiVal, str(field.value.uiVal)) if field.nvmlReturn == Code.SUCCESS else None


_READERS: dict[str, Callable[[Nvml, Any], Any]] = {
    "pci_address": lambda nvml, gpu: pci_address(nvml("DeviceGetPciInfo", gpu).busId),
    "uuid": _text("DeviceGetUUID"),
    "name": _text("DeviceGetName"),
    "serial": _text("DeviceGetSerial"),
    "vbios": _text("DeviceGetVbiosVersion"),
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
