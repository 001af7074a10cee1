"""Runs the modules' own code against the lab without starting Ansible, and looks at what they leave."""

import threading
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import yaml

from plugins.module_utils._ansible import argument_specs
from plugins.module_utils._ansible.entry import run_task
from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._engine import apply
from plugins.modules import (
    _operands,
    _operator,
    airgap_info,
    cluster_policy,
    compute_domain,
    driver_upgrade,
    fleet_info,
    gpu_cluster,
    gpu_node,
    nvidia_driver,
    service_account,
)

from ..lab.api import eventually

OPERAND = "gpufleet.nvidia/operand"
DRIVER = "nvidia-driver-daemonset"
PLUGIN = "nvidia-device-plugin-daemonset"
EXPORTER = "nvidia-dcgm-exporter"
OWNED_KINDS = (
    *("DaemonSet", "Deployment", "Service", "ServiceMonitor", "ConfigMap", "ServiceAccount", "Role", "RoleBinding"),
    *("ClusterRole", "ClusterRoleBinding", "RuntimeClass", "NodeFeatureRule"),
    *("DeviceClass", "ResourceClaimTemplate", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"),
)
# Leaves the validator and the exporter, for tests that are about something else than the operands.
FEW_OPERANDS = {
    **{section: {"enabled": False} for section in ("driver", "toolkit", "devicePlugin", "gfd", "migManager", "nfd")},
    "cdi": {"enabled": False},
}
# Leaves the driver, the device plugin and the validator.
SLIM = {section: {"enabled": False} for section in ("toolkit", "gfd", "migManager", "nfd", "dcgmExporter")}
# This leaves the driver and the validator. No node offers GPUs, so the scheduler places no GPU pod.
DRIVER_ONLY = {**SLIM, "devicePlugin": {"enabled": False}, "cdi": {"enabled": False}}


class Stack(NamedTuple):
    """For tests that hold for a ClusterPolicy and a GPUCluster alike."""

    module: str
    kind: str
    name: str
    # As FEW_OPERANDS.
    few: dict
    suffix: str
    validator: str

    @property
    def exporter(self):
        return EXPORTER + self.suffix


STACKS = [
    Stack("cluster_policy", "ClusterPolicy", "cluster-policy", FEW_OPERANDS, "", "nvidia-operator-validator"),
    Stack(
        "gpu_cluster",
        "GPUCluster",
        "gpu-cluster",
        {"nfd": {"enabled": False}, "draDriver": {"computeDomains": {"enabled": False}}},
        "-dra",
        "nvidia-dra-validator",
    ),
]


_ANSIBLES_OWN = {"changed", "failed", "msg", "diff", "warnings"}


@cache
def _documented_results(module):
    return set(yaml.safe_load(module.RETURN))


def reasons_of(result):
    return {condition["reason"] for condition in result["conditions"]}


def condition_of(result, reason, subject=None):
    """Return the result's only condition that has this reason and, if one is given, this subject."""
    matching = [
        condition
        for condition in result["conditions"]
        if condition["reason"] == reason and subject in (None, condition["subject"])
    ]
    assert len(matching) == 1, result["conditions"]
    return matching[0]


class Module:
    def __init__(self, name, lab):
        (self.module, self.options), self.name, self.lab = MODULES[name], name, lab
        self.progress = []

    def attempt(self, *, check=False, diff=False, **params):
        usual = {"kubeconfig": self.lab.kubeconfig, "wait_timeout": 90}
        params = {name: value for name, value in usual.items() if name in self.options["argument_spec"]} | params
        params = argument_specs.validate_arguments(self.options, params, self.module.__name__)
        result = run_task(self.module.load_task, params, TaskContext(check, diff, self.progress.append))
        assert self.name.startswith("_") or not result.keys() - _ANSIBLES_OWN - _documented_results(self.module)
        return result

    def __call__(self, **params):
        result = self.attempt(**params)
        assert not result.get("failed"), result["msg"]
        return result

    def fails(self, reason, **params):
        """Run a task that must fail with this reason, and return its result."""
        result = self.attempt(**params)
        assert result.get("failed"), result
        assert reason in reasons_of(result), result["conditions"]
        return result

    def until_reason(self, reason, **params):
        """Return the first result that has this reason. Pods take a moment to reach the state that a test set up."""

        def result_with_reason():
            result = self(**params)
            return result if reason in reasons_of(result) else None

        return eventually(result_with_reason, reason)

    def refusal(self, **params):
        result = self.attempt(**params)
        assert result.get("failed"), result
        return result["msg"]

    def until(self, text, **params):
        """The first result with `text` in a reason. Pods take a moment to reach the state that a test planted."""
        return eventually(lambda: (r := self(**params)) and any(text in one for one in r["reasons"]) and r, repr(text))


MODULES = {
    "cluster_policy": (cluster_policy, argument_specs.RESOURCE),
    "gpu_cluster": (gpu_cluster, argument_specs.GPU_CLUSTER),
    "compute_domain": (compute_domain, argument_specs.COMPUTE_DOMAIN),
    "nvidia_driver": (nvidia_driver, argument_specs.RESOURCE),
    "driver_upgrade": (driver_upgrade, argument_specs.DRIVER_UPGRADE),
    "airgap_info": (airgap_info, argument_specs.AIRGAP_INFO),
    "fleet_info": (fleet_info, argument_specs.FLEET_INFO),
    "gpu_node": (gpu_node, argument_specs.GPU_NODE),
    "service_account": (service_account, argument_specs.SERVICE_ACCOUNT),
    "_operands": (_operands, argument_specs.OPERANDS),
    "_operator": (_operator, argument_specs.OPERATOR),
}


class Killed(BaseException):
    pass


@contextmanager
def before_each_write(hook):
    """Calls `hook(step)` ahead of each write, one at a time. The write itself is real."""
    real, turn = apply.write, threading.Lock()

    def write(client, step):
        with turn:
            hook(step)
            return real(client, step)

    with patch.object(apply, "write", write):
        yield


def cut_short(run, writes):
    """Stops `run()` dead after so many writes. False if it needed no more than that."""
    left = [writes]

    def count(_step):
        left[0] -= 1
        if left[0] < 0:
            raise Killed

    try:
        with before_each_write(count):
            run()
    except Killed:
        return True
    return False


def ours(api):
    return {(kind, name) for kind in OWNED_KINDS for name in api.names(kind, labels=OPERAND)}


def changed(result, kind=None):
    return {(c["action"], c["kind"], c["name"]) for c in result["changes"] if kind in (None, c["kind"])}


def pod_spec(api, name, kind="DaemonSet"):
    return api.get(kind, name)["spec"]["template"]["spec"]


def env_of(api, name):
    return {variable["name"]: variable.get("value") for variable in pod_spec(api, name)["containers"][0]["env"]}


def node_labels(api, name):
    """Without the empty ones, which NVIDIA's driver manager writes for labels that are absent."""
    return {key: value for key, value in api.get("Node", name)["metadata"]["labels"].items() if value}


def cordoned(api):
    return {node["metadata"]["name"] for node in api.list("Node") if node["spec"].get("unschedulable")}


def drivers(api):
    """The tag of each node's driver image."""
    pods = api.list("Pod", labels="app.kubernetes.io/component=nvidia-driver")
    return {pod["spec"].get("nodeName"): pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods}


def replaced(before, after):
    """The workloads of the pods that are gone, each with how many."""
    names = [name.rpartition("-")[0] for name in before.keys() - after.keys()]
    return {name: names.count(name) for name in names}


def may(api, account, verb, resource, namespace="gpu-operator"):
    request = {
        "user": f"system:serviceaccount:gpu-operator:{account}",
        "resourceAttributes": {"verb": verb, "resource": resource, "namespace": namespace},
    }
    return api.create("SubjectAccessReview", "", spec=request)["status"]["allowed"]


def pods_by_node(api, app):
    """The UID of the pod on each node, without pods that are stopping."""
    pods = (pod for pod in api.list("Pod", labels=f"app={app}") if "deletionTimestamp" not in pod["metadata"])
    return {pod["spec"].get("nodeName"): pod["metadata"]["uid"] for pod in pods}


def jobs(api):
    """The users' pods that are on a node and not stopping."""
    pods = (pod for pod in api.list("Pod", "team-a") if "deletionTimestamp" not in pod["metadata"])
    return {f"team-a/{pod['metadata']['name']}" for pod in pods if pod["spec"].get("nodeName")}


def with_driver(version, **settings):
    """A slim spec whose upgrades are limited only by maxParallelUpgrades."""
    return {**SLIM, "driver": {"version": version, "upgradePolicy": {"maxUnavailable": "100%"}, **settings}}


def await_garbage_collector(api, kind):
    def references():
        objects = (obj for owned in OWNED_KINDS for obj in api.list(owned, labels=OPERAND))
        return {owner["kind"] for obj in objects for owner in obj["metadata"].get("ownerReferences", [])}

    # It can take the garbage collector half a minute to learn of a new CRD.
    eventually(lambda: kind not in references(), "the references to go", timeout=120)
    eventually(lambda: all("foregroundDeletion" not in obj["metadata"]["finalizers"] for obj in api.list(kind)))
