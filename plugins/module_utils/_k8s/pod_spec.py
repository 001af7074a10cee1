"""This module holds the typed views of a pod spec and its containers."""

from __future__ import annotations

from typing import Any

from .._common.data import Json, dig


class ContainerSpec(dict[str, Any]):
    @property
    def name(self) -> str:
        return str(self["name"])

    @property
    def image(self) -> str:
        return str(self["image"])

    @property
    def command_line(self) -> list[str]:
        return [*self.get("command", []), *self.get("args", [])]

    @property
    def env(self) -> list[Json]:
        return self.get("env") or []

    @property
    def env_values(self) -> dict[str, str]:
        """Return the environment variables that have a literal value."""
        return {variable["name"]: variable["value"] for variable in self.env if variable.get("value")}

    @property
    def volume_mounts(self) -> list[Json]:
        return self.get("volumeMounts") or []

    @property
    def limits(self) -> dict[str, str]:
        return dig(self, "resources", "limits") or {}

    @property
    def requests(self) -> dict[str, str]:
        return dig(self, "resources", "requests") or {}


class ConfigMapVolume(dict[str, Any]):
    """This is the `configMap` source of a volume."""

    @property
    def name(self) -> str:
        return str(self["name"])

    @property
    def required_keys(self) -> list[str]:
        return [item["key"] for item in self.get("items", [])]


class PodSpec(dict[str, Any]):
    @property
    def containers(self) -> list[ContainerSpec]:
        return [ContainerSpec(container) for container in self["containers"]]

    @property
    def init_containers(self) -> list[ContainerSpec]:
        return [ContainerSpec(container) for container in self.get("initContainers", [])]

    @property
    def all_containers(self) -> list[ContainerSpec]:
        return self.init_containers + self.containers

    def container(self, name: str) -> ContainerSpec | None:
        return next((container for container in self.containers if container.name == name), None)

    @property
    def node_selector(self) -> dict[str, str]:
        return self.get("nodeSelector") or {}

    @property
    def affinity(self) -> Json | None:
        return self.get("affinity")

    @property
    def required_node_affinity(self) -> Json:
        return dig(self, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution") or {}

    @property
    def tolerations(self) -> list[Json]:
        return self.get("tolerations") or []

    @property
    def service_account_name(self) -> str:
        return str(self.get("serviceAccountName", ""))

    @property
    def runtime_class_name(self) -> str:
        return str(self.get("runtimeClassName", ""))

    @property
    def priority_class_name(self) -> str:
        return str(self.get("priorityClassName", ""))

    @property
    def has_resource_claims(self) -> bool:
        return "resourceClaims" in self

    @property
    def volumes(self) -> list[Json]:
        return self.get("volumes") or []

    @property
    def config_map_volumes(self) -> dict[str, ConfigMapVolume]:
        """Return the volumes that mount a ConfigMap, by the volume's name."""
        return {
            volume["name"]: ConfigMapVolume(volume["configMap"]) for volume in self.volumes if "configMap" in volume
        }

    @property
    def host_paths(self) -> set[str]:
        return {volume["hostPath"]["path"] for volume in self.volumes if "hostPath" in volume}

    @property
    def has_empty_dir(self) -> bool:
        return any("emptyDir" in volume for volume in self.volumes)


def affinity_to_node(node_name: str) -> Json:
    """Return the affinity by which the DaemonSet controller has the scheduler place a pod on one node."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
