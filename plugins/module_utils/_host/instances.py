"""One GPU's MIG instances, through NVML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice, permutations
from typing import Any

from .base import HostError
from .nvml import Code, Nvml, NvmlError, as_text

# Marks a GPU instance that does not hold exactly one compute instance of its full size.
IRREGULAR = " (not one whole compute instance)"
_MOST_ORDERS = 120


class Instances:
    def __init__(self, nvml: Nvml, gpu: Any) -> None:
        self._nvml, self._gpu = nvml, gpu
        offered = self._offered("DeviceGetGpuInstanceProfileInfo", "NVML_GPU_INSTANCE_PROFILE_COUNT", gpu)
        # Empty while MIG is off, on some drivers.
        self.profiles = {as_text(profile.name).removeprefix("MIG "): profile for profile in offered}

    def layout(self) -> dict[str, int]:
        found: Counter[str] = Counter()
        for name, instance in self._existing():
            sizes = [profile.sliceCount for profile, _ in self._compute_instances(instance)]
            found[name if sizes == [self.profiles[name].sliceCount] else name + IRREGULAR] += 1
        return dict(found)

    def objection(self, layout: Mapping[str, int]) -> str:
        """Why `layout` cannot be made, as far as that shows without trying."""
        for name, count in layout.items():
            if name not in self.profiles:
                return f"it has no profile {name}, only {', '.join(sorted(self.profiles))}"
            if count > self.profiles[name].instanceCount:
                return f"it has room for {self.profiles[name].instanceCount} of {name}, not {count}"
        slices = sum(self.profiles[name].sliceCount * count for name, count in layout.items())
        room = max((profile.sliceCount for profile in self.profiles.values()), default=0)
        return f"that takes {slices} slices, and it has {room}" if slices > room else ""

    def clear(self) -> None:
        for _, instance in list(self._existing()):
            for _, compute in self._compute_instances(instance):
                self._nvml("ComputeInstanceDestroy", compute)
            self._nvml("GpuInstanceDestroy", instance)

    def replace(self, layout: Mapping[str, int]) -> None:
        """NVML picks each place, so whether all fit depends on the order. The largest first mostly does."""
        names = sorted(layout, key=lambda name: (-self.profiles[name].sliceCount, -self.profiles[name].memorySizeMB))
        for order in islice(permutations(names), _MOST_ORDERS):
            self.clear()
            try:
                for name in order:
                    for _ in range(layout[name]):
                        self._create(self.profiles[name])
                return
            except NvmlError as error:
                if error.code != Code.INSUFFICIENT_RESOURCES:
                    raise
        raise HostError("those instances do not fit together")

    def _create(self, profile: Any) -> None:
        instance = self._nvml("DeviceCreateGpuInstance", self._gpu, profile.id)
        whole = max(self._compute_profiles(instance), key=lambda one: (one.sliceCount, one.multiprocessorCount))
        self._nvml("GpuInstanceCreateComputeInstance", instance, whole.id)

    def _existing(self) -> Iterator[tuple[str, Any]]:
        for name, profile in self.profiles.items():
            for instance in self._nvml.listed("DeviceGetGpuInstances", self._gpu, profile, "c_nvmlGpuInstance_t"):
                yield name, instance

    def _compute_instances(self, instance: Any) -> list[tuple[Any, Any]]:
        return [
            (profile, handle)
            for profile in self._compute_profiles(instance)
            for handle in self._nvml.listed(
                "GpuInstanceGetComputeInstances", instance, profile, "c_nvmlComputeInstance_t"
            )
        ]

    def _compute_profiles(self, instance: Any) -> list[Any]:
        shared = self._nvml.binding.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
        call = "GpuInstanceGetComputeInstanceProfileInfo"
        return self._offered(call, "NVML_COMPUTE_INSTANCE_PROFILE_COUNT", instance, shared)

    def _offered(self, call: str, count: str, parent: Any, *more: int) -> list[Any]:
        """An older driver takes the numbers of newer profiles for a mistake."""
        numbers = range(getattr(self._nvml.binding, count))
        found = (self._nvml.optional(call, parent, number, *more, also=(Code.INVALID_ARGUMENT,)) for number in numbers)
        return [profile for profile in found if profile is not None]
