"""This module applies a configuration to the GPUs' MIG mode and instances. It never touches a GPU that matches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .base import HostError, Json
from .isolation import ReportStep, run_isolated
from .mig_config import Entry, Layout, layout_for
from .mig_instances import IRREGULAR, MigInstances
from .nvml import Code, Nvml, NvmlError, ProcessFacts, session
from .processes import stop_pids

_REMEDIATIONS: dict[int, str] = {
    Code.NO_PERMISSION: " Use become.",
    Code.IN_USE: " Stop whatever has the GPU open, such as nvidia-dcgm, dcgm-exporter or nvsm, and run again.",
    **dict.fromkeys(
        (Code.LIBRARY_NOT_FOUND, Code.DRIVER_NOT_LOADED, Code.VERSION_MISMATCH),
        " MIG needs a working driver. Run gpu_facts to see what is wrong.",
    ),
}


class GpuMigState(NamedTuple):
    """This holds the current and the desired MIG state of one GPU."""

    number: int
    layout: Layout
    # This is the mode that the GPU will have after its next reset, or None if it does not support MIG.
    pending: bool | None
    desired: Layout | None
    unsupported_reason: str
    processes: list[ProcessFacts]

    @property
    def differs(self) -> bool:
        return self.desired is not None and self.desired != self.layout

    @property
    def needs_change(self) -> bool:
        """An unwanted pending mode also needs a change, because it would take effect at the next reboot."""
        return self.differs or (self.desired is not None and self.pending not in (None, self.desired.enabled))


@dataclass(frozen=True)
class MigConfigurator:
    binding: str
    entries: Sequence[Entry]
    timeout: float

    def read(self) -> list[GpuMigState]:
        def as_gpu(fields: Json) -> GpuMigState:
            desired = Layout(*fields["desired"]) if fields["desired"] else None
            return GpuMigState(**{**fields, "layout": Layout(*fields["layout"]), "desired": desired})

        return [as_gpu(fields) for fields in self._with_nvml(self._read)]

    def check_preconditions(self, gpus: Sequence[GpuMigState], *, force: bool) -> None:
        """Raise HostError if the configuration cannot be applied. Call this before any GPU is changed."""
        indexes = {index for entry in self.entries for index in entry.indexes or ()}
        problems = [f"There is no GPU {index}." for index in sorted(indexes) if index >= len(gpus)]
        if gpus and not problems and all(gpu.desired is None for gpu in gpus):
            problems.append("No entry of config selects a GPU of this host. Check devices and device-filter.")
        for gpu in gpus:
            if not gpu.differs:
                continue
            if gpu.unsupported_reason:
                problems.append(f"GPU {gpu.number} cannot have {gpu.desired}: {gpu.unsupported_reason}.")
            elif gpu.processes and not force:
                names = ", ".join(
                    f"{process['name'] or 'a process'} (pid {process['pid']})" for process in gpu.processes
                )
                problems.append(f"GPU {gpu.number} is used by {names}. Stop them, or set force: true to kill them.")
        if problems:
            raise HostError("\n".join([*problems, "Nothing was changed."]))

    def apply(self, gpus: Sequence[GpuMigState]) -> None:
        pids = {process["pid"] for gpu in gpus if gpu.differs for process in gpu.processes}
        stop_pids(pids, lambda: {process["pid"] for gpu in self.read() for process in gpu.processes})
        for gpu in gpus:
            if gpu.desired is not None and gpu.needs_change:
                try:
                    self._change(gpu, gpu.desired)
                except HostError as error:
                    raise HostError(f"GPU {gpu.number} could not be set to {gpu.desired}: {error}") from error

    def _change(self, gpu: GpuMigState, desired: Layout) -> None:
        def set_mode(nvml: Nvml) -> Iterator[Json]:
            handle = nvml("DeviceGetHandleByIndex", gpu.number)
            if gpu.layout.enabled and not desired.enabled:
                MigInstances(nvml, handle).destroy_all()
            # The call succeeds even if the mode stays pending. Its return value gives the reason.
            status = nvml("DeviceSetMigMode", handle, int(desired.enabled))
            if status not in (Code.SUCCESS, Code.RESET_REQUIRED):
                raise NvmlError("Changing its mode", status, nvml.error_string(status))
            yield {}

        def set_instances(nvml: Nvml) -> Iterator[Json]:
            handle = nvml("DeviceGetHandleByIndex", gpu.number)
            if nvml("DeviceGetMigMode", handle)[0]:
                _replace_instances(MigInstances(nvml, handle), desired, gpu.layout)
            yield {}

        if (gpu.layout.enabled, gpu.pending) != (desired.enabled, desired.enabled):
            self._with_nvml(set_mode)
        # A change of mode resets the GPU, so a new process has to create the instances.
        if desired.enabled and gpu.differs:
            self._with_nvml(set_instances)

    def _read(self, nvml: Nvml) -> Iterator[Json]:
        for index in range(nvml("DeviceGetCount")):
            handle = nvml("DeviceGetHandleByIndex", index)
            desired = layout_for(self.entries, index, nvml("DeviceGetPciInfo", handle).pciDeviceId)
            yield _inspect(nvml, index, handle, desired)._asdict()

    def _with_nvml(self, work: Callable[[Nvml], Iterator[Json]]) -> list[Json]:
        def in_session(report_step: ReportStep) -> Iterator[Json]:
            try:
                with session(self.binding, report_step) as nvml:
                    yield from work(nvml)
            except NvmlError as error:
                raise HostError(f"{error}.{_REMEDIATIONS.get(error.code, '')}") from error

        return list(run_isolated(in_session, self.timeout))


def _inspect(nvml: Nvml, index: int, handle: Any, desired: Layout | None) -> GpuMigState:
    mode = nvml.optional("DeviceGetMigMode", handle)
    if mode is None:
        return GpuMigState(index, Layout(False, {}), None, desired, "it does not support MIG", [])
    instances = MigInstances(nvml, handle)
    layout = Layout(bool(mode[0]), instances.layout() if mode[0] else {})
    unsupported_reason = instances.unsupported_reason(desired.instances) if desired and instances.profiles else ""
    return GpuMigState(index, layout, bool(mode[1]), desired, unsupported_reason, nvml.processes(handle))


def _replace_instances(instances: MigInstances, desired: Layout, previous: Layout) -> None:
    """Replace the GPU's instances, and restore the previous ones if the new ones cannot be created."""
    if unsupported_reason := instances.unsupported_reason(desired.instances):
        raise HostError(f"{unsupported_reason}.")
    try:
        instances.replace(desired.instances)
    except HostError as error:
        if isinstance(error, NvmlError) and error.code in _REMEDIATIONS:
            raise
        instances.replace({name: count for name, count in previous.instances.items() if not name.endswith(IRREGULAR)})
        raise HostError(f"{error}. The previous instances were restored.") from error
