"""This module sets up a cluster as NVIDIA's GPU Operator leaves it, with its release in real Helm."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from ...lab.api import NAMESPACE, eventually
from ...lab.helm import Helm
from ...lab.machines import NFD, add_node

RELEASE = "gpu-operator-1700000000"
NFD_WORKER = f"{RELEASE}-node-feature-discovery-worker"
TAINT = {"key": "pool", "operator": "Exists"}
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


def run_gpu_operator(lab, directory, install):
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
    helm = Helm(lab, directory)
    helm.install(RELEASE, "gpu-operator", _release_objects(install.documents), VALUES)
    (policy,) = api.list("ClusterPolicy") + api.list("GPUCluster")
    status = {"state": "ready", "namespace": NAMESPACE}
    api.patch(policy["kind"], f"{policy['metadata']['name']}/status", {"status": status})
    pools = {pool["metadata"]["name"]: pool for pool in api.list("NVIDIADriver")}
    for owner, obj in install.operands(policy, pools):
        _add_owned(api, owner, obj)
    lease = {
        "holderIdentity": "gpu-operator-x_1",
        "leaseDurationSeconds": 3600,
        "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
    }
    api.create("Lease", "53822513.nvidia.com", spec=lease)
    eventually(lambda: all(_is_ready(daemon_set["status"]) for daemon_set in api.list("DaemonSet")), "its operands")
    return helm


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


def _add_owned(api, owner, obj):
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "controller": True,
        "blockOwnerDeletion": True,
    }
    reference |= {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    annotations = {"nvidia.com/last-applied-hash": "1"} if obj["kind"] == "DaemonSet" else {}
    metadata = {**obj["metadata"], "ownerReferences": [reference], "annotations": annotations}
    api.add({**obj, "metadata": metadata}, "gpu-operator")


def _release_objects(resources):
    def workload(kind, name, labels, selector, container, service_account="default"):
        pod = {"serviceAccountName": service_account, "containers": [{"name": container, "image": "theirs"}]}
        spec = {"selector": {"matchLabels": selector}, "template": {"metadata": {"labels": selector}, "spec": pod}}
        return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec}

    def nfd_workload(kind, role):
        labels = {
            "app.kubernetes.io/name": "node-feature-discovery",
            "app.kubernetes.io/instance": RELEASE,
            "role": role,
        }
        return workload(
            kind, f"{RELEASE}-node-feature-discovery-{role}", labels, labels, role, "node-feature-discovery"
        )

    return [
        *resources,
        workload(
            "Deployment", "gpu-operator", {"app.kubernetes.io/instance": RELEASE}, {"app": "gpu-operator"}, "operator"
        ),
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "node-feature-discovery"}},
        nfd_workload("Deployment", "master"),
        nfd_workload("DaemonSet", "worker"),
    ]
