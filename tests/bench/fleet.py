"""Build a large fleet from copies of one node and its pods.

The copies are written straight into etcd, because creating them through the API would take an hour.
"""

import base64
import re
import secrets
import uuid
from itertools import islice
from typing import NamedTuple

import urllib3

from ..lab.api import eventually
from ..lab.lab import JOBS
from ..lab.machines import NFD, add_node

MODEL = "gpu-0000"
_BATCH, _CONTAINER_ID = 64, "f" * 64
_COUNTS = "desiredNumberScheduled currentNumberScheduled updatedNumberScheduled numberReady numberAvailable"
# NFD and GPU feature discovery put about this many labels on a real server.
_MORE_LABELS = {f"{NFD}cpu-cpuid.FEATURE{index}": "true" for index in range(60)}
_MORE_LABELS |= {f"nvidia.com/gpu.fact-{index}": "value" for index in range(20)}
_IMAGES = [
    {"names": [f"registry.example.com/image-{index}@sha256:{index:064}", f"image-{index}:1"], "sizeBytes": 10**9}
    for index in range(30)
]


class Model(NamedTuple):
    """A model is an object as etcd stores it. The format is protobuf, so each string in a copy must keep its length."""

    kind: str
    metadata: dict
    stored: bytes

    def name_on(self, node):
        return node if self.kind == "Node" else f"{self.metadata['name'][:-5]}x{node[-4:]}"

    def copy_for(self, node):
        names = {self.metadata["name"]: self.name_on(node), MODEL: node}
        stored = re.sub(rb"(?<=kube-api-access-)\w{5}", secrets.token_hex(3)[:5].encode(), self.stored)
        for old, new in (
            names | {self.metadata["uid"]: str(uuid.uuid4()), _CONTAINER_ID: secrets.token_hex(32)}
        ).items():
            stored = stored.replace(old.encode(), new.encode())
        return {"key": _key(self.kind, {**self.metadata, "name": self.name_on(node)}), "value": _encoded(stored)}


class Fleet:
    """Each node has the six default operands and two GPU jobs. No controller or kubelet runs."""

    def __init__(self, lab, install):
        self.lab, self.size, api = lab, 1, lab.api
        self._pool = urllib3.PoolManager()
        add_node(api, MODEL, labels=_MORE_LABELS)
        self._bare = self._model(api.patch("Node", f"{MODEL}/status", {"status": {"images": _IMAGES}}))
        install()
        for name in ("trainer", "inference"):
            lab.add_trainer(name, MODEL)
        lab.freeze()
        self._node = self._model(api.get("Node", MODEL))
        pods = (*api.list("Pod"), *api.list("Pod", JOBS))
        self._pods = [self._model(api.update(_with_full_status(pod), "status")) for pod in pods]

    @property
    def pods(self):
        return self.size * len(self._pods)

    def grow(self, size):
        self._store([self._node, *self._pods], [f"gpu-{index:04}" for index in range(self.size, size)])
        self.size = size
        self._set_status(lambda daemon_set: {key: size for key in _COUNTS.split() if daemon_set["status"].get(key)})

    def add_new_nodes(self, count):
        """Add nodes that have only NFD's labels."""
        self._store([self._bare], [f"new-{index:04}" for index in range(count)])

    def break_the_model(self):
        """Make one pod of each operand unready, so that a reader must list the pods of every DaemonSet."""
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        for pod in (model.metadata for model in self._pods if model.metadata["namespace"] != JOBS):
            self.lab.api.patch("Pod", f"{pod['name']}/status", unready)
        self._set_status(lambda daemon_set: {"numberReady": max(daemon_set["status"]["numberReady"] - 1, 0)})

    def set_driver(self, version):
        """Set the driver's version as cluster_policy and the DaemonSet controller would, without reading the fleet."""
        api = self.lab.api
        api.patch("ClusterPolicy", "cluster-policy", {"spec": {"driver": {"version": version}}})
        main = {"name": "nvidia-driver-ctr", "image": f"nvcr.io/nvidia/driver:{version}-ubuntu24.04"}
        patch = {"spec": {"template": {"spec": {"containers": [main]}}}}
        api.patch("DaemonSet", "nvidia-driver-daemonset", patch, strategic=True)
        self._set_status(lambda daemon_set: {"observedGeneration": daemon_set["metadata"]["generation"]})

    def _set_status(self, status_of):
        for daemon_set in self.lab.api.list("DaemonSet"):
            self.lab.api.patch(
                "DaemonSet", f"{daemon_set['metadata']['name']}/status", {"status": status_of(daemon_set)}
            )

    def _etcd(self, call, **request):
        reply = self._pool.request("POST", f"{self.lab.plane.etcd}/v3/kv/{call}", json=request)
        assert reply.status == 200, reply.data
        return reply.json()

    def _model(self, obj):
        (entry,) = self._etcd("range", key=_key(obj["kind"], obj["metadata"]))["kvs"]
        return Model(obj["kind"], obj["metadata"], base64.b64decode(entry["value"]))

    def _store(self, models, nodes):
        puts = ({"requestPut": model.copy_for(node)} for node in nodes for model in models)
        while batch := list(islice(puts, _BATCH)):
            self._etcd("txn", success=batch)
        # A read with resourceVersion=0 is served from the API server's cache, which fills in the background.
        last = models[-1]
        path = self.lab.api.path(last.kind, last.name_on(nodes[-1]), last.metadata.get("namespace"))
        eventually(lambda: self.lab.api.unless_missing("GET", f"{path}?resourceVersion=0"), "the copies", 900)


def _with_full_status(pod):
    status, stamp = pod["status"], pod["metadata"]["creationTimestamp"]
    kinds = ("Initialized", "ContainersReady")
    status["conditions"] += [{"type": kind, "status": "True", "lastTransitionTime": stamp} for kind in kinds]
    for container in (*status.get("initContainerStatuses", []), *status["containerStatuses"]):
        container.update(containerID=f"containerd://{_CONTAINER_ID}", imageID=f"{container['image']}@sha256:{0:064}")
    return pod


def _key(kind, metadata):
    folder = "minions" if kind == "Node" else f"pods/{metadata['namespace']}"
    return _encoded(f"/registry/{folder}/{metadata['name']}".encode())


def _encoded(data):
    return base64.b64encode(data).decode()
