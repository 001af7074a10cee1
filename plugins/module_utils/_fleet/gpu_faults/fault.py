"""This module defines a GPU's fault, with NVIDIA's action and the next step for it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from ..._common.times import timestamp
from ..._engine.conditions import Condition, Reason
from ..._host.xids import Action, Xid
from ..._k8s.views import Node
from ..commands import label_command, playbook_command
from ..gpu_counts import IGNORE_COUNT_LABEL

_RESTART_PLUGIN = "Delete the plugin's pod on the node to have the GPU offered again."
_CHECK_FIRST = (
    "A restart of the plugin would offer the GPU again unchecked. First run the doctor with the host in its inventory, "
    "which reads the kernel's log and the GPU's recovery action."
)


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


def fault_from_xid(node: Node, source: Source, xid: Xid, gpu: str = "", at: datetime | None = None) -> GpuFault:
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
