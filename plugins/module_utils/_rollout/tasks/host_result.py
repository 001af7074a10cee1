"""This module builds the result of _host_rollout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._common.context import TaskContext
from ..._common.data import Json
from ..._common.text import pluralize, truncate_list
from ..._engine.conditions import Condition, Reason
from ..._engine.failure import describe_conditions, describe_failure
from ..._engine.plan import Plan
from ..._engine.reconcile import Outcome
from ..._engine.result import Impact, impact_lines
from ..._engine.task import TaskResult
from ..hosts.forecast import advice_of_hosts
from ..hosts.memory import RunMemory
from ..hosts.planner import SettledPlan
from ..hosts.reports import Host, RolePlan
from ..hosts.state import HostState


@dataclass(kw_only=True)
class HostRolloutResult(TaskResult):
    """The RETURN section of _host_rollout describes these fields."""

    is_finished: bool
    orders: dict[str, Json] = field(default_factory=dict)
    memory: Json | None = None
    # The task itself does not fail, so that the playbook can publish the outcome first.
    failure: str | None = None
    failed_hosts: dict[str, Json] | None = None
    # These have a scheduler, which drains them.
    drained_hosts: list[str] | None = None
    # The driver role has changes for these hosts that need no drain.
    undrained_changes: list[str] | None = None
    ready: bool | None = None
    reasons: list[str] | None = None
    blockers: list[str] | None = None
    impact: Impact | None = None
    summary: list[str] | None = None
    plan: Json | None = None


def final_result(
    outcome: Outcome, settled: SettledPlan | None, memory: RunMemory, context: TaskContext
) -> HostRolloutResult:
    plan = settled.plan if settled else Plan()
    nodes = settled.nodes if settled else []
    blocked = [advice.condition for advice in advice_of_hosts(nodes) if advice.blocks]
    if context.check_mode:
        problems = outcome.errors + plan.unstartable_nodes
        has_failed = bool(problems)
        failure = f"The real run would be refused.\n{describe_failure(problems, [])}" if has_failed else ""
        summary = _preview(plan, has_cluster=any(node.is_in_kubernetes for node in nodes)) + _drained_first(nodes)
        summary += [f"would leave out {blocker}" for blocker in describe_conditions(blocked)]
    else:
        late = [*_late_failures(plan, memory), *memory.recoveries.values()]
        problems = _without_repeats([*outcome.errors, *memory.failure_conditions, *late]) + blocked
        has_failed = bool(outcome.errors or memory.failure)
        remarks = [memory.failure_remark] if memory.failure_remark else []
        failure = describe_failure(problems, _changes(nodes, memory), remarks) if has_failed or blocked else ""
        summary = _report(settled, memory)
    hosts = {node.name: node.host.name for node in nodes if node.host}
    failed_hosts: dict[str, Json] = {}
    for problem in (problem for problem in problems if problem.reason != Reason.UPGRADE_HALTED):
        for name in hosts.keys() & problem.nodes:
            failed_hosts.setdefault(hosts[name], {"failed": True, "reasons": []})["reasons"].append(problem.explanation)
    holds = [hold for hold in plan.holds if hold.reason != Reason.LEFT_FOR_NEXT_RUN]
    idle = [] if failure else ["no host needs a drain"]
    return HostRolloutResult(
        is_finished=True,
        changed=bool(plan.upgrades) if context.check_mode else memory.has_changed,
        warnings=memory.warnings + _forgotten_drains(nodes),
        conditions=_without_repeats(problems + blocked) + holds,
        failure=failure,
        failed_hosts=failed_hosts,
        drained_hosts=[node.host.name for node in nodes if node.host and node.host.scheduler != "none"],
        undrained_changes=[] if has_failed or context.check_mode else _undrained_changes(nodes),
        ready=not (failure or blocked or (context.check_mode and plan.upgrades)),
        reasons=list(map(str, problems if failure else blocked)),
        blockers=list(map(str, blocked + plan.blockers)),
        impact=Impact(
            Counter(plan.upgrade_restarts),
            sorted({*memory.finished, *plan.upgrades}),
            sorted({*memory.evicted, *plan.evictions}),
        ),
        summary=(summary + _done_earlier(settled, memory) + describe_conditions(holds) or idle) + _not_ready(nodes),
        plan=next(iter(plan.forecasts), None),
    )


def _late_failures(plan: Plan, memory: RunMemory) -> list[Condition]:
    """A host that was still at work when the run gave up may have failed since."""
    known = {(condition.subject, condition.reason) for condition in memory.failure_conditions}
    failures = (condition for condition in plan.unready_conditions if condition.reason == Reason.UPGRADE_FAILED)
    return [failure for failure in failures if memory.failure and (failure.subject, failure.reason) not in known]


def _forgotten_drains(nodes: Sequence[HostState]) -> list[str]:
    """Without its record, nothing says whether such a node is fit to return."""
    idle = (node.host for node in nodes if node.host and not (node.is_in_progress or node.is_due))
    names = [host.node_name for host in idle if host.slurm_node and host.slurm_node.is_our_drain]
    message = f"An earlier run has drained {truncate_list(names)} in Slurm, and its record of that is gone."
    return [f"{message} Check, and resume with scontrol."] if names else []


def _without_repeats(conditions: list[Condition]) -> list[Condition]:
    return list(dict.fromkeys(conditions))


def _preview(plan: Plan, *, has_cluster: bool) -> list[str]:
    if not plan.upgrades:
        return []
    lines = [
        f"would drain {truncate_list(plan.upgrades, 10)}",
    ]
    if has_cluster:
        lines += impact_lines(plan, Counter(plan.upgrade_restarts))
    elif plan.awaited_pods:
        lines.append(f"would wait for {truncate_list(sorted(set(plan.awaited_pods)), 10)} to finish in Slurm")
    return lines + [f"would be held up on {blocker}" for blocker in describe_conditions(plan.blockers)]


def _role_plans(nodes: Sequence[HostState]) -> list[tuple[Host, RolePlan]]:
    hosts = (node.host for node in nodes if node.host and node.work.is_driver)
    return [(host, host.role_plan) for host in hosts if host.role_plan]


def _undrained_changes(nodes: Sequence[HostState]) -> list[str]:
    return [host.name for host, plan in _role_plans(nodes) if plan.pending and not plan.disrupts]


def _drained_first(nodes: Sequence[HostState]) -> list[str]:
    names = [host.name for host, plan in _role_plans(nodes) if plan.consent_refusals and host.scheduler != "none"]
    remark = "the drain comes first, so consent is needed only for the processes that it leaves."
    return [f"{truncate_list(names, 10)}: {remark}"] if names else []


def _not_ready(nodes: Sequence[HostState]) -> list[str]:
    names = [host.name for host, plan in _role_plans(nodes) if plan.version and not (plan.pending or plan.was_ready)]
    remark = "the sentinel does not report Ready. Run gpufleet.nvidia.hosts to see why."
    return [f"{truncate_list(names, 10)}: {remark}"] if names else []


def _changes(nodes: Sequence[HostState], memory: RunMemory) -> list[str]:
    """Return what a run that has failed leaves behind."""
    lines = _work_done(memory)
    if memory.has_changed and (drained := [node.name for node in nodes if node.host and node.is_upgrading]):
        lines.append(f"left {truncate_list(drained, 10)} out of service")
    if memory.recoveries:
        lines.append(f"returned {truncate_list(sorted(memory.recoveries), 10)} to service with the old driver")
    return lines or (["stored the rollout, and finished no host"] if memory.has_changed else [])


def _work_done(memory: RunMemory) -> list[str]:
    lines = []
    if memory.finished:
        lines.append(
            f"did the work on {pluralize(len(memory.finished), 'host')}: {truncate_list(sorted(memory.finished), 10)}"
        )
    if memory.evicted:
        lines.append(f"evicted {pluralize(len(memory.evicted), 'pod')}: {truncate_list(sorted(memory.evicted), 10)}")
    return lines


def _report(settled: SettledPlan | None, memory: RunMemory) -> list[str]:
    lines = _work_done(memory)
    for gate in settled.rollouts.gates.values() if settled else ():
        if not gate.rollout.is_finished:
            lines.append(f"{gate.rollout.key} is {gate.rollout.status.phase}, at {gate.rollout.status.progress} hosts")
    return lines


def _done_earlier(settled: SettledPlan | None, memory: RunMemory) -> list[str]:
    """Say why maintenance passes over hosts that the run was given."""
    nodes = settled.nodes if settled else []
    names = [node.name for node in nodes if node.host and node.name in memory.finished_earlier]
    if not names or nodes[0].work.is_driver:
        return []
    return [
        f"passed over {truncate_list(names, 10)}, which had this work earlier in the same rollout. To have it done "
        "again before that is complete, first run with upgrade_state=aborted."
    ]
