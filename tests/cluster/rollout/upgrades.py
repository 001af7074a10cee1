"""The tests of upgrades share these specs and names."""

from ..support import (
    DRIVER_ONLY,
    SLIM,
)

OLD, NEW = "580.1", "595.2"
WITHOUT_GPU = [{"name": "main", "image": "x"}]
VALIDATOR = "nvidia-operator-validator"
CLIENT_LABEL = "nvidia.com/gpu.deploy.client"
SKIP_LABEL = "nvidia.com/gpu-driver-upgrade.skip"


def spec(version, **rules):
    return {**SLIM, "driver": {"version": version, "upgradePolicy": {"maxUnavailable": "100%", **rules}}}


def small_spec(version, **rules):
    """Return a spec without a device plugin, for tests in which the scheduler places no GPU pod."""
    return DRIVER_ONLY | spec(version, **rules)


def driver_tags(version, node_count):
    return {f"gpu-{index}": f"{version}-ubuntu24.04" for index in range(node_count)}


def pod_name(qualified_name):
    return qualified_name.partition("/")[2]


def maintenance_conditions(api, name):
    conditions = api.get("Node", name)["status"]["conditions"]
    return {condition["type"] for condition in conditions if condition["status"] == "True"} - {"Ready"}


def phases(api):
    return {rollout["metadata"]["name"]: rollout["status"]["phase"] for rollout in api.list("GPURollout")}


def taints(api):
    """Return the effect of our taint on each node that has it."""
    return {
        node["metadata"]["name"]: taint["effect"]
        for node in api.list("Node")
        for taint in node["spec"].get("taints", [])
        if taint["key"] == "gpufleet.nvidia/upgrade-pending"
    }
