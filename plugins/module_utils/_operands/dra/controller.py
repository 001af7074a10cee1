"""NVIDIA's ComputeDomain controller, which starts a DaemonSet of daemons for each domain."""

from __future__ import annotations

from dataclasses import replace

from ..._api.compute_domain import compute_domain_crds
from ..._api.gpu_cluster import GpuClusterSpec
from ..._common.data import Json, compact, merged
from ..._k8s.kinds import CLAIM_TEMPLATE, DEPLOYMENT
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from ..base.containers import COMPONENT, POD_NAME, Container, env_of, pod_parts
from ..base.daemon_set import tuned
from ..base.operand import Facts, Operand, WantedServiceAccount
from ..base.resources import READ, rbac_objects, rule
from .common import DOMAINS, PART_OF, common_env

CONTROLLER, CONTROLLER_NAME = "dra-controller", "nvidia-dra-driver-controller"
CONTROLLER_PROGRAM = "compute-domain-controller"
CONTROLLER_RULES = [
    rule("apps", "daemonsets", f"{READ} create update patch delete"),
    rule(DOMAINS, "computedomaincliques", f"{READ} update"),
]
_CLUSTER_RULES = [
    rule(DOMAINS, "computedomains", f"{READ} update"),
    rule(DOMAINS, "computedomains/status", "update"),
    rule(CLAIM_TEMPLATE.group, CLAIM_TEMPLATE.plural, f"{READ} create update delete"),
    rule("coordination.k8s.io", "leases", "get create update"),
    rule("", "nodes", f"{READ} update"),
    rule("", "pods", READ),
]
_NAMESPACES = "ADDITIONAL_NAMESPACES"
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_TOLERATIONS = [
    {"key": _CONTROL_PLANE, "operator": "Exists", "effect": "NoSchedule"},
    {"key": "node-role.kubernetes.io/master", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "CriticalAddonsOnly", "operator": "Exists"},
]


def named_namespaces(spec: GpuClusterSpec) -> list[str]:
    """Users of the GPU Operator name them in the controller's own variable."""
    domains = spec.dra_driver.compute_domains
    by_hand = env_of(domains.controller.env).get(_NAMESPACES, "").split(",")
    return [*domains.additional_namespaces, *filter(None, map(str.strip, by_hand))]


def controller(spec: GpuClusterSpec, facts: Facts) -> Operand:
    domains = spec.dra_driver.compute_domains
    elsewhere = (replace(facts, namespace=name) for name in facts.daemon_namespaces)
    return Operand(
        CONTROLLER,
        [
            *compute_domain_crds(),
            *rbac_objects(CONTROLLER_NAME, facts, local=CONTROLLER_RULES, cluster=_CLUSTER_RULES),
            *(obj for there in elsewhere for obj in rbac_objects(CONTROLLER_NAME, there, local=CONTROLLER_RULES)),
            _deployment(spec, facts),
        ],
        [
            WantedServiceAccount.chosen(
                "draDriver.computeDomains.controller", domains.controller.service_account, CONTROLLER_NAME
            )
        ],
        enabled=domains.enabled,
    )


def _deployment(spec: GpuClusterSpec, facts: Facts) -> Manifest:
    shared, selector = spec.daemonsets, {"matchLabels": {"app": CONTROLLER_NAME}}
    labels = {**shared.labels, **PART_OF, COMPONENT: CONTROLLER_NAME, "app": CONTROLLER_NAME}
    on_control_plane = {"matchExpressions": [{"key": _CONTROL_PLANE, "operator": "Exists"}]}
    apart = {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}
    pod = compact(
        priorityClassName=shared.priority_class_name,
        tolerations=[*_TOLERATIONS, *(one.dump() for one in shared.tolerations)],
        affinity={
            "nodeAffinity": _preferring(preference=on_control_plane),
            "podAntiAffinity": _preferring(podAffinityTerm=apart),
        },
        **pod_parts([], [_container(spec, facts)]),
    )
    template = {"metadata": compact(labels=labels, annotations=shared.annotations), "spec": pod}
    content = {
        "replicas": 1,
        "selector": selector,
        "template": merged(
            tuned(template, spec.dra_driver.compute_domains.controller),
            {"metadata": {"labels": selector["matchLabels"]}},
        ),
    }
    return manifest(
        DEPLOYMENT, CONTROLLER_NAME, facts.namespace, labels=labels, annotations=shared.annotations, spec=content
    )


def _preferring(**term: Json) -> Json:
    return {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, **term}]}


def _container(spec: GpuClusterSpec, facts: Facts) -> Container:
    driver, part = spec.dra_driver, spec.dra_driver.compute_domains.controller
    election = {
        "ENABLED": "false",
        "LEASE_LOCK_NAME": CONTROLLER_NAME,
        "LEASE_LOCK_NAMESPACE": facts.namespace,
        "LEASE_DURATION": "15s",
        "RENEW_DEADLINE": "10s",
        "RETRY_PERIOD": "2s",
    }
    env = {
        **common_env(driver, 8080),
        "PPROF_PATH": "",
        "LOG_VERBOSITY_CD_DAEMON": "4",
        "POD_NAME": POD_NAME,
        "IMAGE_NAME": driver.reference,
        "CD_DAEMON_IMAGE_PULL_SECRET_NAMES": ",".join(driver.image_pull_secrets) or None,
        **{f"LEADER_ELECTION_{name}": value for name, value in election.items()},
        **env_of(part.env),
        _NAMESPACES: ",".join(facts.daemon_namespaces) or None,
    }
    command = [CONTROLLER_PROGRAM, "-v", "$(LOG_VERBOSITY)"]
    return Container("compute-domain", driver, command, env=env, resources=part.resources, security={})
