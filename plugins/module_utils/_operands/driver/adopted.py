"""What a driver DaemonSet of the GPU Operator does not say of its pods, as it was noted at the takeover."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, field, replace

from ..._common.data import Json, checksum
from ..._k8s.names import PREFIX
from ..._k8s.objects import Manifest
from ..._k8s.pod_spec import ContainerSpec, PodSpec
from ..base.containers import CONFIG_CHECKSUM
from ..base.placement import Placement, placement_in
from .install import CONTAINER, DIGEST, GDRCOPY, GDS, installed_by

ADOPTED_CONFIG = PREFIX + "inherited"


@dataclass(frozen=True)
class AdoptedDriverConfig:
    # Our labels on its nodes.
    placement: dict[str, str] = field(default_factory=dict)
    # By container: the checksum of the files that it mounted then, and the arguments that its script stands for.
    checksums: dict[str, str] = field(default_factory=dict)
    args: dict[str, list[str]] = field(default_factory=dict)
    # Their digest by ours for the same install. NVIDIA's driver manager reinstalls when it sees another.
    digests: dict[str, str] = field(default_factory=dict)
    # Their image by ours. Older drivers for Red Hat's family are tagged by its minor version, and perhaps only so.
    images: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, daemon_set: Manifest) -> AdoptedDriverConfig:
        """One that was damaged by hand reads as none."""
        try:
            parts = json.loads(daemon_set.annotations.get(ADOPTED_CONFIG, "{}"))
            return cls(**{name: dict(part) for name, part in parts.items()})
        except (AttributeError, TypeError, ValueError):
            return cls()

    @classmethod
    def for_nodes(cls, placement: Placement, theirs: PodSpec) -> AdoptedDriverConfig:
        with_minor = re.compile(rf"(.+-{re.escape(placement.os_tag)})\.\d+")
        found = (with_minor.fullmatch(one["image"]) for one in theirs["containers"])
        return cls(placement.labels, images={one[1]: one[0] for one in found if one})

    def knowing(self, theirs: PodSpec, ours: PodSpec) -> AdoptedDriverConfig:
        """From two pod specs for the same nodes, with the same ConfigMaps."""
        containers = {one["name"]: one for one in ours["containers"]}
        checksums = {name: value for name, one in containers.items() if (value := _variable(one, CONFIG_CHECKSUM))}
        args = {name: containers[name]["args"] for name in containers.keys() & {GDS, GDRCOPY}}
        found = replace(self, checksums=checksums, args=args, digests={})
        digest = next((_variable(one, DIGEST) for one in theirs["containers"] if one["name"] == CONTAINER), "")
        if digest and installed_by(found.completed(theirs)) == installed_by(ours):
            found.digests[checksum(installed_by(ours))] = digest
        return found

    @property
    def aliases(self) -> dict[str, str]:
        return self.digests | self.images

    @property
    def annotation(self) -> dict[str, str]:
        return {ADOPTED_CONFIG: json.dumps(asdict(self), sort_keys=True)}

    def completed(self, pod_spec: PodSpec) -> PodSpec:
        """A pod spec of theirs, as one of ours would say the same. Ours stays as it is."""
        if placement_in(pod_spec) or not self.placement:
            return pod_spec

        def complete(container: Json) -> Json:
            name = container["name"]
            env = [*container.get("env", []), {"name": CONFIG_CHECKSUM, "value": self.checksums.get(name, "")}]
            return {**container, "env": env, "args": self.args.get(name, container.get("args"))}

        selector = {**pod_spec.get("nodeSelector", {}), **self.placement}
        return PodSpec(
            {**pod_spec, "nodeSelector": selector, "containers": list(map(complete, pod_spec["containers"]))}
        )


def _variable(container: Json, name: str) -> str:
    return ContainerSpec(container).env_values.get(name, "")
