"""This module renders the doctor's HTML page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from ..._common.data import Json
from ..._common.html import element, node_names_cell, page, table
from ..._common.text import pluralize
from ..._fleet.advice import describe_advice

# Each state has a symbol too, for readers who cannot tell the colours apart.
_COLOUR_AND_SYMBOL = {
    "broken": ("#c62828", "✕"),
    "degraded": ("#b45f06", "!"),
    "unknown": ("#6a4c93", "?"),
    "starting": ("#00796b", "…"),
    "upgrading": ("#1565c0", "↑"),
    "off": ("#5f6b76", "○"),
    "healthy": ("#2e7d32", ""),
}
# On a larger fleet, a node is a square without its name.
_MAX_NAMED_TILES = 150
_STYLE = """
.map { display: flex; flex-wrap: wrap; gap: 4px; margin: .6rem 0; }
.dense { gap: 2px; } .dense .tile { width: 14px; height: 14px; padding: 0; border-radius: 2px; font-size: 10px;
  line-height: 14px; text-align: center; }
td:nth-child(3) { min-width: 10rem; } tr:target { background: #fc03; }
""" + "".join(f".{state} {{ --state: {colour}; }}\n" for state, (colour, _) in _COLOUR_AND_SYMBOL.items())


def render_page(report: Json) -> str:
    """Return the HTML page for a result of fleet_info."""
    nodes, causes = list(report["nodes"]), list(report["causes"])
    title = f"{sum(node['serving'] for node in nodes)} of {pluralize(len(nodes), 'GPU node')} serving"
    cause_index_by_node = {name: index for index, cause in enumerate(causes) for name in cause["nodes"]}
    legend = (_tile(state, f"{count} {state}") for state, count in report["states"].items() if count)
    body = [
        element("small", f"gpufleet.nvidia doctor, {report['time']}"),
        *(element("p", note) for note in report.get("notes", ())),
        element("div", "", *legend, class_="map"),
        *_fleet_map(nodes, cause_index_by_node),
    ]
    if causes:
        body += [element("h2", "Causes"), _cause_table(causes)]
    if advice := describe_advice(report.get("advice", ())):
        body += [element("h2", "Versions"), *(element("p", line) for line in advice)]
    return page(title, _STYLE, body)


def _tile(state: str, text: str, tag: str = "span", **attributes: str) -> Element:
    _, symbol = _COLOUR_AND_SYMBOL[state]
    return element(tag, f"{symbol} {text}".strip(), class_=f"tile {state}", **attributes)


def _fleet_map(nodes: Sequence[Json], cause_index_by_node: Mapping[str, int]) -> list[Element]:
    """Return a heading and tiles for each driver version. The largest group is first, and unknown drivers are last."""
    is_dense = len(nodes) > _MAX_NAMED_TILES
    tiles_by_driver = defaultdict(list)
    for node in nodes:
        tiles_by_driver[node["driver"]].append(_node_tile(node, cause_index_by_node.get(node["name"]), is_dense))
    elements = []
    for driver in sorted(tiles_by_driver, key=lambda driver: (not driver, -len(tiles_by_driver[driver]))):
        tiles = tiles_by_driver[driver]
        heading = f"Driver {driver} " if driver else "No driver known "
        elements.append(element("h3", heading, element("small", pluralize(len(tiles), "node"))))
        elements.append(element("div", "", *tiles, class_="map dense" if is_dense else "map"))
    return elements


def _node_tile(node: Json, cause_index: int | None, is_dense: bool) -> Element:
    facts = " ".join(node[key] for key in ("product", "pool", "cause") if node[key])
    attributes = {"title": f"{node['name']}: {node['state']}. {facts}"}
    if cause_index is not None:
        attributes["href"] = f"#cause-{cause_index}"
    return _tile(node["state"], "" if is_dense else node["name"], "a", **attributes)


def _cause_table(causes: Sequence[Json]) -> Element:
    rows = [_cause_row(cause, index) for index, cause in enumerate(causes)]
    return table(("State", "Link", "Nodes", "Cause", "Next step"), rows)


def _cause_row(cause: Json, index: int) -> Element:
    cells = (
        element("td", "", _tile(cause["state"], cause["state"])),
        element("td", cause["link"]),
        node_names_cell(list(cause["nodes"])),
        element("td", cause["cause"], element("small", cause["pod"])),
        element("td", cause["next_step"]),
    )
    return element("tr", "", *cells, id=f"cause-{index}")
