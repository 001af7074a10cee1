"""What the inventory plugin reads of a cluster."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._data import Json
from .._doctor.nodes import DRIVER_PODS, describe, driver_versions, published_devices
from .._errors import AccessDenied
from .._kube.connection import connect
from .._kube.snapshot import LiveSnapshot
from .._objects import POD, labels_of, name_of
from .._plan.gpu_pods import UNFINISHED
from .._plan.node_labels import has_gpu
from .._plan.snapshot import WHOLE_NODES, Query
from .._run import Run
from .._spec.parse import node_selector


def run(params: Mapping[str, Any], options: Run) -> Json:
    selector, versions, devices = node_selector(params["node_selector"]), {}, {}
    with connect(params, options) as client:
        snapshot = LiveSnapshot(client)
        nodes = [
            one for one in snapshot.list(WHOLE_NODES) if has_gpu(labels_of(one)) and selector.selects(labels_of(one))
        ]
        with suppress(AccessDenied):
            versions = driver_versions(snapshot.list(Query(POD, labels=DRIVER_PODS, fields=UNFINISHED)))
        with suppress(AccessDenied):
            devices = published_devices(snapshot)
    return {
        "nodes": [
            describe(node, versions.get(name_of(node), ""), devices.get(name_of(node), ()))
            | {"labels": labels_of(node)}
            for node in nodes
        ]
    }
