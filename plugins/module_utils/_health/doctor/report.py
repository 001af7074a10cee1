"""This module builds the doctor's report: each node, the causes that nodes share, and a table for people."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ..._common.data import Json
from ..._common.text import align_columns, pluralize, printable_line, truncate_list
from ..._common.times import timestamp
from ..._engine.conditions import Condition, Reason
from ..._engine.failure import shared_part
from ..._engine.task import TaskResult
from ..._fleet.advice import NodeAdvice, advise_on, describe_advice
from ..._fleet.commands import logs_command
from ..._fleet.fleet import Fleet
from ..._fleet.node_labels import is_gpu_node, workload_of
from ..._fleet.openshift import CLUSTER_VERSIONS
from ..._k8s.selectors import Selector
from ..._k8s.snapshot import FULL_NODES, POLICIES, POOLS, Snapshot
from ..._k8s.views import Node
from ..nodes import NodeFacts
from .diagnosis import Doctor, health_of
from .hosts import HostFacts, HostReport, host_problems, match_hosts, with_host_problems
from .setup import may_have_gpus
from .standalone import Scheduling, describe_host, diagnose_host
from .states import Diagnosis, Health
from .versions import FleetVersions

# Up to this many unhealthy nodes each get a row of the table. Beyond that, each cause gets one, up to the same limit.
_MAX_ROWS = 20


@dataclass(frozen=True)
class NodeReport(NodeFacts):
    """The RETURN section of fleet_info describes the fields of this class and the next two."""

    state: Health
    serving: bool
    link: str
    reason: str
    cause: str
    next_step: str
    pod: str
    container: str
    needs_upgrade: bool
    host: HostReport | None
    slurm: dict[str, str] | None = None


@dataclass(frozen=True)
class Cause:
    nodes: list[str]
    state: Health
    link: str
    reason: str
    cause: str
    next_step: str
    pod: str

    @classmethod
    def of(cls, nodes: Sequence[NodeReport]) -> Cause:
        first, names = nodes[0], [node.name for node in nodes]
        return cls(names, first.state, first.link, first.reason, first.cause, first.next_step, first.pod)


@dataclass(kw_only=True)
class FleetReport(TaskResult):
    healthy: bool
    time: str
    states: dict[Health, int]
    versions: dict[str, int]
    causes: list[Cause]
    advice: list[Json]
    nodes: list[NodeReport]
    summary: list[str]
    # Ansible takes the warnings out of a result, and the page needs them too.
    notes: list[str]


def examine_fleet(
    snapshot: Snapshot,
    now: datetime,
    selector: Selector,
    hosts: Mapping[str, HostFacts | None],
    scheduling: Mapping[str, Scheduling],
) -> FleetReport:
    snapshot.prefetch([*POLICIES, POOLS, CLUSTER_VERSIONS, FULL_NODES])
    all_nodes = snapshot.nodes(FULL_NODES)
    doctor = Doctor(snapshot, now, all_nodes)
    fleet, policy, versions = doctor.fleet, doctor.fleet.policy, doctor.driver_versions
    without_kubelet = [name for name, of_host in scheduling.items() if of_host.scheduler in ("slurm", "none")]
    hosts_by_node, standalone, warnings = match_hosts(hosts, all_nodes, without_kubelet)
    nodes = [
        node for node in all_nodes if _is_examined(node, hosts_by_node.get(node.name)) and selector.selects(node.labels)
    ]
    nodes.sort(key=lambda node: _natural_order(node.name))

    fleet_versions = FleetVersions(fleet, doctor.compatibility)
    reports, conditions = [], {}
    for node in nodes:
        upgrade, facts, host_report = doctor.upgrade_of(node), doctor.facts_of(node), None
        diagnosis = doctor.diagnose(node, facts)
        if host := hosts_by_node.get(node.name):
            # A node for virtual machines needs no driver on its host.
            is_for_vms = workload_of(node, policy.spec) != "container"
            problems = host_problems(host, versions.get(node.name, "" if is_for_vms else None))
            diagnosis, host_report = with_host_problems(diagnosis, problems, facts), HostReport.of(host, problems)
            facts = replace(facts, driver=facts.driver or host.loaded_driver)
        fleet_versions.add_node(node, facts.driver, host)
        if diagnosis:
            conditions[node.name] = _as_reported(diagnosis)
        reports.append(_node_report(facts, diagnosis, bool(upgrade and upgrade.needs_upgrade), host_report))

    # A selector chooses among nodes, and these hosts have no labels.
    for report, condition in _host_reports([] if selector.requirements else standalone, hosts, scheduling):
        reports.append(report)
        fleet_versions.add_host(report.name, hosts[report.name])
        conditions |= {report.name: condition} if condition else {}

    warnings += _warn_of_pools(fleet)
    if selector.requirements and not nodes:
        warnings.append("node_selector matches no GPU node.")
    return _fleet_report(reports, conditions, fleet_versions.advise(nodes), warnings, now)


def examine_hosts(
    hosts: Mapping[str, HostFacts | None], scheduling: Mapping[str, Scheduling], now: datetime
) -> FleetReport:
    """Report on the hosts alone, as when there is no kubeconfig."""
    found = _host_reports([name for name, host in hosts.items() if host is None or host.has_gpu], hosts, scheduling)
    nodes = [name for name, of_host in scheduling.items() if of_host.scheduler == "kubernetes"]
    warnings = [f"There is no kubeconfig, so only the host's view of {truncate_list(nodes)} is shown."] if nodes else []
    conditions = {report.name: condition for report, condition in found if condition}
    advice = advise_on({name: host.setup for name, host in hosts.items() if host and host.has_gpu}, now.date())
    # Only a driver that a node has yet to get can be a blocker.
    advice = [entry._replace(blocks=False) for entry in advice]
    return _fleet_report([report for report, _ in found], conditions, advice, warnings, now)


def _host_reports(
    names: Sequence[str], hosts: Mapping[str, HostFacts | None], scheduling: Mapping[str, Scheduling]
) -> list[tuple[NodeReport, Condition | None]]:
    found = []
    for name in sorted(names, key=_natural_order):
        host, of_host = hosts[name], scheduling.get(name, Scheduling())
        diagnosis = diagnose_host(host, of_host)
        report = _node_report(
            describe_host(name, host, of_host), diagnosis, False, HostReport.of(host, host.problems) if host else None
        )
        slurm = {"state": of_host.slurm.state, "reason": of_host.slurm.reason} if of_host.slurm else None
        found.append((replace(report, slurm=slurm), _as_reported(diagnosis) if diagnosis else None))
    return found


def _is_examined(node: Node, host: HostFacts | None) -> bool:
    return (host.has_gpu or is_gpu_node(node)) if host else may_have_gpus(node)


def _natural_order(name: str) -> list[str | int]:
    """This key sorts gpu-2 before gpu-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _warn_of_pools(fleet: Fleet) -> list[str]:
    pools = fleet.pools_by_name.values()
    warnings = [printable_line(str(pool.spec_error)) for pool in pools if pool.spec_error]
    for pool in pools:
        if pool.stored and pool.is_being_deleted:
            warnings.append(f"{pool.scope.owner} is being deleted. Its drivers go once their GPU jobs have ended.")
    return warnings


def _as_reported(diagnosis: Diagnosis) -> Condition:
    return _on_one_line(diagnosis.as_condition())


def _on_one_line(condition: Condition) -> Condition:
    return replace(
        condition, message=printable_line(condition.message), remediation=printable_line(condition.remediation)
    )


def _node_report(
    facts: NodeFacts, diagnosis: Diagnosis | None, needs_upgrade: bool, host: HostReport | None
) -> NodeReport:
    condition = _as_reported(diagnosis) if diagnosis else None
    health = health_of(diagnosis, facts)
    return NodeReport(
        **vars(facts),
        state=health,
        serving=health in (Health.HEALTHY, Health.DEGRADED),
        link=condition.subject if condition else "",
        reason=condition.reason.value if condition else "",
        cause=condition.message if condition else "",
        next_step=_next_step(condition) if condition else "",
        pod=condition.pod if condition else "",
        container=condition.container if condition else "",
        needs_upgrade=needs_upgrade,
        host=host,
    )


def _next_step(condition: Condition) -> str:
    """A wait that is within its limit asks nothing of anybody, so its condition has no remediation."""
    if condition.remediation or not condition.is_retryable:
        return condition.remediation or ("Nothing needs to be done." if condition.is_hold else "")
    has_log = condition.container and condition.reason != Reason.WAITING_FOR_RUNTIME_HANDLER
    return f"Wait. To follow it: {logs_command(condition.pod, condition.container)}" if has_log else "Wait."


def _fleet_report(
    nodes: list[NodeReport],
    conditions: Mapping[str, Condition],
    advice: Sequence[NodeAdvice],
    warnings: list[str],
    now: datetime,
) -> FleetReport:
    unhealthy = [node for node in nodes if node.state != Health.HEALTHY]
    causes = _group_by_cause(unhealthy, conditions)
    states = Counter(node.state for node in nodes)
    versions = Counter(node.driver or "unknown" for node in nodes if node.state == Health.HEALTHY)
    rows = causes if len(unhealthy) > _MAX_ROWS else _group_by_text(unhealthy)
    entries = [entry._replace(condition=_on_one_line(entry.condition)).as_dict() for entry in advice]
    return FleetReport(
        warnings=warnings,
        conditions=[replace(conditions[cause.nodes[0]], nodes=tuple(cause.nodes)) for cause in causes],
        healthy=not unhealthy,
        time=timestamp(now),
        states={state: states[state] for state in Health},
        versions=dict(versions.most_common()),
        causes=causes,
        advice=entries,
        nodes=nodes,
        summary=_headline(nodes, versions) + _table(rows) + describe_advice(entries),
        notes=list(warnings),
    )


def _urgency(cause: Cause) -> int:
    return list(Health).index(cause.state)


def _group_by_cause(unhealthy: Sequence[NodeReport], conditions: Mapping[str, Condition]) -> list[Cause]:
    groups = defaultdict(list)
    for node in unhealthy:
        groups[node.state, node.link, shared_part(conditions[node.name], node.name)].append(node)
    return sorted(map(Cause.of, groups.values()), key=lambda cause: (_urgency(cause), -len(cause.nodes)))


def _group_by_text(unhealthy: Sequence[NodeReport]) -> list[Cause]:
    """While there is room, a node keeps a row of its own if its cause or its next step names it, or its pod."""
    groups = defaultdict(list)
    for node in unhealthy:
        groups[node.state, node.link, node.cause, node.next_step, node.pod].append(node)
    return sorted(map(Cause.of, groups.values()), key=_urgency)


def _headline(nodes: Sequence[NodeReport], versions: Counter[str]) -> list[str]:
    if not nodes:
        return ["No GPU node was found."]
    lines = [f"Serving: {sum(node.serving for node in nodes)} of {pluralize(len(nodes), 'node')}."]
    if versions:
        lines.append(f"Healthy: {', '.join(f'{count} on driver {name}' for name, count in versions.most_common())}.")
    if states := Counter(node.slurm["state"] for node in nodes if node.slurm):
        lines.append(f"Slurm: {', '.join(f'{count} {state}' for state, count in states.most_common())}.")
    if outdated := [node.name for node in nodes if node.needs_upgrade]:
        lines.append(f"Due for a driver upgrade: {truncate_list(outdated)}.")
    return lines


def _table(causes: Sequence[Cause]) -> list[str]:
    if not causes:
        return []
    rows = [("NODE", "STATE", "LINK", "CAUSE, AND THE NEXT STEP"), *map(_row, causes[:_MAX_ROWS])]
    lines = align_columns(rows)
    if rest := causes[_MAX_ROWS:]:
        nodes = pluralize(sum(len(cause.nodes) for cause in rest), "node")
        lines.append(f"The JSON and the page have {pluralize(len(rest), 'further cause')}, of {nodes}.")
    return lines


def _row(cause: Cause) -> tuple[str, str, str, str]:
    is_single = len(cause.nodes) == 1
    nodes = cause.nodes[0] if is_single else f"{len(cause.nodes)}: {truncate_list(cause.nodes, 2)}"
    text = f"{cause.cause} {cause.next_step}"
    # The next step comes last, since it can end in a command.
    if cause.pod and cause.pod.rpartition("/")[2] not in text:
        text = f"{cause.cause} ({'Pod' if is_single else 'One pod'}: {cause.pod}) {cause.next_step}"
    return nodes, cause.state.value, cause.link, text
