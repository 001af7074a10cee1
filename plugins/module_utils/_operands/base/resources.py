"""This module builds the objects that accompany a workload: RBAC, Services, ServiceMonitors and ConfigMaps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import yaml

from ..._common.data import Json, compact
from ..._k8s.kinds import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    CONFIG_MAP,
    ROLE,
    ROLE_BINDING,
    SERVICE,
    SERVICE_MONITOR,
    Kind,
)
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from .operand import Facts, Files

READ = "get list watch"
SCRAPE_ANNOTATIONS = {"prometheus.io/scrape": "true"}


def rule(group: str, resources: str, verbs: str, names: str = "") -> Json:
    """Return an RBAC rule. `resources`, `verbs` and `names` are lists separated by spaces."""
    return compact(apiGroups=[group], resources=resources.split(), verbs=verbs.split(), resourceNames=names.split())


READ_NODES = rule("", "nodes", READ)
READ_CLUSTER_VERSION = rule("config.openshift.io", "clusterversions", "get list")
# OpenShift admits a privileged pod only with this rule. On other clusters it grants nothing.
RUN_PRIVILEGED = rule("security.openshift.io", "securitycontextconstraints", "use", "privileged")


def rbac_objects(
    name: str, facts: Facts, *, role_rules: Sequence[Json] = (), cluster_rules: Sequence[Json] = ()
) -> list[Manifest]:
    """Return a Role and a ClusterRole with their bindings, leaving out one that has no rules.

    The planner fills in the bindings' subjects once it has checked the operand's ServiceAccount.
    """
    objects = []
    if role_rules:
        objects += role_and_binding(ROLE, name, facts.namespace, role_rules)
    if cluster_rules:
        objects += role_and_binding(CLUSTER_ROLE, name, facts.namespace, cluster_rules)
    return objects


def role_and_binding(
    role_kind: Kind, name: str, namespace: str, rules: Sequence[Json], subjects: Sequence[Json] = ()
) -> list[Manifest]:
    binding_kind = ROLE_BINDING if role_kind == ROLE else CLUSTER_ROLE_BINDING
    role_ref = {"apiGroup": role_kind.group, "kind": role_kind.name, "name": name}
    return [
        manifest(role_kind, name, namespace, rules=list(rules)),
        manifest(binding_kind, name, namespace, roleRef=role_ref, subjects=list(subjects)),
    ]


def container_port(name: str, port: int) -> list[Json]:
    return [{"name": name, "containerPort": port, "protocol": "TCP"}]


def service(
    app: str, facts: Facts, port_name: str, port: int, annotations: dict[str, str] | None = None, **spec: str
) -> Manifest:
    ports = [{"name": port_name, "port": port, "targetPort": port, "protocol": "TCP"}]
    service_spec = {"selector": {"app": app}, "ports": ports, **spec}
    return manifest(SERVICE, app, facts.namespace, labels={"app": app}, annotations=annotations, spec=service_spec)


def service_monitors(
    app: str, facts: Facts, job_label: str, endpoint: Json, labels: dict[str, str] | None = None
) -> list[Manifest]:
    """Return the ServiceMonitor for the Service `app`, or nothing if the cluster lacks that CRD."""
    spec = {
        "jobLabel": job_label,
        "selector": {"matchLabels": {"app": app}},
        "namespaceSelector": {"matchNames": [facts.namespace]},
        "endpoints": [{"path": "/metrics", **endpoint}],
    }
    monitor = manifest(SERVICE_MONITOR, app, facts.namespace, labels={"app": app, **(labels or {})}, spec=spec)
    return [monitor] if facts.has_service_monitors else []


def config_map(name: str, facts: Facts, data: Files) -> Manifest:
    return manifest(CONFIG_MAP, name, facts.namespace, data=dict(data))


def as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))
