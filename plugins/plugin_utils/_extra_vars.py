"""Finds the extra variables that were meant for our playbooks, and that those would ignore."""

from __future__ import annotations

from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import yaml

_ROLES = Path(__file__).resolve().parents[2] / "roles"
_PREFIXES = (
    *("operands_", "upgrade_", "operator_", "doctor_", "airgap_", "hosts_"),
    *("driver_", "fabric_manager_", "mig_", "container_toolkit_", "sentinel_"),
)
# The roles' variables are in their argument specs.
_OF_PLAYBOOKS = {
    "upgrade_": "node_selector canary order topology_key rollback wait_timeout drain serial node_name",
    "doctor_": "node_selector html json driver_root fail_if_broken",
    "airgap_": "systems architecture images",
    "hosts_": "pattern container_toolkit allow_reboot allow_disruption",
    "operator_": "hosts",
}
# These narrow an upgrade. The cluster playbook refuses them itself, from an inventory too.
_UPGRADE_LIMITS = (
    "upgrade_node_selector",
    "upgrade_canary",
    "upgrade_order",
    "upgrade_topology_key",
    "upgrade_rollback",
)
_FOR_HOSTS = ("upgrade_node_name", "upgrade_drain")
# At this similarity a name is taken for a typing mistake: about one letter in ten.
_NEAR = 0.9


@cache
def known_variables() -> frozenset[str]:
    names = {prefix + name for prefix, endings in _OF_PLAYBOOKS.items() for name in endings.split()}
    for path in _ROLES.glob("*/meta/argument_specs.yml"):
        specs = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["argument_specs"]
        names.update(*(entry_point.get("options", {}) for entry_point in specs.values()))
    return frozenset(names)


def refusal_of(extra_vars: Mapping[str, Any], playbook: str, *, has_hosts: bool = True) -> str:
    """A message with one line for each mistake. It is empty if there is none."""
    mistakes = [line for name in sorted(map(str, extra_vars)) if (line := _mistake(name, extra_vars, playbook))]
    given = {name for name, value in extra_vars.items() if value not in ("", None, [])}
    if playbook in ("operator", "uninstall"):
        limits = (name for name in _UPGRADE_LIMITS if name in given and extra_vars[name] not in (False, "false"))
        mistakes += [f"{name} would be ignored here, and every node affected. It is for upgrade." for name in limits]
    if not has_hosts:
        finding = "is for drivers on hosts, and no host is given a driver_version. For pods, use upgrade_node_selector."
        mistakes += [f"{name} {finding}" for name in _FOR_HOSTS if name in given]
    return "\n".join([*mistakes, "Nothing was changed."]) if mistakes else ""


def _mistake(name: str, extra_vars: Mapping[str, Any], playbook: str) -> str:
    if name == "_raw_params":
        # What is left of `team in (a,b)` would select every node that has a team.
        example = """-e "upgrade_node_selector='team in (a,b)'\""""
        return f"Part of an -e option was lost: {extra_vars[name]}. Quote a value with spaces twice, as in {example}."
    if name == "rollback":
        return "The extra variable rollback is not read. Use upgrade_rollback."
    if name in ("operator_context", "operator_kubeconfig") and playbook != "operator" and extra_vars[name]:
        meant = name.replace("operator", "operands")
        return "" if extra_vars.get(meant) else f"{name} is read only by the operator playbook. Use {meant}."
    if name in known_variables():
        return ""
    spelled = name.lower().replace("-", "_").replace("operand_", "operands_", 1)
    prefix = next(filter(spelled.startswith, _PREFIXES), "")
    siblings = sorted(known for known in known_variables() if prefix and known.startswith(prefix))
    by_letters = {_letters(known): known for known in known_variables()}
    close = [by_letters[match] for match in get_close_matches(_letters(name), by_letters, 1, _NEAR)]
    # The prefix that they share would make any two of these look alike.
    endings = [known.removeprefix(prefix) for known in siblings]
    close += [prefix + ending for ending in get_close_matches(spelled.removeprefix(prefix), endings, 1, 0.7)]
    if close:
        return f"The extra variable {name} is unknown. Did you mean {close[0]}?"
    if prefix:
        return f"The extra variable {name} is unknown. Ours with that prefix are {', '.join(siblings)}."
    return ""


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
