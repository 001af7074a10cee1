"""This module renders each page from its template, which has the prose, and from the tables that its module returns."""

from pathlib import Path

import jinja2

from ..lab.ansible import ROOT
from . import metrics, reasons, spec, variables

DIRECTORY = ROOT / "docs" / "reference"
PAGES = {"spec.md": spec, "variables.md": variables, "reasons.md": reasons, "metrics.md": metrics}
_NOTICE = "<!-- `make docs` generates this page from the code and from tests/manual/templates. Do not edit it. -->\n"


def render(page):
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return _NOTICE + templates.get_template(f"{page}.j2").render(PAGES[page].content())
