"""This module builds NVIDIA's driver manager, the init container that unloads a node's previous driver."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.component import HelperContainer
from ..base.containers import NODE_NAME, POD_NAMESPACE, RUN_NVIDIA, SYS, Container, Env, Mount, env_of
from ..base.daemon_set import DEPLOY_LABEL_PREFIX, host_root

DRIVER_MANAGER_CONTAINER = "k8s-driver-manager"
# The manager pauses these deploy labels while it replaces a driver, which restarts the pods that select on them.
PAUSED_LABELS = frozenset(
    DEPLOY_LABEL_PREFIX + operand
    for operand in (
        "container-toolkit",
        "device-plugin",
        "gpu-feature-discovery",
        "dcgm",
        "dcgm-exporter",
        "mig-manager",
        "operator-validator",
        "nvsm",
        "client",
        "sandbox-validator",
        "sandbox-device-plugin",
        "vgpu-device-manager",
        "dra-driver",
        "dra-validator",
        "dcgm-dra",
        "dcgm-exporter-dra",
    )
)


def driver_manager_container(
    spec: ClusterPolicySpec, section: HelperContainer, extra_env: Env, *mounts: Mount
) -> Container:
    """Return the driver manager. The user's variables in `section` override those in `extra_env`."""
    env: Env = {"NODE_NAME": NODE_NAME, "OPERATOR_NAMESPACE": POD_NAMESPACE, "NVIDIA_VISIBLE_DEVICES": "void"}
    return Container(
        DRIVER_MANAGER_CONTAINER,
        section,
        command=["driver-manager"],
        args=["uninstall_driver"],
        env={**env, **extra_env, **env_of(section.env)},
        mounts=[RUN_NVIDIA, host_root(spec), SYS, *mounts],
    )
