"""This module builds NVIDIA's ComputeDomain controller, which starts a DaemonSet for each ComputeDomain."""

from __future__ import annotations

from ..._api.compute_domain import compute_domain_crds
from ..._api.gpu_cluster import GpuClusterSpec
from ..._common.data import Json, compact
from ..._k8s.kinds import CLAIM_TEMPLATE, DEPLOYMENT, ROLE
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from ..base.containers import COMPONENT_LABEL, POD_NAME, Container, env_of, render_containers
from ..base.daemon_set import with_pod_settings
from ..base.operand import Facts, Operand, WantedServiceAccount
from ..base.resources import READ, rbac_objects, role_and_binding, rule
from .common import APP_NAME_LABEL, COMPUTE_DOMAIN_GROUP, CONTROLLER, common_env

CONTROLLER_NAME = "nvidia-dra-driver-controller"
CONTROLLER_PROGRAM = "compute-domain-controller"
CONTROLLER_RULES = [
    rule("apps", "daemonsets", f"{READ} create update patch delete"),
    rule(COMPUTE_DOMAIN_GROUP, "computedomaincliques", f"{READ} update"),
]
_CLUSTER_RULES = [
    rule(COMPUTE_DOMAIN_GROUP, "computedomains", f"{READ} update"),
    rule(COMPUTE_DOMAIN_GROUP, "computedomains/status", "update"),
    rule(CLAIM_TEMPLATE.group, CLAIM_TEMPLATE.plural, f"{READ} create update delete"),
    rule("coordination.k8s.io", "leases", "get create update"),
    rule("", "nodes", f"{READ} update"),
    rule("", "pods", READ),
]
_NAMESPACES_ENV = "ADDITIONAL_NAMESPACES"
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_TOLERATIONS = [
    {"key": _CONTROL_PLANE, "operator": "Exists", "effect": "NoSchedule"},
    {"key": "node-role.kubernetes.io/master", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "CriticalAddonsOnly", "operator": "Exists"},
]


def additional_namespaces(spec: GpuClusterSpec) -> list[str]:
    """Return the additional namespaces in the spec. Users of the GPU Operator list them in the controller's env."""
    domains = spec.dra_driver.compute_domains
    from_env = env_of(domains.controller.env).get(_NAMESPACES_ENV, "").split(",")
    return [*domains.additional_namespaces, *(name.strip() for name in from_env if name.strip())]


def controller(spec: GpuClusterSpec, facts: Facts) -> Operand:
    domains = spec.dra_driver.compute_domains
    objects = [
        *compute_domain_crds(),
        *rbac_objects(CONTROLLER_NAME, facts, role_rules=CONTROLLER_RULES, cluster_rules=_CLUSTER_RULES),
    ]
    for namespace in facts.daemon_namespaces:
        objects += role_and_binding(ROLE, CONTROLLER_NAME, namespace, CONTROLLER_RULES)
    objects.append(_deployment(spec, facts))
    service_account = WantedServiceAccount.from_spec(
        "draDriver.computeDomains.controller", domains.controller.service_account, CONTROLLER_NAME
    )
    return Operand(CONTROLLER, objects, [service_account], enabled=domains.enabled)


def _deployment(spec: GpuClusterSpec, facts: Facts) -> Manifest:
    shared = spec.daemonsets
    match_labels = {"app": CONTROLLER_NAME}
    selector = {"matchLabels": match_labels}
    labels = {**shared.labels, **APP_NAME_LABEL, COMPONENT_LABEL: CONTROLLER_NAME, **match_labels}
    on_control_plane = {"matchExpressions": [{"key": _CONTROL_PLANE, "operator": "Exists"}]}
    same_node = {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}
    pod_spec = compact(
        priorityClassName=shared.priority_class_name,
        tolerations=[*_TOLERATIONS, *(toleration.dump() for toleration in shared.tolerations)],
        affinity={
            "nodeAffinity": _preferred(preference=on_control_plane),
            "podAntiAffinity": _preferred(podAffinityTerm=same_node),
        },
        **render_containers([], [_container(spec, facts)]),
    )
    template = {"metadata": compact(labels=labels, annotations=shared.annotations), "spec": pod_spec}
    deployment_spec = {
        "replicas": 1,
        "selector": selector,
        "template": with_pod_settings(template, spec.dra_driver.compute_domains.controller, match_labels),
    }
    return manifest(
        DEPLOYMENT,
        CONTROLLER_NAME,
        facts.namespace,
        labels=labels,
        annotations=shared.annotations,
        spec=deployment_spec,
    )


def _preferred(**term: Json) -> Json:
    return {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, **term}]}


def _container(spec: GpuClusterSpec, facts: Facts) -> Container:
    driver = spec.dra_driver
    section = spec.dra_driver.compute_domains.controller
    leader_election = {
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
        **{f"LEADER_ELECTION_{name}": value for name, value in leader_election.items()},
        **env_of(section.env),
        _NAMESPACES_ENV: ",".join(facts.daemon_namespaces) or None,
    }
    command = [CONTROLLER_PROGRAM, "-v", "$(LOG_VERBOSITY)"]
    return Container("compute-domain", driver, command, env=env, resources=section.resources, security_context={})
