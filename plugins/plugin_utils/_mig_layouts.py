"""Expand the names of MIG layouts on the controller, so that hosts do not need the table of layouts."""

from __future__ import annotations

from difflib import get_close_matches

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._operands.mig_profiles import named_layouts

# A B200 and a GB300 each have a second PCI id. In the shared table, that would restart the MIG manager's pods.
_FURTHER_IDS = {"0x290110DE": "0x290910DE", "0x31C210DE": "0x31C310DE"}


def expand_layout(config: object, option: str) -> object:
    """Return the entries of the layout that `config` names. A `config` that is not a name is returned unchanged."""
    layouts = named_layouts()
    if not isinstance(config, str):
        return config
    if config not in layouts:
        similar = ", ".join(get_close_matches(config, layouts, 3, 0.4) or ["all-disabled", "all-balanced"])
        raise FleetError(f"{option}: there is no layout {config}. Did you mean one of {similar}? Nothing was changed.")
    return list(map(_with_further_ids, layouts[config]))


def _with_further_ids(entry: Json) -> Json:
    ids = entry.get("device-filter", [])
    further = [_FURTHER_IDS[known] for known in ids if known in _FURTHER_IDS]
    return entry | {"device-filter": ids + further} if further else entry
