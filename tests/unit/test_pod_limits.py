"""These tests judge single pods, and workloads without a pod, by the times and Events that the cluster has."""

import shlex
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from plugins.module_utils._common.times import timestamp
from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._fleet.commands import label_command
from plugins.module_utils._fleet.missing_pods import diagnose_missing_pod
from plugins.module_utils._fleet.pod_conditions import diagnose_pod
from plugins.module_utils._fleet.scope import Scope
from plugins.module_utils._health.doctor.operands import unblocked_at
from plugins.module_utils._health.doctor.states import Link
from plugins.module_utils._k8s.objects import Manifest
from plugins.module_utils._k8s.snapshot import EmptySnapshot
from plugins.module_utils._k8s.views import DaemonSet, Node, Pod

NOW = datetime(2027, 3, 1, tzinfo=UTC)
DAY = 24 * 60
DRIVER_PROBE = {"initialDelaySeconds": 60, "periodSeconds": 10, "failureThreshold": 120}
NO_HANDLER = 'no runtime for "nvidia" is configured'
WAITS, BROKEN = True, False


def ago(minutes):
    return timestamp(NOW - timedelta(minutes=minutes))


class Events(EmptySnapshot):
    def __init__(self, events):
        self.events = events

    def list(self, query):
        return self.events


def scope(*events):
    return Scope(Events(events), None, "ns", NOW)


def event(reason, message="", count=50, first=30, last=0, uid="uid", **fields):
    times = {"count": count, "firstTimestamp": ago(first), "lastTimestamp": ago(last)}
    return Manifest(involvedObject={"uid": uid}, reason=reason, message=message, **(fields or times))


def pod(*containers, unready=DAY, probe=None, node="gpu-0", metadata=None, **status):
    specs = [{"name": container["name"], "startupProbe": probe} for container in containers]
    conditions = [{"type": "Ready", "status": "False", "lastTransitionTime": ago(unready)}]
    return Pod(
        metadata={"name": "pod", "namespace": "ns", "uid": "uid", "creationTimestamp": ago(DAY), **(metadata or {})},
        spec={"nodeName": node, "containers": specs},
        status={"startTime": ago(DAY), "conditions": conditions, "containerStatuses": list(containers), **status},
    )


def running(minutes, name="main", **fields):
    return {"name": name, "state": {"running": {"startedAt": ago(minutes)}}, **fields}


def waiting(reason="ContainerCreating", name="main", **fields):
    return {"name": name, "image": "image", "state": {"waiting": {"reason": reason}}, **fields}


def completed(minutes):
    return {"name": "init", "ready": True, "state": {"terminated": {"exitCode": 0, "finishedAt": ago(minutes)}}}


def exited(began, ended, reason="Error", restarts=3):
    run = {"exitCode": 1, "reason": reason, "startedAt": ago(began), "finishedAt": ago(ended)}
    return {"restartCount": restarts, "lastState": {"terminated": run}}


def stopping(minutes_overdue, **metadata):
    return pod(running(DAY), metadata={"deletionTimestamp": ago(minutes_overdue), **metadata})


def judge(subject, *events, unblocked=DAY):
    condition = diagnose_pod(scope(*events), subject, lambda: NOW - timedelta(minutes=unblocked))
    return condition.reason, condition.is_retryable


STARTING, STUCK = (Reason.POD_STARTING, WAITS), (Reason.POD_STUCK, BROKEN)
FAILED = (Reason.CONTAINER_FAILED, BROKEN)
PODS = {
    "a build within its probe": (pod(running(25), probe=DRIVER_PROBE), STARTING),
    "a build beyond its probe": (pod(running(27), probe=DRIVER_PROBE), STUCK),
    "a probe that allows hours": (pod(running(120), probe={"periodSeconds": 10, "failureThreshold": 900}), STARTING),
    "a sidecar after the build": (pod(running(40, "a", ready=True), running(40), probe=DRIVER_PROBE), STARTING),
    "no probe": (pod(running(11)), STUCK),
    "a manager that drains": (pod(running(25, "k8s-driver-manager")), STARTING),
    "a manager that hangs": (pod(running(31, "k8s-driver-manager")), STUCK),
    "ready until a minute ago": (pod(running(DAY), unready=1), STARTING),
    "a slow pull": (pod(waiting(), unready=29), STARTING),
    "a pull without end": (pod(waiting(), unready=31), STUCK),
    "a pull after a slow init container": (pod(completed(1), waiting("PodInitializing")), STARTING),
    "no scheduler": (pod(node=""), STUCK),
    "no kubelet": (pod(), STUCK),
    "a build that fails late, again and again": (pod(running(1, **exited(20, 2)), probe=DRIVER_PROBE), FAILED),
    "one failed build": (pod(running(1, **exited(20, 2, restarts=1)), probe=DRIVER_PROBE), STARTING),
    "reboots during builds": (pod(running(1, **exited(20, 2, "Unknown")), probe=DRIVER_PROBE), STARTING),
    "a restart after a long run": (pod(running(1, **exited(DAY, 2)), unready=2, probe=DRIVER_PROBE), STARTING),
    "a sidecar's image": (pod(running(1), waiting("ErrImagePull", "gds")), (Reason.IMAGE_PULL_FAILED, BROKEN)),
    "an eviction": (pod(phase="Failed", reason="Evicted", message="low on disk"), (Reason.POD_REJECTED, BROKEN)),
    "a shutdown": (pod(phase="Failed", reason="Terminated", unready=1), (Reason.POD_PENDING, WAITS)),
    "a long grace period": (stopping(-60), (Reason.POD_TERMINATING, WAITS)),
    "just past its grace period": (stopping(1), (Reason.POD_TERMINATING, WAITS)),
    "far past its grace period": (stopping(3), (Reason.POD_TERMINATING, BROKEN)),
}


@pytest.mark.parametrize(("subject", "verdict"), PODS.values(), ids=PODS)
def test_each_wait_has_its_limit(subject, verdict):
    assert judge(subject) == verdict


@pytest.mark.parametrize("name", [name for name, (_, verdict) in PODS.items() if verdict == STUCK])
def test_no_limit_applies_just_after_a_reboot_or_for_a_rollout(name):
    subject, _ = PODS[name]

    assert judge(subject, unblocked=1) == STARTING
    assert diagnose_pod(scope(), subject).is_retryable


@pytest.mark.parametrize(("unblocked", "is_retryable"), [(0, WAITS), (9, WAITS), (11, BROKEN)])
def test_a_wait_for_the_driver_counts_from_when_that_became_ready(unblocked, is_retryable):
    assert judge(pod(running(DAY, "driver-validation")), unblocked=unblocked) == (
        Reason.WAITING_FOR_DRIVER,
        is_retryable,
    )


@pytest.mark.parametrize(
    ("failed", "unblocked", "verdict"),
    [(4, 3, (Reason.WAITING_FOR_TOOLKIT, WAITS)), (1, 4, FAILED), (12, 11, FAILED)],
    ids=["before the toolkit was ready", "after that", "and never again"],
)
def test_the_validator_may_fail_until_the_toolkit_has_done_its_work(failed, unblocked, verdict):
    validator = pod(waiting("CrashLoopBackOff", "toolkit-validation", **exited(failed, failed)))

    assert judge(validator, unblocked=unblocked) == verdict


def ended(reason, code, minutes):
    return {"name": "main", "state": {"terminated": {"exitCode": code, "reason": reason, "finishedAt": ago(minutes)}}}


@pytest.mark.parametrize(
    "ending", [("Unknown", 255), ("ContainerStatusUnknown", 137), ("Error", 143), ("Completed", 0)]
)
def test_a_container_that_a_reboot_has_ended_waits_for_its_sandbox(ending):
    assert judge(pod(ended(*ending, 1), unready=1), unblocked=0.5) == STARTING
    no_handler = event("FailedCreatePodSandBox", NO_HANDLER)
    verdict = judge(pod(ended(*ending, 30), unready=30), no_handler, unblocked=29)
    assert verdict == (Reason.WAITING_FOR_RUNTIME_HANDLER, BROKEN)


def test_a_reboot_that_was_too_quick_for_the_node_to_be_not_ready_is_a_wait_with_a_limit():
    assert [judge(pod(ended("Unknown", 255, ago), unready=ago)) for ago in (1, 31)] == [STARTING, STUCK]


@pytest.mark.parametrize(
    ("name", "failed", "unblocked", "verdict"),
    [
        ("main", 3, 1, STARTING),
        ("main", 1, 2, FAILED),
        ("main", 12, 11, FAILED),
        ("vfio-pci-validation", 1, 2, STARTING),
    ],
)
def test_an_exit_from_before_the_earlier_links_were_ready_is_no_failure(name, failed, unblocked, verdict):
    assert judge(pod(waiting("CrashLoopBackOff", name, **exited(failed, failed))), unblocked=unblocked) == verdict


def judge_on_node(link, pods, *events, gpus=0):
    node = Node(status={"allocatable": {"nvidia.com/gpu": str(gpus)}})
    operands = SimpleNamespace(now=NOW, pods_for=lambda _node, other: [pods[other]] if other in pods else [])
    condition = diagnose_pod(scope(*events), pods[link], lambda: unblocked_at(pods[link], node, link, operands))
    return condition.reason, condition.is_retryable


@pytest.mark.parametrize(
    "stage",
    [
        waiting("CrashLoopBackOff", "plugin-validation", **exited(3, 0.5)),
        running(0.1, "plugin-validation", **exited(4, 1.5)),
    ],
    ids=["backing off", "running again"],
)
@pytest.mark.parametrize(
    ("plugin", "events", "verdict"),
    [
        (waiting("PodInitializing"), [], STARTING),
        (waiting("CrashLoopBackOff", **exited(2, 2)), [], FAILED),
        (waiting(), [event("FailedMount", first=20)], STUCK),
    ],
    ids=["a slow pull", "a crash", "no volume"],
)
def test_the_validator_is_not_blamed_for_the_plugin(stage, plugin, events, verdict):
    pods = {Link.VALIDATOR: pod(completed(20), stage, unready=20), Link.ALLOCATABLE: pod(plugin, unready=20)}

    assert judge_on_node(Link.VALIDATOR, pods) == (Reason.WAITING_FOR_DEVICE_PLUGIN, WAITS)
    assert judge_on_node(Link.ALLOCATABLE, pods, *events) == verdict


def test_the_validator_is_blamed_if_it_fails_although_the_node_offers_gpus():
    stage = waiting("CrashLoopBackOff", "plugin-validation", **exited(3, 0.5))
    assert judge_on_node(Link.VALIDATOR, {Link.VALIDATOR: pod(stage)}, gpus=8) == FAILED


def test_an_old_event_is_not_the_cause_of_a_slow_pull():
    at_the_start = event("FailedCreatePodSandBox", NO_HANDLER, count=3, first=15, last=14)
    assert judge(pod(waiting(), unready=15), at_the_start, unblocked=14) == STARTING


@pytest.mark.parametrize(
    ("nominated", "minutes", "is_retryable"), [("a", 1, WAITS), ("a", 11, BROKEN), ("", 1, BROKEN)]
)
def test_a_pod_may_wait_for_those_that_it_preempts(nominated, minutes, is_retryable):
    conditions = [{"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"}]
    status = {"conditions": conditions, "startTime": None, "nominatedNodeName": nominated}
    subject = pod(node="", metadata={"creationTimestamp": ago(minutes)}, **status)

    assert judge(subject) == (Reason.UNSCHEDULABLE, is_retryable)


SERIES = {"eventTime": ago(3).replace("Z", ".000000Z"), "series": {"count": 9, "lastObservedTime": ago(0)}}
EVENTS = {
    "repeating": (event("FailedMount"), STUCK),
    "as a series": (event("FailedMount", **SERIES), STUCK),
    "a first burst": (event("FailedMount", count=6, first=0.5), STARTING),
    "once": (event("FailedMount", count=1, first=0), STARTING),
    "over": (event("FailedMount", last=7), STARTING),
    "of an earlier pod of that name": (event("FailedMount", uid="other"), STARTING),
    "harmless": (event("DNSConfigForming"), STARTING),
}


@pytest.mark.parametrize(("warning", "verdict"), EVENTS.values(), ids=EVENTS)
def test_only_a_failure_that_keeps_repeating_needs_no_limit(warning, verdict):
    assert judge(pod(waiting(), unready=8), warning) == verdict


def test_failures_are_over_once_the_pod_has_its_sandbox():
    pulling = pod(waiting(), unready=8)
    pulling["status"]["conditions"].append({"type": "PodReadyToStartContainers", "status": "True"})

    assert judge(pulling, event("FailedMount")) == STARTING


@pytest.mark.parametrize(("unblocked", "is_retryable"), [(0, WAITS), (1, WAITS), (3, BROKEN)])
def test_sandbox_failures_count_from_when_the_toolkit_became_ready(unblocked, is_retryable):
    verdict = judge(pod(waiting()), event("FailedCreatePodSandBox", NO_HANDLER), unblocked=unblocked)

    assert verdict == (Reason.WAITING_FOR_RUNTIME_HANDLER, is_retryable)


def test_a_failing_readiness_probe_counts_and_a_failing_startup_probe_does_not():
    assert judge(pod(running(5, started=True)), event("Unhealthy", "Readiness probe failed: 500")) == STUCK
    assert judge(pod(running(5), probe=DRIVER_PROBE), event("Unhealthy", "Startup probe failed")) == STARTING


def test_an_overdue_condition_does_not_change_as_time_passes():
    subject, _ = PODS["no probe"]
    scopes = (Scope(Events([]), None, "ns", NOW + timedelta(hours=hours)) for hours in (0, 1))

    assert len({diagnose_pod(later, subject, lambda: None) for later in scopes}) == 1


def test_a_container_without_enough_memory_is_told_from_other_crashes():
    condition = diagnose_pod(scope(), pod(waiting("CrashLoopBackOff", **exited(2, 1, "OOMKilled"))))

    assert ("OOMKilled" in condition.message, "memory limit" in condition.remediation) == (True, True)


def daemon_set(last_write, current=0, observed=1):
    metadata = {"name": "ds", "namespace": "ns", "uid": "uid", "generation": 1}
    return DaemonSet(
        metadata=metadata | {"managedFields": [{"time": ago(DAY)}, {"time": ago(last_write)}]},
        spec={"template": {"spec": {}}},
        status={"observedGeneration": observed, "desiredNumberScheduled": 1, "currentNumberScheduled": current},
    )


@pytest.mark.parametrize(
    ("workload", "events", "reason"),
    [
        (daemon_set(1), [], Reason.POD_PENDING),
        (daemon_set(6), [], Reason.CONTROLLER_MISSING),
        (daemon_set(6, current=1, observed=0), [], Reason.CONTROLLER_MISSING),
        (daemon_set(DAY, current=1), [event("FailedCreate")], Reason.POD_PENDING),
        (daemon_set(1), [event("FailedCreate", count=1, last=17)], Reason.POD_CREATION_FAILED),
        (daemon_set(1), [event("FailedCreate", last=25)], Reason.POD_PENDING),
    ],
    ids=["just noticed", "never created", "never observed", "not yet noticed", "refused", "refused long ago"],
)
def test_a_missing_pod_is_timed_by_its_daemon_set(workload, events, reason):
    assert diagnose_missing_pod(scope(*events), workload, Node(metadata={"name": "gpu-0"})).reason == reason


@pytest.mark.parametrize(
    ("refusal", "named"),
    [
        ('pods "a" is forbidden: exceeded quota: team.gpu, requested: pods=1', "resourcequota -n ns team.gpu"),
        ('pods "a" is forbidden: failed quota: cpu-cap: must specify limits.cpu', "ResourceQuota cpu-cap"),
        ('admission webhook "validate.kyverno.svc" denied the request: {a}', "webhook validate.kyverno.svc"),
        ('failed calling webhook "a.example.com": service "a" not found', "webhook a.example.com"),
        ("something new", "namespace ns"),
    ],
)
def test_the_next_step_names_what_refuses_a_pod(refusal, named):
    assert named in diagnose_missing_pod(scope(event("FailedCreate", refusal)), daemon_set(1), None).remediation


def test_a_command_keeps_users_text_in_one_word():
    assert shlex.split(label_command("gpu-0", {"key": "a b; $(id)"}))[-1] == "key=a b; $(id)"


@pytest.mark.parametrize(
    "text",
    [
        'Get "https://s3.example.com/a?X-Amz-Security-Token=planted&X-Amz-Signature=planted": timeout',
        r"Get \"https://cdn.example.com/a?verify=1\u0026b=planted\": timeout",
        "proxyconnect http://me:planted@proxy.example.com: timeout",
        "login password=a&planted timeout",
    ],
)
def test_no_quoted_text_keeps_a_credential(text):
    def status(kind, reason):
        return {"name": "main", "state": {kind: {"reason": reason, "message": text, "exitCode": 128}}}

    refused = daemon_set(1)
    refused["status"]["conditions"] = [{"type": "ReplicaFailure", "message": text}]
    conditions = [
        diagnose_pod(scope(event("Failed", f"Failed to pull image: {text}")), pod(waiting("ImagePullBackOff"))),
        diagnose_pod(scope(), pod(status("waiting", "ErrImagePull"))),
        diagnose_pod(scope(), pod(status("terminated", "StartError"))),
        diagnose_pod(scope(), pod(phase="Failed", reason="UnexpectedAdmissionError", message=text)),
        diagnose_pod(scope(), pod(conditions=[{"type": "PodScheduled", "status": "False", "message": text}])),
        diagnose_missing_pod(scope(), refused, None),
    ]

    assert {("planted" in found.message, "timeout" in found.message) for found in conditions} == {(False, True)}


@pytest.mark.parametrize(
    "text",
    [
        "Failed to pull image a.io/b@sha256:ab12: failed to fetch oauth token: 401 Unauthorized",
        "Failed to pull image a.io:443/b:1: failed to fetch anonymous token: unexpected status",
        'Failed to pull image: secret "pull" not found',
    ],
)
def test_an_error_without_a_credential_is_quoted_whole(text):
    assert text in diagnose_pod(scope(event("Failed", text)), pod(waiting("ImagePullBackOff"))).message
