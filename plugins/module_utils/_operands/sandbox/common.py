"""What the operands for virtual machines have in common."""

from __future__ import annotations

from ..._data import Json
from ..._spec.cluster_policy import ClusterPolicySpec
from ..._spec.pods import Resources
from ..._spec.sandbox import VfioManager
from ..containers import BOTH_WAYS, CREATE, NODE_NAME, POD_NAMESPACE, Container, Env, env_of, host
from ..daemon_set import host_root
from ..resources import READ, rule

SYS = host("/sys", kind="Directory")
RUN_NVIDIA = host("/run/nvidia", kind=CREATE, propagation=BOTH_WAYS)
READ_VERSION = rule("config.openshift.io", "clusterversions", "get list")
MANAGER_RIGHTS = [
    READ_VERSION,
    rule("", "nodes", f"{READ} patch"),
    rule("", "pods", READ),
    rule("", "pods/eviction", "create"),
]
_SMALL = Resources.model_construct(limits={"memory": "200Mi"}, requests={"cpu": "100m", "memory": "200Mi"})


def or_small(resources: Resources) -> Resources:
    return resources if resources.dump() else _SMALL


def before_stopping(*command: str) -> Json:
    return {"lifecycle": {"preStop": {"exec": {"command": list(command)}}}}


def driver_manager(spec: ClusterPolicySpec, section: VfioManager) -> Container:
    """Clears the node of an earlier driver."""
    env: Env = {
        "NODE_NAME": NODE_NAME,
        "OPERATOR_NAMESPACE": POD_NAMESPACE,
        "NVIDIA_VISIBLE_DEVICES": "void",
        "ENABLE_GPU_POD_EVICTION": "false",
        "ENABLE_AUTO_DRAIN": "false",
        **env_of(section.driver_manager.env),
    }
    mounts = [RUN_NVIDIA, host_root(spec), SYS]
    return Container(
        "k8s-driver-manager", section.driver_manager, ["driver-manager"], ["uninstall_driver"], env, mounts
    )
