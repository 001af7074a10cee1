"""This module runs the modules' tasks against the lab without Ansible, and reads the objects that they leave."""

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
    _support_bundle,
    airgap_info,
    cluster_policy,
    compute_domain,
    driver_upgrade,
    fleet_info,
    gpu_cluster,
    gpu_node,
    nvidia_driver,
    rollout_info,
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
# This leaves the validator and the exporter, for tests that are not about the operands.
FEW_OPERANDS = {
    **{section: {"enabled": False} for section in ("driver", "toolkit", "devicePlugin", "gfd", "migManager", "nfd")},
    "cdi": {"enabled": False},
}
# This leaves the driver, the device plugin and the validator.
SLIM = {section: {"enabled": False} for section in ("toolkit", "gfd", "migManager", "nfd", "dcgmExporter")}
# This leaves the driver and the validator. No node offers GPUs, so the scheduler places no GPU pod.
DRIVER_ONLY = {**SLIM, "devicePlugin": {"enabled": False}, "cdi": {"enabled": False}}


class Stack(NamedTuple):
    """A stack holds what differs between a ClusterPolicy and a GPUCluster, so that one test can cover both."""

    module: str
    kind: str
    name: str
    # This is a minimal spec, like FEW_OPERANDS.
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


_ANSIBLE_RESULT_KEYS = {"changed", "failed", "msg", "diff", "warnings"}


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
    """Calling an instance runs the module's task, which must succeed, and returns the result."""

    def __init__(self, name, lab):
        (self.module, self.options), self.name, self.lab = MODULES[name], name, lab
        self.progress = []

    def attempt(self, *, check=False, diff=False, **params):
        """Run the task and return its result, whether or not it fails."""
        defaults = {"kubeconfig": self.lab.kubeconfig, "wait_timeout": 90}
        params = {name: value for name, value in defaults.items() if name in self.options["argument_spec"]} | params
        params = argument_specs.validate_arguments(self.options, params, self.module.__name__)
        context = TaskContext(check, diff, self.progress.append, is_verbose=True)
        result = run_task(self.module.load_task, params, context)
        assert self.name.startswith("_") or not result.keys() - _ANSIBLE_RESULT_KEYS - _documented_results(self.module)
        # The doctor's subjects are links, which can have the name of the operand that the message opens with.
        if self.name != "fleet_info":
            for condition in result.get("conditions", []):
                subject = condition["subject"]
                assert not (subject and condition["message"].startswith((f"{subject} ", f"{subject}:"))), condition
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


MODULES = {
    "cluster_policy": (cluster_policy, argument_specs.RESOURCE_ARGS),
    "gpu_cluster": (gpu_cluster, argument_specs.GPU_CLUSTER_ARGS),
    "compute_domain": (compute_domain, argument_specs.COMPUTE_DOMAIN_ARGS),
    "nvidia_driver": (nvidia_driver, argument_specs.RESOURCE_ARGS),
    "driver_upgrade": (driver_upgrade, argument_specs.DRIVER_UPGRADE_ARGS),
    "airgap_info": (airgap_info, argument_specs.AIRGAP_INFO_ARGS),
    "fleet_info": (fleet_info, argument_specs.FLEET_INFO_ARGS),
    "gpu_node": (gpu_node, argument_specs.GPU_NODE_ARGS),
    "rollout_info": (rollout_info, argument_specs.ROLLOUT_INFO_ARGS),
    "service_account": (service_account, argument_specs.SERVICE_ACCOUNT_ARGS),
    "_operands": (_operands, argument_specs.OPERANDS_ARGS),
    "_operator": (_operator, argument_specs.OPERATOR_ARGS),
    "_support_bundle": (_support_bundle, argument_specs.SUPPORT_BUNDLE_ARGS),
}


class Killed(BaseException):
    """Raising this simulates the death of the process, because no handler in the product catches it."""


@contextmanager
def before_each_write(hook):
    """Call `hook(step)` before each write, and let only one write run at a time."""
    real_write, lock = apply.write, threading.Lock()

    def write(client, step):
        with lock:
            hook(step)
            return real_write(client, step)

    with patch.object(apply, "write", write):
        yield


def cut_short(run, writes):
    """Kill `run()` after this number of writes. Return False if it finished without needing more."""
    remaining = writes

    def count(_step):
        nonlocal remaining
        remaining -= 1
        if remaining < 0:
            raise Killed

    try:
        with before_each_write(count):
            run()
    except Killed:
        return True
    return False


def ours(api):
    """Return the kind and name of each object that has the collection's operand label."""
    return {(kind, name) for kind in OWNED_KINDS for name in api.names(kind, labels=OPERAND)}


def changed(result, kind=None):
    changes = (change for change in result["changes"] if kind in (None, change["kind"]))
    return {(change["action"], change["kind"], change["name"]) for change in changes}


def pod_spec(api, name, kind="DaemonSet"):
    return api.get(kind, name)["spec"]["template"]["spec"]


def env_of(api, name):
    return {variable["name"]: variable.get("value") for variable in pod_spec(api, name)["containers"][0]["env"]}


def node_labels(api, name):
    """Return the node's labels, except the empty ones that NVIDIA's driver manager writes for absent labels."""
    return {key: value for key, value in api.get("Node", name)["metadata"]["labels"].items() if value}


def cordoned(api):
    return {node["metadata"]["name"] for node in api.list("Node") if node["spec"].get("unschedulable")}


def drivers(api):
    """Return the tag of each node's driver image."""
    pods = api.list("Pod", labels="app.kubernetes.io/component=nvidia-driver")
    return {pod["spec"].get("nodeName"): pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods}


def replaced(before, after):
    """Return the number of pods that are gone, for each workload."""
    names = [name.rpartition("-")[0] for name in before.keys() - after.keys()]
    return {name: names.count(name) for name in names}


def may(api, account, verb, resource, namespace="gpu-operator"):
    """Return True if RBAC lets the ServiceAccount in gpu-operator use this verb on the resource."""
    request = {
        "user": f"system:serviceaccount:gpu-operator:{account}",
        "resourceAttributes": {"verb": verb, "resource": resource, "namespace": namespace},
    }
    return api.create("SubjectAccessReview", "", spec=request)["status"]["allowed"]


def pods_by_node(api, app):
    """Return the UID of the app's pod on each node, except pods that are terminating."""
    pods = (pod for pod in api.list("Pod", labels=f"app={app}") if "deletionTimestamp" not in pod["metadata"])
    return {pod["spec"].get("nodeName"): pod["metadata"]["uid"] for pod in pods}


def jobs(api):
    """Return the names of the users' pods that are scheduled and not terminating."""
    pods = (pod for pod in api.list("Pod", "team-a") if "deletionTimestamp" not in pod["metadata"])
    return {f"team-a/{pod['metadata']['name']}" for pod in pods if pod["spec"].get("nodeName")}


def with_driver(version, **settings):
    """Return a slim spec whose upgrades are limited only by maxParallelUpgrades."""
    return {**SLIM, "driver": {"version": version, "upgradePolicy": {"maxUnavailable": "100%"}, **settings}}


def await_garbage_collector(api, kind):
    def references():
        objects = (obj for owned in OWNED_KINDS for obj in api.list(owned, labels=OPERAND))
        return {owner["kind"] for obj in objects for owner in obj["metadata"].get("ownerReferences", [])}

    # It can take the garbage collector half a minute to learn of a new CRD.
    eventually(lambda: kind not in references(), "the references to go", timeout=120)
    eventually(lambda: all("foregroundDeletion" not in obj["metadata"]["finalizers"] for obj in api.list(kind)))
