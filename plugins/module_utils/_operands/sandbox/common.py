"""This module holds what the operands for sandbox workloads, which are virtual machines, share."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.pods import Resources
from ..._api.sandbox import VfioManager
from ..base.containers import Container
from ..base.resources import READ, READ_CLUSTER_VERSION, rule
from ..driver.manager import driver_manager_container

DRIVER_MANAGER_RULES = [
    READ_CLUSTER_VERSION,
    rule("", "nodes", f"{READ} patch"),
    rule("", "pods", READ),
    rule("", "pods/eviction", "create"),
]
_DEFAULT_RESOURCES = Resources.model_construct(limits={"memory": "200Mi"}, requests={"cpu": "100m", "memory": "200Mi"})


def resources_or_default(resources: Resources) -> Resources:
    return resources if resources.dump() else _DEFAULT_RESOURCES


def driver_manager(spec: ClusterPolicySpec, section: VfioManager) -> Container:
    env = {"ENABLE_GPU_POD_EVICTION": "false", "ENABLE_AUTO_DRAIN": "false"}
    return driver_manager_container(spec, section.driver_manager, env)
