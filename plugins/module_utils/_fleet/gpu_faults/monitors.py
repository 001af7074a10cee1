"""This module reads what monitors report: the DRA driver's taints, and the conditions of NVSentinel and EKS."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from ..._common.data import Json, dig
from ..._common.text import truncate_list
from ..._host.xids import OFF_THE_BUS, Action, look_up, root_causes
from ..._k8s.names import NVSENTINEL_QUARANTINE_ANNOTATION
from ..._k8s.objects import Manifest, StatusCondition
from ..._k8s.views import Node
from ..._operands.base.gpu_access import GPU_DRA_DRIVER
from ..gpu_inventory import newest_devices
from .fault import GpuFault, Source, fault_from_xid

_XID_TAINT, _LOST_TAINT = f"{GPU_DRA_DRIVER}/xid", f"{GPU_DRA_DRIVER}/gpu-lost"

_NVSENTINEL_CONDITION = re.compile(r"Gpu\w+Watch|SysLogs(S?XIDError|GPUFallenOff)")
_NVSENTINEL_STATE_LABEL = "dgxc.nvidia.com/nvsentinel-state"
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


def is_handled_by_nvsentinel(node: Node) -> bool:
    """Return whether NVSentinel has quarantined the node, or is draining or repairing it. Metadata is enough."""
    # It can leave the annotation behind with an empty list.
    has_events = node.annotations.get(NVSENTINEL_QUARANTINE_ANNOTATION, "") not in ("", "[]", "{}", "null")
    return has_events or bool(nvsentinel_state(node))


def nvsentinel_state(node: Node) -> str:
    return node.labels.get(_NVSENTINEL_STATE_LABEL, "")


def reported_faults(
    node: Node, now: datetime, slices: Sequence[Manifest], rebooted_at: RebootedAt | None
) -> list[GpuFault]:
    reported = [*_tainted_devices(node, slices), *_nvsentinel_faults(node), *_eks_faults(node, now)]
    return [_unless_outdated(fault, rebooted_at) for fault in reported]


def _tainted_devices(node: Node, slices: Sequence[Manifest]) -> Iterator[GpuFault]:
    # The driver taints all of a node's devices when one is lost, and all of a GPU's MIG devices alike.
    groups: dict[tuple[str, str, bool], dict[str, Json]] = defaultdict(dict)
    for name, device in newest_devices(slices):
        for taint in device.get("taints") or []:
            groups[taint["key"], taint.get("value", ""), taint["effect"] in ("NoSchedule", "NoExecute")][name] = taint
    for (key, value, is_withdrawn), taints in groups.items():
        at = max(filter(None, (_time(taint, "timeAdded") for taint in taints.values())), default=None)
        if key == _XID_TAINT and re.fullmatch(r"[0-9]{1,9}", value):
            fault = fault_from_xid(node, Source.DRA, look_up(int(value)), truncate_list(taints), at)
        elif key == _LOST_TAINT:
            lost = fault_from_xid(node, Source.DRA, look_up(OFF_THE_BUS), at=at)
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
        return fault_from_xid(node, Source.NVSENTINEL, xid, gpu, at)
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
    faults = [fault_from_xid(node, Source.EKS, xid, at=entry.changed_at) for xid in xids]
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
    """A node also becomes ready after a restart of its kubelet or a gap in the network, which fix no GPU."""
    if fault.silent_since and rebooted_at and (moment := rebooted_at()) and fault.silent_since < moment:
        return replace(
            fault, finding=f"{fault.finding} from before the node's reboot", is_fatal=False, is_outdated=True
        )
    return fault


def _time(entry: Json, field: str) -> datetime | None:
    return datetime.fromisoformat(entry[field]) if entry.get(field) else None
