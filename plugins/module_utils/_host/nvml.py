"""NVIDIA's own binding to NVML, loaded from the file that the controller sent."""

from __future__ import annotations

import ctypes
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from typing import Any

from .base import HostError, Json, read_text
from .isolation import Announce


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


# A GPU without the feature, or a driver that is older than the binding. Neither is a fault.
ABSENT = (Code.NOT_SUPPORTED, Code.FUNCTION_NOT_FOUND, Code.ARGUMENT_VERSION_MISMATCH)


class NvmlError(HostError):
    def __init__(self, call: str, code: int, meaning: str) -> None:
        super().__init__(f"{call}: {meaning}")
        self.code, self.meaning = code, meaning


class Nvml:
    """Use it only in an isolated process. A call can hang, and a loaded library outlives a driver upgrade."""

    def __init__(self, binding: Any, announce: Announce) -> None:
        self.binding, self._announce = binding, announce

    def __call__(self, name: str, *arguments: Any) -> Any:
        """`name` is the function's, without `nvml`."""
        self._announce(f"nvml{name}")
        try:
            return getattr(self.binding, f"nvml{name}")(*arguments)
        except self.binding.NVMLError as error:
            raise NvmlError(f"nvml{name}", error.value, str(error)) from error
        # How the binding reports that the driver lacks the newest version of a function.
        except self.binding.NVMLLibraryMismatchError as error:
            raise NvmlError(f"nvml{name}", Code.FUNCTION_NOT_FOUND, "Function Not Found") from error

    def optional(self, name: str, *arguments: Any, also: tuple[int, ...] = ()) -> Any:
        """None where the feature is absent, or the code is one of `also`."""
        try:
            return self(name, *arguments)
        except NvmlError as error:
            if error.code in (*ABSENT, *also):
                return None
            raise

    def listed(self, name: str, parent: Any, profile: Any, handle_type: str) -> list[Any]:
        """The handles from a function that fills the caller's array."""
        handles, count = (getattr(self.binding, handle_type) * profile.instanceCount)(), ctypes.c_uint()
        self(name, parent, profile.id, handles, ctypes.byref(count))
        return list(handles[: count.value])

    def meaning(self, code: int) -> str:
        return str(self.binding.NVMLError(code))

    def processes(self, gpu: Any) -> list[Json]:
        found: dict[int, Json] = {}
        for kind in ("Compute", "Graphics", "MPSCompute"):
            for process in self.optional(f"DeviceGet{kind}RunningProcesses", gpu) or []:
                name = read_text(Path("/proc", str(process.pid), "comm"))
                found.setdefault(process.pid, {"pid": process.pid, "name": name, "memory": process.usedGpuMemory})
        return list(found.values())


@contextmanager
def session(binding_path: str, announce: Announce) -> Iterator[Nvml]:
    spec = importlib.util.spec_from_file_location("pynvml", binding_path)
    if not (spec and spec.loader and Path(binding_path).is_file()):
        raise HostError(f"{binding_path} is not nvidia-ml-py's pynvml.py.")
    # It looks itself up while it is imported.
    binding = sys.modules["pynvml"] = importlib.util.module_from_spec(spec)
    sys.dont_write_bytecode = True
    spec.loader.exec_module(binding)
    nvml = Nvml(binding, announce)
    nvml("Init")
    try:
        yield nvml
    finally:
        with suppress(NvmlError):
            nvml("Shutdown")


def as_text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def pci_address(bus_id: str | bytes) -> str:
    """As sysfs writes it. NVML pads the domain to eight digits."""
    return re.sub(r"^0{1,4}(?=[0-9a-f]{4,}:)", "", as_text(bus_id).lower())
