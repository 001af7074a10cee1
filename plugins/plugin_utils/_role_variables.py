"""Read a host role's variables on the controller, as users give them: empty, as a survey's text, or as YAML."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import yaml

from ..module_utils._common.data import Json
from ..module_utils._host.roles.settings import Settings
from ..module_utils._host.roles.variables import VARIABLES_BY_PREFIX

_CONSENT_OPTIONS = ("allow_disruption", "allow_reboot")
_STRUCTURED_OPTIONS = ("config", "environment", "imex_nodes", "module_options", "runtimes")


def collect(prefix: str, variable: Callable[[str], object]) -> Json:
    """Return the role's variables without their prefix. `variable` returns a variable's value, or None.

    A playbook sets `__PREFIX_OPTION_override` to win over an extra variable, as for the version of a rollback.
    """

    def value_of(option: str) -> object:
        names = [f"__{prefix}_{option}_override", f"{prefix}_{option}"]
        if option in _CONSENT_OPTIONS:
            names.append(f"hosts_{option}")
        elif prefix == "dcgm" and option.startswith("repository"):
            names.append(f"driver_{option}")
        return next((value for value in map(variable, names) if value not in ("", None)), None)

    return {option: value_of(option) for option in VARIABLES_BY_PREFIX[prefix]._fields}


def parse(prefix: str, values: Json) -> Json:
    """Return the values with their types and defaults. Raise HostError or FleetError if one is invalid."""
    values = dict(values)
    for option in _STRUCTURED_OPTIONS:
        if isinstance(values.get(option), str):
            values[option] = _parse_text_area(values[option])
    if prefix == "mig" and values.get("config"):
        # The table of layouts takes long to import, and only this role needs it.
        from ._mig_layouts import expand_layout

        values["config"] = expand_layout(values["config"], "mig_config")
    return dict(VARIABLES_BY_PREFIX[prefix].read(Settings(prefix, values))._asdict())


def _parse_text_area(text: str) -> object:
    """Return the YAML list or mapping in a survey's text area, or else its lines joined by commas."""
    with suppress(yaml.YAMLError):
        value = yaml.safe_load(str(text))
        if isinstance(value, list | dict):
            return value
    items = (line.strip(" ,\r") for line in text.split("\n"))
    return ",".join(item for item in items if item)
