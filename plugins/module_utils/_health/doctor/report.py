"""The whole fleet: each node, the causes that they share, and the table for people."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from ..._common.data import Json
from ..._common.text import pluralize, truncate_list
from ..._fleet.facts import driver_of
from ..._fleet.fleet import Fleet
from ..._fleet.node_labels import is_gpu_node, workload_of
from ..._fleet.openshift import CLUSTER_VERSIONS
from ..._fleet.pools import read_pools, stored_policy
from ..._k8s.kinds import CONFIG_MAP, DAEMON_SET
from ..._k8s.selectors import Selector
from ..._k8s.snapshot import FULL_NODES, POLICIES, POOLS, Snapshot
from ..._k8s.views import Node
from ..._rollout.observer import Observer
from ..nodes import describe, driver_versions, published_devices
from .checks import Chain, may_have_gpus
from .hosts import host_view, hosts_by_node, with_host
from .operands import Stages
from .states import Finding, Health

# Up to this many unhealthy nodes each have a line. The table never has more causes than that.
_LINES = 20
_SERVING = (Health.HEALTHY, Health.DEGRADED)
_URGENCY = list(Health)


def examine_fleet(snapshot: Snapshot, now: datetime, selector: Selector, hosts: Mapping[str, Json | None]) -> Json:
    snapshot.prefetch([*POLICIES, POOLS, CLUSTER_VERSIONS, FULL_NODES])
    policy, everything = stored_policy(snapshot, now), snapshot.nodes(FULL_NODES)
    fleet = Fleet(policy, read_pools(policy, {}))
    snapshot.prefetch(map(fleet.scope.query, (DAEMON_SET, CONFIG_MAP)))
    seen, warnings = hosts_by_node(hosts, everything)

    def is_subject(node: Node) -> bool:
        host = seen.get(node.name)
        return bool(host["has_gpu"] or is_gpu_node(node)) if host else may_have_gpus(node)

    chosen = sorted((one for one in everything if is_subject(one) and selector.selects(one.labels)), key=_natural)
    drivers = [driver_of(fleet, pool, everything, {}) for pool in fleet.by_name.values()]
    sites = {site.name: site for site in Observer(fleet, drivers).sites(chosen)}
    stages = Stages(fleet, everything)
    versions = driver_versions(stages.pods)
    devices, chain, nodes = published_devices(snapshot) if policy.dra else {}, Chain(fleet, stages), []
    for node in chosen:
        name, site = node.name, sites.get(node.name)
        facts = describe(node, versions.get(name, ""), devices.get(name, ()))
        is_for_vms = workload_of(node, policy.spec) != "container"
        host = host_view(seen[name], versions.get(name, "" if is_for_vms else None)) if name in seen else None
        finding = with_host(chain.follow(node, facts, site), host["problems"] if host else ())
        facts["driver"] = facts["driver"] or (host["driver"] if host else "")
        nodes.append(facts | _verdict(finding) | {"needs_upgrade": bool(site and site.needs_upgrade), "host": host})
    warnings += [" ".join(pool.spec_error.split()) for pool in fleet.by_name.values() if pool.spec_error]
    leaving = (pool.scope.owner for pool in fleet.by_name.values() if pool.stored and pool.is_leaving)
    warnings += [f"{owner} is being deleted. Its drivers go once their GPU jobs have ended." for owner in leaving]
    warnings += ["node_selector matches no GPU node."] * bool(selector.requirements and not nodes)
    # Ansible takes the warnings out of a result, and a page that is passed on needs them too.
    return _report(nodes, now) | {"warnings": warnings, "notes": list(warnings)}


def _natural(node: Node) -> list[str | int]:
    """gpu-2 comes before gpu-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", node.name))]


def _verdict(finding: Finding | None) -> Json:
    health, link, cause, step, pod = finding or (Health.HEALTHY, "", "", "", "")
    words = {"cause": _one_line(cause), "next_step": _one_line(step)}
    return {"state": health.value, "serving": health in _SERVING, "link": str(link), **words, "pod": pod}


def _one_line(text: str) -> str:
    """An Event may hold line breaks, or codes for a terminal."""
    return " ".join("".join(one if one.isprintable() else " " for one in text).split())


def _report(nodes: list[Json], now: datetime) -> Json:
    unhealthy = [node for node in nodes if node["state"] != Health.HEALTHY]
    states, causes = Counter(node["state"] for node in nodes), _causes(unhealthy)
    versions = Counter(node["driver"] or "unknown" for node in nodes if node["state"] == Health.HEALTHY)
    return {
        "changed": False,
        "healthy": not unhealthy,
        "time": f"{now:%Y-%m-%dT%H:%M:%SZ}",
        "states": {state.value: states[state] for state in Health},
        "versions": dict(versions.most_common()),
        "causes": causes,
        "nodes": nodes,
        "summary": _headline(nodes, versions)
        + _table(causes if len(unhealthy) > _LINES else [_cause([node]) for node in sorted(unhealthy, key=_urgency)]),
    }


def _urgency(entry: Json) -> int:
    return _URGENCY.index(entry["state"])


def _causes(unhealthy: Sequence[Json]) -> list[Json]:
    """Kubernetes' messages name the node, the pod or a UID, and are still the same."""
    groups = defaultdict(list)
    for node in unhealthy:
        own = {node["name"], node["pod"].rpartition("/")[2]}
        words = (word for word in re.findall(r"[^\W_]+(?:[.-][^\W_]+)*", node["cause"]) if word not in own)
        gist = re.sub(r"[0-9a-f-]{36,}", "", " ".join(words))
        groups[node["state"], node["link"], gist, node["next_step"]].append(node)
    return sorted(map(_cause, groups.values()), key=lambda one: (_urgency(one), -len(one["nodes"])))


def _cause(nodes: Sequence[Json]) -> Json:
    shared = {key: nodes[0][key] for key in ("state", "link", "cause", "next_step", "pod")}
    return {"nodes": [node["name"] for node in nodes], **shared}


def _headline(nodes: Sequence[Json], versions: Counter[str]) -> list[str]:
    if not nodes:
        return ["No GPU node was found."]
    lines = [f"Serving: {sum(node['serving'] for node in nodes)} of {pluralize(len(nodes), 'node')}."]
    if versions:
        lines.append(f"Healthy: {', '.join(f'{count} on driver {name}' for name, count in versions.most_common())}.")
    if due := [node["name"] for node in nodes if node["needs_upgrade"]]:
        lines.append(f"Due for a driver upgrade: {truncate_list(due)}.")
    return lines


def _table(causes: Sequence[Json]) -> list[str]:
    rows = [("NODE", "STATE", "LINK", "CAUSE, AND THE NEXT STEP")] * bool(causes)
    for one in causes[:_LINES]:
        names = one["nodes"]
        who = names[0] if len(names) == 1 else f"{len(names)}: {truncate_list(names, 2)}"
        rows.append((who, one["state"], one["link"], f"{one['cause']} {one['next_step']}{_pod_of(one)}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    rest = causes[_LINES:]
    others = pluralize(sum(len(one["nodes"]) for one in rest), "node")
    return lines + [f"The JSON and the page have {pluralize(len(rest), 'further cause')}, of {others}."] * bool(rest)


def _pod_of(cause: Json) -> str:
    return f" ({'Pod' if len(cause['nodes']) == 1 else 'One pod'}: {cause['pod']})" if cause["pod"] else ""
