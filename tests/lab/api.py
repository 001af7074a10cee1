"""This module is the lab's Kubernetes client. It shares no code with the product, so the two cannot share a bug."""

import copy
import json
import re
import time
from contextlib import contextmanager
from urllib.parse import urlencode

import urllib3

NAMESPACE = "gpu-operator"

_GROUPS = {
    "api/v1": "ConfigMap Event *Namespace *Node Pod ResourceQuota Secret Service ServiceAccount",
    "apis/apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet",
    "apis/batch/v1": "Job CronJob",
    "apis/jobset.x-k8s.io/v1alpha2": "JobSet",
    "apis/rbac.authorization.k8s.io/v1": "*ClusterRole *ClusterRoleBinding Role RoleBinding",
    "apis/authorization.k8s.io/v1": "*SubjectAccessReview",
    "apis/apiextensions.k8s.io/v1": "*CustomResourceDefinition",
    "apis/scheduling.k8s.io/v1": "*PriorityClass",
    "apis/node.k8s.io/v1": "*RuntimeClass",
    "apis/policy/v1": "PodDisruptionBudget",
    "apis/coordination.k8s.io/v1": "Lease",
    "apis/resource.k8s.io/v1": "*DeviceClass ResourceClaim ResourceClaimTemplate *ResourceSlice",
    "apis/resource.nvidia.com/v1beta1": "ComputeDomain",
    "apis/admissionregistration.k8s.io/v1": (
        "*MutatingWebhookConfiguration *ValidatingAdmissionPolicy *ValidatingAdmissionPolicyBinding"
    ),
    "apis/config.openshift.io/v1": "*ClusterVersion *Proxy",
    "apis/image.openshift.io/v1": "ImageStream",
    "apis/security.openshift.io/v1": "*SecurityContextConstraints",
    "apis/helm.toolkit.fluxcd.io/v2": "HelmRelease",
    "apis/argoproj.io/v1alpha1": "Application",
    "apis/nvidia.com/v1": "*ClusterPolicy",
    "apis/nvidia.com/v1alpha1": "*GPUCluster *NVIDIADriver",
    "apis/gpufleet.nvidia/v1alpha1": "*GPURollout",
    "apis/monitoring.coreos.com/v1": "PrometheusRule ServiceMonitor",
    "apis/nfd.k8s-sigs.io/v1alpha1": "*NodeFeatureRule",
}
# A star marks a kind that has no namespace.
_KINDS = {kind.lstrip("*"): (group, kind[0] != "*") for group, kinds in _GROUPS.items() for kind in kinds.split()}


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def eventually(condition, what="the condition", timeout=60):
    """Return the first true value of `condition()`. The timeout only keeps a failure from hanging."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        if waited > timeout:
            raise AssertionError(f"gave up waiting for {what}")
        # The pause grows, so that a long wait leaves the CPU to whatever it waits for.
        time.sleep(min(0.03 + waited / 5, 0.5))
    return value


def _plural(kind):
    name = re.sub("y$", "ie", kind.lower())
    if name.endswith("ss"):
        return f"{name}es"
    return name if name.endswith("s") else f"{name}s"


def _type(kind):
    return {"apiVersion": _KINDS[kind][0].partition("/")[2], "kind": kind}


class Api:
    def __init__(self, host, token, ca_file):
        self.host = host
        self.headers = {"Authorization": f"Bearer {token}"}
        self.pool = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=8, retries=False, timeout=60)

    def as_account(self, namespace, name):
        impersonator = copy.copy(self)
        impersonator.headers = {**self.headers, "Impersonate-User": f"system:serviceaccount:{namespace}:{name}"}
        return impersonator

    def token_of(self, account, namespace=NAMESPACE, **spec):
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}
        reply = self.request("POST", self.path("ServiceAccount", f"{account}/token", namespace), request)
        return reply["status"]["token"]

    def request(self, method, path, body=None, content_type="application/json"):
        # The JSON is compact, as Go writes it, because the server compares a claim's opaque parameters byte for byte.
        data = None if body is None else json.dumps(body, separators=(",", ":"))
        headers = {**self.headers, "Content-Type": content_type}
        response = self.pool.request(method, self.host + path, body=data, headers=headers)
        reply = json.loads(response.data) if response.data.startswith(b"{") else {"message": response.data}
        if response.status >= 300:
            raise Refused(response.status, reply.get("message"))
        return reply

    def path(self, kind, name="", namespace=NAMESPACE):
        group, namespaced = _KINDS[kind]
        scope = f"namespaces/{namespace}/" if namespaced and namespace else ""
        return f"/{group}/{scope}{_plural(kind)}/{name}".rstrip("/")

    def unless_missing(self, method, path, body=None):
        try:
            return self.request(method, path, body)
        except Refused as error:
            if error.status != 404:
                raise
            return None

    def get(self, kind, name, namespace=NAMESPACE):
        return self.unless_missing("GET", self.path(kind, name, namespace))

    def list(self, kind, namespace=NAMESPACE, labels=""):
        reply = self.unless_missing("GET", f"{self.path(kind, '', namespace)}?{urlencode({'labelSelector': labels})}")
        return [{**item, **_type(kind)} for item in (reply or {}).get("items", [])]

    def names(self, kind, namespace=NAMESPACE, labels=""):
        return {item["metadata"]["name"] for item in self.list(kind, namespace, labels)}

    def create(self, kind, name, namespace=NAMESPACE, metadata=None, **content):
        body = {**_type(kind), "metadata": {"name": name, **(metadata or {})}, **content}
        return self.request("POST", self.path(kind, "", namespace), body)

    def try_pod(self, namespace="default", **container):
        """Create a pod in a dry run. Return the pod as admission would store it, or the refusal."""
        spec = {"containers": [{"name": "main", "image": "trial", **container}]}
        pod = {**_type("Pod"), "metadata": {"name": "trial"}, "spec": spec}
        try:
            return self.request("POST", f"{self.path('Pod', '', namespace)}?dryRun=All", pod)
        except Refused as refusal:
            return refusal

    def add(self, obj, manager):
        path = self.path(obj["kind"], "", obj["metadata"].get("namespace", NAMESPACE))
        return self.request("POST", f"{path}?fieldManager={manager}", {**_type(obj["kind"]), **obj})

    @contextmanager
    def stand_ins(self, *kinds):
        """Install CRDs that accept any content while the block runs, for the kinds of products that the lab lacks."""
        names = []
        for kind in kinds:
            group, version = _type(kind)["apiVersion"].split("/")
            schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
            spec = {
                "group": group,
                "names": {"kind": kind, "plural": _plural(kind)},
                "scope": "Namespaced" if _KINDS[kind][1] else "Cluster",
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            }
            names.append(
                self.create("CustomResourceDefinition", f"{_plural(kind)}.{group}", spec=spec)["metadata"]["name"]
            )
        eventually(lambda: all(self.unless_missing("GET", self.path(kind)) for kind in kinds), "the stand-in CRDs")
        try:
            yield
        finally:
            for name in names:
                self.delete("CustomResourceDefinition", name)
            eventually(lambda: not self.names("CustomResourceDefinition") & set(names), "the stand-in CRDs to go")

    def patch(self, kind, name, patch, namespace=NAMESPACE, strategic=False):
        content_type = f"application/{'strategic-' if strategic else ''}merge-patch+json"
        return self.request("PATCH", self.path(kind, name, namespace), patch, content_type)

    def update(self, obj, part=""):
        metadata = obj["metadata"]
        return self.request("PUT", self.path(obj["kind"], f"{metadata['name']}/{part}", metadata.get("namespace")), obj)

    def label(self, node, labels):
        return self.patch("Node", node, {"metadata": {"labels": labels}})

    def delete(self, kind, name, namespace=NAMESPACE, **options):
        return self.unless_missing("DELETE", self.path(kind, name, namespace), options or None)

    def delete_all(self, kind, namespace=NAMESPACE, labels=""):
        path = f"{self.path(kind, '', namespace)}?{urlencode({'labelSelector': labels})}"
        self.unless_missing("DELETE", path, {"gracePeriodSeconds": 0})

    def watch(self, kind, version):
        """Yield the events of all namespaces, for as long as the server keeps the stream open."""
        url = f"{self.host}{self.path(kind, '', '')}?watch=true&resourceVersion={version}"
        response = self.pool.request("GET", url, headers=self.headers, preload_content=False, timeout=None)
        rest = b""
        for chunk in response.read_chunked():
            *lines, rest = (rest + chunk).split(b"\n")
            yield from map(json.loads, lines)
