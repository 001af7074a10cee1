"""This module rebuilds an installation of the GPU Operator from a recording in ../shared."""

import json
import re
from functools import cache

import yaml

from ...shared import shared
from .gpu_operator import POOL_LABEL, Install, pool_daemon_set_name

VARIANTS = [
    *("defaults", "tuned", "driver-pools", "dra", "sandbox", "host-driver", "monitoring", "time-slicing"),
    *("no-cdi", "mig", "rdma", "k3s", "precompiled", "nri", "kata"),
]
_POD_FIELDS = """nodeSelector tolerations affinity priorityClassName serviceAccountName resourceClaims securityContext
    shareProcessNamespace automountServiceAccountToken hostPID hostNetwork hostIPC runtimeClassName"""
_POOL_DAEMON_SET = re.compile(r"nvidia-gpu-driver-([a-z]+[\d.]+)-[b-z2-9]{6,10}\b")


def recording(variant):
    return json.loads(shared(f"contract/{variant}.json").read_text())


@cache
def _upstream_crd(plural):
    return yaml.safe_load(shared(f"upstream/nvidia.com_{plural}.yaml").read_text())


def recorded_install(variant):
    contract = recording(variant)
    plurals = ("clusterpolicies", "nvidiadrivers", "gpuclusters")
    return Install(
        crds=list(map(_upstream_crd, plurals)),
        documents=list(filter(None, yaml.safe_load_all(shared(f"contract/{variant}.input.yaml").read_text()))),
        nodes={
            name: {"labels": node["given"] | node["labels"], "annotations": node["annotations"]}
            for name, node in contract["nodes"].items()
        },
        operands=lambda policy, pools: _operands(contract["objects"], policy, pools),
    )


def _operands(objects, policy, pools):
    # The workloads come last, because their pods need the other objects.
    for key, facts in sorted(objects.items(), key=lambda item: item[0].startswith(("Daemon", "Deploy"))):
        kind, name = key.split("/")
        if (
            (not facts and kind != "ServiceAccount")
            or kind == "ValidatingAdmissionPolicy"
            or key == "Service/gpu-operator"
        ):
            continue
        owner = policy
        for pool_name, pool in pools.items():
            if facts.get("nodeSelector", {}).get(POOL_LABEL) == pool_name or f"-driver-{pool_name}-" in name:
                owner = pool
                break
        text = json.dumps({"kind": kind, "metadata": {"name": name}, **_content(kind, facts)})
        # The recorded name of a pool's DaemonSet comes from another UID.
        text = _POOL_DAEMON_SET.sub(lambda match, owner=owner: pool_daemon_set_name(owner, match[1]), text)
        yield owner, json.loads(text)


def _container(facts):
    script = {"command": ["sh", "-c"], "args": ["true"]} if "script" in facts else {}
    mounts = [
        {"name": mount["volume"], "mountPath": mount_path, "mountPropagation": mount.get("propagation")}
        | {name: mount[name] for name in ("readOnly", "subPath") if name in mount}
        for mount_path, mount in facts["mounts"].items()
    ]
    env = [
        {"name": name, **(value if isinstance(value, dict) else {"value": value})}
        for name, value in facts["env"].items()
    ]
    copied = {
        name: facts[name] for name in ("name", "image", "command", "args", "securityContext", "ports") if name in facts
    }
    return {**copied, **script, "env": env, "volumeMounts": mounts}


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
    if kind == "Service":
        return {"spec": {name: value for name, value in facts.items() if name != "annotations"}}
    return facts
