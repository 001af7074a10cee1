"""The device plugin, which advertises a node's GPUs to its kubelet, and the daemon that shares them through MPS."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from .._api.cluster_policy import ClusterPolicySpec
from .._k8s.objects import Manifest
from .base import scripts
from .base.containers import BOTH_WAYS, CREATE, FROM_HOST, NODE_NAME, Container, Mount, env_of, host, shell, true_if
from .base.daemon_set import ON_DELETE, daemon_set, deploy_label, host_root
from .base.init_containers import await_toolkit
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import READ_NODES, RUN_PRIVILEGED, rbac_objects
from .driver.gpu_direct import module_env
from .plugin_config import mig_env, with_config_manager
from .toolkit import CDI_SPECS, cdi_env, driver_root

_NAME = "nvidia-device-plugin"
MPS_DAEMON = f"{_NAME}-mps-control-daemon"
_WITH_CDI = {"DEVICE_LIST_STRATEGY": "cdi-annotations,cdi-cri", "CDI_ANNOTATION_PREFIX": "cdi.k8s.io/"}


def device_plugin(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    return Operand(
        "device-plugin",
        [
            *rbac_objects(_NAME, facts, local=[RUN_PRIVILEGED], cluster=[READ_NODES]),
            _plugin(spec, facts),
            _mps_daemon(spec, facts),
        ],
        [WantedServiceAccount.chosen("devicePlugin", spec.device_plugin.service_account, _NAME)],
        enabled=spec.device_plugin.enabled,
        # Its clients die when it stops.
        idle_only=[MPS_DAEMON],
    )


def mps_identity(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    """The MPS daemon runs as the plugin, but the GPU Operator makes this account too, and policies may name it."""
    return Operand(
        "mps-identity",
        rbac_objects(MPS_DAEMON, facts, local=[RUN_PRIVILEGED], cluster=[READ_NODES]),
        [WantedServiceAccount.fixed(MPS_DAEMON)],
        enabled=spec.device_plugin.enabled,
    )


def _mps_mounts(spec: ClusterPolicySpec) -> list[Mount]:
    root = spec.device_plugin.mps.root
    return [host(root, "/mps", kind=CREATE), host(posixpath.join(root, "shm"), "/dev/shm")]


def _plugin(spec: ClusterPolicySpec, facts: Facts) -> Manifest:
    section = spec.device_plugin
    markers = host(scripts.VALIDATIONS, kind=CREATE)
    main = Container(
        _NAME,
        section,
        command=shell(scripts.START_DEVICE_PLUGIN, _NAME),
        args=section.args,
        env={
            "PASS_DEVICE_SPECS": "true",
            "FAIL_ON_INIT_ERROR": "true",
            "DEVICE_ID_STRATEGY": "uuid",
            "NVIDIA_VISIBLE_DEVICES": "all",
            "NVIDIA_DRIVER_CAPABILITIES": "all",
            "MPS_ROOT": section.mps.root,
            **(_WITH_CDI if spec.cdi.enabled else {"DEVICE_LIST_STRATEGY": "envvar"}),
            **module_env(spec),
            "MOFED_ENABLED": true_if(spec.gds.enabled),
            **cdi_env(spec),
            **mig_env(spec),
            **env_of(section.env),
        },
        mounts=[
            # The kubelet keeps its plugin sockets here whatever its root directory is.
            host("/var/lib/kubelet/device-plugins"),
            markers,
            host_root(spec),
            driver_root(spec),
            CDI_SPECS,
            *_mps_mounts(spec),
        ],
        resources=section.resources,
    )
    # GPUs advertised too early attract pods that cannot start.
    init = [await_toolkit(spec, replace(markers, propagation=FROM_HOST))]
    return daemon_set(
        f"{_NAME}-daemonset",
        spec,
        facts,
        section,
        nodes=deploy_label("device-plugin"),
        gpus_for=main.name,
        **with_config_manager(spec, facts, init, main, _NAME),
    )


def _mps_daemon(spec: ClusterPolicySpec, facts: Facts) -> Manifest:
    section = spec.device_plugin
    root, shm = _mps_mounts(spec)
    mount_shm = Container(
        "mps-control-daemon-mounts",
        section,
        command=["mps-control-daemon", "mount-shm"],
        mounts=[replace(root, propagation=BOTH_WAYS)],
        resources=section.resources,
    )
    main = Container(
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
    init = [await_toolkit(spec), mount_shm]
    return daemon_set(
        MPS_DAEMON,
        spec,
        facts,
        section,
        nodes={**deploy_label("device-plugin"), "nvidia.com/mps.capable": "true"},
        strategy=ON_DELETE,
        gpus_for=main.name,
        **with_config_manager(spec, facts, init, main, "/usr/bin/mps-control-daemon", host_pid=True),
    )
