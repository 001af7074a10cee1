"""Node Feature Discovery, which labels the nodes that have an NVIDIA device.

Names and selectors are those that the GPU Operator's chart gives it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._api.cluster_policy import ClusterPolicySpec
from .._api.component import Image
from .._api.crd import definition
from .._api.nfd import Nfd, NfdPart
from .._api.pods import Probe
from .._common.data import Json, compact
from .._k8s.kinds import DAEMON_SET, DEPLOYMENT, NODE_FEATURE_RULE, Kind
from .._k8s.objects import Manifest
from .._k8s.views import manifest
from .base.containers import NODE_NAME, POD_NAME, Container, Env, Mount, config_dir, field_ref, host, pod_parts
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import READ, as_yaml, config_map, container_port, rbac_objects, rule

NFD = "nfd"
NFD_GROUP = NODE_FEATURE_RULE.group
_CONFIG_DIR = "/etc/kubernetes/node-feature-discovery"
FEATURE_FILES = f"{_CONFIG_DIR}/features.d"

APP, INSTANCE = "node-feature-discovery", "app.kubernetes.io/instance"

_MASTER_RIGHTS = [
    rule("", "namespaces", "list watch"),
    rule("", "nodes nodes/status", "get list patch update"),
    rule(NFD_GROUP, "nodefeatures nodefeaturerules nodefeaturegroups", READ),
    rule(NFD_GROUP, "nodefeaturegroups/status", "patch update"),
    rule("coordination.k8s.io", "leases", "create"),
    rule("coordination.k8s.io", "leases", "get update", "nfd-master.nfd.kubernetes.io"),
]
_WORKER_RIGHTS = [rule(NFD_GROUP, "nodefeatures", "create get update delete"), rule("", "pods", "get")]
_COLLECTOR_RIGHTS = [
    rule("", "nodes", "list watch"),
    rule("topology.node.k8s.io", "noderesourcetopologies", "list delete"),
    rule(NFD_GROUP, "nodefeatures", "list delete"),
]


def nfd(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.nfd
    parts = ((section.master, _master), (section.worker, _worker), (section.gc, _collector))
    return Operand(
        NFD,
        [*_definitions(), *(obj for part, build in parts if part.enable for obj in build(section, facts))],
        [WantedServiceAccount.chosen("nfd", section.service_account, APP)],
        enabled=facts.needs_nfd,
    )


def nfd_rules(spec: ClusterPolicySpec, _facts: Facts) -> Operand:
    """Labels for the GPUDirect kernel modules that a node has loaded. Any NFD acts on them, ours or not."""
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


def _definitions() -> list[Manifest]:
    """NFD checks the content of its own resources, so these CRDs leave it open."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = NODE_FEATURE_RULE.api_version
    group = Kind(version, "NodeFeatureGroup", "nodefeaturegroups")
    return [
        definition(Kind(version, "NodeFeature", "nodefeatures"), anything),
        definition(NODE_FEATURE_RULE, anything, short_names=("nfr",)),
        definition(group, anything, short_names=("nfg",), subresources={"status": {}}),
    ]


def _master(section: Nfd, facts: Facts) -> list[Manifest]:
    master = section.master
    config, mount = _configuration("master", master.config, facts)
    options = compact(
        **{
            "enable-leader-election": master.replica_count > 1 and "true",
            "extra-label-ns": ",".join(master.extra_label_ns),
            "deny-label-ns": ",".join(master.deny_label_ns),
            "enable-taints": master.enable_taints and "true",
            "resync-period": master.resync_period,
        }
    )
    args = [*(f"-{name}={value}" for name, value in options.items()), *_feature_gates(section)]
    main = _container("master", section, master, args, [mount], startupProbe=_probe(master.startup_probe))
    return [
        *rbac_objects(facts.nfd_name, facts, cluster=_MASTER_RIGHTS),
        config,
        _workload(DEPLOYMENT, master, facts, main, section.priority_class_name, replicas=master.replica_count),
    ]


def _worker(section: Nfd, facts: Facts) -> list[Manifest]:
    worker = section.worker
    config, mount = _configuration("worker", worker.config, facts)
    inspected = ["/boot", "/etc/os-release", "/sys", "/usr/lib", "/lib", "/proc/swaps"]
    if worker.mount_usr_src:
        inspected.append("/usr/src")
    mounts = [host(path, f"/host-{path[1:]}", read_only=True) for path in inspected]
    mounts += [host(FEATURE_FILES, read_only=True), mount]
    env = {"POD_NAME": POD_NAME, "POD_UID": field_ref("metadata.uid")}
    main = _container("worker", section, worker, _feature_gates(section), mounts, env)
    priority = worker.priority_class_name or section.priority_class_name
    return [
        *rbac_objects(f"{facts.nfd_name}-worker", facts, local=_WORKER_RIGHTS),
        config,
        _workload(DAEMON_SET, worker, facts, main, priority, updateStrategy=worker.update_strategy),
    ]


def _collector(section: Nfd, facts: Facts) -> list[Manifest]:
    gc = section.gc
    main = _container("gc", section, gc, [f"-gc-interval={gc.interval}"])
    return [
        *rbac_objects(f"{facts.nfd_name}-gc", facts, cluster=_COLLECTOR_RIGHTS),
        _workload(DEPLOYMENT, gc, facts, main, section.priority_class_name, replicas=gc.replica_count),
    ]


def _feature_gates(section: Nfd) -> list[str]:
    return [f"-feature-gates={name}={str(on).lower()}" for name, on in sorted(section.feature_gates.items())]


def _configuration(role: str, settings: Json, facts: Facts) -> tuple[Manifest, Mount]:
    name, files = f"{facts.nfd_name}-{role}-conf", {f"nfd-{role}.conf": as_yaml(settings)}
    return config_map(name, facts, files), replace(config_dir(name, files, _CONFIG_DIR), read_only=True)


def _probe(timing: Probe) -> Json:
    return {"httpGet": {"path": "/healthz", "port": "http"}, **compact(**timing.dump())}


def _container(
    role: str,
    section: Nfd,
    part: NfdPart,
    args: Sequence[str],
    mounts: Sequence[Mount] = (),
    env: Env | None = None,
    **more: Json,
) -> Container:
    image = Image.model_construct(
        image=f"{section.image.repository}:{section.image.tag}",
        image_pull_policy=section.image.pull_policy,
        image_pull_secrets=[secret.name for secret in section.image_pull_secrets],
    )
    return Container(
        role,
        image,
        command=[f"nfd-{role}"],
        args=[*args, f"-port={part.port}", *part.extra_args],
        env={
            "NODE_NAME": NODE_NAME,
            **(env or {}),
            **{variable.name: variable.value_from or variable.value for variable in part.extra_envs},
        },
        mounts=mounts,
        resources=part.resources,
        security=part.security_context,
        more={
            "ports": container_port("http", part.port),
            "livenessProbe": _probe(part.liveness_probe),
            "readinessProbe": _probe(part.readiness_probe),
            **more,
        },
    )


def _workload(kind: Kind, part: NfdPart, facts: Facts, main: Container, priority: str, **spec: Any) -> Manifest:
    selector = {"app.kubernetes.io/name": APP, INSTANCE: facts.nfd_instance, "role": main.name}
    labels = {**part.labels, **selector}
    pod = compact(
        priorityClassName=priority,
        nodeSelector={"kubernetes.io/os": "linux", **part.node_selector},
        tolerations=[toleration.dump() for toleration in part.tolerations],
        affinity=part.affinity,
        hostNetwork=part.host_network,
        dnsPolicy=part.dns_policy,
        securityContext=part.pod_security_context and part.pod_security_context.dump(),
    )
    template = {"metadata": compact(labels=labels, annotations=part.annotations), "spec": pod | pod_parts([], [main])}
    content = {"selector": {"matchLabels": selector}, "template": template, **spec}
    return manifest(kind, f"{facts.nfd_name}-{main.name}", facts.namespace, labels=labels, spec=content)
