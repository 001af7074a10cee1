"""Brings the GPUs' MIG mode and instances to a configuration. A GPU that matches it is never touched."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .base import HostError, Json
from .instances import IRREGULAR, Instances
from .isolation import Announce, isolated
from .mig_config import Entry, Layout, layout_for
from .nvml import Code, Nvml, NvmlError, session
from .users import stop_processes

_ADVICE: dict[int, str] = {
    Code.NO_PERMISSION: " Use become.",
    Code.IN_USE: " Stop whatever has the GPU open, such as nvidia-dcgm, dcgm-exporter or nvsm, and run again.",
    **dict.fromkeys(
        (Code.LIBRARY_NOT_FOUND, Code.DRIVER_NOT_LOADED, Code.VERSION_MISMATCH),
        " MIG needs a working driver; gpu_facts says what is wrong.",
    ),
}


class Gpu(NamedTuple):
    number: int
    layout: Layout
    # The mode that it will have after its next reset. None if it has no MIG.
    pending: bool | None
    wanted: Layout | None
    objection: str
    processes: list[Json]

    @property
    def differs(self) -> bool:
        return self.wanted is not None and self.wanted != self.layout

    @property
    def needs_work(self) -> bool:
        """A pending mode that nobody wants would take effect at the next reboot."""
        return self.differs or (self.wanted is not None and self.pending not in (None, self.wanted.enabled))


@dataclass(frozen=True)
class Mig:
    binding: str
    entries: Sequence[Entry]
    timeout: float

    def read(self) -> list[Gpu]:
        def as_gpu(seen: Json) -> Gpu:
            wanted = seen["wanted"] and Layout(*seen["wanted"])
            return Gpu(**{**seen, "layout": Layout(*seen["layout"]), "wanted": wanted})

        return [as_gpu(seen) for seen in self._with_nvml(self._read)]

    def refuse(self, gpus: Sequence[Gpu], *, force: bool) -> None:
        """Before any GPU is changed."""
        named = {index for entry in self.entries for index in entry.indexes or ()}
        problems = [f"There is no GPU {index}." for index in sorted(named) if index >= len(gpus)]
        if gpus and not problems and all(gpu.wanted is None for gpu in gpus):
            problems.append("No entry of config is for a GPU of this host. Check devices and device-filter.")
        for gpu in (one for one in gpus if one.differs):
            if gpu.objection:
                problems.append(f"GPU {gpu.number} cannot have {gpu.wanted}: {gpu.objection}.")
            elif gpu.processes and not force:
                users = ", ".join(f"{one['name'] or 'a process'} (pid {one['pid']})" for one in gpu.processes)
                problems.append(f"GPU {gpu.number} is used by {users}. Stop that, or set force: true, which kills it.")
        if problems:
            raise HostError("\n".join([*problems, "Nothing was changed."]))

    def apply(self, gpus: Sequence[Gpu]) -> None:
        doomed = {process["pid"] for gpu in gpus if gpu.differs for process in gpu.processes}
        stop_processes(doomed, lambda: {process["pid"] for gpu in self.read() for process in gpu.processes})
        for gpu in gpus:
            if gpu.wanted is not None and gpu.needs_work:
                try:
                    self._change(gpu, gpu.wanted)
                except HostError as error:
                    raise HostError(f"GPU {gpu.number} did not get {gpu.wanted}: {error}") from error

    def _change(self, gpu: Gpu, wanted: Layout) -> None:
        def set_mode(nvml: Nvml) -> Iterator[Json]:
            handle = nvml("DeviceGetHandleByIndex", gpu.number)
            if gpu.layout.enabled and not wanted.enabled:
                Instances(nvml, handle).clear()
            # The call succeeds even where the mode stays pending. Its value says why.
            status = nvml("DeviceSetMigMode", handle, int(wanted.enabled))
            if status not in (Code.SUCCESS, Code.RESET_REQUIRED):
                raise NvmlError("Changing its mode", status, nvml.meaning(status))
            yield {}

        def set_instances(nvml: Nvml) -> Iterator[Json]:
            handle = nvml("DeviceGetHandleByIndex", gpu.number)
            if nvml("DeviceGetMigMode", handle)[0]:
                _replace(Instances(nvml, handle), wanted, gpu.layout)
            yield {}

        if (gpu.layout.enabled, gpu.pending) != (wanted.enabled, wanted.enabled):
            self._with_nvml(set_mode)
        # A change of mode resets the GPU, so the instances are made by a process that starts after it.
        if wanted.enabled and gpu.differs:
            self._with_nvml(set_instances)

    def _read(self, nvml: Nvml) -> Iterator[Json]:
        for index in range(nvml("DeviceGetCount")):
            handle = nvml("DeviceGetHandleByIndex", index)
            wanted = layout_for(self.entries, index, nvml("DeviceGetPciInfo", handle).pciDeviceId)
            yield _inspect(nvml, index, handle, wanted)._asdict()

    def _with_nvml(self, work: Callable[[Nvml], Iterator[Json]]) -> list[Json]:
        def in_session(announce: Announce) -> Iterator[Json]:
            try:
                with session(self.binding, announce) as nvml:
                    yield from work(nvml)
            except NvmlError as error:
                raise HostError(f"{error}.{_ADVICE.get(error.code, '')}") from error

        return list(isolated(in_session, self.timeout))


def _inspect(nvml: Nvml, index: int, handle: Any, wanted: Layout | None) -> Gpu:
    mode = nvml.optional("DeviceGetMigMode", handle)
    if mode is None:
        return Gpu(index, Layout(False, {}), None, wanted, "it has no MIG", [])
    instances = Instances(nvml, handle)
    layout = Layout(bool(mode[0]), instances.layout() if mode[0] else {})
    objection = instances.objection(wanted.instances) if wanted and instances.profiles else ""
    return Gpu(index, layout, bool(mode[1]), wanted, objection, nvml.processes(handle))


def _replace(instances: Instances, wanted: Layout, before: Layout) -> None:
    if objection := instances.objection(wanted.instances):
        raise HostError(f"{objection}.")
    try:
        instances.replace(wanted.instances)
    except HostError as error:
        if isinstance(error, NvmlError) and error.code in _ADVICE:
            raise
        instances.replace({name: count for name, count in before.instances.items() if not name.endswith(IRREGULAR)})
        raise HostError(f"{error}. Its earlier instances were made again.") from error
