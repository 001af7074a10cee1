"""Check the variables of the quarantine playbook, before any host is contacted."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ._maintenance import read_flag

_STATES = ("quarantined", "released")


def read_quarantine(given: Mapping[str, Any], reason: object) -> Json:
    """An empty answer to a survey counts as unset."""
    listed = given["nodes"] if isinstance(given["nodes"], list) else [given["nodes"]]
    names = [name for entry in listed if entry is not None for name in re.findall(r"[^,\s]+", str(entry))]
    if not names:
        raise FleetError("Set quarantine_nodes to the names of the nodes, with commas between. Nothing was changed.")
    state = given["state"] or _STATES[0]
    if state not in _STATES:
        raise FleetError(f"quarantine_state must be {' or '.join(_STATES)}, and is {state!r}. Nothing was changed.")
    return {
        "nodes": list(dict.fromkeys(names)),
        "state": state,
        # Unlike str(), this drops the mark by which Ansible would take the text for a template.
        "reason": "" if reason is None else str(reason).encode(errors="replace").decode(),
        "drain": read_flag("quarantine_drain", given["drain"]) or False,
    }
