"""A large fleet, as copies of one node and its pods. They go straight into etcd, since the API would take an hour."""

import base64
import json
import re
import secrets
import uuid
from itertools import islice

import urllib3

from ..lab.api import eventually
from ..lab.lab import JOBS
from ..lab.machines import NFD, add_node

MODEL = "gpu-0"
_BATCH = 50
# About what NFD and GPU feature discovery put on a real server.
_MORE_LABELS = {f"{NFD}cpu-cpuid.FEATURE{index}": "true" for index in range(60)}
_MORE_LABELS |= {f"nvidia.com/gpu.fact-{index}": "value" for index in range(20)}
_IMAGES = [
    {"names": [f"registry.example.com/image-{index}@sha256:{index:064}", f"image-{index}:1"], "sizeBytes": 10**9}
    for index in range(30)
]


def _as_a_kubelet_reports(pod):
    status, stamp = pod["status"], pod["metadata"]["creationTimestamp"]
    kinds = ("PodReadyToStartContainers", "Initialized", "ContainersReady")
    status["conditions"] += [{"type": kind, "status": "True", "lastTransitionTime": stamp} for kind in kinds]
    for one in (*status.get("initContainerStatuses", []), *status["containerStatuses"]):
        one.update(containerID="containerd://RANDOM", imageID=f"{one['image']}@sha256:{0:064}")
    return pod


class Fleet:
    """Each node has the six default operands and two GPU jobs. No controller or kubelet runs."""

    def __init__(self, lab, install):
        self.lab, self.size, api = lab, 1, lab.api
        self._pool = urllib3.PoolManager()
        add_node(api, MODEL, labels=_MORE_LABELS)
        api.patch("Node", f"{MODEL}/status", {"status": {"images": _IMAGES}})
        self._bare = json.dumps(api.get("Node", MODEL))
        install()
        for name in ("trainer", "inference"):
            lab.add_trainer(name, MODEL)
        lab.freeze()
        self._node = json.dumps(api.get("Node", MODEL))
        self._pods = [json.dumps(_as_a_kubelet_reports(pod)) for pod in (*api.list("Pod"), *api.list("Pod", JOBS))]

    @property
    def pods(self):
        return self.size * len(self._pods)

    def grow(self, size):
        names = (f"gpu-{index}" for index in range(self.size, size))
        self._store(_copy(model, name) for name in names for model in (self._node, *self._pods))
        self.size = size
        for one in self.lab.api.list("DaemonSet"):
            counts = {key: size for key, value in one["status"].items() if value == 1 and key != "observedGeneration"}
            self.lab.api.patch("DaemonSet", f"{one['metadata']['name']}/status", {"status": counts})

    def add_new_nodes(self, count):
        """They have only NFD's labels."""
        self._store(_copy(self._bare, f"new-{index}") for index in range(count))

    def _store(self, objects):
        while batch := list(islice(objects, _BATCH)):
            puts = [{"requestPut": {"key": _encoded(_key(obj)), "value": _encoded(json.dumps(obj))}} for obj in batch]
            reply = self._pool.request("POST", f"{self.lab.plane.etcd}/v3/kv/txn", json={"success": puts})
            assert reply.status == 200, reply.data
            last = batch[-1]
        # This is answered from the server's cache, which fills in the background.
        path = self.lab.api.path(last["kind"], last["metadata"]["name"], last["metadata"].get("namespace"))
        eventually(lambda: self.lab.api.unless_missing("GET", f"{path}?resourceVersion=0"), "the copies", 900)


def _copy(model, node):
    text = model.replace(f'"{MODEL}"', f'"{node}"').replace("RANDOM", secrets.token_hex(32))
    obj = json.loads(re.sub(r"(?<=kube-api-access-)\w{5}", secrets.token_hex(3)[:5], text))
    metadata = obj["metadata"]
    del metadata["resourceVersion"]
    metadata.update(uid=str(uuid.uuid4()), name=metadata.get("generateName", "") + node)
    return obj


def _key(obj):
    metadata = obj["metadata"]
    return f"/registry/{'minions' if obj['kind'] == 'Node' else 'pods/' + metadata['namespace']}/{metadata['name']}"


def _encoded(text):
    return base64.b64encode(text.encode()).decode()
