"""NVIDIA's driver manager, which clears a node of an earlier driver."""

from __future__ import annotations

from .._spec.cluster_policy import ClusterPolicySpec
from .._spec.component import Helper
from .containers import NODE_NAME, POD_NAMESPACE, RUN_NVIDIA, SYS, Container, Env, Mount, env_of
from .daemon_set import host_root


def clearing_the_node(spec: ClusterPolicySpec, section: Helper, settings: Env, *mounts: Mount) -> Container:
    env: Env = {"NODE_NAME": NODE_NAME, "OPERATOR_NAMESPACE": POD_NAMESPACE, "NVIDIA_VISIBLE_DEVICES": "void"}
    return Container(
        "k8s-driver-manager",
        section,
        command=["driver-manager"],
        args=["uninstall_driver"],
        env={**env, **settings, **env_of(section.env)},
        mounts=[RUN_NVIDIA, host_root(spec), SYS, *mounts],
    )
