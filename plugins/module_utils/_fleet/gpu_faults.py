"""This module finds a node's present GPU faults in what the cluster knows, and gives NVIDIA's action for each.

The operator cordons a node on a fatal fault. So whatever may be stale, harmless or a restart of a plugin is not fatal.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property, partial

from .._api.scalars import parse_quantity
from .._common.data import Json, dig
from .._common.errors import AccessDenied
from .._common.text import truncate_list
from .._common.times import timestamp
from .._engine.conditions import Condition, Reason
from .._host.xids import OFF_THE_BUS, Action, Xid, look_up, root_causes
from .._k8s.kinds import POD
from .._k8s.names import OPERAND_LABEL
from .._k8s.objects import Manifest, StatusCondition
from .._k8s.snapshot import Query, Snapshot, list_newest
from .._k8s.views import Node, Pod
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from .._operands.base.gpu_access import GPU_DRA_DRIVER
from .commands import label_command, playbook_command
from .gpu_counts import IGNORE_COUNT_LABEL, counted_beyond_capacity, ignores_gpu_count
from .gpu_inventory import MIG_CONFIG_LABEL, is_changing_mig_layout, newest_devices, read_inventory
from .gpu_resources import is_gpu_resource_name
from .node_gpus import RESOURCE_SLICES
from .node_labels import DRA_DRIVER_LABEL, is_paused
from .plugin_logs import NO_LOG, PLUGIN_CONTAINER, PluginLog, PluginLogReader
from .quarantine import quarantine_of
from .reboots import RebootReader

_PLUGIN_LABEL = DEPLOY_LABEL_PREFIX + "device-plugin"
_PLUGIN_PODS = Query(POD, labels=f"{OPERAND_LABEL}=device-plugin")
# A new MIG layout restarts the plugin and GFD, whose labels reach the node by way of NFD.
_RELABELLING_TIME = timedelta(minutes=2)
_RESTART_PLUGIN = "Delete the plugin's pod on the node to have the GPU offered again."
_CHECK_FIRST = (
    "A restart of the plugin would offer the GPU again unchecked. First run the doctor with the host in its inventory, "
    "which reads the kernel's log and the GPU's recovery action."
)

_XID_TAINT, _LOST_TAINT = f"{GPU_DRA_DRIVER}/xid", f"{GPU_DRA_DRIVER}/gpu-lost"

_NVSENTINEL_CONDITION = re.compile(r"Gpu\w+Watch|SysLogs(S?XIDError|GPUFallenOff)")
_NVSENTINEL_STATE_LABEL = "dgxc.nvidia.com/nvsentinel-state"
_NVSENTINEL_ANNOTATION = "quarantineHealthEvent"
# Any other recommendation, such as CONTACT_SUPPORT or RUN_FIELDDIAG, is for a person.
_NVSENTINEL_ACTIONS = {
    "NONE": Action.IGNORE,
    "COMPONENT_RESET": Action.RESET,
    "RESTART_VM": Action.REBOOT,
    "RESTART_BM": Action.REBOOT,
}

_EKS_CONDITION = "AcceleratedHardwareReady"
# The agent renews its condition every five minutes.
_EKS_SILENCE = timedelta(minutes=15)
# The reason names only the agent's last finding, and the message has them all. Its other reasons are about DCGM or
# Fabric Manager, which also stop whenever the driver is replaced.
_EKS_FINDINGS = {
    r"NvidiaDoubleBitError|Double Bit error": ("a double-bit ECC error", Action.RESET),
    r"NvidiaNVLinkError|NVLink errors": ("NVLink errors", Action.RESET),
    r"NvidiaDeviceCountMismatch|device files were|but only \d+ were detected": ("a missing GPU", Action.REBOOT),
    r"NvidiaFabricError|fabric health mask": ("a fault of the NVLink fabric", Action.CALL_A_PERSON),
    r"DCGMDiagnosticFailure|DCGM Diagnostic failed": ("a failed DCGM diagnostic", Action.CALL_A_PERSON),
    r"DCGMHealthCode|issues in health check system": ("a failed DCGM health check", Action.CALL_A_PERSON),
}

# This returns when the node's present boot began, if that is known. It can take a request.
RebootedAt = Callable[[], datetime | None]


class Source(StrEnum):
    DEVICE_PLUGIN = "the device plugin"
    DRA = "the DRA driver"
    NVSENTINEL = "NVSentinel"
    EKS = "the EKS node monitoring agent"


@dataclass(frozen=True, kw_only=True)
class GpuFault:
    node: str
    source: Source
    # This completes the sentence "The source reports ...".
    finding: str
    # This is None where NVIDIA's action is not known.
    action: Action | None
    # The node should get no new job.
    is_fatal: bool
    # This is a UUID, a PCI address or the names of DRA devices, or it is empty.
    gpu: str = ""
    xid: Xid | None = None
    # The signal was raised, or last repeated, at this time.
    at: datetime | None = None
    # The plugin no longer offers the GPU.
    is_withdrawn: bool = False
    # A restart of the plugin clears all of the node's marks, and each is known to be harmless.
    may_restart_plugin: bool = False
    # The node's capacity lacks this many devices, in which each replica of a shared GPU counts.
    missing: int = 0
    # The signal was last heard at this time, and the node has become ready since.
    silent_since: datetime | None = None
    # The node is known to have rebooted since.
    is_outdated: bool = False

    @property
    def may_be_outdated(self) -> bool:
        """Return whether an unseen reboot may have ended the fault. Nothing acts on such a one by itself."""
        return self.silent_since is not None

    @property
    def summary(self) -> str:
        return f"{self.source} reports {self.finding}" + (f" on {self.gpu}" if self.gpu else "")

    @property
    def condition(self) -> Condition:
        lesser = Reason.SOME_GPUS_UNALLOCATABLE if self.is_withdrawn else Reason.GPU_WARNING
        reason = Reason.GPU_FAULT if self.is_fatal else lesser
        message = f"{self.summary}, at {timestamp(self.at)}." if self.at else f"{self.summary}."
        return Condition.stalled(reason, "", message, self._remediation).on_node(self.node)

    @property
    def _remediation(self) -> str:
        if self.is_outdated:
            return "Its monitor has yet to clear the signal. If that stays, see that the monitor runs."
        if self.xid and self.xid.action == self.action:
            steps = [self.xid.advice]
        else:
            steps = [self.action.advice if self.action else "Look for an Xid in the node's kernel log."]
        if self.missing:
            opt_out = label_command(self.node, {IGNORE_COUNT_LABEL: "true"})
            steps = [
                f"If that is on purpose, run `{opt_out}`. If not, look for the GPU with lspci and in dmesg, and reboot."
            ]
        if self.is_fatal and self.may_be_outdated:
            steps.append("If the node has rebooted since, see why the monitor has not cleared its signal.")
        if self.is_fatal or self.missing:
            steps.append(quarantine_advice(self.node, self.xid.number if self.xid else None))
        elif self.is_withdrawn:
            steps.append(_RESTART_PLUGIN if self.may_restart_plugin else _CHECK_FIRST)
        return " ".join(steps)


def quarantine_advice(node: str, xid: int | None = None) -> str:
    reason = "gpu-fault" if xid is None else f"xid-{xid}"
    command = playbook_command("quarantine", quarantine_nodes=node, quarantine_reason=reason)
    return f"To keep new jobs away until then, run: {command}"


def is_handled_by_nvsentinel(node: Node) -> bool:
    """Return whether NVSentinel has quarantined the node, or is draining or repairing it. Metadata is enough."""
    # It can leave the annotation behind with an empty list.
    has_events = node.annotations.get(_NVSENTINEL_ANNOTATION, "") not in ("", "[]", "{}", "null")
    return has_events or bool(nvsentinel_state(node))


def nvsentinel_state(node: Node) -> str:
    return node.labels.get(_NVSENTINEL_STATE_LABEL, "")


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
    reported = [*_tainted_devices(node, slices), *_nvsentinel_faults(node), *_eks_faults(node, now)]
    reported = [_unless_outdated(fault, rebooted_at) for fault in reported]
    faults = [*_withdrawn_gpus(node, plugin_log, reported), *reported, *_missing_gpus(node, slices)]
    knows_all_marks = plugin_log.has_start or not _shortfalls(node)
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
        plugin = self._plugins.get(node.name) if _shortfalls(node) else None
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
        by_node = defaultdict(list)
        for resource_slice in list_newest(self._snapshot, RESOURCE_SLICES):
            by_node[resource_slice["spec"].get("nodeName")].append(resource_slice)
        return by_node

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


def _from_xid(node: Node, source: Source, xid: Xid, gpu: str = "", at: datetime | None = None) -> GpuFault:
    return GpuFault(
        node=node.name,
        source=source,
        finding=str(xid),
        action=xid.action,
        is_fatal=xid.is_fatal,
        gpu=gpu,
        xid=xid,
        at=at,
    )


def _shortfalls(node: Node) -> dict[str, tuple[int, int]]:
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
    shortfalls = _shortfalls(node)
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
        fault = _from_xid(node, Source.DEVICE_PLUGIN, root_causes(xids)[0], device)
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


def _tainted_devices(node: Node, slices: Sequence[Manifest]) -> Iterator[GpuFault]:
    # The driver taints all of a node's devices when one is lost, and all of a GPU's MIG devices alike.
    groups: dict[tuple[str, str, bool], dict[str, Json]] = defaultdict(dict)
    for name, device in newest_devices(slices):
        for taint in device.get("taints") or []:
            groups[taint["key"], taint.get("value", ""), taint["effect"] in ("NoSchedule", "NoExecute")][name] = taint
    for (key, value, is_withdrawn), taints in groups.items():
        at = max(filter(None, (_time(taint, "timeAdded") for taint in taints.values())), default=None)
        if key == _XID_TAINT and re.fullmatch(r"[0-9]{1,9}", value):
            fault = _from_xid(node, Source.DRA, look_up(int(value)), truncate_list(taints), at)
        elif key == _LOST_TAINT:
            lost = _from_xid(node, Source.DRA, look_up(OFF_THE_BUS), at=at)
            fault = replace(lost, finding="a lost GPU", xid=None)
        else:
            continue
        # A taint stays until the driver restarts, so an application's error would mark the node for good.
        if is_withdrawn or not (fault.xid and fault.xid.is_harmless):
            fault = replace(fault, is_fatal=fault.is_fatal and is_withdrawn, is_withdrawn=is_withdrawn)
            yield _dated(fault, node, at)


def _nvsentinel_faults(node: Node) -> Iterator[GpuFault]:
    for entry in map(StatusCondition, dig(node, "status", "conditions") or []):
        if not (entry.is_true and _NVSENTINEL_CONDITION.fullmatch(entry["type"])):
            continue
        # Its heartbeat is the time of its latest event.
        at = _time(entry, "lastHeartbeatTime") or entry.changed_at
        # A semicolon alone ends no event, since the name of a process may have one.
        *parts, rest = re.split(r"Recommended Action=(\w+);?", entry.message)
        events = list(zip(parts[::2], parts[1::2], strict=True))
        if not events or "ErrorCode:" in rest:
            events.append((rest, ""))
        faults = [_nvsentinel_event(node, entry["type"], text, recommended, at) for text, recommended in events]
        causes = root_causes(fault.xid for fault in faults if fault.xid)
        for fault in dict.fromkeys(faults):
            if fault.xid is None or fault.xid in causes:
                yield _dated(fault, node, at)


def _nvsentinel_event(node: Node, check: str, text: str, recommended: str, at: datetime | None) -> GpuFault:
    """An event reads `ErrorCode:119 PCI:0002:00:00 GPU_UUID:GPU-... MESSAGE`. The message is never quoted."""
    head = re.match(r"\s*((?:\w+:[\w:.-]+(?: |$))*)", text)
    fields = dict(field.split(":", 1) for field in (head[1] if head else "").split())
    code, gpu = fields.get("ErrorCode", ""), fields.get("GPU_UUID") or fields.get("PCI", "")
    xid = look_up(int(code), text) if check == "SysLogsXIDError" and re.fullmatch(r"[0-9]{1,9}", code) else None
    if xid and (xid.action or not recommended):
        return _from_xid(node, Source.NVSENTINEL, xid, gpu, at)
    # NVSentinel sets a condition only for an event that it takes to be fatal.
    default = Action.REBOOT if check == "SysLogsGPUFallenOff" and not recommended else Action.CALL_A_PERSON
    action = _NVSENTINEL_ACTIONS.get(recommended, default)
    return GpuFault(
        node=node.name,
        source=Source.NVSENTINEL,
        finding=str(xid) if xid else f"{check} {code}".strip(),
        action=action,
        is_fatal=action.is_fatal,
        gpu=gpu,
        xid=xid,
        at=at,
    )


def _eks_faults(node: Node, now: datetime) -> Iterator[GpuFault]:
    entry = node.condition(_EKS_CONDITION)
    if entry.status != "False" or entry.reason.startswith("Neuron"):
        return
    text, heartbeat = f"{entry.reason} {entry.message}", _time(entry, "lastHeartbeatTime")
    xids = root_causes(look_up(int(number)) for number in re.findall(r"XID-?([0-9]{1,9})", text))
    faults = [_from_xid(node, Source.EKS, xid, at=entry.changed_at) for xid in xids]
    other = GpuFault(
        node=node.name, source=Source.EKS, finding=entry.reason, action=None, is_fatal=False, at=entry.changed_at
    )
    for pattern, (finding, action) in _EKS_FINDINGS.items():
        if re.search(pattern, text):
            faults.append(replace(other, finding=finding, action=action, is_fatal=True))
    for fault in faults or [other]:
        if heartbeat and now - heartbeat > _EKS_SILENCE:
            yield replace(fault, finding=f"{fault.finding}, and has since gone silent", is_fatal=False)
        else:
            yield _dated(fault, node, heartbeat)


def _dated(fault: GpuFault, node: Node, last_heard: datetime | None) -> GpuFault:
    ready_since = node.condition("Ready").changed_at
    is_old = last_heard and ready_since and last_heard < ready_since
    return replace(fault, silent_since=last_heard) if is_old else fault


def _unless_outdated(fault: GpuFault, rebooted_at: RebootedAt | None) -> GpuFault:
    """A node also becomes ready after a restart of its kubelet or a gap in the network, which mend no GPU."""
    if fault.silent_since and rebooted_at and (moment := rebooted_at()) and fault.silent_since < moment:
        return replace(
            fault, finding=f"{fault.finding} from before the node's reboot", is_fatal=False, is_outdated=True
        )
    return fault


def _time(entry: Json, field: str) -> datetime | None:
    return datetime.fromisoformat(entry[field]) if entry.get(field) else None
