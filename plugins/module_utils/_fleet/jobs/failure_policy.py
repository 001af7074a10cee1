"""This module reads from a job's owners whether it comes back after an eviction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ..._common.data import Json, dig
from ..._k8s.kinds import JOB, REPLICA_SET, STATEFUL_SET
from ..._k8s.objects import Manifest
from ..._k8s.views import Pod
from .job import Job
from .keys import INDEX_FAILURES_ANNOTATION, JOB_SET_LABEL, RAY_CLUSTER
from .owners import VOLCANO_JOB, Owners, controller_kind

_ALWAYS_REPLACE_PODS = (REPLICA_SET.name, STATEFUL_SET.name, "ReplicationController", "PodClique")
_DEFAULT_BACKOFF_LIMIT = 6
_DEFAULT_VOLCANO_RETRIES = 3
# An evicted container ends by SIGTERM or SIGKILL.
_EVICTION_EXIT_CODES = {143, 137}


class Outcome(StrEnum):
    """This is what an upgrade does to a job. A saved plan has these values. The worst comes first."""

    BLOCKS = "blocks"
    ENDS = "ends"
    UNKNOWN = "unknown"
    RESTARTS = "restarts"
    WAITED_FOR = "waitedFor"
    SPARED = "spared"


INTERRUPTIONS = (Outcome.ENDS, Outcome.UNKNOWN, Outcome.RESTARTS)


class Verdict(NamedTuple):
    outcome: Outcome
    why: str


_PODS_REPLACED = Verdict(Outcome.RESTARTS, "its controller replaces the pods")


def after_eviction(job: Job, evicted: Sequence[Pod], owners: Owners) -> Verdict:
    """Return the worst that any controller of the evicted pods will make of it."""
    by_controller = defaultdict(list)
    for pod in evicted:
        by_controller[pod.controller.uid].append(pod)
    verdicts = (_verdict_of_controller(job, pods, owners) for pods in by_controller.values())
    return min(verdicts, key=lambda verdict: list(Outcome).index(verdict.outcome))


def _verdict_of_controller(job: Job, pods: Sequence[Pod], owners: Owners) -> Verdict:
    controller, kind = pods[0].controller, controller_kind(pods[0])
    if not controller:
        return Verdict(Outcome.ENDS, "it has no controller")
    if controller.kind in _ALWAYS_REPLACE_PODS:
        return _PODS_REPLACED
    if controller.kind == RAY_CLUSTER:
        return _ray_verdict(pods)
    owner = owners.controller_of(pods[0])
    if owner is None:
        return Verdict(Outcome.UNKNOWN, f"the failure policy of its {controller.kind} is not known")
    if kind == VOLCANO_JOB:
        return _volcano_verdict(owner)
    if kind != JOB:
        return _kubeflow_verdict(job, owner)
    verdict, failure_reason = _batch_job_verdict(owner, pods)
    if failure_reason and JOB_SET_LABEL in pods[0].labels:
        return _job_set_verdict(owners.job_set_of(pods[0]), pods[0], failure_reason)
    return verdict


def _batch_job_verdict(owner: Manifest, pods: Sequence[Pod]) -> tuple[Verdict, str]:
    """Return the verdict, and the reason that the Job fails with if it does."""
    spec = owner["spec"]
    rules = dig(spec, "podFailurePolicy", "rules") or []
    action = next((rule["action"] for rule in rules if _matches_eviction(rule)), "Count")
    if action == "Ignore":
        return Verdict(Outcome.RESTARTS, "podFailurePolicy ignores evictions"), ""
    if action != "Count":
        return Verdict(Outcome.ENDS, f"podFailurePolicy says {action}"), "PodFailurePolicy"
    if "backoffLimitPerIndex" in spec:
        field, reason = "backoffLimitPerIndex", "FailedIndexes"
        earlier = pods[0].annotations.get(INDEX_FAILURES_ANNOTATION, "")
        failures = 1 + (int(earlier) if earlier.isdecimal() else 0)
    else:
        field, reason = "backoffLimit", "BackoffLimitExceeded"
        failures = len(pods) + (dig(owner, "status", "failed") or 0)
    limit = spec.get(field, _DEFAULT_BACKOFF_LIMIT)
    if failures > limit:
        return Verdict(Outcome.ENDS, f"it exceeds {field} {limit}"), reason
    return _restarts(failures, limit, field), ""


def _matches_eviction(rule: Json) -> bool:
    if codes := rule.get("onExitCodes"):
        listed = _EVICTION_EXIT_CODES.intersection(codes["values"])
        return bool(listed) if codes["operator"] == "In" else listed != _EVICTION_EXIT_CODES
    patterns = rule.get("onPodConditions") or []
    return any(
        pattern["type"] == "DisruptionTarget" and pattern.get("status", "True") == "True" for pattern in patterns
    )


def _job_set_verdict(job_set: Manifest | None, pod: Pod, failure_reason: str) -> Verdict:
    if job_set is None:
        return Verdict(Outcome.UNKNOWN, "its Job fails, and its JobSet cannot be read")
    policy = dig(job_set, "spec", "failurePolicy")
    if policy is None:
        return Verdict(Outcome.ENDS, "its Job fails, and it has no failurePolicy")
    part = pod.labels.get("jobset.sigs.k8s.io/replicatedjob-name")
    matching = (
        rule
        for rule in policy.get("rules") or []
        if failure_reason in (rule.get("onJobFailureReasons") or [failure_reason])
        if part in (rule.get("targetReplicatedJobs") or [part])
    )
    rule = next(matching, {"action": "RestartJobSet"})
    if rule.get("onJobFailureMessagePatterns"):
        return Verdict(Outcome.UNKNOWN, "its failurePolicy depends on the Job's message")
    if rule["action"] == "FailJobSet":
        return Verdict(Outcome.ENDS, "failurePolicy says FailJobSet")
    if rule["action"].endswith("AndIgnoreMaxRestarts"):
        return Verdict(Outcome.RESTARTS, "the restart does not count against maxRestarts")
    return _within_limit(dig(job_set, "status", "restartsCountTowardsMax"), policy.get("maxRestarts", 0), "maxRestarts")


def _kubeflow_verdict(job: Job, owner: Manifest) -> Verdict:
    if dig(owner, "spec", "runPolicy", "backoffLimit") == 0:
        return Verdict(Outcome.ENDS, "its runPolicy.backoffLimit is 0")
    # The other pods crash when they lose a peer. With MPI, that is only the launcher.
    roles = (specs for field, specs in owner["spec"].items() if field.endswith("ReplicaSpecs"))
    peers = [spec for specs in roles for role, spec in specs.items() if owner["kind"] != "MPIJob" or role == "Launcher"]
    if len(job.pods) > 1 and any(spec.get("restartPolicy") == "Never" for spec in peers):
        return Verdict(Outcome.ENDS, "its restartPolicy is Never")
    return _PODS_REPLACED


def _volcano_verdict(owner: Manifest) -> Verdict:
    spec = owner["spec"]
    policies = [policy for holder in (*spec.get("tasks", []), spec) for policy in holder.get("policies") or []]
    matching = (policy for policy in policies if {policy.get("event"), *policy.get("events", [])} & {"PodEvicted", "*"})
    action = next((policy.get("action") for policy in matching), "")
    if action in ("AbortJob", "TerminateJob", "CompleteJob"):
        return Verdict(Outcome.ENDS, f"its policy says {action}")
    if action == "RestartJob":
        # Volcano counts the retry first, and fails the job once the count has reached the limit.
        limit = spec.get("maxRetry") or _DEFAULT_VOLCANO_RETRIES
        if (dig(owner, "status", "retryCount") or 0) + 1 >= limit:
            return Verdict(Outcome.ENDS, f"it reaches maxRetry {limit}")
        return Verdict(Outcome.RESTARTS, "its policy says RestartJob")
    return _PODS_REPLACED


def _ray_verdict(pods: Sequence[Pod]) -> Verdict:
    heads = (pod for pod in pods if pod.labels.get("ray.io/node-type") == "head")
    if any(head.annotations.get("ray.io/ft-enabled") != "true" for head in heads):
        return Verdict(Outcome.ENDS, "it loses its head, without fault tolerance")
    return _PODS_REPLACED


def _within_limit(used: int | None, limit: int, field: str) -> Verdict:
    if (used or 0) >= limit:
        return Verdict(Outcome.ENDS, f"it exceeds {field} {limit}")
    return _restarts((used or 0) + 1, limit, field)


def _restarts(used: int, limit: int, field: str) -> Verdict:
    return Verdict(Outcome.RESTARTS, f"it uses {'the last' if used == limit else used} of {field} {limit}")
