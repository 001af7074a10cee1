"""The small objects around a workload: rights, Services, ServiceMonitors and ConfigMaps."""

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
SCRAPE = {"prometheus.io/scrape": "true"}


def rule(group: str, resources: str, verbs: str, names: str = "") -> Json:
    return compact(apiGroups=[group], resources=resources.split(), verbs=verbs.split(), resourceNames=names.split())


READ_NODES = rule("", "nodes", READ)
READ_VERSION = rule("config.openshift.io", "clusterversions", "get list")
# OpenShift admits a privileged pod only with this. Elsewhere it grants nothing.
RUN_PRIVILEGED = rule("security.openshift.io", "securitycontextconstraints", "use", "privileged")


def rbac_objects(
    name: str, facts: Facts, *, local: Sequence[Json] = (), cluster: Sequence[Json] = ()
) -> list[Manifest]:
    """Roles and their bindings. The plan fills in the subjects, once it has judged the operand's account."""
    roles = ((ROLE, local), (CLUSTER_ROLE, cluster))
    return [obj for role, rules in roles if rules for obj in granted(role, name, facts.namespace, rules)]


def granted(
    role: Kind, name: str, namespace: str, rules: Sequence[Json], subjects: Sequence[Json] = ()
) -> list[Manifest]:
    binding = ROLE_BINDING if role == ROLE else CLUSTER_ROLE_BINDING
    reference = {"apiGroup": role.group, "kind": role.name, "name": name}
    return [
        manifest(role, name, namespace, rules=list(rules)),
        manifest(binding, name, namespace, roleRef=reference, subjects=list(subjects)),
    ]


def container_port(name: str, port: int) -> list[Json]:
    return [{"name": name, "containerPort": port, "protocol": "TCP"}]


def service(
    app: str, facts: Facts, port_name: str, port: int, annotations: dict[str, str] | None = None, **spec: str
) -> Manifest:
    ports = [{"name": port_name, "port": port, "targetPort": port, "protocol": "TCP"}]
    content = {"selector": {"app": app}, "ports": ports, **spec}
    return manifest(SERVICE, app, facts.namespace, labels={"app": app}, annotations=annotations, spec=content)


def service_monitors(
    app: str, facts: Facts, job_label: str, endpoint: Json, labels: dict[str, str] | None = None
) -> list[Manifest]:
    """The Service's monitor, where the cluster has that kind."""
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
