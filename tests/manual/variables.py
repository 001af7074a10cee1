"""This module lists the variables of the playbooks, from their comments, and of the roles, from the argument specs."""

import ast
import re

import yaml

from plugins.plugin_utils import _playbook_variables
from plugins.plugin_utils._playbook_variables import PLAYBOOK_VARIABLES

from ..lab.ansible import ROOT
from .comments import UndescribedError, description_above, syntax_of
from .markdown import code_list, table, value_text

_HEADER = ("Variable", "Default", "Meaning")
# This is Ansible's markup for code, values, options, environment variables and modules.
_MARKUP = re.compile(r"\b[CVOEM]\(([^)]*)\)")
_DEFAULT_IN_TEXT = re.compile(r" It defaults to (`[^`]*`)\.")


def content():
    by_prefix = {}
    for name, row in _playbook_rows().items():
        by_prefix.setdefault(name.partition("_")[0], []).append(row)
    specs = sorted(ROOT.glob("roles/*/meta/argument_specs.yml"))
    return {
        "own": {prefix: table(_HEADER, rows) for prefix, rows in by_prefix.items()},
        "roles": {path.parts[-3]: _role(yaml.safe_load(path.read_text())["argument_specs"]["main"]) for path in specs},
    }


def _playbook_rows():
    path = _playbook_variables.__file__
    lines = {node.value: node.lineno for node in ast.walk(syntax_of(path)) if isinstance(node, ast.Constant)}
    rows = {}
    for name in PLAYBOOK_VARIABLES:
        meaning, _, default = description_above(path, lines[name]).partition(" Default: ")
        if not meaning:
            raise UndescribedError(f"The variable {name}")
        rows[name] = f"`{name}`", default.removesuffix("."), meaning
    return rows


def _role(entry_point):
    rows = [_role_row(name, option) for name, option in entry_point["options"].items()]
    return f"{entry_point['short_description']}.\n\n{table(_HEADER, rows)}"


def _role_row(name, option):
    description = option.get("description")
    if not description:
        raise UndescribedError(f"The variable {name}", "a description in its role's argument spec")
    meaning = _MARKUP.sub(r"`\1`", description if isinstance(description, str) else " ".join(description))
    default = value_text(option.get("default"))
    if stated := _DEFAULT_IN_TEXT.search(meaning):
        meaning, default = meaning.replace(stated[0], ""), stated[1]
    if choices := list(filter(None, option.get("choices", []))):
        meaning = f"One of {code_list(choices)}. {meaning}"
    return f"`{name}`", default, meaning
