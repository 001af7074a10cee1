"""This module renders the doctor's HTML page. It builds elements, so that no text can become markup."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, tostring

from ..._common.data import Json
from ..._common.text import pluralize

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
# A longer list of node names is collapsed in the table.
_MAX_INLINE_NAMES = 6
_STYLE = """
:root { color-scheme: light dark; --line: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin: 0; } h2 { font-size: 1.15rem; margin: 1.8rem 0 .4rem; }
h3 { font-size: 1rem; margin: 1rem 0 .4rem; } small { font-weight: normal; opacity: .75; }
.map { display: flex; flex-wrap: wrap; gap: 4px; margin: .6rem 0; }
.tile { background: var(--state); color: #fff; border-radius: 4px; padding: 2px 8px; font-size: .85rem;
  text-decoration: none; white-space: nowrap; }
.dense { gap: 2px; } .dense .tile { width: 14px; height: 14px; padding: 0; border-radius: 2px; font-size: 10px;
  line-height: 14px; text-align: center; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .45rem .6rem; border-bottom: 1px solid var(--line); }
td { overflow-wrap: break-word; } td:nth-child(3) { min-width: 10rem; } td small { display: block; }
tr:target { background: #fc03; } summary { cursor: pointer; }
""" + "".join(f".{state} {{ --state: {colour}; }}\n" for state, (colour, _) in _COLOUR_AND_SYMBOL.items())


def _element(tag: str, text: str = "", *children: Element, **attributes: str) -> Element:
    """Build an element. The keyword `class_` becomes the attribute class, and `http_equiv` becomes http-equiv."""
    element = Element(tag, {name.rstrip("_").replace("_", "-"): str(value) for name, value in attributes.items()})
    element.text = str(text)
    element.extend(children)
    return element


def render_page(report: Json) -> str:
    """Return the HTML page for a result of fleet_info."""
    nodes, causes = list(report["nodes"]), list(report["causes"])
    title = f"{sum(node['serving'] for node in nodes)} of {pluralize(len(nodes), 'GPU node')} serving"
    cause_index_by_node = {name: index for index, cause in enumerate(causes) for name in cause["nodes"]}
    legend = (_tile(state, f"{count} {state}") for state, count in report["states"].items() if count)
    head = (
        _element("meta", charset="utf-8"),
        _element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _element("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        _element("title", title),
        _element("style", _STYLE),
    )
    body = [
        _element("h1", title),
        _element("small", f"gpufleet.nvidia doctor, {report['time']}"),
        *(_element("p", note) for note in report.get("notes", ())),
        _element("div", "", *legend, class_="map"),
        *_fleet_map(nodes, cause_index_by_node),
    ]
    if causes:
        body += [_element("h2", "Causes"), _cause_table(causes)]
    html = _element("html", "", _element("head", "", *head), _element("body", "", *body), lang="en")
    return f"<!DOCTYPE html>\n{tostring(html, 'unicode', method='html')}\n"


def _tile(state: str, text: str, tag: str = "span", **attributes: str) -> Element:
    _, symbol = _COLOUR_AND_SYMBOL[state]
    return _element(tag, f"{symbol} {text}".strip(), class_=f"tile {state}", **attributes)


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
        elements.append(_element("h3", heading, _element("small", pluralize(len(tiles), "node"))))
        elements.append(_element("div", "", *tiles, class_="map dense" if is_dense else "map"))
    return elements


def _node_tile(node: Json, cause_index: int | None, is_dense: bool) -> Element:
    facts = " ".join(node[key] for key in ("product", "pool", "cause") if node[key])
    attributes = {"title": f"{node['name']}: {node['state']}. {facts}"}
    if cause_index is not None:
        attributes["href"] = f"#cause-{cause_index}"
    return _tile(node["state"], "" if is_dense else node["name"], "a", **attributes)


def _cause_table(causes: Sequence[Json]) -> Element:
    headings = (_element("th", text) for text in ("State", "Link", "Nodes", "Cause", "Next step"))
    rows = (_cause_row(cause, index) for index, cause in enumerate(causes))
    return _element("div", "", _element("table", "", _element("tr", "", *headings), *rows), class_="scroll")


def _cause_row(cause: Json, index: int) -> Element:
    cells = (
        _element("td", "", _tile(cause["state"], cause["state"])),
        _element("td", cause["link"]),
        _node_names_cell(list(cause["nodes"])),
        _element("td", cause["cause"], _element("small", cause["pod"])),
        _element("td", cause["next_step"]),
    )
    return _element("tr", "", *cells, id=f"cause-{index}")


def _node_names_cell(names: Sequence[str]) -> Element:
    if len(names) <= _MAX_INLINE_NAMES:
        return _element("td", ", ".join(names))
    collapsed = _element("details", "", _element("summary", f"{len(names)} nodes"), _element("div", ", ".join(names)))
    return _element("td", "", collapsed)
