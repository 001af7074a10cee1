"""Whether a ComputeDomain is usable, node by node."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from ..._common.data import Json, dig
from ..._engine.plan import Plan
from ..._fleet.pod_conditions import pod_trouble
from ..._fleet.scope import Scope
from ..._k8s.kinds import CLAIM_TEMPLATE
from ..._k8s.objects import Manifest, Owner
from ..._k8s.snapshot import Query, Snapshot, list_newest
from ..._k8s.views import Pod
from ..._operands.dra.daemon import DOMAIN
from .survey import Survey, domain_of

# A domain can span hundreds. The result lists each.
_NODES_SHOWN = 10


def template_name(domain: Manifest) -> str:
    return str(dig(domain, "spec", "channel", "resourceClaimTemplate", "name"))


def templates_of(snapshot: Snapshot, domain: Manifest) -> list[Manifest]:
    return list_newest(snapshot, Query(CLAIM_TEMPLATE, domain.key.namespace, f"{DOMAIN}={domain.uid}"))


def members(domain: Manifest, daemons: Iterable[Pod]) -> list[Json]:
    """A controller with several namespaces writes the status from each in turn, so the daemons' pods count too."""
    pods = {pod.node_name: pod for pod in daemons if domain_of(pod) == domain.uid and not pod.is_terminating}
    found = {
        name: {
            "ready": pod.is_ready,
            "clique": pod.labels.get(f"{DOMAIN}.cliqueID", ""),
            "index": None,
            "address": dig(pod, "status", "podIP") or "",
        }
        for name, pod in pods.items()
    }
    for node in dig(domain, "status", "nodes") or []:
        found[node["name"]] = {
            "ready": node.get("status") == "Ready",
            "clique": node.get("cliqueID", ""),
            "index": node.get("index", 0),
            "address": node.get("ipAddress", ""),
        }
    return [{"name": name, **found[name]} for name in sorted(found)]


def unready_domain(snapshot: Snapshot, survey: Survey | None, domain: Manifest, now: datetime) -> Plan:
    title, nodes = str(domain.key), members(domain, survey.daemon_pods if survey else [])
    if survey and not survey.is_controlled:
        line = (
            "no controller runs, so no node can join it and its status is stale. Install the DRA driver (gpu_cluster)."
        )
        return Plan(stalls=[f"{title}: {line}"])
    if template_name(domain) not in (obj.name for obj in templates_of(snapshot, domain)):
        lines = [f"{title}: waiting for the controller to make the template {template_name(domain)}."]
        # Even a run that does not wait stays for that, to make the new DaemonSet an owner of the account.
        is_due = survey and any(dig(one, "status", "readyReplicas") for one in survey.controllers)
        return Plan(settling=lines) if is_due else Plan(waits=lines)
    troubles = {node["name"]: "its daemon is not ready." for node in nodes if not node["ready"]}
    for pod in survey.daemon_pods if survey else []:
        if domain_of(pod) == domain.uid and not pod.is_ready:
            scope = Scope(snapshot, Owner.of(domain), pod.key.namespace, now)
            troubles[pod.node_name] = f"{pod.key}: {pod_trouble(scope, pod)}"
    joined = {node["name"] for node in nodes} | troubles.keys()
    wanted = max(dig(domain, "spec", "numNodes") or 0, len(joined))
    title = f"{title} {len(joined) - len(troubles)}/{wanted}"
    lines = [f"{title}, waiting for {name}: {cause}" for name, cause in sorted(troubles.items())[:_NODES_SHOWN]]
    if len(joined) < wanted:
        lines.append(f"{title}: a node joins when a pod that claims {template_name(domain)} is placed on it.")
    if not lines and dig(domain, "status", "status") != "Ready":
        lines.append(f"{title}: waiting for the controller to call it Ready.")
    return Plan(waits=lines)
