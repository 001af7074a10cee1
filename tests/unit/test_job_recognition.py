"""These tests check which pods form one job, when it is expected to end, and what an eviction does to it."""

from datetime import UTC, datetime, timedelta

import pytest

from plugins.module_utils._common.data import merged
from plugins.module_utils._fleet.jobs.failure_policy import after_eviction
from plugins.module_utils._fleet.jobs.job import Jobs
from plugins.module_utils._fleet.jobs.owners import Owners
from plugins.module_utils._k8s.objects import Manifest
from plugins.module_utils._k8s.snapshot import EmptySnapshot
from plugins.module_utils._k8s.views import Pod

START = datetime(2030, 1, 1, tzinfo=UTC)
LWS, JOB_SET = "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/jobset-name"
BATCH_JOB, PYTORCH = ("batch/v1", "Job"), ("kubeflow.org/v1", "PyTorchJob")
VOLCANO, REPLICA_SET = ("batch.volcano.sh/v1alpha1", "Job"), ("apps/v1", "ReplicaSet")


def pod(name, labels=None, annotations=None, spec=None, owner=None, owner_name="owner", namespace="ns"):
    metadata = {"name": name, "namespace": namespace, "uid": name, "labels": labels, "annotations": annotations}
    if owner:
        reference = {"apiVersion": owner[0], "kind": owner[1], "name": owner_name, "uid": f"uid-{owner_name}"}
        metadata["ownerReferences"] = [reference | {"controller": True}]
    metadata["creationTimestamp"] = START.isoformat()
    return Pod(kind="Pod", metadata=metadata, spec={"nodeName": name, "containers": [], **(spec or {})})


def groups(*pods, others=(), group_by=()):
    return sorted("".join(member.name for member in job.pods) for job in Jobs.group(pods, others, group_by).all)


MARKS = {
    "JobSet": lambda name: {"labels": {JOB_SET: name}},
    "LeaderWorkerSet": lambda name: {"labels": {f"{LWS}name": "set", f"{LWS}group-index": name}},
    "LeaderWorkerSet by key": lambda name: {"labels": {f"{LWS}group-key": name}},
    "Kubeflow": lambda name: {"labels": {"training.kubeflow.org/job-name": name}},
    "Kueue by label": lambda name: {"labels": {"kueue.x-k8s.io/pod-group-name": name}},
    "Kueue by annotation": lambda name: {"annotations": {"kueue.x-k8s.io/pod-group-name": name}},
    "Kueue workload": lambda name: {"annotations": {"kueue.x-k8s.io/workload": name}},
    "Volcano job": lambda name: {"labels": {"volcano.sh/job-name": name}},
    "Volcano group": lambda name: {"annotations": {"scheduling.k8s.io/group-name": name}},
    "KAI": lambda name: {"annotations": {"pod-group-name": name}},
    "KubeRay": lambda name: {"labels": {"ray.io/cluster": name}},
    "Grove": lambda name: {"labels": {"grove.io/podgang": name}},
    "batch Job": lambda name: {"owner": BATCH_JOB, "owner_name": name},
    "coscheduling": lambda name: {"labels": {"scheduling.x-k8s.io/pod-group": name}, "owner": REPLICA_SET},
    "Kubernetes 1.35": lambda name: {"spec": {"workloadRef": {"name": "all", "podGroup": name}}},
    "Kubernetes 1.36": lambda name: {"spec": {"schedulingGroup": {"podGroupName": name}}},
    "groupBy": lambda name: {"labels": {"run": name}, "owner": REPLICA_SET},
}


@pytest.mark.parametrize("mark", MARKS.values(), ids=MARKS)
def test_pods_with_one_mark_in_one_namespace_are_one_job_with_or_without_a_gpu(mark):
    pods = [pod("a", **mark("1")), pod("b", **mark("1")), pod("c", **mark("2")), pod("d", **mark("1"), namespace="x")]
    others = [pod("L", **mark("1")), pod("N", **mark("without a GPU"))]

    assert groups(*pods, others=others, group_by=["run"]) == ["abL", "c", "d"]


@pytest.mark.parametrize(
    "marks",
    [
        {"owner": REPLICA_SET},
        {"owner": ("apps/v1", "StatefulSet")},
        {"owner": REPLICA_SET, "annotations": {"scheduling.k8s.io/group-name": "podgroup-uid-owner"}},
    ],
)
def test_replicas_are_not_one_job(marks):
    assert groups(pod("a", **marks), pod("b", **marks)) == ["a", "b"]


def test_indexes_that_fail_by_themselves_are_not_one_job():
    def index(name):
        prefix = "batch.kubernetes.io/job-"
        return pod(
            name, None, {f"{prefix}completion-index": name, f"{prefix}index-failure-count": "0"}, owner=BATCH_JOB
        )

    assert groups(index("0"), index("1")) == ["0", "1"]


def test_widest_mark_wins_whether_it_is_the_workloads_or_the_schedulers():
    parts = [pod(name, {JOB_SET: "set"}, {"pod-group-name": name}, owner=BATCH_JOB, owner_name=name) for name in "ab"]
    gang = [pod(name, None, {"pod-group-name": "gang"}, owner=BATCH_JOB, owner_name=name) for name in "cd"]

    assert groups(*parts, *gang) == ["ab", "cd"]


def test_name_from_an_annotation_stays_on_one_line():
    (job,) = Jobs.group([pod("a", None, {"pod-group-name": "x\n\x1b[2J" * 1000})], [], []).all
    assert (str(job).isprintable(), len(str(job)) < 300) == (True, True)


class OwnerSnapshot(EmptySnapshot):
    def __init__(self, objects):
        self.objects = objects

    def list(self, query):
        objects = self.objects.get(query.kind.name, {})
        owner = Manifest(merged({"kind": query.kind.name, "metadata": {"name": "owner", "namespace": "ns"}}, objects))
        return [owner] if objects and query.keep(owner) else []


def rule(action, **match):
    return {"podFailurePolicy": {"rules": [{"action": action, **match}]}}


def job_set(status=None, **policy):
    return {
        "Job": {"spec": {"backoffLimit": 0}},
        "JobSet": {"spec": {"failurePolicy": policy or None}, "status": status},
    }


IN_JOB_SET = {"owner": BATCH_JOB, "labels": {JOB_SET: "owner"}}
DISRUPTION = {"onPodConditions": [{"type": "DisruptionTarget"}]}
RAY = {"owner": ("ray.io/v1", "RayCluster"), "labels": {"ray.io/cluster": "a", "ray.io/node-type": "head"}}
KUBEFLOW = {"owner": PYTORCH, "labels": {"training.kubeflow.org/job-name": "owner"}}
OF_VOLCANO = {"owner": VOLCANO, "labels": {"volcano.sh/job-name": "owner"}}


@pytest.mark.parametrize(
    ("marks", "owners", "outcome"),
    [
        ({"labels": {JOB_SET: "bare"}}, {}, "ends"),
        ({"owner": ("apps/v1", "StatefulSet"), "labels": {f"{LWS}group-key": "a"}}, {}, "restarts"),
        ({"owner": ("example.com/v1", "Custom"), "labels": {JOB_SET: "a"}}, {}, "unknown"),
        ({"owner": BATCH_JOB}, {}, "unknown"),
        ({"owner": BATCH_JOB}, {"Job": {"spec": {"backoffLimit": 2}}}, "restarts"),
        ({"owner": BATCH_JOB}, {"Job": {"spec": {"backoffLimit": 2}, "status": {"failed": 1}}}, "ends"),
        ({"owner": BATCH_JOB}, {"Job": {"spec": {"backoffLimit": 0, **rule("Ignore", **DISRUPTION)}}}, "restarts"),
        ({"owner": BATCH_JOB}, {"Job": {"spec": rule("FailJob", **DISRUPTION)}}, "ends"),
        (
            {"owner": BATCH_JOB},
            {"Job": {"spec": rule("FailJob", onExitCodes={"operator": "NotIn", "values": [0]})}},
            "ends",
        ),
        (
            {"owner": BATCH_JOB},
            {"Job": {"spec": rule("FailJob", onExitCodes={"operator": "In", "values": [1]})}},
            "restarts",
        ),
        (IN_JOB_SET, job_set(), "ends"),
        (IN_JOB_SET, job_set() | {"Job": {"spec": {"backoffLimit": 6}}}, "restarts"),
        (IN_JOB_SET, job_set(maxRestarts=1), "restarts"),
        (IN_JOB_SET, job_set({"restartsCountTowardsMax": 1}, maxRestarts=1), "ends"),
        (IN_JOB_SET, job_set(rules=[{"action": "RestartJobSetAndIgnoreMaxRestarts"}]), "restarts"),
        (IN_JOB_SET, job_set(maxRestarts=9, rules=[{"action": "FailJobSet"}]), "ends"),
        (
            IN_JOB_SET,
            job_set(maxRestarts=9, rules=[{"action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy"]}]),
            "restarts",
        ),
        (
            KUBEFLOW,
            {"PyTorchJob": {"spec": {"pytorchReplicaSpecs": {"Worker": {"restartPolicy": "OnFailure"}}}}},
            "restarts",
        ),
        (KUBEFLOW, {"PyTorchJob": {"spec": {"pytorchReplicaSpecs": {"Worker": {"restartPolicy": "Never"}}}}}, "ends"),
        (KUBEFLOW, {"PyTorchJob": {"spec": {"runPolicy": {"backoffLimit": 0}}}}, "ends"),
        (OF_VOLCANO, {"Job": {"spec": {"policies": [{"event": "PodEvicted", "action": "RestartJob"}]}}}, "restarts"),
        (OF_VOLCANO, {"Job": {"spec": {"policies": [{"event": "*", "action": "RestartJob"}], "maxRetry": 1}}}, "ends"),
        (OF_VOLCANO, {"Job": {"spec": {"policies": [{"events": ["PodEvicted"], "action": "AbortJob"}]}}}, "ends"),
        (RAY, {}, "ends"),
        (RAY | {"annotations": {"ray.io/ft-enabled": "true"}}, {}, "restarts"),
    ],
)
def test_outcome_of_evicting_two_pods_follows_from_the_owners_failure_policy(marks, owners, outcome):
    (job,) = Jobs.group([pod("a", **marks), pod("b", **marks)], [], []).all
    assert after_eviction(job, job.gpu_pods, Owners(OwnerSnapshot(owners))).outcome == outcome


@pytest.mark.parametrize(
    ("marks", "owner", "seconds"),
    [
        ({"spec": {"activeDeadlineSeconds": 60}}, {}, 60),
        ({}, {"spec": {"activeDeadlineSeconds": 60}, "status": {"startTime": "2030-01-01T00:01:00Z"}}, 120),
        ({}, {"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "60"}}}, 60),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "1m"}}, {}, 60),
        ({"annotations": {"nodeset.slinky.slurm.net/pod-deadline": "2030-01-01T01:01:00+01:00"}}, {}, 60),
        ({"annotations": {"nodeset.slinky.slurm.net/pod-deadline": "soon"}}, {"spec": {"backoffLimit": 1}}, None),
    ],
)
def test_hints_of_when_a_job_ends(marks, owner, seconds):
    (job,) = Jobs.group([pod("a", **marks, owner=BATCH_JOB)], [], []).all
    end = Owners(OwnerSnapshot({"Job": owner})).expected_end(job)
    assert end == (seconds and START + timedelta(seconds=seconds))
