"""This module sets up a cluster as NVIDIA's GPU Operator leaves it, with its release in real Helm."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from ...lab.api import NAMESPACE, eventually
from ...lab.binaries import HELMS
from ...lab.helm import Helm
from ...lab.lab import JOBS
from ...lab.machines import NFD, add_node

RELEASE = "gpu-operator-1700000000"
NFD_WORKER = f"{RELEASE}-node-feature-discovery-worker"
TAINT = {"key": "pool", "operator": "Exists"}
OLD_CONTROL_PLANE_TAINT = {"key": "node-role.kubernetes.io/master", "operator": "Equal", "effect": "NoSchedule"}
VALUES = {"node-feature-discovery": {"worker": {"tolerations": [TAINT]}}, "operator": {"env": [{"value": "s3cr3t"}]}}
POOL_LABEL = "nvidia.com/gpu-operator.driver.owner"


class Install(NamedTuple):
    """An Install describes one installation of the GPU Operator."""

    crds: list
    # The Helm release holds these custom resources and ConfigMaps.
    documents: list
    # This maps each node's name to its labels and annotations.
    nodes: dict
    # This takes the stored policy and the stored NVIDIADrivers by name, and yields each object with its owner.
    operands: Callable
    # Replacing a CRD that an earlier test left in the lab costs the API server seconds.
    replaces_crds: bool = True
    # These are the chart's default values.
    defaults: dict | None = None
    nfd_version: str = "v0.19.0"


def run_gpu_operator(lab, directory, install, helm_packages=HELMS[0]):
    """Create everything that `install` describes, wait until its pods are ready, and return its Helm."""
    api = lab.api
    for crd in install.crds:
        if install.replaces_crds or not api.get("CustomResourceDefinition", crd["metadata"]["name"]):
            _install_crd(api, crd)
    lab.add_namespace(NAMESPACE)
    api.patch("Namespace", NAMESPACE, {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}})
    for name, metadata in install.nodes.items():
        labels = metadata["labels"]
        os_id, os_version = labels[f"{NFD}system-os_release.ID"], labels[f"{NFD}system-os_release.VERSION_ID"]
        add_node(
            api, name, labels=labels, kernel=labels[f"{NFD}kernel-version.full"], os_id=os_id, os_version=os_version
        )
        api.patch("Node", name, {"metadata": {"annotations": metadata["annotations"]}})
    helm = Helm(lab, directory, helm_packages)
    helm.install(RELEASE, "gpu-operator", _release_objects(install), VALUES, install.defaults)
    (policy,) = api.list("ClusterPolicy") + api.list("GPUCluster")
    status = {"state": "ready", "namespace": NAMESPACE}
    api.patch(policy["kind"], f"{policy['metadata']['name']}/status", {"status": status})
    pools = {pool["metadata"]["name"]: pool for pool in api.list("NVIDIADriver")}
    for owner, obj in install.operands(policy, pools):
        api.add(_owned(owner, obj), "gpu-operator")
    lease = {
        "holderIdentity": "gpu-operator-x_1",
        "leaseDurationSeconds": 3600,
        "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
    }
    api.create("Lease", "53822513.nvidia.com", spec=lease)
    eventually(lambda: all(_is_ready(daemon_set["status"]) for daemon_set in api.list("DaemonSet")), "its operands")
    return helm


def driver_and_job_pods(api):
    pods = api.list("Pod", labels="app.kubernetes.io/component=nvidia-driver") + api.list("Pod", JOBS)
    return {pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def rewrite_daemon_sets(api, install):
    """Do what the returning GPU Operator does first: replace each of its DaemonSets with the one that it builds."""
    (policy,) = api.list("ClusterPolicy")
    pools = {pool["metadata"]["name"]: pool for pool in api.list("NVIDIADriver")}
    for owner, obj in install.operands(policy, pools):
        if obj["kind"] == "DaemonSet":
            path = f"{api.path('DaemonSet', obj['metadata']['name'])}?fieldManager=gpu-operator"
            api.request("PUT", path, {"apiVersion": "apps/v1", **_owned(owner, obj)})


def nodes_that_it_would_drain(api):
    """Return the nodes that the GPU Operator drains if autoUpgrade is on.

    Its upgrade controller compares each driver pod's hash with that of the DaemonSet's newest revision.
    """
    drivers = "app.kubernetes.io/component=nvidia-driver"

    def is_observed(daemon_set):
        return daemon_set["status"]["observedGeneration"] == daemon_set["metadata"]["generation"]

    eventually(lambda: all(map(is_observed, api.list("DaemonSet"))), "the DaemonSets' revisions")
    newest = {}
    for revision in sorted(api.list("ControllerRevision", labels=drivers), key=lambda revision: revision["revision"]):
        newest[revision["metadata"]["labels"]["app"]] = revision["metadata"]["labels"]["controller-revision-hash"]
    pods = {pod["spec"]["nodeName"]: pod["metadata"]["labels"] for pod in api.list("Pod", labels=drivers)}
    return {node for node, labels in pods.items() if labels["controller-revision-hash"] != newest[labels["app"]]}


def pool_daemon_set_name(pool, os_tag):
    """Return the name of a pool's DaemonSet, which ends in the FNV-1a hash of the pool's UID, spelled in letters."""
    number = 0x811C9DC5
    for byte in pool["metadata"]["uid"].encode():
        number = (number ^ byte) * 0x01000193 % 2**32
    letters = "bcdfghjklmnpqrstvwxz2456789"
    return f"nvidia-gpu-driver-{os_tag}-" + "".join(letters[ord(digit) % len(letters)] for digit in str(number))


def _is_ready(status):
    return status.get("observedGeneration") and status["numberReady"] == status["desiredNumberScheduled"]


def _install_crd(api, crd):
    kind, name = "CustomResourceDefinition", crd["metadata"]["name"]
    if api.get(kind, name):
        api.patch(kind, name, {"spec": crd["spec"]})
    else:
        api.add({**crd, "kind": kind}, "helm")
    eventually(lambda: "Established" in str(api.get(kind, name)["status"]), f"the CRD {name}")


def _owned(owner, obj):
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "controller": True,
        "blockOwnerDeletion": True,
    }
    reference |= {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    annotations = {"nvidia.com/last-applied-hash": "1"} if obj["kind"] == "DaemonSet" else {}
    metadata = {**obj["metadata"], "ownerReferences": [reference], "annotations": annotations}
    return {**obj, "metadata": metadata}


def _release_objects(install):
    def workload(kind, name, labels, selector, pod):
        spec = {"selector": {"matchLabels": selector}, "template": {"metadata": {"labels": selector}, "spec": pod}}
        return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec}

    def nfd_workload(kind, role, tolerations):
        labels = {
            "app.kubernetes.io/name": "node-feature-discovery",
            "app.kubernetes.io/instance": RELEASE,
            "role": role,
        }
        # Up to v0.17, NFD answers its probes over gRPC.
        probe = {"grpc": {"port": 8082}} if install.nfd_version < "v0.18" else {"httpGet": {"port": 8080}}
        image = f"registry.k8s.io/nfd/node-feature-discovery:{install.nfd_version}"
        pod = {
            "serviceAccountName": "node-feature-discovery",
            "tolerations": tolerations,
            "containers": [{"name": role, "image": image, "livenessProbe": probe}],
        }
        return workload(kind, f"{RELEASE}-node-feature-discovery-{role}", labels, labels, pod)

    operator_pod = {"containers": [{"name": "operator", "image": "theirs"}]}
    operator = workload(
        "Deployment", "gpu-operator", {"app.kubernetes.io/instance": RELEASE}, {"app": "gpu-operator"}, operator_pod
    )
    return [
        *install.documents,
        {**operator, "spec": {**operator["spec"], "replicas": 1}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "node-feature-discovery"}},
        nfd_workload("Deployment", "master", [OLD_CONTROL_PLANE_TAINT]),
        nfd_workload("DaemonSet", "worker", [TAINT]),
    ]
