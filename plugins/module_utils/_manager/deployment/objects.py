"""The operator's own Deployment, with its account, its rights and the Service for its metrics."""

from __future__ import annotations

import json

from ..._common.data import Json, merged
from ..._k8s.kinds import CLUSTER_ROLE, DEPLOYMENT, ROLE, SERVICE_ACCOUNT
from ..._k8s.names import EVENTS_NAMESPACE, OPERATOR_LABELS, OPERATOR_NAME
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from ..._operands.base.operand import Facts
from ..._operands.base.resources import SCRAPE, container_port, granted, service
from .rbac import cluster_rules, event_rules, lease_rules, namespace_rules
from .settings import OperatorPod

RESOURCES = {"requests": {"cpu": "100m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
_PORT = "metrics"
# A drain that evicted the operator would wait for it to come up somewhere else.
_SPARED = {"nvidia.com/gpu-driver-upgrade-drain.skip": "true"}
_TOLERATED = ("node-role.kubernetes.io/control-plane", "nvidia.com/gpu")


def operator_objects(pod: OperatorPod, namespace: str) -> list[Manifest]:
    us = [{"kind": SERVICE_ACCOUNT.name, "name": OPERATOR_NAME, "namespace": namespace}]
    objects = [
        manifest(SERVICE_ACCOUNT, OPERATOR_NAME, namespace),
        *granted(CLUSTER_ROLE, OPERATOR_NAME, "", cluster_rules(namespace), us),
        *granted(ROLE, OPERATOR_NAME, namespace, namespace_rules(), us),
        *granted(ROLE, f"{OPERATOR_NAME}-lease", pod.lease_namespace, lease_rules(OPERATOR_NAME), us),
        *granted(ROLE, f"{OPERATOR_NAME}-events", EVENTS_NAMESPACE, event_rules(), us),
        service(OPERATOR_NAME, Facts(namespace), "gpu-operator-metrics", pod.listen_port, SCRAPE),
        _deployment(pod, namespace),
    ]
    return [obj.with_metadata(labels=OPERATOR_LABELS) for obj in objects]


def _deployment(pod: OperatorPod, namespace: str) -> Manifest:
    apart = {"labelSelector": {"matchLabels": {"app": OPERATOR_NAME}}, "topologyKey": "kubernetes.io/hostname"}
    spec = {
        "serviceAccountName": OPERATOR_NAME,
        "priorityClassName": "system-cluster-critical",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "tolerations": [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in _TOLERATED],
        "affinity": {
            "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": apart}]
            }
        },
        "containers": [_container(pod, namespace)],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    template = merged({"metadata": {"labels": _SPARED}, "spec": spec}, pod.pod_template)
    content = {
        "replicas": pod.replicas,
        "selector": {"matchLabels": {"app": OPERATOR_NAME}},
        "template": merged(template, {"metadata": {"labels": OPERATOR_LABELS}}),
    }
    return manifest(DEPLOYMENT, OPERATOR_NAME, namespace, spec=content)


def _container(pod: OperatorPod, namespace: str) -> Json:
    variables = {
        "operator_namespace": namespace,
        "operator_listen_address": pod.listen_address,
        "operator_listen_port": pod.listen_port,
        "operator_lease_namespace": pod.lease_namespace,
        "operator_lease_duration": pod.lease_duration,
    }
    probe = {"httpGet": {"path": "/healthz", "port": _PORT}, "timeoutSeconds": 5}
    # Where NVIDIA's runtime is the default one, no pod is without GPUs unless it says so.
    environment = {"NVIDIA_VISIBLE_DEVICES": "void", **pod.environment}
    return {
        "name": "operator",
        "image": pod.image,
        "args": ["--extra-vars", json.dumps(variables)],
        # The kubelet would expand $(NAME).
        "env": [{"name": name, "value": value.replace("$", "$$")} for name, value in environment.items()],
        "ports": container_port(_PORT, pod.listen_port),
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
