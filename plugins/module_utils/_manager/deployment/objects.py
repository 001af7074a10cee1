"""This module builds the operator's Deployment, ServiceAccount, RBAC and metrics Service."""

from __future__ import annotations

import json
from dataclasses import dataclass

from ..._common.data import Json, merged
from ..._k8s.kinds import CLUSTER_ROLE, DEPLOYMENT, ROLE, SERVICE_ACCOUNT
from ..._k8s.names import OPERATOR_LABELS, OPERATOR_NAME
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from ..._operands.base.operand import Facts
from ..._operands.base.resources import SCRAPE_ANNOTATIONS, container_port, role_and_binding, service
from .rbac import cluster_rules, lease_rules, namespace_rules

DEFAULT_RESOURCES = {"requests": {"cpu": "100m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
SERVICE_PORT_NAME = "gpu-operator-metrics"
_PORT_NAME = "metrics"
# If a drain evicted the operator, the upgrade would stall until the operator had started on another node.
_SKIP_DRAIN_LABEL = {"nvidia.com/gpu-driver-upgrade-drain.skip": "true"}
_TOLERATED_TAINTS = ("node-role.kubernetes.io/control-plane", "nvidia.com/gpu")


@dataclass(frozen=True)
class OperatorSettings:
    """These are the operator role's settings for its Deployment. Unlike a spec, they are stored nowhere else."""

    image: str
    replicas: int
    resources: Json
    environment: dict[str, str]
    # This is merged over the default pod template.
    pod_template: Json
    # These are passed to the role inside the pod as variables with the prefix `operator_`.
    listen_address: str
    listen_port: int
    lease_namespace: str
    lease_duration: int
    quarantine: bool
    quarantine_limit: int | str


def operator_objects(pod: OperatorSettings, namespace: str) -> list[Manifest]:
    subjects = [{"kind": SERVICE_ACCOUNT.name, "name": OPERATOR_NAME, "namespace": namespace}]
    objects = [
        manifest(SERVICE_ACCOUNT, OPERATOR_NAME, namespace),
        *role_and_binding(CLUSTER_ROLE, OPERATOR_NAME, "", cluster_rules(namespace), subjects),
        *role_and_binding(ROLE, OPERATOR_NAME, namespace, namespace_rules(), subjects),
        *role_and_binding(ROLE, f"{OPERATOR_NAME}-lease", pod.lease_namespace, lease_rules(OPERATOR_NAME), subjects),
        service(OPERATOR_NAME, Facts(namespace), SERVICE_PORT_NAME, pod.listen_port, SCRAPE_ANNOTATIONS),
        _deployment(pod, namespace),
    ]
    return [obj.with_metadata(labels=OPERATOR_LABELS) for obj in objects]


def _deployment(pod: OperatorSettings, namespace: str) -> Manifest:
    same_node = {"labelSelector": {"matchLabels": {"app": OPERATOR_NAME}}, "topologyKey": "kubernetes.io/hostname"}
    pod_spec = {
        "serviceAccountName": OPERATOR_NAME,
        "priorityClassName": "system-cluster-critical",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "tolerations": [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in _TOLERATED_TAINTS],
        "affinity": {
            "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": same_node}]
            }
        },
        "containers": [_container(pod, namespace)],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    template = merged({"metadata": {"labels": _SKIP_DRAIN_LABEL}, "spec": pod_spec}, pod.pod_template)
    deployment_spec = {
        "replicas": pod.replicas,
        "selector": {"matchLabels": {"app": OPERATOR_NAME}},
        "template": merged(template, {"metadata": {"labels": OPERATOR_LABELS}}),
    }
    return manifest(DEPLOYMENT, OPERATOR_NAME, namespace, spec=deployment_spec)


def _container(pod: OperatorSettings, namespace: str) -> Json:
    extra_vars = {
        "operator_namespace": namespace,
        "operator_listen_address": pod.listen_address,
        "operator_listen_port": pod.listen_port,
        "operator_lease_namespace": pod.lease_namespace,
        "operator_lease_duration": pod.lease_duration,
    }
    if pod.quarantine:
        extra_vars |= {"operator_quarantine": True, "operator_quarantine_limit": pod.quarantine_limit}
    probe = {"httpGet": {"path": "/healthz", "port": _PORT_NAME}, "timeoutSeconds": 5}
    # Where NVIDIA's runtime is the default, a pod gets GPUs unless it opts out.
    environment = {"NVIDIA_VISIBLE_DEVICES": "void", **pod.environment}
    return {
        "name": "operator",
        "image": pod.image,
        "args": ["--extra-vars", json.dumps(extra_vars)],
        # Dollar signs are escaped, because the kubelet would expand $(NAME).
        "env": [{"name": name, "value": value.replace("$", "$$")} for name, value in environment.items()],
        "ports": container_port(_PORT_NAME, pod.listen_port),
        "resources": pod.resources,
        "startupProbe": {**probe, "periodSeconds": 2, "failureThreshold": 60},
        "readinessProbe": probe,
        "livenessProbe": probe,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
