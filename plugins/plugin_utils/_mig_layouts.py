"""Expand the names of MIG layouts on the controller, so that hosts do not need the table of layouts."""

from __future__ import annotations

from difflib import get_close_matches

from ..module_utils._common.errors import FleetError
from ..module_utils._operands.mig_profiles import named_layouts


def expand_layout(config: object, option: str) -> object:
    """Return the entries of the layout that `config` names. A `config` that is not a name is returned unchanged."""
    layouts = named_layouts()
    if not isinstance(config, str):
        return config
    if config not in layouts:
        similar = ", ".join(get_close_matches(config, layouts, 3, 0.4) or ["all-disabled", "all-balanced"])
        raise FleetError(f"{option}: there is no layout {config}. Did you mean one of {similar}? Nothing was changed.")
    return layouts[config]
