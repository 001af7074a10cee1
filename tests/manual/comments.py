"""This module reads the `#:` comments that describe the code to users.

Ansible compiles the collection's source on every run. Unlike a string, a comment adds nothing to that, or to a CRD.
"""

import ast
import inspect
from functools import cache
from itertools import takewhile
from pathlib import Path


class UndescribedError(Exception):
    """Something that users can set or see has no description."""

    def __init__(self, subject, wanted="a `#:` comment above it"):
        super().__init__(f"{subject} needs {wanted}, from which its row in docs/reference is generated.")


@cache
def lines_of(path):
    return Path(path).read_text().splitlines()


def _comment_block(path, line_number):
    before = (line.strip() for line in reversed(lines_of(path)[: line_number - 1]))
    return list(takewhile(lambda line: line.startswith("#"), before))[::-1]


def description_above(path, line_number, marker="#: "):
    """Return the comment above a line. Only its lines that start with the marker count."""
    return " ".join(line.removeprefix(marker) for line in _comment_block(path, line_number) if line.startswith(marker))


@cache
def attributes_of(cls):
    """Return the file and the line of each attribute that the class itself assigns."""
    path = inspect.getsourcefile(cls)
    definitions = {node.name: node for node in syntax_of(path).body if isinstance(node, ast.ClassDef)}
    places = {}
    for node in definitions[cls.__name__].body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            places[target.id] = (path, node.lineno)
    return places


@cache
def syntax_of(path):
    return ast.parse(Path(path).read_text())
