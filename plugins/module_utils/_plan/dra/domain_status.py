"""Whether a ComputeDomain is usable, node by node."""

from __future__ import annotations

from datetime import datetime

from ..._data import Json, dig
from ..._objects import CLAIM_TEMPLATE, Manifest, Owner, key_of, name_of, uid_of
from ..._operands.dra.daemon import DOMAIN
from ..diagnosis import is_ready, pod_trouble
from ..scope import Scope
from ..snapshot import Query, Snapshot
from ..steps import Plan
from ..workloads import node_of
from .api import list_newest
from .survey import Survey, domain_of

# A domain can span hundreds. The result lists each.
_NODES_SHOWN = 10


def template_name(domain: Manifest) -> str:
    return str(dig(domain, "spec", "channel", "resourceClaimTemplate", "name"))


def members(domain: Manifest) -> list[Json]:
    """As the controller last reported them."""
    return [
        {
            "name": node["name"],
            "ready": node.get("status") == "Ready",
            "clique": node.get("cliqueID", ""),
            "index": node.get("index", 0),
            "address": node.get("ipAddress", ""),
        }
        for node in sorted(dig(domain, "status", "nodes") or [], key=lambda node: node["name"])
    ]


def unready_domain(snapshot: Snapshot, survey: Survey | None, domain: Manifest, now: datetime) -> Plan:
    title, nodes = str(key_of(domain)), members(domain)
    if survey and not survey.is_controlled:
        line = (
            "no controller runs, so no node can join it and its status is stale. Install the DRA driver (gpu_cluster)."
        )
        return Plan(stalls=[f"{title}: {line}"])
    templates = list_newest(snapshot, Query(CLAIM_TEMPLATE, key_of(domain).namespace, f"{DOMAIN}={uid_of(domain)}"))
    if template_name(domain) not in map(name_of, templates):
        return Plan(waits=[f"{title}: waiting for the controller to make the template {template_name(domain)}."])
    troubles = {node["name"]: "its daemon is not ready." for node in nodes if not node["ready"]}
    for pod in survey.daemon_pods if survey else []:
        if domain_of(pod) == uid_of(domain) and not is_ready(pod):
            scope = Scope(snapshot, Owner.of(domain), key_of(pod).namespace, now)
            troubles[node_of(pod)] = f"{key_of(pod)}: {pod_trouble(scope, pod)}"
    joined = {node["name"] for node in nodes} | troubles.keys()
    wanted = max(dig(domain, "spec", "numNodes") or 0, len(joined))
    title = f"{title} {len(joined) - len(troubles)}/{wanted}"
    lines = [f"{title}, waiting for {name}: {cause}" for name, cause in sorted(troubles.items())[:_NODES_SHOWN]]
    if len(joined) < wanted:
        lines.append(f"{title}: a node joins when a pod that claims {template_name(domain)} is placed on it.")
    if not lines and dig(domain, "status", "status") != "Ready":
        lines.append(f"{title}: waiting for the controller to call it Ready.")
    return Plan(waits=lines)
