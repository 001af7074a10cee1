"""The fleet_info module, from its options to its result."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from .._common.context import TaskContext
from .._common.data import Json
from .._common.errors import AccessDenied
from .._fleet.gpu_pods import UNFINISHED
from .._fleet.node_labels import has_gpu
from .._k8s.connection import connect
from .._k8s.kinds import POD
from .._k8s.live_snapshot import LiveSnapshot
from .._k8s.snapshot import FULL_NODES, Query
from .._values.parse import node_selector
from .doctor.report import examine_fleet
from .nodes import DRIVER_PODS, describe, driver_versions, published_devices


def run_fleet_info(params: Mapping[str, Any], options: TaskContext) -> Json:
    selector = node_selector(params["node_selector"])
    with connect(params, options) as client:
        return examine_fleet(LiveSnapshot(client), datetime.now(UTC), selector, params["hosts"] or {})


def run_inventory(params: Mapping[str, Any], options: TaskContext) -> Json:
    selector, versions, devices = node_selector(params["node_selector"]), {}, {}
    with connect(params, options) as client:
        snapshot = LiveSnapshot(client)
        nodes = [one for one in snapshot.nodes(FULL_NODES) if has_gpu(one.labels) and selector.selects(one.labels)]
        with suppress(AccessDenied):
            versions = driver_versions(snapshot.pods(Query(POD, labels=DRIVER_PODS, fields=UNFINISHED)))
        with suppress(AccessDenied):
            devices = published_devices(snapshot)
    return {
        "nodes": [
            describe(node, versions.get(node.name, ""), devices.get(node.name, ())) | {"labels": node.labels}
            for node in nodes
        ]
    }
