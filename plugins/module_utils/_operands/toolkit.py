"""This module builds the container toolkit, which adds NVIDIA's runtime to the node's container runtime."""

from __future__ import annotations

import posixpath
from typing import NamedTuple

from .._api import image_versions as versions
from .._api.cluster_policy import ClusterPolicySpec
from .base import scripts
from .base.containers import (
    CDI_SPECS,
    DIRECTORY_OR_CREATE,
    POD_NAMESPACE,
    PRIVILEGED,
    SELINUX_S0,
    Container,
    Env,
    Mount,
    env_of,
    host_path,
    shell,
)
from .base.daemon_set import daemon_set, deploy_label, driver_root, host_root
from .base.init_containers import MARKERS, validate_driver
from .base.operand import Facts, Layer, Operand, WantedServiceAccount
from .base.resources import RUN_PRIVILEGED, rbac_objects, rule

_NAME = "nvidia-container-toolkit"
_OCI_HOOKS_DIR = "/usr/share/containers/oci/hooks.d"


class _RuntimePaths(NamedTuple):
    config: str
    drop_in: str
    socket: str
    # If this is set, the toolkit reads the effective configuration from here and does not ask the runtime's binary.
    source: str = ""


_RUNTIMES = {
    "containerd": _RuntimePaths(
        "/etc/containerd/config.toml", "/etc/containerd/conf.d/99-nvidia.toml", "/run/containerd/containerd.sock"
    ),
    "crio": _RuntimePaths("/etc/crio/config.toml", "/etc/crio/crio.conf.d/99-nvidia.conf", ""),
    "docker": _RuntimePaths("/etc/docker/daemon.json", "", "/var/run/docker.sock"),
}
_RANCHER_CONFIG = "/var/lib/rancher/{}/agent/etc/containerd/config.toml"
_RANCHER_SOCKET = "/run/k3s/containerd/containerd.sock"
_MICROK8S_DIR = "/var/snap/microk8s/"
# These Kubernetes distributions bundle their own containerd.
DISTRIBUTIONS = {
    "k3s": _RUNTIMES["containerd"]._replace(config=_RANCHER_CONFIG.format("k3s"), socket=_RANCHER_SOCKET),
    "rke2": _RUNTIMES["containerd"]._replace(config=_RANCHER_CONFIG.format("rke2"), socket=_RANCHER_SOCKET),
    "microk8s": _RUNTIMES["containerd"]._replace(
        config=f"{_MICROK8S_DIR}current/args/containerd-template.toml",
        socket=f"{_MICROK8S_DIR}common/run/containerd.sock",
        source=f"file={_MICROK8S_DIR}current/args/containerd.toml",
    ),
}
_CDI_ENV = {
    "CDI_ENABLED": "true",
    "NVIDIA_RUNTIME_SET_AS_DEFAULT": "false",
    "NVIDIA_CONTAINER_RUNTIME_MODE": "cdi",
    "CRIO_CONFIG_MODE": "config",
}
# An older toolkit has the container runtime pass annotations with this prefix on to NVIDIA's runtime.
CDI_ANNOTATION_PREFIX = "nvidia.cdi.k8s.io/"


def toolkit(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.toolkit
    if spec.cdi.nri_plugin_enabled:
        runtime_env, runtime_mounts = _nri_settings(facts, env_of(section.env))
    else:
        runtime_env, runtime_mounts = _runtime_settings(_default_paths(spec, facts), facts, env_of(section.env))
    has_runtime_class = facts.runtime == "containerd" and not spec.cdi.nri_plugin_enabled
    is_crio = facts.runtime == "crio"
    hook_env = {"CRIO_CONFIG_MODE": "hook" if is_crio else None}
    host_hooks_dir = _OCI_HOOKS_DIR if is_crio and not facts.openshift else "/run/containers/oci/hooks.d"
    main_container = Container(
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
            "CONTAINERD_RUNTIME_CLASS": spec.operator.runtime_class if has_runtime_class else None,
            **(_cdi_mode_env(spec) if spec.cdi.enabled else hook_env),
            **env_of(section.env),
            **runtime_env,
        },
        mounts=[
            host_root(spec),
            driver_root(spec.host_paths.driver_install_dir),
            MARKERS,
            host_path("/run/nvidia/toolkit", path_type=DIRECTORY_OR_CREATE),
            host_path(section.install_dir),
            host_path(host_hooks_dir, _OCI_HOOKS_DIR),
            CDI_SPECS,
            *runtime_mounts,
        ],
        resources=section.resources,
        security_context=PRIVILEGED | SELINUX_S0,
    )
    return Operand(
        "toolkit",
        [
            *rbac_objects(_NAME, facts, role_rules=[RUN_PRIVILEGED, rule("apps", "daemonsets", "list")]),
            daemon_set(
                f"{_NAME}-daemonset",
                spec,
                facts,
                section,
                node_selector=deploy_label("container-toolkit"),
                init_containers=[validate_driver(spec, driver_dir_type=DIRECTORY_OR_CREATE)],
                containers=[main_container],
                hostPID=True,
            ),
        ],
        [WantedServiceAccount.from_spec("toolkit", section.service_account, _NAME)],
        enabled=section.enabled,
        layer=Layer.RUNTIME,
    )


def _cdi_mode_env(spec: ClusterPolicySpec) -> Env:
    if not spec.uses_cdi_annotations:
        return _CDI_ENV
    # NVIDIA's runtime injects the devices, so it has to remain the default runtime.
    return {
        "CDI_ENABLED": "true",
        "NVIDIA_CONTAINER_RUNTIME_MODES_CDI_ANNOTATION_PREFIXES": CDI_ANNOTATION_PREFIX,
        "NVIDIA_CONTAINER_RUNTIME_MODE": "cdi" if spec.cdi.default else None,
        "CRIO_CONFIG_MODE": "config",
    }


def cdi_env(spec: ClusterPolicySpec) -> Env:
    """Return the environment for writing CDI specs. A toolkit on the host has its hook at the default path."""
    hook = posixpath.join(spec.toolkit.install_dir, "toolkit/nvidia-cdi-hook") if spec.toolkit.enabled else None
    return {"CDI_ENABLED": "true", "NVIDIA_CDI_HOOK_PATH": hook} if spec.cdi.enabled else {}


def _nri_settings(facts: Facts, user_env: dict[str, str]) -> tuple[Env, list[Mount]]:
    """Return the environment and mounts for the NRI plugin, which does not edit the runtime's configuration."""
    directory, name = posixpath.split(user_env.get("NRI_SOCKET") or "/var/run/nri/nri.sock")
    mount_path = "/runtime/nri-sock-dir/"
    env = {"RUNTIME": facts.runtime, "ENABLE_NRI_PLUGIN": "true", "NRI_SOCKET": mount_path + name}
    return env, [host_path(directory, mount_path, path_type=DIRECTORY_OR_CREATE)]


def _default_paths(spec: ClusterPolicySpec, facts: Facts) -> _RuntimePaths:
    paths = DISTRIBUTIONS.get(facts.distribution) or _RUNTIMES[facts.runtime]
    if facts.runtime == "crio" and versions.predates(spec.toolkit.reference, versions.TOOLKIT_WRITES_DROP_IN):
        # This toolkit writes only to the file that it takes for the main one, and CRI-O reads no config.toml.
        return paths._replace(config=paths.drop_in, drop_in="")
    return paths


def _runtime_settings(defaults: _RuntimePaths, facts: Facts, user_env: dict[str, str]) -> tuple[Env, list[Mount]]:
    """Return the environment and mounts that let the toolkit configure the runtime.

    Users give paths on the host, while the toolkit needs the paths inside its container.
    """
    prefix = facts.runtime.upper()
    env = {"RUNTIME": facts.runtime}
    mounts = []

    def mount_parent_dir(path: str, mount_path: str, path_type: str = "") -> str:
        """Mount the directory of a file on the host, and return the file's path in the container."""
        mounts.append(host_path(posixpath.dirname(path), mount_path, path_type=path_type))
        return mount_path + posixpath.basename(path)

    config = user_env.get(f"{prefix}_CONFIG") or user_env.get("RUNTIME_CONFIG") or defaults.config
    env["RUNTIME_CONFIG"] = env[f"{prefix}_CONFIG"] = mount_parent_dir(
        config, "/runtime/config-dir/", DIRECTORY_OR_CREATE
    )
    if defaults.drop_in:
        drop_in = user_env.get("RUNTIME_DROP_IN_CONFIG") or defaults.drop_in
        env["RUNTIME_DROP_IN_CONFIG_HOST_PATH"] = drop_in
        env["RUNTIME_DROP_IN_CONFIG"] = mount_parent_dir(drop_in, "/runtime/config-dir.d/", DIRECTORY_OR_CREATE)
    if defaults.socket:
        socket = user_env.get(f"{prefix}_SOCKET") or user_env.get("RUNTIME_SOCKET") or defaults.socket
        env["RUNTIME_SOCKET"] = env[f"{prefix}_SOCKET"] = mount_parent_dir(socket, "/runtime/sock-dir/")
    sources = user_env.get("RUNTIME_CONFIG_SOURCE")
    if not sources and config == defaults.config:
        sources = defaults.source
    if sources:
        env["RUNTIME_CONFIG_SOURCE"] = ",".join(_source_in_container(source) for source in sources.split(","))
    return env, mounts


def _source_in_container(source: str) -> str:
    if not source.startswith("file="):
        return source
    return "file=/host/" + source.removeprefix("file=").lstrip("/")
