"""This module renders the plan of an upgrade as one HTML page, with a timeline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from xml.etree.ElementTree import Element

from ..._common.data import Json
from ..._common.html import element, node_names_cell, page, table
from ..._common.text import truncate_list
from ..._fleet.jobs.failure_policy import Outcome
from .table import (
    OUTCOME_LABELS,
    advice_lines,
    closing_lines,
    headline,
    job_name,
    job_remarks,
    readable_time,
    wave_lines,
)

_COLOURS = {
    Outcome.BLOCKS: "#6a4c93",
    Outcome.ENDS: "#c62828",
    Outcome.UNKNOWN: "#b45f06",
    Outcome.RESTARTS: "#1565c0",
    Outcome.WAITED_FOR: "#00796b",
    Outcome.SPARED: "#5f6b76",
    "idle": "#2e7d32",
}
_STYLE = """
.lane, .axis { display: grid; grid-template-columns: 17rem 1fr; gap: .6rem; font-size: .85rem; margin: 3px 0; }
.lane > span { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.track { background: #8881; border-radius: 4px; }
.bar { display: block; box-sizing: border-box; min-width: 4px; height: 100%; padding: 0; text-indent: 6px;
  overflow: hidden; text-overflow: ellipsis; line-height: 1.5rem; }
.axis div { display: flex; justify-content: space-between; } p { margin: .3rem 0; }
""" + "".join(f".{outcome} {{ --state: {colour}; }}\n" for outcome, colour in _COLOURS.items())


def render_plan_page(plan: Json) -> str:
    is_blocked = any(advice["blocks"] for advice in plan.get("advice", ()))
    title = "No node can be upgraded" if is_blocked else "No node needs an upgrade"
    if plan["nodes"]:
        title = f"Upgrade to {headline(plan)}".removesuffix(".")
    body = [element("small", f"gpufleet.nvidia upgrade plan, {readable_time(plan['created_at'])}")]
    body += [element("p", line) for line in closing_lines(plan)]
    if advice := advice_lines(plan):
        body += [element("h2", "Versions"), *(element("p", line) for line in advice)]
    if plan["jobs"]:
        headings = ("Job", "Nodes", "GPUs", "Age", "Outcome", "Evicted")
        body += [element("h2", "Jobs"), table(headings, [_job_row(job) for job in plan["jobs"]])]
        body += [element("p", line) for line in job_remarks(plan)]
    if plan["estimated_end"]:
        body += [element("h2", "Timeline"), *_timeline(plan), *(element("p", line) for line in wave_lines(plan))]
    return page(title, _STYLE, body)


def _job_row(job: Json) -> Element:
    outcome = element("span", OUTCOME_LABELS[job["outcome"]], class_=f"tile {job['outcome']}")
    cells = (
        element("td", job_name(job), element("small", job["kind"])),
        node_names_cell(job["nodes"]),
        element("td", job["gpus"]),
        element("td", job["age"]),
        element("td", "", outcome, element("small", job["why"])),
        element("td", readable_time(job["evicted_at"]) if job["evicted_at"] else ""),
    )
    return element("tr", "", *cells)


def _timeline(plan: Json) -> list[Element]:
    """Return a lane for each group of nodes that is out of service at the same time."""
    jobs_by_node, lanes = defaultdict(list), defaultdict(list)
    for index, job in enumerate(plan["jobs"]):
        for name in job["nodes"]:
            jobs_by_node[name].append(index)
    for node in (node for node in plan["nodes"] if node["end"]):
        lanes[node["start"], node["end"]].append(node["name"])
    first, last = min(start for start, _ in lanes), plan["estimated_end"]

    def position(moment: str) -> float:
        elapsed, total = (datetime.fromisoformat(end) - datetime.fromisoformat(first) for end in (moment, last))
        return 100 * elapsed / total if total else 0

    ticks = element("div", "", *(element("small", readable_time(moment)) for moment in (first, last)))
    elements = [element("div", "", element("span"), ticks, class_="axis")]
    for (start, end), names in lanes.items():
        jobs = [plan["jobs"][index] for index in sorted({index for name in names for index in jobs_by_node[name]})]
        bar = _bar(jobs, f"margin-left: {position(start):.2f}%; width: {position(end) - position(start):.2f}%")
        label = element("span", truncate_list(names), title=", ".join(names))
        elements.append(element("div", "", label, element("div", "", bar, class_="track"), class_="lane"))
    return elements


def _bar(jobs: Sequence[Json], style: str) -> Element:
    """The plan lists its jobs with the worst outcome first."""
    text, colour = truncate_list([job["name"] for job in jobs]) or "idle", jobs[0]["outcome"] if jobs else "idle"
    details = "; ".join(f"{job_name(job)} {OUTCOME_LABELS[job['outcome']]}" for job in jobs)
    return element("span", text, class_=f"tile bar {colour}", style=style, title=details)
