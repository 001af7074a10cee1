"""This module says whether a ComputeDomain is usable, node by node."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from ..._common.data import dig
from ..._engine.conditions import Condition, Progress, Reason
from ..._fleet.pod_conditions import diagnose_pod
from ..._fleet.scope import Scope
from ..._k8s.kinds import CLAIM_TEMPLATE
from ..._k8s.objects import Manifest, Owner
from ..._k8s.snapshot import Query, Snapshot, list_newest
from ..._k8s.views import Deployment, Pod
from ..._operands.dra.daemon import COMPUTE_DOMAIN_KEY
from .components import DomainComponents, domain_of

# A domain can span hundreds of nodes. The result's `nodes` lists them all.
_MAX_NODE_CONDITIONS = 10


@dataclass(frozen=True)
class DomainNode:
    name: str
    ready: bool
    clique: str
    index: int | None
    address: str


def template_name(domain: Manifest) -> str:
    return str(dig(domain, "spec", "channel", "resourceClaimTemplate", "name"))


def templates_of(snapshot: Snapshot, domain: Manifest) -> list[Manifest]:
    return list_newest(snapshot, Query(CLAIM_TEMPLATE, domain.namespace, f"{COMPUTE_DOMAIN_KEY}={domain.uid}"))


def domain_nodes(domain: Manifest, daemon_pods: Iterable[Pod]) -> list[DomainNode]:
    """A controller with several namespaces writes the status from each in turn, so the daemons' pods count too."""
    nodes = {
        pod.node_name: DomainNode(
            pod.node_name, pod.is_ready, pod.labels.get(f"{COMPUTE_DOMAIN_KEY}.cliqueID", ""), None, pod.ip
        )
        for pod in daemon_pods
        if domain_of(pod) == domain.uid and not pod.is_terminating
    }
    for entry in dig(domain, "status", "nodes") or []:
        nodes[entry["name"]] = DomainNode(
            entry["name"],
            ready=entry.get("status") == "Ready",
            clique=entry.get("cliqueID", ""),
            index=entry.get("index", 0),
            address=entry.get("ipAddress", ""),
        )
    return [nodes[name] for name in sorted(nodes)]


def domain_conditions(
    snapshot: Snapshot, components: DomainComponents | None, domain: Manifest, now: datetime
) -> list[Condition]:
    key, template = domain.key, template_name(domain)
    if components and not components.has_controller:
        message = "no controller runs, so no node can join it and its status is stale."
        return [Condition.stalled(Reason.CONTROLLER_MISSING, key, message, "Install the DRA driver (gpu_cluster).")]
    if not any(live.name == template for live in templates_of(snapshot, domain)):
        # Even without `wait`, a run waits for a running controller's new DaemonSet, which must own the ServiceAccount.
        is_running = components and any(
            isinstance(obj, Deployment) and obj.ready_count for obj in components.controllers
        )
        message = f"waiting for the controller to make the template {template}."
        return [
            Condition(
                Reason.CONTROLLER_PENDING, str(key), message, "", Progress.SETTLING if is_running else Progress.WAITING
            )
        ]

    daemon_pods = components.daemon_pods if components else []
    nodes = domain_nodes(domain, daemon_pods)
    causes = {
        node.name: Condition(Reason.POD_STARTING, "", "its daemon is not ready.") for node in nodes if not node.ready
    }
    for pod in daemon_pods:
        if domain_of(pod) == domain.uid and not pod.is_ready:
            scope = Scope(snapshot, Owner.of(domain), pod.namespace, now)
            causes[pod.node_name] = diagnose_pod(scope, pod).with_prefix(f"{pod.key}:")
    joined = {node.name for node in nodes} | causes.keys()
    wanted = max(dig(domain, "spec", "numNodes") or 0, len(joined))
    count = f"{len(joined) - len(causes)}/{wanted}"
    conditions = [
        causes[name]
        .with_prefix(f"{count}, waiting for {name}:")
        .on_node(name)
        .about(key)
        .with_progress(Progress.WAITING)
        for name in sorted(causes)[:_MAX_NODE_CONDITIONS]
    ]
    if len(joined) < wanted:
        message = f"{count}: a node joins when a pod that claims {template} is placed on it."
        conditions.append(Condition.waiting(Reason.DOMAIN_NOT_READY, key, message))
    if not conditions and dig(domain, "status", "status") != "Ready":
        message = f"{count}: waiting for the controller to call it Ready."
        conditions.append(Condition.waiting(Reason.CONTROLLER_PENDING, key, message))
    return conditions
