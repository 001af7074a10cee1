"""Run the lab's kubelets for a large fleet. They serve a node from the moment at which one of its pods changes."""

import threading
from contextlib import contextmanager

from ..lab.driver_manager import Kernel, env_of
from ..lab.kubelet import Kubelets, is_ready
from ..lab.machines import Machine

_STATE = "nvidia.com/gpu-driver-upgrade-state"


class LazyKubelets(Kubelets):
    def __init__(self, api, certificate):
        super().__init__(api, certificate)
        # These have the nodes whose upgrade has begun, and those that are back in service after it, in that order.
        self.started, self.upgraded = [], []
        self._served, self._is_holding, self._lock = set(), False, threading.Lock()

    @contextmanager
    def holding_pods(self):
        """Let no pod become ready while the block runs."""
        self._is_holding = True
        try:
            yield
        finally:
            self._is_holding = False

    def _list(self, kind):
        """Return only the objects of the nodes that are served, with a version that is older than all of them."""
        if kind == "DaemonSet":
            return super()._list(kind)
        listed = self._api.request("GET", f"{self._api.path(kind, '', '')}?limit=1")
        return listed | {"items": [obj for name in list(self._served) for obj in self._objects_of(name, kind)]}

    def _objects_of(self, node, kind):
        field = "metadata.name" if kind == "Node" else "spec.nodeName"
        # With this version, the API server answers from its cache instead of reading all objects from etcd.
        query = f"fieldSelector={field}={node}&resourceVersion=0"
        return self._api.request("GET", f"{self._api.path(kind, '', '')}?{query}")["items"]

    def _take_event(self, kind, event):
        obj = event["object"]
        with self._lock:
            if kind == "Node":
                self._note_progress(obj)
                if obj["metadata"]["name"] not in self._served:
                    return
            elif kind == "Pod" and (node := obj["spec"].get("nodeName")) and node not in self._served:
                self._serve(node)
            super()._take_event(kind, event)

    def _note_progress(self, node):
        name, is_cordoned = node["metadata"]["name"], node["spec"].get("unschedulable")
        if is_cordoned and name not in self.started:
            self.started.append(name)
        is_done = node["metadata"]["labels"].get(_STATE) == "upgrade-done" and not is_cordoned
        if is_done and name in self.started and name not in self.upgraded:
            self.upgraded.append(name)

    def _serve(self, name):
        (node,), pods = self._objects_of(name, "Node"), self._objects_of(name, "Pod")
        # A copy of a node has the driver of its pod loaded, although no kubelet has started that.
        containers = (container for pod in pods if is_ready(pod) for container in pod["spec"]["containers"])
        digest = next(filter(None, (env_of(container).get("DRIVER_CONFIG_DIGEST") for container in containers)), "")
        self._kernels[node["metadata"]["uid"], Machine.of(node).boots] = Kernel(is_module_loaded=True, digest=digest)
        self._cache["Pod"].update({pod["metadata"]["uid"]: pod for pod in pods})
        self._cache["Node"][node["metadata"]["uid"]] = node
        self._served.add(name)

    def _sync_pod(self, *arguments):
        if not self._is_holding:
            super()._sync_pod(*arguments)
