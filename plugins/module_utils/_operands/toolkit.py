"""The container toolkit, which adds NVIDIA's runtime to the node's container runtime."""

from __future__ import annotations

import posixpath
from typing import NamedTuple

from .._spec.cluster_policy import ClusterPolicySpec
from . import scripts
from .containers import (
    CREATE,
    FROM_HOST,
    POD_NAMESPACE,
    PRIVILEGED,
    SELINUX_S0,
    Container,
    Env,
    Mount,
    env_of,
    host,
    shell,
)
from .daemon_set import daemon_set, deploy_label, host_root
from .operand import Account, Facts, Layer, Operand
from .resources import RUN_PRIVILEGED, rights, rule
from .validator import validate_driver

_NAME = "nvidia-container-toolkit"
CDI_SPECS = host("/var/run/cdi", kind=CREATE)


class _RuntimePaths(NamedTuple):
    config: str
    drop_in: str
    socket: str


_RUNTIMES = {
    "containerd": _RuntimePaths(
        "/etc/containerd/config.toml", "/etc/containerd/conf.d/99-nvidia.toml", "/run/containerd/containerd.sock"
    ),
    "crio": _RuntimePaths("/etc/crio/config.toml", "/etc/crio/crio.conf.d/99-nvidia.conf", ""),
    "docker": _RuntimePaths("/etc/docker/daemon.json", "", "/var/run/docker.sock"),
}
_WITH_CDI = {
    "CDI_ENABLED": "true",
    "NVIDIA_RUNTIME_SET_AS_DEFAULT": "false",
    "NVIDIA_CONTAINER_RUNTIME_MODE": "cdi",
    "CRIO_CONFIG_MODE": "config",
}


def toolkit(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section, is_crio = spec.toolkit, facts.runtime == "crio"
    runtime_env, runtime_mounts = _runtime_access(facts.runtime, env_of(section.env))
    hooks = "/usr/share/containers/oci/hooks.d"
    main = Container(
        f"{_NAME}-ctr",
        section,
        command=shell(scripts.START_TOOLKIT, "nvidia-toolkit"),
        args=section.args,
        env={
            "ROOT": section.install_dir,
            "NVIDIA_VISIBLE_DEVICES": "void",
            "NVIDIA_CONTAINER_RUNTIME_MODES_CDI_DEFAULT_KIND": "management.nvidia.com/gpu",
            "TOOLKIT_PID_FILE": "/run/nvidia/toolkit/toolkit.pid",
            "NRI_NAMESPACE": POD_NAMESPACE,
            "CONTAINERD_RUNTIME_CLASS": spec.operator.runtime_class if facts.runtime == "containerd" else None,
            **(_WITH_CDI if spec.cdi.enabled else {"CRIO_CONFIG_MODE": "hook" if is_crio else None}),
            **env_of(section.env),
            **runtime_env,
        },
        mounts=[
            host_root(spec),
            driver_root(spec),
            host(scripts.VALIDATIONS, kind=CREATE),
            host("/run/nvidia/toolkit", kind=CREATE),
            host(section.install_dir),
            host(hooks if is_crio else "/run/containers/oci/hooks.d", hooks),
            CDI_SPECS,
            *runtime_mounts,
        ],
        resources=section.resources,
        security=PRIVILEGED | SELINUX_S0,
    )
    return Operand(
        "toolkit",
        [
            *rights(_NAME, facts, local=[RUN_PRIVILEGED, rule("apps", "daemonsets", "list")]),
            daemon_set(
                f"{_NAME}-daemonset",
                spec,
                facts,
                nodes=deploy_label("container-toolkit"),
                init=[validate_driver(spec, driver_dir_kind=CREATE)],
                containers=[main],
                host_network=section.host_network,
                hostPID=True,
            ),
        ],
        [Account.chosen("toolkit", section.service_account, _NAME)],
        enabled=section.enabled,
        layer=Layer.RUNTIME,
    )


def driver_root(spec: ClusterPolicySpec) -> Mount:
    return host(spec.host_paths.driver_install_dir, "/driver-root", kind=CREATE, propagation=FROM_HOST)


def cdi_env(spec: ClusterPolicySpec) -> Env:
    """For the operands that write CDI specs. A toolkit on the host has its hook in the usual place."""
    hook = posixpath.join(spec.toolkit.install_dir, "toolkit/nvidia-cdi-hook") if spec.toolkit.enabled else None
    return {"CDI_ENABLED": "true", "NVIDIA_CDI_HOOK_PATH": hook} if spec.cdi.enabled else {}


def _runtime_access(runtime: str, chosen: dict[str, str]) -> tuple[Env, list[Mount]]:
    """Mount the runtime's files. Users give their paths on the host; the toolkit needs those in the container."""
    usual, prefix = _RUNTIMES[runtime], runtime.upper()
    env, mounts = {"RUNTIME": runtime}, []

    def expose(path: str, at: str, kind: str, *variables: str) -> None:
        mounts.append(host(posixpath.dirname(path), at, kind=kind))
        env.update(dict.fromkeys(variables, at + posixpath.basename(path)))

    config = chosen.get(f"{prefix}_CONFIG") or chosen.get("RUNTIME_CONFIG") or usual.config
    expose(config, "/runtime/config-dir/", CREATE, "RUNTIME_CONFIG", f"{prefix}_CONFIG")
    if usual.drop_in:
        drop_in = env["RUNTIME_DROP_IN_CONFIG_HOST_PATH"] = chosen.get("RUNTIME_DROP_IN_CONFIG") or usual.drop_in
        expose(drop_in, "/runtime/config-dir.d/", CREATE, "RUNTIME_DROP_IN_CONFIG")
    if usual.socket:
        socket = chosen.get(f"{prefix}_SOCKET") or chosen.get("RUNTIME_SOCKET") or usual.socket
        expose(socket, "/runtime/sock-dir/", "", "RUNTIME_SOCKET", f"{prefix}_SOCKET")
    if sources := chosen.get("RUNTIME_CONFIG_SOURCE"):
        env["RUNTIME_CONFIG_SOURCE"] = ",".join(
            f"file=/host/{source.removeprefix('file=').lstrip('/')}" if source.startswith("file=") else source
            for source in sources.split(",")
        )
    return env, mounts
