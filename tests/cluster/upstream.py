"""A cluster as the GPU Operator leaves it, rebuilt from the contract's facts, with its release in real Helm."""

import json
import re
from datetime import UTC, datetime

import yaml

from plugins.module_utils._operands.base.placement import Placement, pool_set_name

from ..lab.api import NAMESPACE, eventually
from ..lab.helm import Helm
from ..lab.machines import add_node
from ..shared import shared

RELEASE = "gpu-operator-1700000000"
NFD_WORKER = f"{RELEASE}-node-feature-discovery-worker"
TAINT = {"key": "pool", "operator": "Exists"}
VALUES = {"node-feature-discovery": {"worker": {"tolerations": [TAINT]}}, "operator": {"env": [{"value": "s3cr3t"}]}}
_POD_FIELDS = """nodeSelector tolerations affinity priorityClassName serviceAccountName resourceClaims securityContext
    shareProcessNamespace automountServiceAccountToken hostPID hostNetwork hostIPC runtimeClassName"""
_POOL_SET = re.compile(r"nvidia-gpu-driver-([a-z]+[\d.]+)-[b-z2-9]{6,10}\b")


def _container(facts):
    script = {"command": ["sh", "-c"], "args": ["true"]} if "script" in facts else {}
    mounts = [
        {"name": mount["volume"], "mountPath": at, "mountPropagation": mount.get("propagation")}
        | {name: mount[name] for name in ("readOnly", "subPath") if name in mount}
        for at, mount in facts["mounts"].items()
    ]
    env = [
        {"name": name, **(value if isinstance(value, dict) else {"value": value})}
        for name, value in facts["env"].items()
    ]
    plain = {
        name: facts[name] for name in ("name", "image", "command", "args", "securityContext", "ports") if name in facts
    }
    return {**plain, **script, "env": env, "volumeMounts": mounts}


def _workload(kind, facts):
    pod = {name: facts[name] for name in _POD_FIELDS.split() if name in facts}
    pod |= {group: list(map(_container, facts[group])) for group in ("initContainers", "containers")}
    pod["volumes"] = [{"name": name, **source} for name, source in facts["volumes"].items()]
    template = {"metadata": {"labels": facts["podLabels"]}, "spec": pod}
    strategy = {"updateStrategy" if kind == "DaemonSet" else "strategy": facts["updateStrategy"]}
    return {"spec": {"selector": facts["selector"], "template": template, **strategy}}


def _content(kind, facts):
    if kind in ("DaemonSet", "Deployment"):
        return _workload(kind, facts)
    if kind == "ConfigMap":
        return {"data": dict.fromkeys(facts["keys"], "theirs")}
    return (
        {"spec": {name: value for name, value in facts.items() if name != "annotations"}}
        if kind == "Service"
        else facts
    )


def _release_objects(resources):
    def running(kind, name, labels, selector, container, account="default"):
        pod = {"serviceAccountName": account, "containers": [{"name": container, "image": "theirs"}]}
        spec = {"selector": {"matchLabels": selector}, "template": {"metadata": {"labels": selector}, "spec": pod}}
        return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec}

    def of_nfd(kind, role):
        labels = {
            "app.kubernetes.io/name": "node-feature-discovery",
            "app.kubernetes.io/instance": RELEASE,
            "role": role,
        }
        return running(kind, f"{RELEASE}-node-feature-discovery-{role}", labels, labels, role, "node-feature-discovery")

    return [
        *resources,
        running(
            "Deployment", "gpu-operator", {"app.kubernetes.io/instance": RELEASE}, {"app": "gpu-operator"}, "operator"
        ),
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "node-feature-discovery"}},
        of_nfd("Deployment", "master"),
        of_nfd("DaemonSet", "worker"),
    ]


def _their_crds(api):
    for name in ("clusterpolicies", "nvidiadrivers", "gpuclusters"):
        crd = yaml.safe_load(shared(f"upstream/nvidia.com_{name}.yaml").read_text())
        if api.get(crd["kind"], crd["metadata"]["name"]):
            api.patch(crd["kind"], crd["metadata"]["name"], {"spec": crd["spec"]})
        else:
            api.add(crd, "helm")
        eventually(lambda crd=crd: "Established" in str(api.get(crd["kind"], crd["metadata"]["name"])["status"]))


def run_gpu_operator(lab, directory, variant, change=lambda _resource: None):
    """Returns its Helm. `change` may edit each custom resource first."""
    api, contract = lab.api, json.loads(shared(f"contract/{variant}.json").read_text())
    documents = list(filter(None, yaml.safe_load_all(shared(f"contract/{variant}.input.yaml").read_text())))
    for document in documents:
        change(document)
    _their_crds(api)
    lab.add_namespace(NAMESPACE)
    api.patch("Namespace", NAMESPACE, {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}})
    for name, node in contract["nodes"].items():
        given, nfd = node["given"], "feature.node.kubernetes.io/"
        system = {
            part: given[f"{nfd}system-os_release.{key}"]
            for part, key in (("os_id", "ID"), ("os_version", "VERSION_ID"))
        }
        add_node(api, name, labels=given | node["labels"], kernel=given[f"{nfd}kernel-version.full"], **system)
        api.patch("Node", name, {"metadata": {"annotations": node["annotations"]}})
    helm = Helm(lab, directory)
    helm.install(RELEASE, "gpu-operator", _release_objects(documents), VALUES)
    (policy,) = api.list("ClusterPolicy") + api.list("GPUCluster")
    api.patch(
        policy["kind"], f"{policy['metadata']['name']}/status", {"status": {"state": "ready", "namespace": NAMESPACE}}
    )
    for key, facts in sorted(contract["objects"].items(), key=lambda item: item[0].startswith(("Daemon", "Deploy"))):
        _add(api, policy, key, facts)
    lease = {
        "holderIdentity": "gpu-operator-x_1",
        "leaseDurationSeconds": 3600,
        "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
    }
    api.create("Lease", "53822513.nvidia.com", spec=lease)

    def is_ready():
        counts = [(one["status"].get("observedGeneration"), one["status"]) for one in api.list("DaemonSet")]
        return all(seen and status["numberReady"] == status["desiredNumberScheduled"] for seen, status in counts)

    eventually(is_ready, "their operands")
    return helm


def _add(api, policy, key, facts):
    kind, name = key.split("/")
    if (not facts and kind != "ServiceAccount") or kind == "ValidatingAdmissionPolicy" or key == "Service/gpu-operator":
        return
    pools = {one["metadata"]["name"]: one for one in api.list("NVIDIADriver")}
    chosen = facts.get("nodeSelector", {}).get("nvidia.com/gpu-operator.driver.owner")
    owner = next((one for pool, one in pools.items() if pool == chosen or f"-driver-{pool}-" in name), policy)
    reference = {
        "controller": True,
        "blockOwnerDeletion": True,
        **{part: owner[part] for part in ("apiVersion", "kind")},
    }
    reference |= {part: owner["metadata"][part] for part in ("name", "uid")}
    notes = {"nvidia.com/last-applied-hash": "1"} if kind == "DaemonSet" else {}
    obj = {
        "kind": kind,
        "metadata": {"name": name, "ownerReferences": [reference], "annotations": notes},
        **_content(kind, facts),
    }
    # A pool's DaemonSet is named after the UID of its resource.
    text = _POOL_SET.sub(lambda found: pool_set_name(Placement("", found[1]), "gpu", reference["uid"]), json.dumps(obj))
    api.add(json.loads(text), "gpu-operator")
