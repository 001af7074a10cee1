"""This module finds a node's present GPU faults in what the cluster knows, and gives NVIDIA's action for each.

The operator cordons a node on a fatal fault. So whatever may be stale, harmless or a restart of a plugin is not fatal.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property, partial

from ..._api.scalars import parse_quantity
from ..._common.errors import AccessDenied
from ..._host.xids import look_up, root_causes
from ..._k8s.kinds import POD
from ..._k8s.names import OPERAND_LABEL
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot
from ..._k8s.views import Node, Pod
from ..._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from ..._operands.base.gpu_access import GPU_DRA_DRIVER
from ..gpu_counts import counted_beyond_capacity, ignores_gpu_count
from ..gpu_inventory import MIG_CONFIG_LABEL, is_changing_mig_layout, newest_devices, read_inventory
from ..gpu_resources import is_gpu_resource_name
from ..node_gpus import slices_by_node
from ..node_labels import DRA_DRIVER_LABEL, is_paused
from ..plugin_logs import NO_LOG, PLUGIN_CONTAINER, PluginLog, PluginLogReader
from ..quarantine import quarantine_of
from ..reboots import RebootReader
from .fault import GpuFault, Source, fault_from_xid
from .monitors import RebootedAt, reported_faults

_PLUGIN_LABEL = DEPLOY_LABEL_PREFIX + "device-plugin"
_PLUGIN_PODS = Query(POD, labels=f"{OPERAND_LABEL}=device-plugin")
# A new MIG layout restarts the plugin and GFD, whose labels reach the node by way of NFD.
_RELABELLING_TIME = timedelta(minutes=2)


def gpu_faults(
    node: Node,
    now: datetime,
    slices: Sequence[Manifest] = (),
    plugin_log: PluginLog = NO_LOG,
    rebooted_at: RebootedAt | None = None,
) -> list[GpuFault]:
    """Return the node's present faults, the most serious first.

    `node` must come from FULL_NODES. `slices` are its ResourceSlices of NVIDIA's DRA driver, and `plugin_log` is the
    log of its running device plugin. A node that is not ready has no faults, since its status is stale.
    """
    if node.is_not_ready:
        return []
    reported = reported_faults(node, now, slices, rebooted_at)
    faults = [*_withdrawn_gpus(node, plugin_log, reported), *reported, *_missing_gpus(node, slices)]
    knows_all_marks = plugin_log.has_start or not shortfalls_of(node)
    if knows_all_marks and all(fault.xid and fault.xid.is_harmless for fault in faults):
        faults = [replace(fault, may_restart_plugin=True) for fault in faults]
    return sorted(faults, key=_urgency, reverse=True)


class GpuFaultReader:
    """This reads what `gpu_faults` needs from a snapshot. For healthy nodes with a device plugin, that is nothing."""

    def __init__(self, snapshot: Snapshot, namespace: str, now: datetime) -> None:
        """`namespace` is that of the operands."""
        self._snapshot = snapshot
        self._namespace = namespace
        self._now = now
        self._logs = PluginLogReader(snapshot)
        self._reboots = RebootReader(snapshot)

    def faults_of(self, node: Node) -> list[GpuFault]:
        if node.is_not_ready:
            return []
        slices = self._slices.get(node.name, []) if DRA_DRIVER_LABEL in node.labels else []
        plugin = self._plugins.get(node.name) if shortfalls_of(node) else None
        log = self._logs.log_of(plugin, is_cordoned=node.is_cordoned) if plugin and plugin.is_ready else NO_LOG
        faults = gpu_faults(node, self._now, slices, log, partial(self._reboots.rebooted_at, node))
        return [fault for fault in faults if not self._has_stale_numbers(node, fault)]

    def _has_stale_numbers(self, node: Node, fault: GpuFault) -> bool:
        """Return whether the fault rests on the numbers of an earlier plugin, or on GFD's for an earlier layout."""
        plugin = self._plugins.get(node.name) if fault.source == Source.DEVICE_PLUGIN else None
        if plugin is None:
            return False
        ready_since = plugin.condition("Ready").changed_at
        is_new = ready_since is not None and self._now - ready_since < _RELABELLING_TIME
        rests_on_gfd = bool(fault.missing) and not fault.is_fatal
        return not plugin.is_ready or (is_new and rests_on_gfd and MIG_CONFIG_LABEL in node.labels)

    @cached_property
    def _slices(self) -> dict[str, list[Manifest]]:
        return slices_by_node(self._snapshot)

    @cached_property
    def _plugins(self) -> dict[str, Pod]:
        try:
            pods = self._snapshot.pods(_PLUGIN_PODS._replace(namespace=self._namespace))
        except AccessDenied:
            return {}
        return {pod.node_name: pod for pod in pods if pod.pod_spec.container(PLUGIN_CONTAINER)}


def _urgency(fault: GpuFault) -> tuple[bool, bool, bool, bool, int]:
    """A fault whose action is not known ranks between the fatal and the harmless ones."""
    is_harmless = fault.action is not None and not fault.action.is_fatal
    severity = fault.action.severity if fault.action else -1
    is_present = fault.is_fatal and not fault.may_be_outdated
    return fault.is_fatal, is_present, fault.is_withdrawn and not fault.is_fatal, not is_harmless, severity


def shortfalls_of(node: Node) -> dict[str, tuple[int, int]]:
    """Return the allocatable number and the capacity of each GPU resource of which some are not allocatable."""
    if is_paused(node.labels.get(_PLUGIN_LABEL, "")) or is_changing_mig_layout(node):
        return {}
    counts = {
        name: (int(parse_quantity(node.allocatable[name])), int(parse_quantity(capacity)))
        for name, capacity in node.capacity.items()
        if node.allocatable.get(name, capacity) != capacity and name.startswith("nvidia.com/")
    }
    return {name: pair for name, pair in counts.items() if pair[0] < pair[1] and is_gpu_resource_name(name)}


def _withdrawn_gpus(node: Node, log: PluginLog, reported: Sequence[GpuFault]) -> Iterator[GpuFault]:
    """Yield the GPUs that the device plugin has marked unhealthy. Only its log says for which Xid."""
    shortfalls = shortfalls_of(node)
    marks = defaultdict(list)
    for number, device in log.xids:
        marks[device].append(look_up(number))
    if not log.has_mark:
        # The kubelet takes a whole resource to 0 when its plugin stops, or no longer serves that name.
        shortfalls = {name: pair for name, pair in shortfalls.items() if pair[0]}
    if not shortfalls:
        return
    counts = " and ".join(f"{free} of {total} {name}" for name, (free, total) in shortfalls.items())
    for device, xids in marks.items():
        fault = fault_from_xid(node, Source.DEVICE_PLUGIN, root_causes(xids)[0], device)
        yield replace(fault, finding=f"only {counts} as allocatable, after {fault.finding}", is_withdrawn=True)
    if not marks:
        # Another monitor's Xid speaks for itself, and a plugin that started without a mark is about to be heard.
        is_explained = any(fault.xid for fault in reported) or (log.has_start and not log.has_mark)
        yield GpuFault(
            node=node.name,
            source=Source.DEVICE_PLUGIN,
            finding=f"only {counts} as allocatable" + (", and not all of its log was read" if log.is_cut else ""),
            action=None,
            # What we have chosen not to read may have a harmless Xid.
            is_fatal=not (is_explained or log.is_cut),
            is_withdrawn=True,
        )


def _missing_gpus(node: Node, slices: Sequence[Manifest]) -> Iterator[GpuFault]:
    """A plugin that starts after a GPU has left the bus offers the others, and marks none."""
    if ignores_gpu_count(node) or is_paused(node.labels.get(_PLUGIN_LABEL, "")) or is_changing_mig_layout(node):
        return
    inventory, quarantine = read_inventory(node, [], None), quarantine_of(node)
    # A resource of which nothing is offered is that of a plugin which has stopped.
    offered = {name: count for name, count in inventory.capacity.items() if inventory.allocatable.get(name)}
    offered[GPU_DRA_DRIVER] = len(newest_devices(slices))
    recorded = quarantine.expected_gpus(node) if quarantine else {}
    if short := {name: count for name, count in recorded.items() if 0 < offered.get(name, 0) < count}:
        yield _from_counts(node, offered, short, "its quarantine has on record", is_fatal=True)
    elif counted := counted_beyond_capacity(node):
        # A user may have restricted the plugin to some of the GPUs.
        yield _from_counts(node, offered, counted, "GPU feature discovery has counted", is_fatal=False)


def _from_counts(
    node: Node, offered: Mapping[str, int], expected: Mapping[str, int], origin: str, *, is_fatal: bool
) -> GpuFault:
    counts = " and ".join(f"{offered[name]} of the {count} {name}" for name, count in expected.items())
    return GpuFault(
        node=node.name,
        source=Source.DRA if GPU_DRA_DRIVER in expected else Source.DEVICE_PLUGIN,
        finding=f"only {counts} that {origin}",
        action=None,
        is_fatal=is_fatal,
        is_withdrawn=True,
        missing=sum(count - offered[name] for name, count in expected.items()),
    )
