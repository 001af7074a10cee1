"""The doctor's page. It is built as elements, so that no text can become markup."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, tostring

from ..._common.data import Json
from ..._common.text import pluralize

# Each state has a sign too, for those who cannot tell the colours apart.
_LOOKS = {
    "broken": ("#c62828", "✕"),
    "degraded": ("#b45f06", "!"),
    "unknown": ("#6a4c93", "?"),
    "starting": ("#00796b", "…"),
    "upgrading": ("#1565c0", "↑"),
    "off": ("#5f6b76", "○"),
    "healthy": ("#2e7d32", ""),
}
# On a larger fleet, a node is a square without its name.
_NAMED_NODES, _NAMES_IN_A_ROW = 150, 6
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
""" + "".join(f".{state} {{ --state: {colour}; }}\n" for state, (colour, _) in _LOOKS.items())


def _element(tag: str, text: str = "", *children: Element, **attributes: str) -> Element:
    element = Element(tag, {name.rstrip("_").replace("_", "-"): str(value) for name, value in attributes.items()})
    element.text = str(text)
    element.extend(children)
    return element


def page_of(report: Json) -> str:
    nodes, causes = list(report["nodes"]), list(report["causes"])
    title = f"{sum(node['serving'] for node in nodes)} of {pluralize(len(nodes), 'GPU node')} serving"
    rows = {name: index for index, cause in enumerate(causes) for name in cause["nodes"]}
    legend = (_tile(state, f"{count} {state}") for state, count in report["states"].items() if count)
    head = (
        _element("meta", charset="utf-8"),
        _element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _element("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        _element("title", title),
        _element("style", _STYLE),
    )
    body = (
        _element("h1", title),
        _element("small", f"gpufleet.nvidia doctor, {report['time']}"),
        *(_element("p", note) for note in report.get("notes", ())),
        _element("div", "", *legend, class_="map"),
        *_map(nodes, rows),
        *((_element("h2", "Causes"), _table(causes)) if causes else ()),
    )
    html = _element("html", "", _element("head", "", *head), _element("body", "", *body), lang="en")
    return f"<!DOCTYPE html>\n{tostring(html, 'unicode', method='html')}\n"


def _tile(state: str, text: str, tag: str = "span", **attributes: str) -> Element:
    return _element(tag, f"{_LOOKS[state][1]} {text}".strip(), class_=f"tile {state}", **attributes)


def _map(nodes: Sequence[Json], rows: Mapping[str, int]) -> list[Element]:
    by_driver, is_dense = defaultdict(list), len(nodes) > _NAMED_NODES
    for node in nodes:
        facts = " ".join(filter(None, (node["product"], node["pool"], node["cause"])))
        link = {"href": f"#cause-{rows[node['name']]}"} if node["name"] in rows else {}
        hint = f"{node['name']}: {node['state']}. {facts}"
        by_driver[node["driver"]].append(
            _tile(node["state"], "" if is_dense else node["name"], "a", title=hint, **link)
        )
    parts = []
    for driver, tiles in sorted(by_driver.items(), key=lambda item: (not item[0], -len(item[1]))):
        heading = f"Driver {driver} " if driver else "No driver known "
        parts.append(_element("h3", heading, _element("small", pluralize(len(tiles), "node"))))
        parts.append(_element("div", "", *tiles, class_="map dense" if is_dense else "map"))
    return parts


def _table(causes: Sequence[Json]) -> Element:
    headings = (_element("th", text) for text in ("State", "Link", "Nodes", "Cause", "Next step"))
    rows = (
        _element(
            "tr",
            "",
            _element("td", "", _tile(one["state"], one["state"])),
            _element("td", one["link"]),
            _names(list(one["nodes"])),
            _element("td", one["cause"], _element("small", one["pod"])),
            _element("td", one["next_step"]),
            id=f"cause-{index}",
        )
        for index, one in enumerate(causes)
    )
    return _element("div", "", _element("table", "", _element("tr", "", *headings), *rows), class_="scroll")


def _names(names: Sequence[str]) -> Element:
    if len(names) <= _NAMES_IN_A_ROW:
        return _element("td", ", ".join(names))
    whole = _element("details", "", _element("summary", f"{len(names)} nodes"), _element("div", ", ".join(names)))
    return _element("td", "", whole)
