"""What happened to nodes and pods, in the order in which the API server stored it."""

from dataclasses import dataclass, field

STATE = "nvidia.com/gpu-driver-upgrade-state"


def _holds_gpu(pod):
    limits = [container.get("resources", {}).get("limits", {}) for container in pod["spec"]["containers"]]
    asks = any("nvidia.com/gpu" in one for one in limits) or {"runtimeClassName", "resourceClaims"} & pod["spec"].keys()
    return asks and "gpufleet.nvidia/operand" not in pod["metadata"].get("labels", {})


@dataclass
class History:
    # Each node as it was cordoned, and each set of nodes that was cordoned at one time.
    cordons: list = field(default_factory=list)
    moments: list = field(default_factory=list)
    # The node of each driver pod that was stopped, and the GPU pods that were there at that moment.
    restarts: list = field(default_factory=list)
    victims: list = field(default_factory=list)
    # In order, ("stops", name) when a pod is told to and ("gone", name) when it has. That is its first container's.
    endings: list = field(default_factory=list)

    @property
    def most_at_once(self):
        return max(map(len, self.moments), default=0)

    def replay(self, before, events):
        """`before` holds the objects at the start, by kind and UID."""
        pods = dict(before["Pod"])
        cordoned = {node["metadata"]["name"] for node in before["Node"].values() if node["spec"].get("unschedulable")}
        for event in sorted(events, key=lambda one: int(one["object"]["metadata"]["resourceVersion"])):
            obj, is_gone = event["object"], event["type"] == "DELETED"
            name, uid = obj["metadata"]["name"], obj["metadata"]["uid"]
            if obj["kind"] == "Node":
                is_cordoned = obj["spec"].get("unschedulable") and not is_gone
                self.cordons += [name] if is_cordoned and name not in cordoned else []
                cordoned = cordoned | {name} if is_cordoned else cordoned - {name}
                self.moments.append(cordoned)
            elif obj["kind"] == "Pod":
                was_running = uid in pods and "deletionTimestamp" not in pods[uid]["metadata"]
                is_driver = obj["metadata"].get("labels", {}).get("app.kubernetes.io/component") == "nvidia-driver"
                node = obj["spec"].get("nodeName")
                if is_driver and node and was_running and (is_gone or "deletionTimestamp" in obj["metadata"]):
                    self.restarts.append(node)
                    there = (pod for pod in pods.values() if pod["spec"].get("nodeName") == node and _holds_gpu(pod))
                    self.victims += [pod["metadata"]["name"] for pod in there if pod["status"]["phase"] != "Succeeded"]
                main = obj["spec"]["containers"][0]["name"]
                self.endings += [("stops", main)] * (
                    was_running and (is_gone or "deletionTimestamp" in obj["metadata"])
                )
                self.endings += [("gone", main)] * is_gone
                pods[uid] = obj
                if is_gone:
                    del pods[uid]
