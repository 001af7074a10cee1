"""The container toolkit, which adds NVIDIA's runtime to the node's container runtime."""

from __future__ import annotations

import posixpath
from typing import NamedTuple

from .._api.cluster_policy import ClusterPolicySpec
from .base import scripts
from .base.containers import (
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
from .base.daemon_set import daemon_set, deploy_label, host_root
from .base.init_containers import validate_driver
from .base.operand import Facts, Layer, Operand, WantedServiceAccount
from .base.resources import RUN_PRIVILEGED, rbac_objects, rule

_NAME = "nvidia-container-toolkit"
CDI_SPECS = host("/var/run/cdi", kind=CREATE)


class _RuntimePaths(NamedTuple):
    config: str
    drop_in: str
    socket: str
    # Where the configuration in force is read, if not from the runtime's own program.
    source: str = ""


_RUNTIMES = {
    "containerd": _RuntimePaths(
        "/etc/containerd/config.toml", "/etc/containerd/conf.d/99-nvidia.toml", "/run/containerd/containerd.sock"
    ),
    "crio": _RuntimePaths("/etc/crio/config.toml", "/etc/crio/crio.conf.d/99-nvidia.conf", ""),
    "docker": _RuntimePaths("/etc/docker/daemon.json", "", "/var/run/docker.sock"),
}
_RANCHER = "/var/lib/rancher/{}/agent/etc/containerd/config.toml"
_MICROK8S = "/var/snap/microk8s/"
# These bring their own containerd.
DISTRIBUTIONS = {
    **{
        name: _RUNTIMES["containerd"]._replace(
            config=_RANCHER.format(name), socket="/run/k3s/containerd/containerd.sock"
        )
        for name in ("k3s", "rke2")
    },
    "microk8s": _RUNTIMES["containerd"]._replace(
        config=f"{_MICROK8S}current/args/containerd-template.toml",
        socket=f"{_MICROK8S}common/run/containerd.sock",
        source=f"file={_MICROK8S}current/args/containerd.toml",
    ),
}
_WITH_CDI = {
    "CDI_ENABLED": "true",
    "NVIDIA_RUNTIME_SET_AS_DEFAULT": "false",
    "NVIDIA_CONTAINER_RUNTIME_MODE": "cdi",
    "CRIO_CONFIG_MODE": "config",
}


def toolkit(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section, is_crio = spec.toolkit, facts.runtime == "crio"
    access = _nri_access if spec.cdi.nri_plugin_enabled else _runtime_access
    runtime_env, runtime_mounts = access(facts, env_of(section.env))
    has_class = facts.runtime == "containerd" and not spec.cdi.nri_plugin_enabled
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
            "CONTAINERD_RUNTIME_CLASS": spec.operator.runtime_class if has_class else None,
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
            host(hooks if is_crio and not facts.openshift else "/run/containers/oci/hooks.d", hooks),
            CDI_SPECS,
            *runtime_mounts,
        ],
        resources=section.resources,
        security=PRIVILEGED | SELINUX_S0,
    )
    return Operand(
        "toolkit",
        [
            *rbac_objects(_NAME, facts, local=[RUN_PRIVILEGED, rule("apps", "daemonsets", "list")]),
            daemon_set(
                f"{_NAME}-daemonset",
                spec,
                facts,
                section,
                nodes=deploy_label("container-toolkit"),
                init=[validate_driver(spec, driver_dir_kind=CREATE)],
                containers=[main],
                hostPID=True,
            ),
        ],
        [WantedServiceAccount.chosen("toolkit", section.service_account, _NAME)],
        enabled=section.enabled,
        layer=Layer.RUNTIME,
    )


def driver_root(spec: ClusterPolicySpec) -> Mount:
    return host(spec.host_paths.driver_install_dir, "/driver-root", kind=CREATE, propagation=FROM_HOST)


def cdi_env(spec: ClusterPolicySpec) -> Env:
    """For the operands that write CDI specs. A toolkit on the host has its hook in the usual place."""
    hook = posixpath.join(spec.toolkit.install_dir, "toolkit/nvidia-cdi-hook") if spec.toolkit.enabled else None
    return {"CDI_ENABLED": "true", "NVIDIA_CDI_HOOK_PATH": hook} if spec.cdi.enabled else {}


def _nri_access(facts: Facts, chosen: dict[str, str]) -> tuple[Env, list[Mount]]:
    """The plugin leaves the runtime's configuration alone."""
    directory, name = posixpath.split(chosen.get("NRI_SOCKET") or "/var/run/nri/nri.sock")
    at = "/runtime/nri-sock-dir/"
    env = {"RUNTIME": facts.runtime, "ENABLE_NRI_PLUGIN": "true", "NRI_SOCKET": at + name}
    return env, [host(directory, at, kind=CREATE)]


def _runtime_access(facts: Facts, chosen: dict[str, str]) -> tuple[Env, list[Mount]]:
    """Mount the runtime's files. Users give their paths on the host; the toolkit needs those in the container."""
    runtime = facts.runtime
    usual, prefix = DISTRIBUTIONS.get(facts.distribution) or _RUNTIMES[runtime], runtime.upper()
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
    if sources := chosen.get("RUNTIME_CONFIG_SOURCE") or (config == usual.config and usual.source):
        env["RUNTIME_CONFIG_SOURCE"] = ",".join(
            f"file=/host/{source.removeprefix('file=').lstrip('/')}" if source.startswith("file=") else source
            for source in sources.split(",")
        )
    return env, mounts
