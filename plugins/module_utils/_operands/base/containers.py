"""Containers and what they mount. A pod's volumes follow from its mounts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._api.component import Image
from ..._api.pods import EnvVar, Resources
from ..._common.data import Json, checksum, compact
from .operand import Files

COMPONENT = "app.kubernetes.io/component"
CONFIG_CHECKSUM = "GPUFLEET_CONFIG_CHECKSUM"

CREATE = "DirectoryOrCreate"
FROM_HOST = "HostToContainer"
BOTH_WAYS = "Bidirectional"

PRIVILEGED: Json = {"privileged": True}
AS_ROOT: Json = {"runAsUser": 0}
SELINUX_S0: Json = {"seLinuxOptions": {"level": "s0"}}

# Text, an EnvVar's `valueFrom`, or None to leave the variable out.
Env = Mapping[str, str | Json | None]


def field_ref(path: str) -> Json:
    return {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}


NODE_NAME = field_ref("spec.nodeName")
POD_NAME = field_ref("metadata.name")
POD_NAMESPACE = field_ref("metadata.namespace")


def true_if(condition: object) -> str | None:
    return "true" if condition else None


def env_of(variables: Iterable[EnvVar]) -> dict[str, str]:
    return {variable.name: variable.value for variable in variables}


def secret_env(name: str) -> list[Json]:
    return [{"secretRef": {"name": name}}] if name else []


def shell(script: str, *program: str) -> list[str]:
    """A command that runs `script`. The program and the container's args arrive as "$@" and are never parsed."""
    return ["sh", "-c", script, "sh", *program]


def before_stopping(*command: str) -> Json:
    return {"lifecycle": {"preStop": {"exec": {"command": list(command)}}}}


@dataclass(frozen=True)
class Mount:
    at: str
    volume: str
    source: Json
    read_only: bool = False
    propagation: str = ""
    sub_path: str = ""
    # What the container reads there, where a change of it must restart the container.
    content: Files | None = None


def host(path: str, at: str = "", *, kind: str = "", read_only: bool = False, propagation: str = "") -> Mount:
    source = {"hostPath": compact(path=path, type=kind)}
    return Mount(at or path, path.strip("/") or "host-root", source, read_only, propagation)


SYS = host("/sys", kind="Directory")
RUN_NVIDIA = host("/run/nvidia", kind=CREATE, propagation=BOTH_WAYS)


def scratch(at: str) -> Mount:
    return Mount(at, at, {"emptyDir": {}})


def config_dir(name: str, content: Files, at: str, *, only: Mapping[str, str] | None = None) -> Mount:
    """A ConfigMap as a directory. `only` picks keys and names their files."""
    items = [{"key": key, "path": path} for key, path in (only or {}).items()]
    read = {key: text for key, text in content.items() if not only or key in only}
    return Mount(at, name, {"configMap": compact(name=name, items=items)}, content=read)


def config_files(name: str, content: Files, paths: Mapping[str, str]) -> list[Mount]:
    """Keys of a ConfigMap as single files, which leaves the rest of their directories visible."""
    whole = config_dir(name, content, "", only={key: key for key in paths})
    return [Mount(at, name, whole.source, True, sub_path=key, content=whole.content) for key, at in paths.items()]


@dataclass(frozen=True)
class Container:
    name: str
    image: Image
    command: Sequence[str] = ()
    args: Sequence[str] = ()
    env: Env = field(default_factory=dict)
    mounts: Sequence[Mount] = ()
    resources: Resources | None = None
    # The name of one of the pod's claims.
    claim: str = ""
    security: Json = field(default_factory=PRIVILEGED.copy)
    # Further fields of the container, in the API's own words: ports, probes, lifecycle.
    more: Mapping[str, Any] = field(default_factory=dict)
    # By the checksum of its files, the value to write instead.
    checksum_aliases: Mapping[str, str] = field(default_factory=dict)


def files_checksum(contents: Sequence[Files]) -> str:
    return checksum(list(contents)) if contents else ""


def pod_parts(init: Sequence[Container], containers: Sequence[Container]) -> Json:
    """The containers, volumes and pull secrets of a pod spec."""
    volumes: dict[str, Json] = {}
    rendered = [_render(container, volumes) for container in (*init, *containers)]
    secrets = dict.fromkeys(name for container in (*containers, *init) for name in container.image.image_pull_secrets)
    return compact(
        initContainers=rendered[: len(init)],
        containers=rendered[len(init) :],
        volumes=[{"name": name, **source} for name, source in volumes.items()],
        imagePullSecrets=[{"name": name} for name in secrets],
    )


def _render(container: Container, volumes: dict[str, Json]) -> Json:
    env, resources = dict(container.env), container.resources.dump() if container.resources else {}
    files = files_checksum([mount.content for mount in container.mounts if mount.content is not None])
    if value := container.checksum_aliases.get(files, files):
        env[CONFIG_CHECKSUM] = value
    return compact(
        name=container.name,
        image=container.image.reference,
        imagePullPolicy=container.image.image_pull_policy,
        command=list(container.command),
        args=list(container.args),
        env=[
            compact(name=name, **{"value" if isinstance(value, str) else "valueFrom": value})
            for name, value in env.items()
            if value is not None
        ],
        volumeMounts=[
            compact(
                name=_add_volume(mount, volumes),
                mountPath=mount.at,
                readOnly=mount.read_only,
                mountPropagation=mount.propagation,
                subPath=mount.sub_path,
            )
            for mount in container.mounts
        ],
        resources=resources | compact(claims=container.claim and [{"name": container.claim}]),
        securityContext=container.security,
        **container.more,
    )


def _add_volume(mount: Mount, volumes: dict[str, Json]) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", mount.volume.lower())[-50:].strip("-") or "volume"
    if volumes.setdefault(name, mount.source) != mount.source:
        name = f"{name}-{checksum(mount.source)[:6]}"
        volumes[name] = mount.source
    return name
