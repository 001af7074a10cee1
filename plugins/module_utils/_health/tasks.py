"""This module holds the tasks of fleet_info and of the inventory plugin."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from .._common.context import TaskContext
from .._common.errors import AccessDenied, NoKubeconfigError
from .._common.garbage_collector import garbage_collector_paused
from .._engine.options import ClusterOptions
from .._engine.task import TaskResult
from .._fleet.gpu_pods import UNFINISHED_PODS
from .._fleet.node_labels import has_gpu
from .._k8s.client import Client
from .._k8s.connection import connect
from .._k8s.kinds import POD
from .._k8s.live_snapshot import LiveSnapshot
from .._k8s.selectors import Selector
from .._k8s.snapshot import FULL_NODES, Query, Snapshot
from .._values.parse import parse_node_selector
from .doctor.hosts import HostFacts, kernel_log_warnings
from .doctor.report import FleetReport, examine_fleet, examine_hosts
from .doctor.standalone import Scheduling, read_scheduling
from .nodes import DRIVER_POD_SELECTOR, NodeFacts, describe_node, driver_versions, published_devices


@dataclass(frozen=True, kw_only=True)
class FleetInfoOptions(ClusterOptions):
    node_selector: Selector
    # A host that could not be read has None.
    hosts: Mapping[str, HostFacts | None]
    scheduling: Mapping[str, Scheduling]

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> FleetInfoOptions:
        facts = params.get("hosts") or {}
        hosts = {name: None if fact is None else HostFacts.from_fact(name, fact) for name, fact in facts.items()}
        selector, scheduling = (
            parse_node_selector(params["node_selector"]),
            read_scheduling(params.get("host_reports") or {}),
        )
        return cls._build(params, node_selector=selector, hosts=hosts, scheduling=scheduling)


@dataclass(frozen=True)
class InventoryNode(NodeFacts):
    labels: dict[str, str]


@dataclass(kw_only=True)
class InventoryResult(TaskResult):
    nodes: list[InventoryNode]


def run_fleet_info(params: Mapping[str, Any], context: TaskContext) -> FleetReport:
    options = FleetInfoOptions.from_params(params)
    with connect_unless_only_hosts(options, context) as client:
        return examine(options, LiveSnapshot(client) if client else None, datetime.now(UTC))


@contextmanager
def connect_unless_only_hosts(options: FleetInfoOptions, context: TaskContext) -> Iterator[Client | None]:
    """Yield None if there is no kubeconfig, and the options ask about hosts alone."""
    with ExitStack() as stack:
        try:
            client = stack.enter_context(connect(options.connection, context))
        except NoKubeconfigError:
            connection = options.connection
            if connection.kubeconfig or connection.context or options.node_selector.requirements or not options.hosts:
                raise
            client = None
        yield client


def examine(options: FleetInfoOptions, snapshot: Snapshot | None, now: datetime) -> FleetReport:
    if snapshot is None:
        report = examine_hosts(options.hosts, options.scheduling, now)
    else:
        with garbage_collector_paused():
            report = examine_fleet(snapshot, now, options.node_selector, options.hosts, options.scheduling)
    warnings = kernel_log_warnings(options.hosts)
    report.warnings += warnings
    report.notes += warnings
    return report


def run_inventory(params: Mapping[str, Any], context: TaskContext) -> InventoryResult:
    options = FleetInfoOptions.from_params(params)
    versions, devices = {}, {}
    with connect(options.connection, context) as client, garbage_collector_paused():
        snapshot = LiveSnapshot(client)
        nodes = snapshot.nodes(FULL_NODES)
        # Without these two permissions, the nodes' labels have to do.
        with suppress(AccessDenied):
            versions = driver_versions(snapshot.pods(Query(POD, labels=DRIVER_POD_SELECTOR, fields=UNFINISHED_PODS)))
        with suppress(AccessDenied):
            devices = published_devices(snapshot)
    result = InventoryResult(nodes=[])
    for node in nodes:
        if has_gpu(node.labels) and options.node_selector.selects(node.labels):
            facts = describe_node(node, versions.get(node.name, ""), devices.get(node.name, ()))
            result.nodes.append(InventoryNode(**vars(facts), labels=node.labels))
    return result
