"""This module reads, creates and destroys the MIG instances of one GPU through NVML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice, permutations
from typing import Any

from .base import HostError
from .nvml import Code, Nvml, NvmlError, as_text

# This suffix marks a GPU instance that does not hold exactly one compute instance of its full size.
IRREGULAR = " (not one whole compute instance)"
_MAX_ORDERS = 120


class MigInstances:
    def __init__(self, nvml: Nvml, gpu: Any) -> None:
        self._nvml, self._gpu = nvml, gpu
        supported = self._supported_profiles("DeviceGetGpuInstanceProfileInfo", "NVML_GPU_INSTANCE_PROFILE_COUNT", gpu)
        # Some drivers list no profiles while MIG is off.
        self.profiles = {as_text(profile.name).removeprefix("MIG "): profile for profile in supported}

    def layout(self) -> dict[str, int]:
        """Return the number of existing instances of each profile."""
        counts: Counter[str] = Counter()
        for name, instance in self._existing():
            sizes = [profile.sliceCount for profile, _ in self._compute_instances(instance)]
            counts[name if sizes == [self.profiles[name].sliceCount] else name + IRREGULAR] += 1
        return dict(counts)

    def unsupported_reason(self, layout: Mapping[str, int]) -> str:
        """Return why the GPU cannot have `layout`, or an empty string if no reason shows without trying."""
        for name, count in layout.items():
            if name not in self.profiles:
                return f"it has no profile {name}, only {', '.join(sorted(self.profiles))}"
            if count > self.profiles[name].instanceCount:
                return f"it has room for {self.profiles[name].instanceCount} of {name}, not {count}"
        slices = sum(self.profiles[name].sliceCount * count for name, count in layout.items())
        capacity = max((profile.sliceCount for profile in self.profiles.values()), default=0)
        return f"the layout needs {slices} slices, and the GPU has {capacity}" if slices > capacity else ""

    def destroy_all(self) -> None:
        for _, instance in list(self._existing()):
            for _, compute in self._compute_instances(instance):
                self._nvml("ComputeInstanceDestroy", compute)
            self._nvml("GpuInstanceDestroy", instance)

    def replace(self, layout: Mapping[str, int]) -> None:
        """Replace all instances with those of `layout`.

        NVML chooses each placement, so whether all fit depends on the order. The largest first usually works, and other
        orders are tried after it.
        """
        names = sorted(layout, key=lambda name: (-self.profiles[name].sliceCount, -self.profiles[name].memorySizeMB))
        for order in islice(permutations(names), _MAX_ORDERS):
            self.destroy_all()
            try:
                for name in order:
                    for _ in range(layout[name]):
                        self._create(self.profiles[name])
                return
            except NvmlError as error:
                if error.code != Code.INSUFFICIENT_RESOURCES:
                    raise
        raise HostError("the instances do not fit together")

    def _create(self, profile: Any) -> None:
        instance = self._nvml("DeviceCreateGpuInstance", self._gpu, profile.id)
        largest = max(
            self._compute_profiles(instance),
            key=lambda candidate: (candidate.sliceCount, candidate.multiprocessorCount),
        )
        self._nvml("GpuInstanceCreateComputeInstance", instance, largest.id)

    def _existing(self) -> Iterator[tuple[str, Any]]:
        for name, profile in self.profiles.items():
            for instance in self._nvml.list_handles("DeviceGetGpuInstances", self._gpu, profile, "c_nvmlGpuInstance_t"):
                yield name, instance

    def _compute_instances(self, instance: Any) -> list[tuple[Any, Any]]:
        return [
            (profile, handle)
            for profile in self._compute_profiles(instance)
            for handle in self._nvml.list_handles(
                "GpuInstanceGetComputeInstances", instance, profile, "c_nvmlComputeInstance_t"
            )
        ]

    def _compute_profiles(self, instance: Any) -> list[Any]:
        shared = self._nvml.binding.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
        call = "GpuInstanceGetComputeInstanceProfileInfo"
        return self._supported_profiles(call, "NVML_COMPUTE_INSTANCE_PROFILE_COUNT", instance, shared)

    def _supported_profiles(self, call: str, count_constant: str, parent: Any, *arguments: int) -> list[Any]:
        """Return the profiles that the driver supports. An older driver rejects a newer profile's number as invalid."""
        numbers = range(getattr(self._nvml.binding, count_constant))
        profiles = (
            self._nvml.optional(call, parent, number, *arguments, ignore=(Code.INVALID_ARGUMENT,)) for number in numbers
        )
        return [profile for profile in profiles if profile is not None]
