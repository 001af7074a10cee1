"""This module builds HTML pages from elements, so that no text can become markup. A page loads nothing."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

_BASE_STYLE = """
:root { color-scheme: light dark; --line: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin: 0; } h2 { font-size: 1.15rem; margin: 1.8rem 0 .4rem; }
h3 { font-size: 1rem; margin: 1rem 0 .4rem; } small { font-weight: normal; opacity: .75; }
.tile { background: var(--state); color: #fff; border-radius: 4px; padding: 2px 8px; font-size: .85rem;
  text-decoration: none; white-space: nowrap; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .45rem .6rem; border-bottom: 1px solid var(--line); }
td { overflow-wrap: break-word; } td small { display: block; } summary { cursor: pointer; }
"""
# A longer list of node names is collapsed in a table.
_MAX_INLINE_NAMES = 6


def element(tag: str, text: str = "", *children: Element, **attributes: str) -> Element:
    """Build an element. The keyword `class_` becomes the attribute class, and `http_equiv` becomes http-equiv."""
    built = Element(tag, {name.rstrip("_").replace("_", "-"): str(value) for name, value in attributes.items()})
    built.text = str(text)
    built.extend(children)
    return built


def table(headings: Sequence[str], rows: Sequence[Element]) -> Element:
    header = element("tr", "", *(element("th", text) for text in headings))
    return element("div", "", element("table", "", header, *rows), class_="scroll")


def node_names_cell(names: Sequence[str]) -> Element:
    if len(names) <= _MAX_INLINE_NAMES:
        return element("td", ", ".join(names))
    collapsed = element("details", "", element("summary", f"{len(names)} nodes"), element("div", ", ".join(names)))
    return element("td", "", collapsed)


def page(title: str, style: str, body: Sequence[Element]) -> str:
    """`style` is not escaped, so it must hold no text from the cluster."""
    head = (
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        element("title", title),
        element("style", _BASE_STYLE + style),
    )
    html = element("html", "", element("head", "", *head), element("body", "", element("h1", title), *body), lang="en")
    return f"<!DOCTYPE html>\n{tostring(html, 'unicode', method='html')}\n"
