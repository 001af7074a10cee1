"""This module checks the node itself: whether it is up, whether somebody has taken it away, and its GPUs' faults."""

from __future__ import annotations

from dataclasses import replace

from ..._engine.conditions import Condition, Progress, Reason
from ..._fleet.commands import kubectl, label_command, playbook_command
from ..._fleet.gpu_faults.fault import GpuFault
from ..._fleet.gpu_faults.monitors import is_handled_by_nvsentinel, nvsentinel_state
from ..._fleet.node_labels import ALL_OPERANDS_LABEL, has_lost_its_gpu
from ..._fleet.pod_conditions import node_not_ready
from ..._fleet.quarantine import Quarantine, quarantine_of
from ..._k8s.views import Node
from ..._rollout.neighbours import passed_over
from ..nodes import NodeFacts
from .states import Diagnosis, Health, Link

_OFFERS_NO_GPU = (Reason.WAITING_FOR_DEVICE_PLUGIN, Reason.NO_GPU_ALLOCATABLE)


def check_node_ready(node: Node) -> Diagnosis | None:
    if not node.is_not_ready:
        return None
    ready = node.condition("Ready")
    said = f'{ready.reason}: "{ready.quotable_message}".' if ready.message else ""
    condition = node_not_ready(node.name)
    return Diagnosis.at(Link.NODE, replace(condition, message=f"{condition.message} {said}".strip()))


def removal_of(node: Node) -> Condition | None:
    """Return a held condition if the node is being removed. `node` must have its taints."""
    # kured is known by an annotation. Its node is meant to come back, so that is judged like any other.
    return passed_over(node) and passed_over(node.with_metadata(annotations=None))


def check_taken_away(node: Node, cause: Diagnosis | None) -> Diagnosis | None:
    """A node that somebody has taken out of service is reported as such, together with any fault that it has."""
    if removal := removal_of(node):
        return Diagnosis.at(Link.NODE, removal)
    if quarantine := quarantine_of(node):
        return _with_fault(_quarantine_condition(node, quarantine), cause)
    if node.is_cordoned and is_handled_by_nvsentinel(node):
        state = nvsentinel_state(node) or "quarantined"
        message = f"NVSentinel has cordoned it, and has it in the state {state}."
        condition = Condition.held(Reason.HELD_BY_NVSENTINEL, "", message, "NVSentinel returns it once it is healthy.")
        if state.endswith("-failed"):
            remediation = "NVSentinel has given up. Drain and repair the node by hand."
            condition = replace(condition, remediation=remediation, progress=Progress.STALLED)
        return _with_fault(condition, cause)
    return None


def _quarantine_condition(node: Node, quarantine: Quarantine) -> Condition:
    release = playbook_command("quarantine", quarantine_nodes=node.name, quarantine_state="released")
    condition = replace(quarantine.condition, remediation=f"Once it is repaired, run: {release}")
    if not quarantine.is_being_released:
        return condition
    message = f"{condition.message} Its release is half done."
    return replace(condition, message=message, remediation=f"Unless that is still running, finish it: {release}")


def _with_fault(condition: Condition, cause: Diagnosis | None) -> Diagnosis:
    if cause and cause.health in (Health.BROKEN, Health.DEGRADED):
        fault = cause.as_condition()
        # The operator gives the fault as its reason, without the time at which that was last heard.
        is_quoted = f": {fault.message.partition(', at ')[0].removesuffix('.')}." in condition.message
        present = "That fault lasts." if is_quoted else f"Its present fault: {fault.message}"
        message = f"{condition.message} {present}"
        if cause.action:
            message += f" {cause.action}"
        condition = replace(condition, message=message, pod=fault.pod, container=fault.container)
    return Diagnosis.at(Link.NODE, condition)


def check_cordon(node: Node, cause: Diagnosis | None) -> Diagnosis | None:
    """Return the node's diagnosis with its cordon taken into account. A fault is more telling than the cordon."""
    if not node.is_cordoned:
        return cause
    if cause is None:
        remediation = f"When they are done, run: {kubectl('uncordon', node.name)}"
        return Diagnosis.at(
            Link.NODE, Condition.stalled(Reason.NODE_CORDONED, "", "somebody has cordoned it.", remediation)
        )
    return (
        cause.changed(message=f"{cause.condition.message} The node is cordoned.")
        if cause.health == Health.DEGRADED
        else cause
    )


def check_gpu_lost(node: Node, cause: Diagnosis | None) -> Diagnosis | None:
    """A GPU that has gone explains any other cause, except a node that is down."""
    if cause is None or cause.health != Health.BROKEN or node.is_not_ready or not has_lost_its_gpu(node):
        return None
    opt_out = label_command(node.name, {ALL_OPERANDS_LABEL: "false"})
    remediation = f"Look for it with lspci and in dmesg. If it was removed, run: {opt_out}"
    message = "NFD no longer finds an NVIDIA device on it."
    return Diagnosis.at(Link.DISCOVERY, Condition.stalled(Reason.GPU_NOT_DETECTED, "", message, remediation))


def check_gpu_fault(fault: GpuFault, facts: NodeFacts, cause: Diagnosis | None) -> Diagnosis:
    """Return the node's most serious fault, or else `cause` if that matters more.

    Whatever fails on a node with a fatal fault may fail because of that, and mending it would not help the node.
    """
    explains_cause = fault.is_withdrawn and not facts.allocatable and cause and cause.condition.reason in _OFFERS_NO_GPU
    if cause and not (fault.is_fatal or explains_cause):
        return cause
    condition, is_down = replace(fault.condition, nodes=()), takes_no_jobs(facts, cause)
    if is_down and not fault.is_fatal:
        condition = replace(condition, reason=Reason.NO_GPU_ALLOCATABLE)
    link = Link.ALLOCATABLE if fault.is_withdrawn or 0 < facts.allocatable < facts.gpus else Link.GPU
    return Diagnosis(condition.about(link), action=fault.action.advice if fault.action else "", is_down=is_down)


def takes_no_jobs(facts: NodeFacts, cause: Diagnosis | None) -> bool:
    return not facts.allocatable or (cause is not None and cause.health == Health.BROKEN)
