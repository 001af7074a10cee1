"""This module records, at a takeover, what a release needs to know of the spec that the GPU Operator had.

The GPU Operator replaces a driver pod unless it builds exactly the same pod again, so it must get the same settings.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

from ..._api.base import Section
from ..._api.cluster_policy import ClusterPolicySpec
from ..._common.data import Json, Path, checksum, dig, leaves, merged, without_paths
from ..._fleet.kept_settings import read_paths
from ..._k8s.names import PREFIX
from ..._k8s.objects import Manifest
from ..._values.parse import parse_leniently

_ORIGINAL_SPEC = PREFIX + "original-spec"
# The GPU Operator builds a driver pod from these sections of a ClusterPolicy.
DRIVER_SECTIONS = ("driver", "gds", "gdrcopy", "daemonsets", "hostPaths")
_NOT_IN_DRIVER_POD = {
    "driver": {"upgradePolicy": None, "useOpenKernelModules": None},
    "daemonsets": {"updateStrategy": None, "rollingUpdate": None},
}


@dataclass(frozen=True)
class OriginalSpec:
    # The takeover spelled these settings out with our defaults.
    omitted: tuple[Path, ...] = ()
    # This covers the settings of the driver's pod.
    driver_checksum: str = ""

    @classmethod
    def of(cls, resource: Manifest) -> OriginalSpec:
        """Read the resource's annotation. One that is absent or malformed reads as empty."""
        record = resource.json_annotation(_ORIGINAL_SPEC)
        try:
            return cls(read_paths(record.get("omitted", ())), str(record.get("driver", "")))
        except TypeError:
            return cls()

    @classmethod
    def record(cls, found: Json, spelled_out: Json, spec: ClusterPolicySpec) -> OriginalSpec:
        """`spelled_out` is the part of the `found` spec that shapes the driver's pod, with our defaults added."""
        omitted = tuple(path for path, _ in leaves(spelled_out) if dig(found, *path) is None)
        return cls(omitted, _driver_checksum(spec))

    @property
    def annotation(self) -> dict[str, str]:
        return {_ORIGINAL_SPEC: json.dumps({"driver": self.driver_checksum, "omitted": self.omitted})}

    def has_same_driver_pod(self, spec: ClusterPolicySpec) -> bool:
        return self.driver_checksum == _driver_checksum(spec)

    def without_added_defaults(self, spec: Section) -> Json:
        """Return the spec without the settings that were omitted, unless omitting one would now change it."""
        data = spec.dump()
        if_omitted = parse_leniently(type(spec), without_paths(data, self.omitted)).dump()
        return without_paths(data, (path for path in self.omitted if dig(data, *path) == dig(if_omitted, *path)))


def _driver_checksum(spec: ClusterPolicySpec) -> str:
    data = spec.dump()
    return checksum(merged({section: data[section] for section in DRIVER_SECTIONS}, _NOT_IN_DRIVER_POD))
