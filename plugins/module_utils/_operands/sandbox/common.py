"""What the operands for virtual machines have in common."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.pods import Resources
from ..._api.sandbox import VfioManager
from ..base.containers import Container
from ..base.resources import READ, READ_VERSION, rule
from ..driver.manager import clearing_the_node

MANAGER_RIGHTS = [
    READ_VERSION,
    rule("", "nodes", f"{READ} patch"),
    rule("", "pods", READ),
    rule("", "pods/eviction", "create"),
]
_SMALL = Resources.model_construct(limits={"memory": "200Mi"}, requests={"cpu": "100m", "memory": "200Mi"})


def or_small(resources: Resources) -> Resources:
    return resources if resources.dump() else _SMALL


def driver_manager(spec: ClusterPolicySpec, section: VfioManager) -> Container:
    settings = {"ENABLE_GPU_POD_EVICTION": "false", "ENABLE_AUTO_DRAIN": "false"}
    return clearing_the_node(spec, section.driver_manager, settings)
