"""This module describes containers and their mounts, and derives a pod's volumes from those mounts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..._api.component import Image
from ..._api.pods import EnvVar, Probe, Resources
from ..._common.data import Json, checksum, compact
from .operand import Files

COMPONENT_LABEL = "app.kubernetes.io/component"
DEFAULT_CONTAINER_ANNOTATION = "kubectl.kubernetes.io/default-container"
CONFIG_CHECKSUM_ENV = "GPUFLEET_CONFIG_CHECKSUM"

DIRECTORY_OR_CREATE = "DirectoryOrCreate"
HOST_TO_CONTAINER = "HostToContainer"
BIDIRECTIONAL = "Bidirectional"

PRIVILEGED: Json = {"privileged": True}
AS_ROOT: Json = {"runAsUser": 0}
SELINUX_S0: Json = {"seLinuxOptions": {"level": "s0"}}

# A value is a literal string, the `valueFrom` of an EnvVar, or None to leave the variable out.
Env = Mapping[str, str | Json | None]


def field_ref(path: str) -> Json:
    return {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}


NODE_NAME = field_ref("spec.nodeName")
POD_NAME = field_ref("metadata.name")
POD_NAMESPACE = field_ref("metadata.namespace")


def true_if(condition: object) -> str | None:
    """Return the value for a boolean environment variable, which is left out when it is false."""
    return "true" if condition else None


def env_of(variables: Iterable[EnvVar]) -> dict[str, str]:
    return {variable.name: variable.value for variable in variables}


def secret_env(name: str) -> list[Json]:
    return [{"secretRef": {"name": name}}] if name else []


def shell(script: str, *program: str) -> list[str]:
    """Return a command that runs `script`, which gets `program` and the container's args unparsed as "$@"."""
    return ["sh", "-c", script, "sh", *program]


def pre_stop_hook(*command: str) -> Json:
    return {"lifecycle": {"preStop": {"exec": {"command": list(command)}}}}


def probe(handler: Json, timing: Probe) -> Json:
    return {**handler, **compact(**timing.dump())}


@dataclass(frozen=True)
class Mount:
    """A Mount is a volume mount together with the source of its volume."""

    mount_path: str
    volume_name: str
    source: Json
    read_only: bool = False
    propagation: str = ""
    sub_path: str = ""
    # A checksum of these files goes into the container's environment, so that a change restarts it.
    content: Files | None = None


def host_path(
    path: str, mount_path: str = "", *, path_type: str = "", read_only: bool = False, propagation: str = ""
) -> Mount:
    """Mount a path of the node, at the same path in the container unless `mount_path` is given."""
    source = {"hostPath": compact(path=path, type=path_type)}
    return Mount(mount_path or path, path.strip("/") or "host-root", source, read_only, propagation)


SYS = host_path("/sys", path_type="Directory")
RUN_NVIDIA = host_path("/run/nvidia", path_type=DIRECTORY_OR_CREATE, propagation=BIDIRECTIONAL)
RUN_NVIDIA_FROM_HOST = host_path("/run/nvidia", path_type="Directory", propagation=HOST_TO_CONTAINER)
CDI_SPECS = host_path("/var/run/cdi", path_type=DIRECTORY_OR_CREATE)
# The kubelet keeps its plugin sockets here whatever its root directory is.
DEVICE_PLUGIN_SOCKETS = host_path("/var/lib/kubelet/device-plugins")


def empty_dir(mount_path: str) -> Mount:
    return Mount(mount_path, mount_path, {"emptyDir": {}})


def config_map_mount(name: str, content: Files, mount_path: str, *, items: Mapping[str, str] | None = None) -> Mount:
    """Mount a ConfigMap as a directory. If `items` maps keys to file names, mount only those keys."""
    key_paths = [{"key": key, "path": path} for key, path in (items or {}).items()]
    mounted_files = {key: text for key, text in content.items() if not items or key in items}
    return Mount(mount_path, name, {"configMap": compact(name=name, items=key_paths)}, content=mounted_files)


def config_map_file_mounts(name: str, content: Files, paths: Mapping[str, str]) -> list[Mount]:
    """Mount keys of a ConfigMap as single files, which leaves the rest of their directories visible."""
    directory = config_map_mount(name, content, "", items={key: key for key in paths})
    return [replace(directory, mount_path=path, read_only=True, sub_path=key) for key, path in paths.items()]


@dataclass(frozen=True)
class Container:
    """A Container describes one container of an operand. It is privileged unless `security_context` is given."""

    name: str
    image: Image
    command: Sequence[str] = ()
    args: Sequence[str] = ()
    env: Env = field(default_factory=dict)
    mounts: Sequence[Mount] = ()
    resources: Resources | None = None
    # This names an entry of the pod's `resourceClaims`.
    claim: str = ""
    security_context: Json = field(default_factory=PRIVILEGED.copy)
    # These fields, such as ports, probes and lifecycle, are copied into the container as they are.
    extra_fields: Mapping[str, Any] = field(default_factory=dict)
    # This maps the checksum of the mounted files to a value that is written in its place.
    checksum_aliases: Mapping[str, str] = field(default_factory=dict)


def files_checksum(contents: Sequence[Files]) -> str:
    return checksum(list(contents)) if contents else ""


def render_containers(init_containers: Sequence[Container], containers: Sequence[Container]) -> Json:
    """Return the containers, volumes and image pull secrets of a pod spec."""
    volumes: dict[str, Json] = {}
    rendered = [_render_container(container, volumes) for container in (*init_containers, *containers)]
    secrets = dict.fromkeys(
        name for container in (*containers, *init_containers) for name in container.image.image_pull_secrets
    )
    return compact(
        initContainers=rendered[: len(init_containers)],
        containers=rendered[len(init_containers) :],
        volumes=[{"name": name, **source} for name, source in volumes.items()],
        imagePullSecrets=[{"name": name} for name in secrets],
    )


def _render_container(container: Container, volumes: dict[str, Json]) -> Json:
    """Return the container's JSON, and add the volumes that it mounts to `volumes`."""
    resources = container.resources.dump() if container.resources else {}
    if container.claim:
        resources = {**resources, "claims": [{"name": container.claim}]}
    return compact(
        name=container.name,
        image=container.image.reference,
        imagePullPolicy=container.image.image_pull_policy,
        command=list(container.command),
        args=list(container.args),
        env=_render_env(container),
        volumeMounts=[
            compact(
                name=_add_volume(mount, volumes),
                mountPath=mount.mount_path,
                readOnly=mount.read_only,
                mountPropagation=mount.propagation,
                subPath=mount.sub_path,
            )
            for mount in container.mounts
        ],
        resources=resources,
        securityContext=container.security_context,
        **container.extra_fields,
    )


def _render_env(container: Container) -> list[Json]:
    env = dict(container.env)
    config_checksum = files_checksum([mount.content for mount in container.mounts if mount.content is not None])
    config_checksum = container.checksum_aliases.get(config_checksum, config_checksum)
    if config_checksum:
        env[CONFIG_CHECKSUM_ENV] = config_checksum
    variables = []
    for name, value in env.items():
        if isinstance(value, str):
            variables.append(compact(name=name, value=value))
        elif value is not None:
            variables.append(compact(name=name, valueFrom=value))
    return variables


def _add_volume(mount: Mount, volumes: dict[str, Json]) -> str:
    """Add the mount's volume to `volumes`, and return a valid name for it that no other source has."""
    name = re.sub(r"[^a-z0-9]+", "-", mount.volume_name.lower())[-50:].strip("-") or "volume"
    if volumes.setdefault(name, mount.source) != mount.source:
        name = f"{name}-{checksum(mount.source)[:6]}"
        volumes[name] = mount.source
    return name
