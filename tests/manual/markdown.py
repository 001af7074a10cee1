"""This module writes the pieces of Markdown that the pages share."""

import re

import yaml


def table(header, rows):
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, ["---"] * len(header), *rows))
    return "\n".join(f"| {line} |" for line in lines)


def anchor_of(heading):
    """Return the anchor that GitHub and GitLab give a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def link_to(heading):
    return f"[{heading}](#{anchor_of(heading)})"


def code_list(names):
    return ", ".join(f"`{name}`" for name in names)


def value_text(value):
    """Return a value as one line of YAML, or nothing if it is empty."""
    if value in (None, "", [], {}):
        return ""
    text = yaml.safe_dump(value, default_flow_style=True, sort_keys=False, width=float("inf"))
    return f"`{text.splitlines()[0]}`"
