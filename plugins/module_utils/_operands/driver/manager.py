"""NVIDIA's driver manager, which clears a node of an earlier driver."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.component import Helper
from ..base.containers import NODE_NAME, POD_NAMESPACE, RUN_NVIDIA, SYS, Container, Env, Mount, env_of
from ..base.daemon_set import DEPLOY_LABEL, host_root

MANAGER = "k8s-driver-manager"
# It pauses these labels while it replaces a loaded driver, which restarts the pods that select on them.
PAUSED_LABELS = frozenset(
    DEPLOY_LABEL + operand
    for operand in (
        *("container-toolkit", "device-plugin", "gpu-feature-discovery", "dcgm", "dcgm-exporter", "mig-manager"),
        *("operator-validator", "nvsm", "client", "sandbox-validator", "sandbox-device-plugin", "vgpu-device-manager"),
        *("dra-driver", "dra-validator", "dcgm-dra", "dcgm-exporter-dra"),
    )
)


def clearing_the_node(spec: ClusterPolicySpec, section: Helper, settings: Env, *mounts: Mount) -> Container:
    env: Env = {"NODE_NAME": NODE_NAME, "OPERATOR_NAMESPACE": POD_NAMESPACE, "NVIDIA_VISIBLE_DEVICES": "void"}
    return Container(
        MANAGER,
        section,
        command=["driver-manager"],
        args=["uninstall_driver"],
        env={**env, **settings, **env_of(section.env)},
        mounts=[RUN_NVIDIA, host_root(spec), SYS, *mounts],
    )
