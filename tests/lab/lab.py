"""This module runs a control plane with simulated nodes, and records the requests that the product sends to it."""

import json
import re
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from .api import NAMESPACE, eventually
from .control_plane import ControlPlane
from .history import History
from .kubelet import Kubelets
from .machines import add_node

JOBS, ELSEWHERE = "team-a", "nvidia-dra"
# `reset` erases these resources, which are named as in the keys of etcd.
_OWNERS = """nvidia.com/clusterpolicies nvidia.com/gpuclusters nvidia.com/nvidiadrivers gpufleet.nvidia/gpurollouts
    resource.nvidia.com/computedomains daemonsets deployments replicasets cronjobs jobs minions"""
_IN_ALL_NAMESPACES = """pods controllerrevisions events poddisruptionbudgets resourcequotas resourceclaims
    resourceclaimtemplates resourceslices deviceclasses runtimeclasses validatingadmissionpolicies
    validatingadmissionpolicybindings monitoring.coreos.com/servicemonitors nfd.k8s-sigs.io/nodefeaturerules"""
# Kubernetes keeps objects of these resources for itself, in other namespaces.
_IN_USED_NAMESPACES = "configmaps leases rolebindings roles secrets serviceaccounts"
_OPERAND_LABEL = "gpufleet.nvidia/operand"


class Requests(list):
    """This is a list of the API server's audit events."""

    @property
    def writes(self):
        changing = (event for event in self if event["verb"] not in ("get", "list", "watch"))
        # A dry run stores nothing, and neither does asking who one is.
        return [event for event in changing if not re.search("dryRun=All|/selfsubjectreviews", event["requestURI"])]

    def written(self, resource):
        # A create names its object in the body, which is not logged.
        targets = (event["objectRef"] for event in self.writes)
        return [target.get("name") for target in targets if target["resource"] == resource]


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
        eventually(lambda: self.api.get("ServiceAccount", "default", name), "the default ServiceAccount")

    def start_job(self, name, node, metadata=None, **spec):
        """Create a user's pod, with one GPU unless `spec` says otherwise."""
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
        """Start a Deployment with one GPU pod that runs only on this node, and return the pod's namespace/name."""
        main = {"name": "main", "image": name, "resources": {"limits": {"nvidia.com/gpu": "1"}}}
        self.add_deployment(name, **{"containers": [main], "nodeSelector": {"kubernetes.io/hostname": node}, **pod})
        eventually(lambda: self.api.get("Deployment", name, JOBS)["status"].get("readyReplicas"), f"{name} to start")
        return f"{JOBS}/{self.api.names('Pod', JOBS, f'app={name}').pop()}"

    def add_batch_job(self, name, pod, *, gpus=1, labels=None, **spec):
        """Start a Job, and wait until its pods run. `pod` has further fields of their spec."""
        self.add_namespace(JOBS)
        main = {"name": "main", "image": name, "resources": {"limits": {"nvidia.com/gpu": str(gpus)}}}
        template = {
            "metadata": {"labels": labels or {}},
            "spec": {"containers": [main], "restartPolicy": "Never", **pod},
        }
        self.api.create("Job", name, JOBS, spec={"template": template, **spec})
        self.await_batch_job(name)

    def await_batch_job(self, name):
        def running_job():
            job = self.api.get("Job", name, JOBS)
            return job["status"].get("ready") == job["spec"]["parallelism"] and job

        return eventually(running_job, f"{name} to run")

    def add_member(self, name, node, template, **pod):
        """Start a trainer that has a claim from a ResourceClaimTemplate instead of a GPU limit."""
        main = {"name": "main", "image": name, "resources": {"claims": [{"name": "claim"}]}}
        claims = [{"name": "claim", "resourceClaimTemplateName": template}]
        return self.add_trainer(name, node, containers=[main], resourceClaims=claims, **pod)

    def protect(self, app, **spec):
        """Create a PodDisruptionBudget that, unless `spec` says otherwise, allows no disruption."""
        spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": 1, **spec}
        self.api.create("PodDisruptionBudget", app, JOBS, spec=spec)
        eventually(lambda: self.api.get("PodDisruptionBudget", app, JOBS)["status"].get("observedGeneration"))

    def pods(self, app=""):
        """Return the UID of each operand pod that is not terminating, by name."""
        pods = (pod["metadata"] for pod in self.api.list("Pod", labels=app and f"app={app}"))
        return {pod["name"]: pod["uid"] for pod in pods if "deletionTimestamp" not in pod}

    @contextmanager
    def audit(self):
        """Yield a list that gets the product's requests when the block ends."""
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
        """Yield a History, which is filled in when the block ends."""
        history = History()
        with self._kubelets.recording() as (before, events):
            yield history
        history.replay(before, events)

    def freeze(self):
        """Stop everything except etcd and the API server."""
        self._kubelets.stop()
        self.plane.stop("kube-controller-manager", "kube-scheduler")

    def reset(self):
        """Empty the cluster, which is much quicker than starting a new one. CRDs and namespaces stay."""
        api, names = self.api, {NAMESPACE, ELSEWHERE, *self._used}
        namespaces = [obj["metadata"] for obj in api.list("Namespace") if obj["metadata"]["name"] in names]
        self._used = set()
        owners = [f"{resource}/" for resource in _OWNERS.split()]
        dependents = [f"{resource}/" for resource in _IN_ALL_NAMESPACES.split()]
        # The owners go first, or their controllers would replace the pods.
        self.plane.erase(owners)
        for kind in ("ClusterRole", "ClusterRoleBinding"):
            api.delete_all(kind, labels=_OPERAND_LABEL)
            api.delete_all(kind, labels="lab")
        self.plane.erase(
            dependents + [f"{resource}/{name}/" for resource in _IN_USED_NAMESPACES.split() for name in names]
        )
        for namespace in namespaces:
            # The API server has to free the addresses of Services.
            api.delete_all("Service", namespace["name"])
            if len(namespace["labels"]) > 1 or "annotations" in namespace:
                api.patch("Namespace", namespace["name"], {"metadata": {"labels": None, "annotations": None}})
        # A controller that has not yet seen its workload go can still create an object.
        eventually(lambda: not self.plane.erase(owners + dependents), "the controllers to create no more objects")


@contextmanager
def running_lab(plane_type=ControlPlane, **options):
    directory = Path(tempfile.mkdtemp(prefix="gpufleet-lab-"))
    plane = plane_type(directory, **options)
    kubelets = None
    try:
        plane.start()
        kubelets = Kubelets(plane.api(), plane.ca_file)
        kubelets.start()
        yield Lab(plane, kubelets)
    finally:
        if kubelets:
            kubelets.stop()
        plane.stop()
        shutil.rmtree(directory)
