"""This module words the plan of an upgrade, for a terminal and for its page."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from ..._common.data import Json
from ..._common.text import align_columns, pluralize, truncate_lines, truncate_list
from ..._common.times import format_duration
from ..._fleet.advice import describe_advice
from ..._fleet.jobs.failure_policy import INTERRUPTIONS, Outcome

OUTCOME_LABELS: dict[str, str] = {
    Outcome.BLOCKS: "blocks",
    Outcome.ENDS: "ends for good",
    Outcome.UNKNOWN: "may end for good",
    Outcome.RESTARTS: "restarts",
    Outcome.WAITED_FOR: "is waited for",
    Outcome.SPARED: "is spared",
}
_MAX_ROWS = 200


def describe_plan(plan: Json) -> list[str]:
    if not plan["nodes"]:
        return advice_lines(plan)
    jobs = plan["jobs"]
    rows = [
        (job_name(job), job["kind"], truncate_list(job["nodes"]), str(job["gpus"]), job["age"], _outcome(job))
        for job in jobs[:_MAX_ROWS]
    ]
    lines = [f"Plan: {headline(plan)}"]
    lines += align_columns([("JOB", "KIND", "NODES", "GPUS", "AGE", "OUTCOME"), *rows]) if jobs else []
    if len(jobs) > _MAX_ROWS:
        lines.append(f"{len(jobs) - _MAX_ROWS} more jobs are in the result's plan, and on the page of upgrade_html.")
    lines += truncate_lines(job_remarks(plan)) + truncate_lines(wave_lines(plan))
    return lines + closing_lines(plan) + advice_lines(plan)


def advice_lines(plan: Json) -> list[str]:
    """A plan that an earlier release has saved has no advice."""
    return describe_advice(plan.get("advice", ()))


def job_name(job: Json) -> str:
    return f"{job['namespace']}/{job['name']}"


def headline(plan: Json) -> str:
    changes = " and ".join(dict.fromkeys(driver["change"] for driver in plan["drivers"]))
    outcomes = Counter(job["outcome"] for job in plan["jobs"])
    interrupted = sum(outcomes[outcome] for outcome in INTERRUPTIONS)
    bound = "up to " if interrupted and any(node["obstacle"] for node in plan["nodes"]) else ""
    nodes, jobs = pluralize(len(plan["nodes"]), "node"), pluralize(interrupted, "job")
    text = f"{changes} on {nodes}, interrupting {bound}{jobs}"
    return f"{text}, {outcomes[Outcome.ENDS]} for good." if outcomes[Outcome.ENDS] else f"{text}."


def job_remarks(plan: Json) -> list[str]:
    too_large = [
        f"{job_name(job)}: maxUnavailable has no room for all of its nodes. It is evicted once, and the rest of them "
        "take no new pod and go next."
        for job in plan["jobs"]
        if job["exceeds_max_unavailable"]
    ]
    cut_by_scope = [
        f"{job_name(job)}: it also runs on {truncate_list(job['nodes_left_out'])}, which this upgrade leaves out. Once "
        "it has been interrupted, it holds the outdated nodes that it runs on until it ends."
        for job in plan["jobs"]
        if job["nodes_left_out"] and job["outcome"] in INTERRUPTIONS
    ]
    tolerant = [
        f"{job_name(job)}: it tolerates a cordon, so it may start on the same nodes again. They then keep their driver."
        for job in plan["jobs"]
        if job["tolerates_cordon"] and job["outcome"] in INTERRUPTIONS
    ]
    return too_large + cut_by_scope + tolerant


def wave_lines(plan: Json) -> list[str]:
    lines = []
    for wave in plan["waves"]:
        pool = f" of {wave['pool']}" if len(plan["drivers"]) > 1 else ""
        duration = format_duration(_time(wave["end"]) - _time(wave["start"]))
        nodes = truncate_list(wave["nodes"], 6)
        lines.append(f"Wave {wave['wave']}{pool}, from {readable_time(wave['start'])} for {duration}: {nodes}")
    return lines


def closing_lines(plan: Json) -> list[str]:
    """Return the nodes that would stay as they are, the estimate and the notes."""
    by_obstacle = defaultdict(list)
    for node in (node for node in plan["nodes"] if node["obstacle"]):
        by_obstacle[node["obstacle"]].append(node["name"])
    lines = [f"Not upgraded as things stand: {truncate_list(names)}: {why}" for why, names in by_obstacle.items()]
    return truncate_lines(lines) + ([_estimate(plan)] if plan["estimated_end"] else []) + list(plan["notes"])


def readable_time(moment: str) -> str:
    return f"{_time(moment):%a %Y-%m-%d %H:%M} UTC"


def _estimate(plan: Json) -> str:
    duration = format_duration(_time(plan["estimated_end"]) - _time(plan["created_at"]))
    subject = " for the other nodes" if any(node["obstacle"] for node in plan["nodes"]) else ""
    text = (
        f"Estimate{subject}: done in {duration}, on {readable_time(plan['estimated_end'])}, {_basis(plan['drivers'])}."
    )
    if unknown := plan["waits_for_jobs_without_end"]:
        text += f" That leaves out the wait for {truncate_list(unknown)}."
    return text


def _basis(drivers: Sequence[Json]) -> str:
    slowest = max(drivers, key=lambda driver: driver["node_seconds"])
    node_time = format_duration(timedelta(seconds=slowest["node_seconds"]))
    return f"at the {'measured' if slowest['is_measured'] else 'assumed'} {node_time} for a node"


def _outcome(job: Json) -> str:
    return f"{OUTCOME_LABELS[job['outcome']]}: {job['why']}"


def _time(moment: str) -> datetime:
    return datetime.fromisoformat(moment)
