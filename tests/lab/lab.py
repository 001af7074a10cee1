"""A control plane with simulated nodes, and a record of what the product asked of it."""

import json
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from .api import NAMESPACE, Refused, eventually
from .control_plane import ControlPlane
from .dra_plugin import DOMAIN
from .history import History
from .kubelet import Kubelets
from .machines import add_node

JOBS, ELSEWHERE = "team-a", "nvidia-dra"
_NAMESPACED = """DaemonSet Deployment ReplicaSet CronJob Job ControllerRevision Service ServiceMonitor ConfigMap Role
    RoleBinding PodDisruptionBudget Lease ResourceQuota ResourceClaimTemplate ResourceClaim Secret Event
    Pod ServiceAccount"""
_OURS = "gpufleet.nvidia/operand"


class Requests(list):
    """Audit events."""

    @property
    def writes(self):
        changing = (event for event in self if event["verb"] not in ("get", "list", "watch"))
        return [event for event in changing if "dryRun=All" not in event["requestURI"]]

    def written(self, resource):
        # A create names its object in the body, which is not logged.
        return [e["objectRef"].get("name") for e in self.writes if e["objectRef"]["resource"] == resource]


class Lab:
    def __init__(self, plane, kubelets):
        self.plane, self._kubelets = plane, kubelets
        self.api, self._used = plane.api(), set()
        self.kubeconfig = str(plane.kubeconfig())

    def add_gpu_nodes(self, count, **options):
        for index in range(count):
            add_node(self.api, f"gpu-{index}", **options)

    def add_namespace(self, name):
        self._used.add(name)
        if not self.api.get("Namespace", name):
            self.api.create("Namespace", name)
        eventually(lambda: self.api.get("ServiceAccount", "default", name), "the default account")

    def start_job(self, name, node, metadata=None, **spec):
        """A user's pod, with one GPU unless `spec` says otherwise."""
        self.add_namespace(JOBS)
        main = {"name": "main", "image": "trainer", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
        return self.api.create("Pod", name, JOBS, metadata, spec={"nodeName": node, "containers": [main], **spec})

    def add_deployment(self, name, namespace=JOBS, replicas=1, **pod):
        self.add_namespace(namespace)
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": name}], **pod}}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        return self.api.create("Deployment", name, namespace, spec=spec)

    def add_trainer(self, name, node, **pod):
        """A Deployment with one GPU pod. An evicted pod comes back only on the same node, once that is uncordoned."""
        main = {"name": "main", "image": name, "resources": {"limits": {"nvidia.com/gpu": "1"}}}
        self.add_deployment(name, **{"containers": [main], "nodeSelector": {"kubernetes.io/hostname": node}, **pod})
        eventually(lambda: self.api.get("Deployment", name, JOBS)["status"].get("readyReplicas"), f"{name} to start")
        return f"{JOBS}/{self.api.names('Pod', JOBS, f'app={name}').pop()}"

    def add_member(self, name, node, template, **pod):
        """As `add_trainer`, with a claim from a template of its namespace instead of a GPU limit."""
        main = {"name": "main", "image": name, "resources": {"claims": [{"name": "claim"}]}}
        claims = [{"name": "claim", "resourceClaimTemplateName": template}]
        return self.add_trainer(name, node, containers=[main], resourceClaims=claims, **pod)

    def protect(self, app, **spec):
        """A PodDisruptionBudget that, unless `spec` says otherwise, allows no disruption."""
        spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": 1, **spec}
        self.api.create("PodDisruptionBudget", app, JOBS, spec=spec)
        eventually(lambda: self.api.get("PodDisruptionBudget", app, JOBS)["status"].get("observedGeneration"))

    def pods(self, app=""):
        """The UID of each operand pod that is not stopping, by its name."""
        pods = (pod["metadata"] for pod in self.api.list("Pod", labels=app and f"app={app}"))
        return {pod["name"]: pod["uid"] for pod in pods if "deletionTimestamp" not in pod}

    @contextmanager
    def audit(self):
        requests = Requests()
        self.plane.audit_log.touch()
        with open(self.plane.audit_log) as log:
            log.seek(0, 2)
            try:
                yield requests
            finally:
                requests.extend(map(json.loads, log))

    @contextmanager
    def history(self):
        """Filled in when the block ends."""
        history = History()
        with self._kubelets.recording() as (before, events):
            yield history
        history.replay(before, events)

    def freeze(self):
        """From here on, only the API server runs."""
        self._kubelets.stop()
        self.plane.stop("kube-controller-manager", "kube-scheduler")

    def reset(self):
        """Back to an empty cluster, which is much quicker than a new one. The CRDs stay."""
        api = self.api
        for kind in ("ClusterPolicy", "GPUCluster", "NVIDIADriver"):
            self._end_at_once(kind)
        if api.list("DeviceClass") or api.list("ComputeDomain", ""):
            self._reset_dra()
            self._used.add(ELSEWHERE)
        for kind in ("ClusterRole", "ClusterRoleBinding"):
            api.delete_all(kind, labels=_OURS)
            api.delete_all(kind, labels="lab")
        for kind in ("RuntimeClass", "NodeFeatureRule", "Node"):
            api.delete_all(kind)
        namespaces, self._used = [name for name in {NAMESPACE, *self._used} if api.get("Namespace", name)], set()
        for namespace in namespaces:
            for kind in _NAMESPACED.split():
                api.delete_all(kind, namespace)
            api.patch("Namespace", namespace, {"metadata": {"labels": None, "annotations": None}})
        # A controller that has not yet seen its workload go can still make a pod.
        eventually(lambda: not [api.delete_all("Pod", name) for name in namespaces if api.list("Pod", name)], "no pods")

    def _end_at_once(self, kind, labels=""):
        found = [one["metadata"] for one in self.api.list(kind, "", labels)]
        for one in found:
            with suppress(Refused):
                self.api.patch(kind, one["name"], {"metadata": {"finalizers": None}}, one.get("namespace"))
                self.api.delete(kind, one["name"], one.get("namespace"))
        return found

    def _reset_dra(self):
        made = [("ComputeDomain",), ("DaemonSet", DOMAIN), ("ResourceClaimTemplate", DOMAIN)]
        # The controller may be in the middle of making one.
        eventually(lambda: not [one for one in made if self._end_at_once(*one)], "the domains to go")
        for kind in ("DeviceClass", "ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy", "ResourceSlice"):
            self.api.delete_all(kind)


@contextmanager
def running_lab():
    directory = Path(tempfile.mkdtemp(prefix="gpufleet-lab-"))
    plane = ControlPlane(directory)
    kubelets = None
    try:
        plane.start()
        kubelets = Kubelets(plane.api())
        kubelets.start()
        yield Lab(plane, kubelets)
    finally:
        if kubelets:
            kubelets.stop()
        plane.stop()
        shutil.rmtree(directory)
