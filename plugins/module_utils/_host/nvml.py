"""This module wraps nvidia-ml-py, NVIDIA's binding to NVML, which the controller sends as one file."""

from __future__ import annotations

import ctypes
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, TypedDict

from .base import HostError, read_text
from .isolation import ReportStep


class Code(IntEnum):
    SUCCESS = 0
    INVALID_ARGUMENT = 2
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    DRIVER_NOT_LOADED = 9
    LIBRARY_NOT_FOUND = 12
    FUNCTION_NOT_FOUND = 13
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    VERSION_MISMATCH = 18
    IN_USE = 19
    INSUFFICIENT_RESOURCES = 23
    ARGUMENT_VERSION_MISMATCH = 25


# These codes mean that the GPU lacks the feature, or that the driver is older than the binding. Neither is a fault.
UNSUPPORTED = (Code.NOT_SUPPORTED, Code.FUNCTION_NOT_FOUND, Code.ARGUMENT_VERSION_MISMATCH)


class ProcessFacts(TypedDict):
    pid: int
    name: str | None
    memory: int | None


class NvmlError(HostError):
    def __init__(self, call: str, code: int, description: str) -> None:
        super().__init__(f"{call}: {description}")
        self.code, self.description = code, description


class Nvml:
    """This class calls NVML.

    Use it only in an isolated process, because a call can hang and a loaded library outlives a driver upgrade.
    """

    def __init__(self, binding: Any, report_step: ReportStep) -> None:
        self.binding, self._report_step = binding, report_step

    def __call__(self, name: str, *arguments: Any) -> Any:
        """Call the NVML function `name`, given without its prefix `nvml`. Raise NvmlError if it fails."""
        self._report_step(f"nvml{name}")
        try:
            return getattr(self.binding, f"nvml{name}")(*arguments)
        except self.binding.NVMLError as error:
            raise NvmlError(f"nvml{name}", error.value, str(error)) from error
        # The binding raises this error when the driver lacks the newest version of a function.
        except self.binding.NVMLLibraryMismatchError as error:
            raise NvmlError(f"nvml{name}", Code.FUNCTION_NOT_FOUND, "Function Not Found") from error

    def optional(self, name: str, *arguments: Any, ignore: tuple[int, ...] = ()) -> Any:
        """Call an NVML function. Return None if it is unsupported, or fails with one of the codes in `ignore`."""
        try:
            return self(name, *arguments)
        except NvmlError as error:
            if error.code in (*UNSUPPORTED, *ignore):
                return None
            raise

    def list_handles(self, name: str, parent: Any, profile: Any, handle_type: str) -> list[Any]:
        """Return the handles from an NVML function that fills the caller's array."""
        handles, count = (getattr(self.binding, handle_type) * profile.instanceCount)(), ctypes.c_uint()
        self(name, parent, profile.id, handles, ctypes.byref(count))
        return list(handles[: count.value])

    def error_string(self, code: int) -> str:
        return str(self.binding.NVMLError(code))

    def processes(self, gpu: Any) -> list[ProcessFacts]:
        by_pid: dict[int, ProcessFacts] = {}
        for kind in ("Compute", "Graphics", "MPSCompute"):
            for process in self.optional(f"DeviceGet{kind}RunningProcesses", gpu) or []:
                name = read_text(Path("/proc", str(process.pid), "comm"))
                by_pid.setdefault(process.pid, {"pid": process.pid, "name": name, "memory": process.usedGpuMemory})
        return list(by_pid.values())


@contextmanager
def session(binding_path: str, report_step: ReportStep) -> Iterator[Nvml]:
    """Load the binding, and keep NVML initialised for the duration of the block."""
    spec = importlib.util.spec_from_file_location("pynvml", binding_path)
    if not (spec and spec.loader and Path(binding_path).is_file()):
        raise HostError(f"{binding_path} is not nvidia-ml-py's pynvml.py.")
    # The binding looks itself up in sys.modules while it is imported.
    binding = sys.modules["pynvml"] = importlib.util.module_from_spec(spec)
    sys.dont_write_bytecode = True
    spec.loader.exec_module(binding)
    nvml = Nvml(binding, report_step)
    nvml("Init")
    try:
        yield nvml
    finally:
        with suppress(NvmlError):
            nvml("Shutdown")


def as_text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def pci_address(bus_id: str | bytes) -> str:
    """Return the address as sysfs writes it. NVML pads the domain to eight digits."""
    return re.sub(r"^0{1,4}(?=[0-9a-f]{4,}:)", "", as_text(bus_id).lower())
