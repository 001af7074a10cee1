"""This module simulates NVIDIA's DRA kubelet plugins on the simulated nodes.

As in the driver's cmd/gpu-kubelet-plugin and cmd/compute-domain-kubelet-plugin, they publish devices, and label a node
while a pod on it claims a domain's channel. Without them, a pod with a claim can neither start nor stop.
"""

from .api import Refused

DOMAIN = "resource.nvidia.com/computeDomain"
GPU_DRIVER, DOMAIN_DRIVER = "gpu.nvidia.com", "compute-domain.nvidia.com"


def _device(name, kind, **numbers):
    return {"name": name, "attributes": {"type": {"string": kind}, **{key: {"int": n} for key, n in numbers.items()}}}


def _gpu(index, machine):
    device, semantic = _device(f"gpu-{index}", "gpu"), ".".join(str(int(part)) for part in machine.driver.split("."))
    device["attributes"] |= {
        "productName": {"string": machine.product.replace("-", " ")},
        "driverVersion": {"version": semantic},
    }
    return device


class Plugins:
    def __init__(self, api):
        self._api = api
        # These hold the UIDs of the nodes that have had a plugin, and the domain whose channel each pod claims.
        self._served, self._channels = set(), {}

    def sync(self, node, machine, pods, running):
        """Update the node, and return the UIDs of the pods that a claim keeps from starting or stopping."""
        if "gpus" in running and node["metadata"]["uid"] not in self._served:
            self._publish(node, GPU_DRIVER, [_gpu(index, machine) for index in range(machine.gpus)])
            self._publish(node, DOMAIN_DRIVER, [_device("channel-0", "channel", id=0), _device("daemon-0", "daemon")])
            self._served.add(node["metadata"]["uid"])
        if node["metadata"]["uid"] not in self._served:
            return set()
        holders = [pod for pod in pods if "resourceClaims" in pod["spec"]]
        if "gpus" not in running:
            prepared = (pod for pod in holders if pod["status"].get("phase") == "Running")
            waiting = (pod for pod in holders if "deletionTimestamp" not in pod["metadata"])
            return {pod["metadata"]["uid"] for pod in (*prepared, *waiting)}
        members = [pod for pod in holders if self._channel_of(pod)]
        domain = self._channel_of(members[0]) if members else None
        if node["metadata"]["labels"].get(DOMAIN) != domain:
            self._api.label(node["metadata"]["name"], {DOMAIN: domain})
        has_daemon = "compute-domain-daemon" in running
        return {pod["metadata"]["uid"] for pod in members if not (has_daemon or "deletionTimestamp" in pod["metadata"])}

    def _publish(self, node, driver, devices):
        name = node["metadata"]["name"]
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": name, "pool": pool, "devices": devices}
        try:
            self._api.create(
                "ResourceSlice", f"{owner['uid']}-{driver}", metadata={"ownerReferences": [owner]}, spec=spec
            )
        except Refused as error:
            if error.status != 409:
                raise

    def _channel_of(self, pod):
        metadata = pod["metadata"]
        if metadata["uid"] not in self._channels:
            names = (status["resourceClaimName"] for status in pod["status"].get("resourceClaimStatuses", []))
            claims = filter(None, (self._api.get("ResourceClaim", name, metadata["namespace"]) for name in names))
            settings = (
                config["opaque"]["parameters"]
                for claim in claims
                for config in claim["spec"]["devices"].get("config", [])
            )
            channels = (setting["domainID"] for setting in settings if setting["kind"] == "ComputeDomainChannelConfig")
            self._channels[metadata["uid"]] = next(channels, None)
        return self._channels[metadata["uid"]]
