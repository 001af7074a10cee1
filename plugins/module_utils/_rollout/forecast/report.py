"""This module makes the plan of an upgrade: what happens to each job and each node, and when. People approve it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from ..._common.data import Json
from ..._common.text import MAX_LISTED, truncate_list
from ..._common.times import format_duration, timestamp
from ..._engine.conditions import Reason
from ..._fleet.advice import Advisor, NodeAdvice, group_advice
from ..._fleet.fleet import Fleet
from ..._fleet.jobs.failure_policy import INTERRUPTIONS, Outcome, Verdict, after_eviction
from ..._fleet.jobs.job import Job
from ..._fleet.jobs.owners import Owners
from ..._k8s.views import Pod
from ..._values.upgrade_plan import PLAN_FORMAT, PLAN_KIND
from ..._versions.checks import downgrade
from ..blocked_nodes import running_versions
from ..drain import plan_drain
from ..gpu_rollout.advance import AdvancedRollouts, advance_rollouts
from ..gpu_rollout.approval import spec_checksum
from ..gpu_rollout.driver_target import driver_targets
from ..gpu_rollout.gate import Gate
from ..gpu_rollout.job_limits import job_ids, owner_id
from ..gpu_rollout.lifecycle import CurrentRollouts, Target, choose_rollouts
from ..gpu_rollout.request import RolloutRequest
from ..gpu_rollout.rollout import Rollout
from ..interruption import pdbs_that_split
from ..named_nodes import require_requested_nodes
from ..node_state import NodeUpgradeState
from ..run_options import RunOptions
from .simulation import Simulation, Timeline
from .table import OUTCOME_LABELS, describe_plan, readable_time

# These stand in until a pool has had a rollout, whose nodes were timed.
_DEFAULT_NODE_TIME, _DEFAULT_CHECK_TIME = timedelta(minutes=10), timedelta(minutes=5)
_CAUSES = {
    Reason.POD_DISRUPTION_BUDGET: "a PodDisruptionBudget protects it",
    Reason.POD_WITHOUT_CONTROLLER: "it has no controller",
    Reason.POD_HAS_EMPTY_DIR: "it has an emptyDir",
    Reason.UNDECLARED_GPU_USE: "it uses a GPU without asking for one",
    Reason.DO_NOT_DISRUPT: "it is marked do-not-disrupt",
    Reason.POD_RETURNED: "it tolerates the cordon",
    Reason.JOB_ON_QUARANTINED_NODE: "it also runs on a quarantined node",
    Reason.JOB_NOT_APPROVED: "it is not in the approved plan",
    Reason.JOB_ALREADY_INTERRUPTED: "it has reached jobs.maxInterruptions",
}


def forecast_upgrade(
    fleet: Fleet,
    nodes: Sequence[NodeUpgradeState],
    stored: Sequence[Rollout],
    request: RolloutRequest,
    reverted: Sequence[NodeUpgradeState] = (),
) -> Json:
    """`fleet` has the specs to upgrade to, whether or not they are stored. A rollback takes the `reverted` nodes."""
    # No node has been observed if none needs an upgrade.
    if nodes:
        require_requested_nodes(request, nodes)
    scope = fleet.scope
    identity = {"policy_uid": scope.owner.uid, "spec_checksum": spec_checksum(fleet)}
    plan = build_plan(driver_targets(fleet), nodes, stored, request, Owners(scope.snapshot), scope.now, reverted)
    advice = _advise_on_rollback(plan) if reverted else _advise(fleet, nodes)
    plan["advice"] = [entry.as_dict() for entry in advice]
    return {"text": describe_plan(plan), **identity, **plan}


def _advise(fleet: Fleet, nodes: Sequence[NodeUpgradeState]) -> list[NodeAdvice]:
    affected = [node for node in nodes if not (node.is_up_to_date or node.is_exempt_from_rollouts)]
    manifests, pools = [node.manifest for node in affected], {node.pool for node in affected}
    return Advisor(fleet).advise(manifests, running_versions(affected), pools)


def _advise_on_rollback(plan: Json) -> list[NodeAdvice]:
    return group_advice(
        ([node["name"] for node in plan["nodes"] if node["pool"] == driver["pool"]], advice)
        for driver in plan["drivers"]
        for advice in downgrade(driver["from"], driver["to"])
    )


def build_plan(
    targets: Mapping[str, Target],
    nodes: Sequence[NodeUpgradeState],
    stored: Sequence[Rollout],
    request: RolloutRequest,
    owners: Owners,
    now: datetime,
    reverted: Sequence[NodeUpgradeState] = (),
) -> Json:
    # The real run gives the DaemonSets their new spec first.
    nodes = [replace(node, daemonset_outdated=None) if node.daemonset_outdated else node for node in nodes]
    current = choose_rollouts(targets, stored, nodes, replace(request, comes_with_spec=False), now)
    return plan_of_rollouts(current, targets, nodes, request, owners, now, reverted=reverted)


def plan_of_rollouts(
    current: CurrentRollouts,
    targets: Mapping[str, Target],
    nodes: Sequence[NodeUpgradeState],
    request: RolloutRequest,
    owners: Owners,
    now: datetime,
    *,
    reverted: Sequence[NodeUpgradeState] = (),
    simulation: type[Simulation] = Simulation,
    options: RunOptions | None = None,
) -> Json:
    current, stored, notes = replace(current, by_pool=dict(current.by_pool)), current.stored, []
    for pool, rollout in current.by_pool.items():
        if rollout.spec.state == "paused":
            notes.append(f"{rollout.key} is paused. This plan is for when it is resumed.")
            rollout = rollout.with_spec(state="running")
        if rollout.spec.approved_plan and not request.plan:
            notes.append(f"{rollout.key} keeps to an earlier plan until this one is given as upgrade_plan.")
            rollout = rollout.with_spec(approved_plan=None)
        current.by_pool[pool] = rollout
    rollouts = advance_rollouts(current, targets, nodes, now)
    affected = [node for node in rollouts.nodes if _is_affected(node, rollouts)]
    if reverted:
        notes.append("The rollout has halted, so this run only rolls back. It evicts the jobs on the upgraded nodes.")
        affected = list(reverted)
    node_times = {pool: _node_time(pool, targets[pool], stored) for pool in targets}
    timeline = Timeline()
    if affected and not reverted:
        times = defaultdict(lambda: _DEFAULT_NODE_TIME, {pool: time for pool, (time, _) in node_times.items()})
        timeline = simulation(rollouts, targets, stored, times, now, options or RunOptions()).run()

    node_rows = _node_rows(affected, timeline, is_rollback=bool(reverted))
    job_rows = _job_rows(affected, rollouts, timeline, owners, now, is_rollback=bool(reverted))
    notes += _note_long_first_waves(rollouts, timeline)
    if quarantined := sorted(node.name for node in rollouts.nodes if node.is_held_by_quarantine):
        notes.append(f"Left out, because of a quarantine: {truncate_list(quarantined, MAX_LISTED)}.")
    ends = [row["end"] for row in node_rows if row["end"]]
    pools = sorted({node.pool for node in affected})
    return {
        "kind": PLAN_KIND,
        "format": PLAN_FORMAT,
        "created_at": timestamp(now),
        "options": request.as_options(),
        "drivers": [
            _driver_row(rollouts.gates[pool].rollout, *node_times[pool], is_rollback=bool(reverted)) for pool in pools
        ],
        "jobs": job_rows,
        "owners": _owner_rows(affected, job_rows),
        "nodes": node_rows,
        "waves": _wave_rows(node_rows),
        "estimated_end": max(ends, default=""),
        "waits_for_jobs_without_end": sorted(map(str, timeline.jobs_without_end)),
        "notes": notes,
        "advice": [],
    }


def _note_long_first_waves(rollouts: AdvancedRollouts, timeline: Timeline) -> list[str]:
    """A canary, or a small first wave, may be a part of a larger unit."""
    notes, pools = [], {node.name: node.pool for node in rollouts.nodes}
    for pool, gate in rollouts.gates.items():
        size = sum(times.wave == 1 and pools[name] == pool for name, times in timeline.nodes.items())
        wanted = next(iter(gate.progress.waves.ends), 0) - gate.rollout.status.upgraded
        if 0 < wanted < size:
            notes.append(
                f"The first wave of {gate.rollout.key} has {size} nodes instead of {wanted}, because they go together. "
                "No soak comes between them."
            )
    return notes


def _is_affected(node: NodeUpgradeState, rollouts: AdvancedRollouts) -> bool:
    gate = rollouts.gates.get(node.pool)
    if gate is None or node.is_exempt_from_rollouts:
        return False
    if node.is_upgrading:
        return node.needs_rollout
    return node.needs_upgrade and gate.rollout.covers(node) and gate.rollout.spec.state != "aborted"


def _node_time(pool: str, target: Target, stored: Sequence[Rollout]) -> tuple[timedelta, bool]:
    """Return how long one node takes, and whether that was measured. Waits for jobs would distort the measure."""
    policy = target.policy
    if not (policy.wait_for_completion.pod_selector or policy.jobs.notice):
        for status in (rollout.status for rollout in reversed(stored) if rollout.spec.pool == pool):
            if status.upgraded:
                return timedelta(seconds=max(round(status.node_seconds / status.upgraded), 1)), True
    return _DEFAULT_NODE_TIME + _DEFAULT_CHECK_TIME * len(policy.health_checks), False


def _driver_row(rollout: Rollout, node_time: timedelta, is_measured: bool, *, is_rollback: bool) -> Json:
    versions = [rollout.spec.last_good.version if rollout.spec.last_good else "", rollout.spec.target.version]
    old, new = reversed(versions) if is_rollback else versions
    return {
        "pool": rollout.spec.pool,
        "from": old,
        "to": new,
        "change": f"driver {new}" if is_rollback else rollout.change,
        "node_seconds": int(node_time.total_seconds()),
        "is_measured": is_measured,
    }


def _node_rows(nodes: Sequence[NodeUpgradeState], timeline: Timeline, *, is_rollback: bool) -> list[Json]:
    # A wait for a slot would name the state that the forecast has given another node.
    causes = [obstacle for obstacle in timeline.obstacles if obstacle.reason != Reason.MAX_PARALLEL_UPGRADES]
    obstacles = {name: obstacle.explanation for obstacle in reversed(causes) for name in obstacle.nodes}
    rows = []
    for node in nodes:
        times = timeline.nodes.get(node.name)
        end = timestamp(times.end) if times and times.end else ""
        rows.append(
            {
                "name": node.name,
                "pool": node.pool,
                "wave": times.wave if times else 0,
                "start": timestamp(times.start) if times else "",
                "end": end,
                "obstacle": ""
                if end or is_rollback
                else obstacles.get(node.name, "it waits behind a node that cannot be upgraded."),
            }
        )
    return sorted(rows, key=lambda row: (not row["start"], row["start"], row["name"]))


def _wave_rows(node_rows: Sequence[Json]) -> list[Json]:
    waves = defaultdict(list)
    for row in (row for row in node_rows if row["end"]):
        waves[row["pool"], row["wave"]].append(row)
    return [
        {
            "pool": pool,
            "wave": wave,
            "nodes": [row["name"] for row in rows],
            "start": rows[0]["start"],
            "end": max(row["end"] for row in rows),
        }
        for (pool, wave), rows in waves.items()
    ]


def _job_rows(
    nodes: Sequence[NodeUpgradeState],
    rollouts: AdvancedRollouts,
    timeline: Timeline,
    owners: Owners,
    now: datetime,
    *,
    is_rollback: bool,
) -> list[Json]:
    left_out = {node.name for node in rollouts.nodes if not node.is_up_to_date} - {node.name for node in nodes}
    nodes_by_job = defaultdict(list)
    for node in nodes:
        for job in node.jobs:
            nodes_by_job[job].append(node)
    rows = []
    for job, its_nodes in nodes_by_job.items():
        hold = None if is_rollback else _why_spared(job, its_nodes[0], rollouts.gates[its_nodes[0].pool])
        verdict = hold or _verdict(job, its_nodes, timeline, owners)
        evicted_at, ends_at = timeline.evicted_at.get(job), its_nodes[0].pod_lister.expected_end(job)
        if verdict.outcome in INTERRUPTIONS and not (evicted_at or is_rollback):
            verdict = verdict._replace(why=f"only once its nodes can go; {verdict.why}")
        rows.append(
            {
                "namespace": job.key.namespace,
                "name": job.key.name,
                "kind": job.owner.kind if job.owner else job.key.kind,
                "nodes": job.nodes,
                "gpus": job.gpus,
                "age": format_duration(now - job.started_at),
                "outcome": verdict.outcome.value,
                "why": verdict.why,
                "evicted_at": timestamp(evicted_at) if evicted_at else "",
                "ends_at": timestamp(ends_at) if ends_at else "",
                "exceeds_max_unavailable": job in timeline.split_jobs,
                "tolerates_cordon": any(pod.tolerates_cordon for pod in job.gpu_pods),
                "nodes_left_out": [name for name in job.nodes if name in left_out],
                "ids": [] if hold else job_ids(job, job.key),
                "owner_id": "" if hold else owner_id(job),
            }
        )
    severity = {outcome.value: index for index, outcome in enumerate(Outcome)}
    return sorted(rows, key=lambda row: (severity[row["outcome"]], -row["gpus"], row["namespace"], row["name"]))


def _owner_rows(nodes: Sequence[NodeUpgradeState], job_rows: Sequence[Json]) -> Json:
    rows = Counter(row["owner_id"] for row in job_rows)
    return {
        owner_id(job): {"pods": node.pod_lister.jobs.pods_per_owner[job.owner], "rows": rows[owner_id(job)]}
        for node in nodes
        for job in node.jobs
        if job.owner and rows[owner_id(job)]
    }


def _why_spared(job: Job, node: NodeUpgradeState, gate: Gate) -> Verdict | None:
    limits = gate.progress.holds.job_limits
    hold = None if node.never_evicts else limits.hold_on_job(job, node)
    return Verdict(Outcome.SPARED, _CAUSES[hold.reason]) if hold and not limits.is_being_interrupted(job) else None


def _verdict(job: Job, nodes: Sequence[NodeUpgradeState], timeline: Timeline, owners: Owners) -> Verdict:
    names, drains = {pod.qualified_name for pod in job.pods}, [plan_drain(node) for node in nodes]
    blockers = [blocker for drain in drains for blocker in drain.blockers if blocker.pod in names]
    if job not in timeline.evicted_at and (blockers := blockers or pdbs_that_split(job, nodes)):
        # The plan approves the job all the same, so it says what would then become of it.
        otherwise = OUTCOME_LABELS[after_eviction(job, job.gpu_pods, owners).outcome]
        return Verdict(Outcome.BLOCKS, f"{_CAUSES.get(blockers[0].reason, blockers[0].reason)}; else it {otherwise}")
    evicted: list[Pod] = [pod for drain in drains for pod in drain.to_evict if pod.qualified_name in names]
    if job in timeline.finished_jobs or not evicted:
        end = nodes[0].pod_lister.expected_end(job)
        limit = f"it ends by {readable_time(timestamp(end))}" if end else "it has no time limit"
        return Verdict(Outcome.WAITED_FOR, limit if nodes[0].never_evicts else f"waitForCompletion; {limit}")
    verdict, wait = after_eviction(job, evicted, owners), nodes[0].policy.wait_for_completion
    if any(pod.qualified_name in names for pod in nodes[0].awaited_pods):
        return verdict._replace(
            why=f"waited for up to {format_duration(timedelta(seconds=wait.timeout_seconds))}; {verdict.why}"
        )
    return verdict
