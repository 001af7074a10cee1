"""This module records, at a takeover, what the GPU Operator's driver DaemonSet does not say about its pods."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, field, replace

from ..._common.data import Json, checksum
from ..._k8s.names import PREFIX
from ..._k8s.objects import Manifest
from ..._k8s.pod_spec import ContainerSpec, PodSpec
from ..base.containers import CONFIG_CHECKSUM_ENV
from ..base.placement import Placement, pod_placement
from .install import DRIVER_CONTAINER, GDRCOPY_CONTAINER, GDS_CONTAINER, config_digest_of, installed_config

ADOPTED_CONFIG = PREFIX + "inherited"
# Older releases of the GPU Operator run these sidecars without telling the installer.
_SIDECAR_BY_VARIABLE = {"GDS_ENABLED": GDS_CONTAINER, "GDRCOPY_ENABLED": GDRCOPY_CONTAINER}


@dataclass(frozen=True)
class AdoptedDriverConfig:
    """This class is stored as JSON in an annotation of the DaemonSet, so its field names must not change."""

    # These are the placement labels that we put on the DaemonSet's nodes.
    placement: dict[str, str] = field(default_factory=dict)
    # For each container, these hold the checksum of its files at the takeover, and our args for its inline script.
    checksums: dict[str, str] = field(default_factory=dict)
    args: dict[str, list[str]] = field(default_factory=dict)
    # This maps our digest to the GPU Operator's for the same driver. The driver manager reinstalls if it changes.
    digests: dict[str, str] = field(default_factory=dict)
    # This maps our image to the GPU Operator's. Older drivers for RHEL may only have tags with its minor version.
    images: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, daemon_set: Manifest) -> AdoptedDriverConfig:
        """Read the DaemonSet's annotation. One that is absent or malformed reads as empty."""
        try:
            fields = json.loads(daemon_set.annotations.get(ADOPTED_CONFIG, "{}"))
            return cls(**{name: dict(value) for name, value in fields.items()})
        except (AttributeError, TypeError, ValueError):
            return cls()

    @classmethod
    def for_nodes(cls, placement: Placement, adopted: PodSpec) -> AdoptedDriverConfig:
        """Record the placement of the DaemonSet's nodes, and its images whose tag has the OS's minor version."""
        with_minor_version = re.compile(rf"(.+-{re.escape(placement.os_tag)})\.\d+")
        images = {}
        for container in adopted.containers:
            if match := with_minor_version.fullmatch(container.image):
                images[match[1]] = container.image
        return cls(placement.labels, images=images)

    def matched_to(self, adopted: PodSpec, desired: PodSpec) -> AdoptedDriverConfig:
        """Return a copy with the checksums, args and digest that make the adopted pod spec comparable to ours.

        Both pod specs must be for the same nodes and mount the same ConfigMaps.
        """
        checksums = {
            container.name: container.env_values[CONFIG_CHECKSUM_ENV]
            for container in desired.containers
            if CONFIG_CHECKSUM_ENV in container.env_values
        }
        args = {
            container.name: container["args"]
            for container in desired.containers
            if container.name in (GDS_CONTAINER, GDRCOPY_CONTAINER)
        }
        config = replace(self, checksums=checksums, args=args, digests={})
        adopted_digest = config_digest_of(adopted)
        if adopted_digest and installed_config(config.complete_pod_spec(adopted)) == installed_config(desired):
            return replace(config, digests={checksum(installed_config(desired)): adopted_digest})
        return config

    @property
    def aliases(self) -> dict[str, str]:
        return self.digests | self.images

    @property
    def annotation(self) -> dict[str, str]:
        return {ADOPTED_CONFIG: json.dumps(asdict(self), sort_keys=True)}

    def complete_pod_spec(self, pod_spec: PodSpec) -> PodSpec:
        """Return the GPU Operator's pod spec with the recorded fields added. One of our own is returned unchanged."""
        if pod_placement(pod_spec) or not self.placement:
            return pod_spec
        containers = [self._complete_container(container, pod_spec) for container in pod_spec.containers]
        return PodSpec({**pod_spec, "nodeSelector": pod_spec.node_selector | self.placement, "containers": containers})

    def _complete_container(self, container: ContainerSpec, pod_spec: PodSpec) -> Json:
        env = [*container.env, {"name": CONFIG_CHECKSUM_ENV, "value": self.checksums.get(container.name, "")}]
        if container.name == DRIVER_CONTAINER:
            implied = (name for name, sidecar in _SIDECAR_BY_VARIABLE.items() if pod_spec.container(sidecar))
            env += [{"name": name, "value": "true"} for name in implied if name not in container.env_values]
        return {**container, "env": env, "args": self.args.get(container.name, container.get("args"))}
