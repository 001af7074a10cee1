"""This module builds the device plugin, which advertises GPUs to the kubelet, and its MPS control daemon."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from .._api import image_versions as versions
from .._api.cluster_policy import ClusterPolicySpec
from .._k8s.objects import Manifest
from .base import scripts
from .base.containers import (
    BIDIRECTIONAL,
    CDI_SPECS,
    DEVICE_PLUGIN_SOCKETS,
    DIRECTORY_OR_CREATE,
    NODE_NAME,
    Container,
    Env,
    Mount,
    env_of,
    host_path,
    shell,
    true_if,
)
from .base.daemon_set import ON_DELETE, daemon_set, deploy_label, driver_root, host_root
from .base.init_containers import MARKERS, MARKERS_FROM_HOST, await_toolkit
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import READ_NODES, RUN_PRIVILEGED, rbac_objects
from .driver.gpu_direct import module_env
from .plugin_config import mig_env, with_config_manager
from .toolkit import CDI_ANNOTATION_PREFIX, cdi_env

_NAME = "nvidia-device-plugin"
MPS_DAEMON = f"{_NAME}-mps-control-daemon"


def device_plugin(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    return Operand(
        "device-plugin",
        [
            *rbac_objects(_NAME, facts, role_rules=[RUN_PRIVILEGED], cluster_rules=[READ_NODES]),
            _plugin_daemon_set(spec, facts),
            _mps_daemon_set(spec, facts),
        ],
        [WantedServiceAccount.from_spec("devicePlugin", spec.device_plugin.service_account, _NAME)],
        enabled=spec.device_plugin.enabled,
        # MPS clients die when the control daemon stops.
        idle_only=[MPS_DAEMON],
    )


def mps_service_account(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    """Return the ServiceAccount and RBAC that the GPU Operator creates for the MPS daemon.

    The daemon runs as the device plugin's ServiceAccount, but a user's policies may refer to this one.
    """
    return Operand(
        "mps-identity",
        rbac_objects(MPS_DAEMON, facts, role_rules=[RUN_PRIVILEGED], cluster_rules=[READ_NODES]),
        [WantedServiceAccount.fixed(MPS_DAEMON)],
        enabled=spec.device_plugin.enabled,
    )


def _mps_mounts(spec: ClusterPolicySpec) -> list[Mount]:
    root = spec.device_plugin.mps.root
    return [host_path(root, "/mps", path_type=DIRECTORY_OR_CREATE), host_path(posixpath.join(root, "shm"), "/dev/shm")]


def _device_list_env(spec: ClusterPolicySpec) -> Env:
    """Return the environment that says how the plugin tells the container runtime about a pod's GPUs."""
    if spec.uses_cdi_annotations:
        return {"DEVICE_LIST_STRATEGY": "envvar,cdi-annotations", "CDI_ANNOTATION_PREFIX": CDI_ANNOTATION_PREFIX}
    if spec.cdi.enabled:
        return {"DEVICE_LIST_STRATEGY": "cdi-annotations,cdi-cri", "CDI_ANNOTATION_PREFIX": "cdi.k8s.io/"}
    return {"DEVICE_LIST_STRATEGY": "envvar"}


def _plugin_daemon_set(spec: ClusterPolicySpec, facts: Facts) -> Manifest:
    section = spec.device_plugin
    program, hook_env = [_NAME], cdi_env(spec)
    if spec.cdi.enabled and versions.predates(section.reference, versions.PLUGIN_READS_CDI_HOOK_PATH):
        # This plugin runs its hooks through nvidia-ctk, and has another variable for the driver's root.
        ctk = posixpath.join(spec.toolkit.install_dir, "toolkit/nvidia-ctk") if spec.toolkit.enabled else None
        program, hook_env = shell(scripts.EXPORT_CONTAINER_DRIVER_ROOT, _NAME), {"NVIDIA_CTK_PATH": ctk}
    is_old = versions.predates(section.reference, versions.PLUGIN_ENV_OVERRIDES_CDI)
    main_container = Container(
        _NAME,
        section,
        command=shell(scripts.START_DEVICE_PLUGIN, *program),
        args=section.args,
        env={
            "PASS_DEVICE_SPECS": "true",
            "FAIL_ON_INIT_ERROR": "true",
            "DEVICE_ID_STRATEGY": "uuid",
            "NVIDIA_VISIBLE_DEVICES": "all",
            "NVIDIA_DRIVER_CAPABILITIES": "all",
            "MPS_ROOT": section.mps.root,
            **_device_list_env(spec),
            **module_env(spec),
            "MOFED_ENABLED": true_if(spec.gds.enabled),
            **hook_env,
            **mig_env(spec),
            **env_of(section.env),
            **(_device_list_env(spec) if is_old and spec.uses_cdi_annotations else {}),
        },
        mounts=[
            DEVICE_PLUGIN_SOCKETS,
            MARKERS,
            host_root(spec),
            driver_root(spec.host_paths.driver_install_dir),
            CDI_SPECS,
            *_mps_mounts(spec),
        ],
        resources=section.resources,
    )
    # GPUs advertised too early attract pods that cannot start.
    init_containers = [await_toolkit(spec, MARKERS_FROM_HOST)]
    return daemon_set(
        f"{_NAME}-daemonset",
        spec,
        facts,
        section,
        node_selector=deploy_label("device-plugin"),
        gpu_container=main_container.name,
        **with_config_manager(spec, facts, init_containers, main_container, _NAME),
    )


def _mps_daemon_set(spec: ClusterPolicySpec, facts: Facts) -> Manifest:
    section = spec.device_plugin
    root, shm = _mps_mounts(spec)
    mount_shm = Container(
        "mps-control-daemon-mounts",
        section,
        command=["mps-control-daemon", "mount-shm"],
        mounts=[replace(root, propagation=BIDIRECTIONAL)],
        resources=section.resources,
    )
    main_container = Container(
        "mps-control-daemon-ctr",
        section,
        command=["mps-control-daemon"],
        env={
            "NODE_NAME": NODE_NAME,
            "NVIDIA_VISIBLE_DEVICES": "all",
            "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
            **mig_env(spec),
        },
        mounts=[root, shm],
        resources=section.resources,
    )
    init_containers = [await_toolkit(spec), mount_shm]
    return daemon_set(
        MPS_DAEMON,
        spec,
        facts,
        section,
        node_selector={**deploy_label("device-plugin"), "nvidia.com/mps.capable": "true"},
        strategy=ON_DELETE,
        gpu_container=main_container.name,
        **with_config_manager(
            spec, facts, init_containers, main_container, "/usr/bin/mps-control-daemon", host_pid=True
        ),
    )
