"""This module builds Node Feature Discovery (NFD), which labels the nodes that have an NVIDIA device.

The objects have the same names and selectors as in the GPU Operator's chart.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._api import image_versions as versions
from .._api.cluster_policy import ClusterPolicySpec
from .._api.component import Image
from .._api.crd import build_crd
from .._api.nfd import Nfd, NfdComponent
from .._api.pods import Probe
from .._common.data import Json, compact
from .._k8s.kinds import DAEMON_SET, DEPLOYMENT, NODE_FEATURE_RULE, Kind
from .._k8s.objects import Manifest
from .._k8s.views import manifest
from .base.containers import (
    NODE_NAME,
    POD_NAME,
    Container,
    Env,
    Mount,
    config_map_mount,
    field_ref,
    host_path,
    probe,
    render_containers,
    true_if,
)
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import READ, as_yaml, config_map, container_port, rbac_objects, rule

NFD = "nfd"
NFD_GROUP = NODE_FEATURE_RULE.group
_CONFIG_DIR = "/etc/kubernetes/node-feature-discovery"
FEATURE_FILES_DIR = f"{_CONFIG_DIR}/features.d"

# Before NFD had one port, it served its metrics and gRPC's health check on these by default.
_METRICS_PORT = 8081
_GRPC_HEALTH_PORT = 8082

NFD_APP_NAME = "node-feature-discovery"
INSTANCE_LABEL = "app.kubernetes.io/instance"

_MASTER_RULES = [
    rule("", "namespaces", "list watch"),
    rule("", "nodes nodes/status", "get list patch update"),
    rule(NFD_GROUP, "nodefeatures nodefeaturerules nodefeaturegroups", READ),
    rule(NFD_GROUP, "nodefeaturegroups/status", "patch update"),
    rule("coordination.k8s.io", "leases", "create"),
    rule("coordination.k8s.io", "leases", "get update", "nfd-master.nfd.kubernetes.io"),
]
_WORKER_RULES = [rule(NFD_GROUP, "nodefeatures", "create get update delete"), rule("", "pods", "get")]
_GC_RULES = [
    rule("", "nodes", "list watch"),
    rule("topology.node.k8s.io", "noderesourcetopologies", "list delete"),
    rule(NFD_GROUP, "nodefeatures", "list delete"),
]


def nfd(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.nfd
    objects = _crds()
    if section.master.enable:
        objects += _master(section, facts)
    if section.worker.enable:
        objects += _worker(section, facts)
    if section.gc.enable:
        objects += _garbage_collector(section, facts)
    return Operand(
        NFD,
        objects,
        [WantedServiceAccount.from_spec("nfd", section.service_account, NFD_APP_NAME)],
        enabled=facts.needs_nfd,
    )


def nfd_rules(spec: ClusterPolicySpec, _facts: Facts) -> Operand:
    """Return a NodeFeatureRule that labels nodes with their loaded GPUDirect modules. Any install of NFD applies it."""
    rules = [
        {
            "name": f"kernel-module-{module}",
            "labels": {f"nvidia.com/{feature}.capable": "true"},
            "matchFeatures": [{"feature": "kernel.loadedmodule", "matchExpressions": {module: {"op": "Exists"}}}],
        }
        for module, feature in (("gdrdrv", "gdrcopy"), ("nvidia_fs", "gds"), ("nvidia_peermem", "peermem"))
    ]
    objects = [manifest(NODE_FEATURE_RULE, "nvidia-kernel-modules", spec={"rules": rules})]
    return Operand("nfd-rules", objects, enabled=spec.nfd.nodefeaturerules)


def _crds() -> list[Manifest]:
    """Return NFD's CRDs. Their schemas accept anything, because NFD validates its own resources."""
    open_schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = NODE_FEATURE_RULE.api_version
    feature_group = Kind(version, "NodeFeatureGroup", "nodefeaturegroups")
    return [
        build_crd(Kind(version, "NodeFeature", "nodefeatures"), open_schema),
        build_crd(NODE_FEATURE_RULE, open_schema, short_names=("nfr",)),
        build_crd(feature_group, open_schema, short_names=("nfg",), subresources={"status": {}}),
    ]


def _master(section: Nfd, facts: Facts) -> list[Manifest]:
    master = section.master
    config, mount = _config_map_and_mount("master", master.config, facts)
    options = {
        "enable-leader-election": true_if(master.replica_count > 1),
        "extra-label-ns": ",".join(master.extra_label_ns),
        "deny-label-ns": ",".join(master.deny_label_ns),
        "enable-taints": true_if(master.enable_taints),
        "resync-period": master.resync_period,
    }
    args = [*(f"-{name}={value}" for name, value in options.items() if value), *_feature_gates(section)]
    main_container = _container(
        "master", section, master, args, [mount], startupProbe=_health_probe(section, master.startup_probe)
    )
    return [
        *rbac_objects(facts.nfd_name, facts, cluster_rules=_MASTER_RULES),
        config,
        _workload(
            DEPLOYMENT, master, facts, main_container, section.priority_class_name, replicas=master.replica_count
        ),
    ]


def _worker(section: Nfd, facts: Facts) -> list[Manifest]:
    worker = section.worker
    config, mount = _config_map_and_mount("worker", worker.config, facts)
    inspected_paths = ["/boot", "/etc/os-release", "/sys", "/usr/lib", "/lib", "/proc/swaps"]
    if worker.mount_usr_src:
        inspected_paths.append("/usr/src")
    mounts = [host_path(path, f"/host-{path[1:]}", read_only=True) for path in inspected_paths]
    mounts += [host_path(FEATURE_FILES_DIR, read_only=True), mount]
    env = {"POD_NAME": POD_NAME, "POD_UID": field_ref("metadata.uid")}
    main_container = _container("worker", section, worker, _feature_gates(section), mounts, env)
    priority_class = worker.priority_class_name or section.priority_class_name
    return [
        *rbac_objects(f"{facts.nfd_name}-worker", facts, role_rules=_WORKER_RULES),
        config,
        _workload(DAEMON_SET, worker, facts, main_container, priority_class, updateStrategy=worker.update_strategy),
    ]


def _garbage_collector(section: Nfd, facts: Facts) -> list[Manifest]:
    gc = section.gc
    main_container = _container("gc", section, gc, [f"-gc-interval={gc.interval}"])
    return [
        *rbac_objects(f"{facts.nfd_name}-gc", facts, cluster_rules=_GC_RULES),
        _workload(DEPLOYMENT, gc, facts, main_container, section.priority_class_name, replicas=gc.replica_count),
    ]


def _feature_gates(section: Nfd) -> list[str]:
    return [
        f"-feature-gates={name}={str(is_enabled).lower()}" for name, is_enabled in sorted(section.feature_gates.items())
    ]


def _config_map_and_mount(role: str, settings: Json, facts: Facts) -> tuple[Manifest, Mount]:
    name = f"{facts.nfd_name}-{role}-conf"
    files = {f"nfd-{role}.conf": as_yaml(settings)}
    return config_map(name, facts, files), replace(config_map_mount(name, files, _CONFIG_DIR), read_only=True)


def _has_one_port(section: Nfd) -> bool:
    return not versions.predates(section.image.reference, versions.NFD_HAS_ONE_HTTP_PORT)


def _health_probe(section: Nfd, timing: Probe) -> Json:
    if _has_one_port(section):
        return probe({"httpGet": {"path": "/healthz", "port": "http"}}, timing)
    return probe({"grpc": {"port": _GRPC_HEALTH_PORT}}, timing)


def _ports_and_probes(role: str, section: Nfd, part: NfdComponent) -> Json:
    probes = {
        "livenessProbe": _health_probe(section, part.liveness_probe),
        "readinessProbe": _health_probe(section, part.readiness_probe),
    }
    if _has_one_port(section):
        return {"ports": container_port("http", part.port), **probes}
    metrics = container_port("metrics", _METRICS_PORT)
    if role == "gc":
        # The older garbage collector has no health check.
        return {"ports": metrics}
    return {"ports": metrics + container_port("health", _GRPC_HEALTH_PORT), **probes}


def _container(
    role: str,
    section: Nfd,
    part: NfdComponent,
    args: Sequence[str],
    mounts: Sequence[Mount] = (),
    env: Env | None = None,
    **extra_fields: Json,
) -> Container:
    image = Image.model_construct(
        image=section.image.reference,
        image_pull_policy=section.image.pull_policy,
        image_pull_secrets=[secret.name for secret in section.image_pull_secrets],
    )
    port_args = [f"-port={part.port}"] if _has_one_port(section) else []
    return Container(
        role,
        image,
        command=[f"nfd-{role}"],
        args=[*args, *port_args, *part.extra_args],
        env={
            "NODE_NAME": NODE_NAME,
            **(env or {}),
            **{variable.name: variable.value_from or variable.value for variable in part.extra_envs},
        },
        mounts=mounts,
        resources=part.resources,
        security_context=part.security_context,
        extra_fields=_ports_and_probes(role, section, part) | extra_fields,
    )


def _workload(
    kind: Kind, part: NfdComponent, facts: Facts, main_container: Container, priority_class: str, **spec: Any
) -> Manifest:
    selector = {"app.kubernetes.io/name": NFD_APP_NAME, INSTANCE_LABEL: facts.nfd_instance, "role": main_container.name}
    labels = {**part.labels, **selector}
    pod_spec = compact(
        priorityClassName=priority_class,
        nodeSelector={"kubernetes.io/os": "linux", **part.node_selector},
        tolerations=[toleration.dump() for toleration in part.tolerations],
        affinity=part.affinity,
        hostNetwork=part.host_network,
        dnsPolicy=part.dns_policy,
        securityContext=part.pod_security_context and part.pod_security_context.dump(),
    )
    template = {
        "metadata": compact(labels=labels, annotations=part.annotations),
        "spec": pod_spec | render_containers([], [main_container]),
    }
    workload_spec = {"selector": {"matchLabels": selector}, "template": template, **spec}
    return manifest(kind, f"{facts.nfd_name}-{main_container.name}", facts.namespace, labels=labels, spec=workload_spec)
