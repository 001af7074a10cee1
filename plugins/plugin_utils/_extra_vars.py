"""Find the extra variables that are meant for the collection's playbooks but would be ignored."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ._playbook_variables import HOST_ROLLOUT_VARIABLES, PLAN_FILE_VARIABLES, PLAYBOOK_VARIABLES, ROLLOUT_VARIABLES

_ROLES = Path(__file__).resolve().parents[2] / "roles"
_PREFIXES = (
    *("operands_", "upgrade_", "operator_", "doctor_", "airgap_", "hosts_", "maintain_", "quarantine_"),
    *("driver_", "fabric_manager_", "mig_", "container_toolkit_", "dcgm_", "sentinel_"),
)
# These playbooks run the whole operands role, which acts on every node.
OPERANDS_PLAYBOOKS = ("cluster", "operator", "uninstall")
# These variables limit an upgrade or ask for its plan, and only the upgrade playbook honours them.
UPGRADE_LIMITS = (*ROLLOUT_VARIABLES, *PLAN_FILE_VARIABLES)
_CHART_SECTIONS = (
    *("driver", "toolkit", "devicePlugin", "dcgmExporter", "gfd", "nfd", "mig", "migManager", "cdi", "daemonsets"),
    *("operator", "validator"),
)
# A name that is this similar to a known one counts as a typo. That allows about one wrong letter in ten.
_NAME_SIMILARITY = 0.9
# A name that has one of the collection's prefixes is refused anyway, so its suggestion may be less similar.
_SUFFIX_SIMILARITY = 0.7


@cache
def _role_options() -> dict[str, Mapping[str, Any]]:
    options: dict[str, Mapping[str, Any]] = {}
    for path in _ROLES.glob("*/meta/argument_specs.yml"):
        specs = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["argument_specs"]
        for entry_point in specs.values():
            options |= entry_point.get("options", {})
    return options


@cache
def known_variables() -> frozenset[str]:
    """Return the names of all variables that the playbooks and roles read."""
    return frozenset({*PLAYBOOK_VARIABLES, *_role_options()})


def invalid_choices(prefixes: tuple[str, ...], value_of: Callable[[str], object]) -> list[str]:
    """Return a line for each variable that has none of its choices. Ansible would print the role's whole spec."""
    return [
        f"{name} must be one of {', '.join(filter(None, option['choices']))}."
        for name, option in _role_options().items()
        if name.startswith(prefixes) and "choices" in option and value_of(name) not in (None, *option["choices"])
    ]


def refusal_message(variables: Mapping[str, Any], playbook: str, *, has_hosts: bool = True) -> str:
    """Return a message with one line for each mistake in `variables`, or an empty string if there is none."""
    mistakes = [_naming_mistake(name, variables, playbook) for name in sorted(map(str, variables))]
    mistakes = [mistake for mistake in mistakes if mistake]
    if playbook in OPERANDS_PLAYBOOKS:
        mistakes += [
            f"{name} would be ignored here, and every node would be affected. Only gpufleet.nvidia.upgrade reads it."
            for name in UPGRADE_LIMITS
            if _is_set(variables.get(name)) and str(variables[name]).lower() != "false"
        ]
    if playbook in ("upgrade", "hosts"):
        mistakes += [
            f"{name} would be ignored here. Only gpufleet.nvidia.maintain reads it."
            for name in sorted(map(str, variables))
            if name.startswith("maintain_") and name in known_variables() and _is_set(variables[name])
        ]
    if playbook in ("upgrade", "maintain"):
        mistakes += [
            f"{name} would be ignored here. Only gpufleet.nvidia.quarantine reads it."
            for name in ("quarantine_nodes", "quarantine_state")
            if _is_set(variables.get(name))
        ]
    if not has_hosts:
        mistakes += [
            f"{name} is for drivers on hosts, and no host has a driver_version. For pods, use upgrade_node_selector."
            for name in HOST_ROLLOUT_VARIABLES
            if _is_set(variables.get(name))
        ]
    if not mistakes:
        return ""
    return "\n".join([*mistakes, "Nothing was changed."])


def misplaced_values(extra_variables: Mapping[str, Any]) -> list[str]:
    """Return a line if the chart's values were passed as in `-e @values.yaml`, which would silently do nothing."""
    names = [name for name in _CHART_SECTIONS if isinstance(extra_variables.get(name), Mapping)]
    if isinstance(extra_variables.get("values"), str):
        names.append("values")
    return [
        f"The extra variable {name} is not read. Give the chart's values as -e operands_src=FILE." for name in names[:1]
    ]


def _is_set(value: object) -> bool:
    return value not in ("", None, [])


def _naming_mistake(name: str, variables: Mapping[str, Any], playbook: str) -> str:
    """Return why the playbook would not read the variable, or an empty string if it would or need not."""
    if name == "_raw_params":
        # Ansible cuts `team in (a,b)` down to `team`, which would select every node that has that label.
        example = """-e "upgrade_node_selector='team in (a,b)'\""""
        return f"Part of an -e option was lost: {variables[name]}. Quote a value with spaces twice, as in {example}."
    if name == "rollback":
        return "The extra variable rollback is not read. Use upgrade_rollback."
    if name in ("operator_context", "operator_kubeconfig") and playbook != "operator" and variables[name]:
        intended_name = name.replace("operator", "operands")
        if not variables.get(intended_name):
            return f"{name} is read only by the operator playbook. Use {intended_name}."
    if name in known_variables():
        return ""
    return _unknown_name_mistake(name)


def _unknown_name_mistake(name: str) -> str:
    """Return a message if the name resembles one of the collection's, or an empty string if it is the user's own."""
    known_by_letters = {_letters(known): known for known in known_variables()}
    if matches := get_close_matches(_letters(name), known_by_letters, 1, _NAME_SIMILARITY):
        return f"The extra variable {name} is unknown. Did you mean {known_by_letters[matches[0]]}?"

    normalized = name.lower().replace("-", "_").replace("operand_", "operands_", 1)
    prefix = next(filter(normalized.startswith, _PREFIXES), "")
    if not prefix:
        return ""
    same_prefix = sorted(known for known in known_variables() if known.startswith(prefix))
    # The shared prefix would make all these names look similar, so only their suffixes are compared.
    suffixes = [known.removeprefix(prefix) for known in same_prefix]
    if matches := get_close_matches(normalized.removeprefix(prefix), suffixes, 1, _SUFFIX_SIMILARITY):
        return f"The extra variable {name} is unknown. Did you mean {prefix}{matches[0]}?"
    return f"The extra variable {name} is unknown. The variables with that prefix are {', '.join(same_prefix)}."


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
