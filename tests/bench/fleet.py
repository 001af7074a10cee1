"""Build a large fleet from copies of one node, its pods and the owners of its jobs.

The copies are written straight into etcd, because creating them through the API would take an hour. The real controller
manager and scheduler then take them over.
"""

import base64
import re
import secrets
import time
import uuid
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import urllib3

from ..lab.api import eventually
from ..lab.lab import JOBS, running_lab
from ..lab.machines import NFD, add_node
from .kubelets import LazyKubelets
from .playbook import cpu_of

MODEL = "gpu-0000"
# A fleet of thousands needs minutes for some steps. This timeout only keeps a failure from hanging.
TIMEOUT_SECONDS = 1800
_CALM_SECONDS = 5
_BATCH, _CONTAINER_ID = 64, "f" * 64
_FOLDERS = {"Node": "minions", "Pod": "pods", "Job": "jobs", "ReplicaSet": "replicasets", "Deployment": "deployments"}
# These are the numbers of nodes of the training jobs on each hundred nodes.
_JOB_SIZES = [1] * 24 + [2] * 6 + [4] * 4 + [8] * 2 + [16] * 2
_FIRST_NODE_OF_JOB = [sum(_JOB_SIZES[:index]) for index, size in enumerate(_JOB_SIZES) for _ in range(size)]
_MODEL_GROUP = "training-0000"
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


class Fleet:
    """Each node has the six default operands, a Deployment's GPU pod, and a pod of a training job."""

    def __init__(self, lab, playbook, size):
        self.lab, self.playbook, self.size, api = lab, playbook, size, lab.api
        self._pool = urllib3.PoolManager()
        add_node(api, MODEL, labels=_MORE_LABELS)
        self._bare = self._model(api.patch("Node", f"{MODEL}/status", {"status": {"images": _IMAGES}}))
        playbook("gpufleet.nvidia.cluster")
        # A job returns to its own node, so that each node costs the same work in a fleet of any size.
        lab.add_trainer(f"serve-{MODEL}", MODEL)
        pinned, group = {"kubernetes.io/hostname": MODEL}, {"scheduling.x-k8s.io/pod-group": _MODEL_GROUP}
        lab.add_batch_job(f"train-{MODEL}", {"nodeSelector": pinned}, gpus=4, labels=group)
        lab.freeze()
        owners = [obj for kind in ("Deployment", "ReplicaSet", "Job") for obj in api.list(kind, JOBS)]
        pods = [api.update(_with_full_status(pod), "status") for pod in api.list("Pod", "")]
        self.pods = size * len(pods)
        models = [self._model(obj) for obj in (api.get("Node", MODEL), *owners, *pods)]
        self._store(models, self.node_names[1:])
        self.kubelets = LazyKubelets(lab.plane.api(), lab.plane.ca_file)
        self.kubelets.start()
        # This is Kubernetes' default. Each round of the node controller looks at every node.
        lab.plane.start_controllers(node_monitor_seconds=5)
        self.await_operands(size)
        self._await_calm()

    @property
    def node_names(self):
        return [f"gpu-{index:04}" for index in range(self.size)]

    def await_operands(self, count):
        """Wait until each DaemonSet that has pods is up to date, and has so many ready ones."""

        def is_settled(daemon_set):
            status = daemon_set["status"]
            counts = status["desiredNumberScheduled"], status.get("updatedNumberScheduled", 0), status["numberReady"]
            is_current = status["observedGeneration"] == daemon_set["metadata"]["generation"]
            return is_current and counts in ((0, 0, 0), (self.size, self.size, count))

        eventually(lambda: all(map(is_settled, self.lab.api.list("DaemonSet"))), "the operands", TIMEOUT_SECONDS)

    def add_new_nodes(self, count):
        """Add nodes that have only NFD's labels, and stop the controllers, so that those get no pods."""
        self.kubelets.stop()
        self.lab.freeze()
        self._store([self._bare], [f"new-{index:04}" for index in range(count)])

    @contextmanager
    def with_broken_node(self):
        """Make one pod of each operand unready, so that a reader must list the pods of every DaemonSet."""
        api, unready = self.lab.api, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        with self.kubelets.holding_pods():
            for pod in api.request("GET", f"{api.path('Pod')}?fieldSelector=spec.nodeName={MODEL}")["items"]:
                api.patch("Pod", f"{pod['metadata']['name']}/status", unready)
            self.await_operands(self.size - 1)
            yield
        self.await_operands(self.size)

    def _await_calm(self):
        """The controllers first go through every copy, which would take a core from the first measurement."""

        def is_calm():
            before = sum(map(cpu_of, self.lab.plane.processes))
            time.sleep(_CALM_SECONDS)
            return sum(map(cpu_of, self.lab.plane.processes)) - before < _CALM_SECONDS / 2

        eventually(is_calm, "the control plane to use under half a core", TIMEOUT_SECONDS)

    def _etcd(self, call, **request):
        reply = self._pool.request("POST", f"{self.lab.plane.etcd}/v3/kv/{call}", json=request)
        assert reply.status == 200, reply.data
        return reply.json()

    def _model(self, obj):
        (entry,) = self._etcd("range", key=_encoded(_key(obj["kind"], obj["metadata"])))["kvs"]
        return Model(obj["kind"], obj["metadata"], base64.b64decode(entry["value"]))

    def _store(self, models, nodes):
        puts = (
            {"requestPut": {"key": _encoded(_key(copy.kind, copy.metadata)), "value": _encoded(copy.stored)}}
            for node in nodes
            for copy in _copies(models, node)
        )
        while batch := list(islice(puts, _BATCH)):
            self._etcd("txn", success=batch)
        # A read with resourceVersion=0 is served from the API server's cache, which fills in the background.
        api = self.lab.api
        for last in _copies(models, nodes[-1]):
            path = f"{api.path(last.kind, last.metadata['name'], last.metadata.get('namespace'))}?resourceVersion=0"
            eventually(lambda path=path: api.unless_missing("GET", path), "the copies", TIMEOUT_SECONDS)


@contextmanager
def running_fleet(size, playbook):
    with running_lab() as lab:
        fleet = Fleet(lab, playbook.on(lab), size)
        try:
            yield fleet
        finally:
            fleet.kubelets.stop()


def _copies(models, node):
    """Yield the models as they are for another node. They refer to each other by their new names and UIDs."""
    hundreds, rest = divmod(int(node[-4:]), 100)
    texts = {model.metadata["uid"]: str(uuid.uuid4()) for model in models}
    texts[_MODEL_GROUP] = f"training-{hundreds * 100 + _FIRST_NODE_OF_JOB[rest]:04}"
    for model in models:
        old_name = model.metadata["name"]
        name = old_name.replace(MODEL, node) if MODEL in old_name else f"{old_name[:-5]}x{node[-4:]}"
        stored = re.sub(rb"(?<=kube-api-access-)\w{5}", secrets.token_hex(3)[:5].encode(), model.stored)
        for old, new in {old_name: name, MODEL: node, _CONTAINER_ID: secrets.token_hex(32), **texts}.items():
            stored = stored.replace(old.encode(), new.encode())
        yield Model(model.kind, {**model.metadata, "name": name}, stored)


def _with_full_status(pod):
    status, stamp = pod["status"], pod["metadata"]["creationTimestamp"]
    kinds = ("Initialized", "ContainersReady")
    status["conditions"] += [{"type": kind, "status": "True", "lastTransitionTime": stamp} for kind in kinds]
    for container in (*status.get("initContainerStatuses", []), *status["containerStatuses"]):
        container.update(containerID=f"containerd://{_CONTAINER_ID}", imageID=f"{container['image']}@sha256:{0:064}")
    return pod


def _key(kind, metadata):
    return "/".join(filter(None, ("/registry", _FOLDERS[kind], metadata.get("namespace"), metadata["name"]))).encode()


def _encoded(data):
    return base64.b64encode(data).decode()
