"""MIG layouts by name. Their table stays on the controller."""

from __future__ import annotations

from difflib import get_close_matches

from ..module_utils._common.errors import FleetError
from ..module_utils._operands.mig_profiles import named_layouts


def spelled_out(config: object, option: str) -> object:
    layouts = named_layouts()
    if not isinstance(config, str):
        return config
    if config not in layouts:
        close = ", ".join(get_close_matches(config, layouts, 3, 0.4) or ["all-disabled", "all-balanced"])
        raise FleetError(f"{option}: there is no layout {config}. Did you mean one of {close}? Nothing was changed.")
    return layouts[config]
