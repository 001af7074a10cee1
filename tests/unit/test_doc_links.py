"""These tests check that the links in the Markdown, and the pages that the code names, exist."""

import re
from functools import cache

import pytest

from ..lab.ansible import ROOT
from ..manual.markdown import anchor_of

PAGES = sorted(path for pattern in ("*.md", "docs/**/*.md", "roles/*/*.md") for path in ROOT.glob(pattern))
# The changelog names pages as they were in each release.
CODE_FOLDERS = ("awx", "image", "playbooks/tasks", "playbooks/vars", "plugins", "roles")
CODE_SUFFIXES = (".py", ".yml", ".json", ".j2")


@cache
def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


@cache
def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {*map(anchor_of, headings), *re.findall(r'<a id="([^"]+)">', prose_of(page))}


def resolves(link, source):
    """Return whether a link from the file `source` leads to a file, and to an anchor in it."""
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page))

    assert [link for link in links if not resolves(link, page)] == []


def test_every_page_that_the_code_names_exists():
    files = [*ROOT.glob("playbooks/*.yml"), *(path for folder in CODE_FOLDERS for path in (ROOT / folder).rglob("*"))]
    texts = (path.read_text() for path in files if path.suffix in CODE_SUFFIXES)
    links = {link for text in texts for link in re.findall(r"(?<![\w/])docs/[-\w/]+\.md(?:#[-\w]+)?", text)}

    assert len(links) > 10
    assert sorted(link for link in links if not resolves(link, ROOT / "README.md")) == []


def test_the_index_links_to_every_page():
    index = ROOT / "docs" / "README.md"
    linked = {(index.parent / path).resolve() for path in re.findall(r"\]\(([^)#]+)", prose_of(index))}

    assert set(index.parent.rglob("*.md")) - linked == {index}
