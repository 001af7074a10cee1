"""This module simulates the controller of a job that restarts whole, as a JobSet or a LeaderWorkerSet's group does.

When one of its pods is evicted, it deletes the others, and makes all anew once they have gone. The real scheduler
places them.
"""

import threading
from contextlib import contextmanager, suppress

from .api import Refused, eventually
from .kubelet import is_ready
from .lab import JOBS

JOB_SET = "jobset.sigs.k8s.io/jobset-name"
_MARK = "lab.gpufleet.nvidia/job"


def leader_worker_set(name, group):
    return {"leaderworkerset.sigs.k8s.io/name": name, "leaderworkerset.sigs.k8s.io/group-index": str(group)}


class WholeJob:
    def __init__(self, lab, name, size, metadata, gpus, pod):
        self._api, self.name, self._size = lab.api, name, size
        lab.add_namespace(JOBS)
        # The garbage collector would delete a pod whose controller does not exist.
        owner = self._api.create("ConfigMap", name, JOBS)["metadata"]
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": owner["uid"], "controller": True}
        self._metadata = {
            **metadata,
            "labels": {**metadata.get("labels", {}), _MARK: name},
            "ownerReferences": [reference],
        }
        main = {"name": "main", "image": "trainer", "resources": {"limits": {"nvidia.com/gpu": str(gpus)}}}
        self._spec = {"containers": [main], **pod}
        self.restarts = 0
        self.stopped = threading.Event()

    @property
    def pods(self):
        return self._api.list("Pod", JOBS, f"{_MARK}={self.name}")

    @property
    def nodes(self):
        return {pod["spec"].get("nodeName") for pod in self.pods}

    def await_running(self):
        eventually(lambda: sum(map(is_ready, self.pods)) == self._size, f"{self.name} to run")

    def create_pods(self, nodes=()):
        for index in range(self._size):
            placed = {"nodeName": nodes[index]} if nodes else {}
            self._api.create(
                "Pod", f"{self.name}-{self.restarts}-{index}", JOBS, self._metadata, spec=self._spec | placed
            )

    def run(self):
        while not self.stopped.wait(0.1):
            pods = self.pods
            if len([pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]) < self._size:
                self.restarts += 1
                for pod in pods:
                    self._api.delete("Pod", pod["metadata"]["name"], JOBS)
                eventually(lambda: not self.pods, f"{self.name} to stop")
                with suppress(Refused):
                    self.create_pods()


@contextmanager
def whole_job(lab, name, nodes, *, gpus=8, labels=None, annotations=None, **pod):
    """Start a job with one pod on each of these nodes. Without labels or annotations, it has those of a JobSet."""
    metadata = {"labels": labels or ({} if annotations else {JOB_SET: name}), "annotations": annotations or {}}
    job = WholeJob(lab, name, len(nodes), metadata, gpus, pod)
    job.create_pods(nodes)
    job.await_running()
    thread = threading.Thread(target=job.run, daemon=True)
    thread.start()
    try:
        yield job
    finally:
        job.stopped.set()
        thread.join()
