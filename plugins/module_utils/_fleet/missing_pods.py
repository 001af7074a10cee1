"""This module says why a workload has no pod on a node, or too few. Callers add the subject."""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import datetime, timedelta

from .._engine.conditions import Condition, Reason
from .._k8s.views import DaemonSet, Node, Workload
from .commands import kubectl
from .pod_conditions import POD_PENDING, untolerated_taint
from .scope import Scope
from .waits import Wait, latest

_CONTROLLER_LIMIT = timedelta(minutes=5)
# A controller that cannot create a pod tries again after 1,000 seconds at most.
_LONGEST_BACKOFF = timedelta(minutes=20)
# This has the next step by the words in which admission refuses a pod. The first match counts.
_REFUSALS = {
    r"violates PodSecurity": (
        "Set psa.enabled: true, which labels the namespace {namespace} pod-security.kubernetes.io/enforce=privileged."
    ),
    r"insufficient quota to match these scopes": (
        "Add a ResourceQuota to the namespace {namespace}, with room for all operands in hard.pods, and a "
        "scopeSelector for PriorityClass In system-node-critical and system-cluster-critical."
    ),
    r"exceeded quota: (?P<name>[\w.-]+)": "Raise the ResourceQuota: kubectl edit resourcequota -n {namespace} {name}",
    r"failed quota: (?P<name>[\w.-]+)": (
        "Give the operand the resources that the ResourceQuota {name} asks for, or add a LimitRange with defaults to "
        "the namespace {namespace}."
    ),
    r"usage per (Container|Pod)": "Fit the operand's resources to the LimitRange of the namespace {namespace}.",
    r"(failed calling|admission) webhook \"(?P<name>[\w.-]+)\"": (
        "Repair the webhook {name}, or exempt the namespace {namespace} from it."
    ),
    r"ValidatingAdmissionPolicy '(?P<name>[\w.-]+)'": (
        "Exempt the namespace {namespace} in the binding of the ValidatingAdmissionPolicy {name}."
    ),
    r"security context constraint": "Let the operand's ServiceAccount use a privileged SecurityContextConstraints.",
    r"not found|no PriorityClass": "Create the missing object. The cluster playbook restores those that are ours.",
}


def diagnose_missing_pod(scope: Scope, workload: Workload, node: Node | None) -> Condition:
    """`node` must have its taints."""
    if node and workload.is_observed:
        if taints := node.untolerated_taints(workload.pod_spec.tolerations):
            return untolerated_taint(taints[0], workload.operand)
        if not node.matches_affinity(workload.pod_spec.affinity):
            message = f"a node affinity was added to DaemonSet {workload.name} by hand and excludes it."
            remediation = f"Remove that: {kubectl('edit', 'daemonset', '-n', workload.namespace, workload.name)}"
            return Condition.stalled(Reason.EXCLUDED_BY_AFFINITY, "", message, remediation)
    # Until the controller has noticed that a pod is missing, nothing says since when it is.
    is_noticed = workload.current_count < workload.desired_count or not isinstance(workload, DaemonSet)
    if workload.is_observed and not is_noticed:
        return POD_PENDING
    if refusal := _refusal(scope, workload):
        return Condition.stalled(Reason.POD_CREATION_FAILED, "", refusal, _way_past(refusal, workload.namespace))
    next_step = f"See that kube-controller-manager runs, and look for {workload.name} in its log."
    condition = Wait(_last_write(workload), _CONTROLLER_LIMIT).judge(POD_PENDING, scope.now, next_step)
    return condition if condition.is_retryable else replace(condition, reason=Reason.CONTROLLER_MISSING)


def _refusal(scope: Scope, workload: Workload) -> str:
    if failure := workload.condition("ReplicaFailure").quotable_message:
        return failure
    event = next((event for event in scope.warnings_of(workload) if event.reason == "FailedCreate"), None)
    return str(event) if event and scope.now - event.last_seen < _LONGEST_BACKOFF else ""


def _way_past(refusal: str, namespace: str) -> str:
    for pattern, next_step in _REFUSALS.items():
        if match := re.search(pattern, refusal):
            return next_step.format(namespace=namespace, **match.groupdict())
    return f"Change what the API server objects to in the spec, or exempt the namespace {namespace} from that rule."


def _last_write(workload: Workload) -> datetime | None:
    """The writes of its status count too, and the controller makes one whenever a pod comes or goes."""
    return latest(*(datetime.fromisoformat(entry["time"]) for entry in workload.managed_fields if "time" in entry))
