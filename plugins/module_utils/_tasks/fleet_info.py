"""The fleet_info module, from its options to its result."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from .._data import Json
from .._doctor.report import examine_fleet
from .._kube.connection import connect
from .._kube.snapshot import LiveSnapshot
from .._run import Run
from .._spec.parse import node_selector


def run(params: Mapping[str, Any], options: Run) -> Json:
    selector = node_selector(params["node_selector"])
    with connect(params, options) as client:
        return examine_fleet(LiveSnapshot(client), datetime.now(UTC), selector, params["hosts"] or {})
