"""This module records what happened to nodes and pods, in the order in which the API server stored it."""

from dataclasses import dataclass, field

STATE = "nvidia.com/gpu-driver-upgrade-state"


def _holds_gpu(pod):
    limits = [container.get("resources", {}).get("limits", {}) for container in pod["spec"]["containers"]]
    has_gpu_limit = any("nvidia.com/gpu" in limit for limit in limits)
    uses_gpu = has_gpu_limit or "runtimeClassName" in pod["spec"] or "resourceClaims" in pod["spec"]
    # A Job's finalizer keeps an evicted pod for a moment after its containers have stopped.
    has_ended = pod["status"].get("phase") in ("Succeeded", "Failed")
    return uses_gpu and not has_ended and "gpufleet.nvidia/operand" not in pod["metadata"].get("labels", {})


@dataclass
class History:
    # `cordons` lists each node when it was cordoned. `moments` lists each set of nodes that were cordoned together.
    cordons: list = field(default_factory=list)
    moments: list = field(default_factory=list)
    # `restarts` lists the node of each driver pod that was stopped. `victims` lists the GPU pods that were on it then.
    restarts: list = field(default_factory=list)
    victims: list = field(default_factory=list)
    # A pod adds ("stops", name) when it starts terminating, then ("gone", name). The name is its first container's.
    endings: list = field(default_factory=list)

    @property
    def most_at_once(self):
        return max(map(len, self.moments), default=0)

    def replay(self, before, events):
        """Fill in the history from watch events. `before` holds the objects at the start, by kind and UID."""
        pods = dict(before["Pod"])
        cordoned = {node["metadata"]["name"] for node in before["Node"].values() if node["spec"].get("unschedulable")}
        for event in sorted(events, key=lambda event: int(event["object"]["metadata"]["resourceVersion"])):
            obj, is_gone = event["object"], event["type"] == "DELETED"
            if obj["kind"] == "Node":
                self._record_node(obj, cordoned, is_gone=is_gone)
            elif obj["kind"] == "Pod":
                self._record_pod(obj, pods, is_gone=is_gone)

    def _record_node(self, node, cordoned, *, is_gone):
        name = node["metadata"]["name"]
        if is_gone or not node["spec"].get("unschedulable"):
            cordoned.discard(name)
        elif name not in cordoned:
            cordoned.add(name)
            self.cordons.append(name)
        self.moments.append(set(cordoned))

    def _record_pod(self, pod, pods, *, is_gone):
        metadata, node = pod["metadata"], pod["spec"].get("nodeName")
        uid, container = metadata["uid"], pod["spec"]["containers"][0]["name"]
        was_running = uid in pods and "deletionTimestamp" not in pods[uid]["metadata"]
        if was_running and (is_gone or "deletionTimestamp" in metadata):
            self.endings.append(("stops", container))
            if node and metadata.get("labels", {}).get("app.kubernetes.io/component") == "nvidia-driver":
                self.restarts.append(node)
                jobs = (job for job in pods.values() if job["spec"].get("nodeName") == node and _holds_gpu(job))
                self.victims += [job["metadata"]["name"] for job in jobs]
        if is_gone:
            self.endings.append(("gone", container))
            pods.pop(uid, None)
        else:
            pods[uid] = pod
