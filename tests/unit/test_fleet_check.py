"""These tests give the operator's quarantine and its gauges a cluster as data."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from plugins.module_utils._api.driver import UpgradePolicy
from plugins.module_utils._common.data import merged
from plugins.module_utils._common.times import timestamp
from plugins.module_utils._engine.conditions import Condition, Reason
from plugins.module_utils._fleet.fleet import read_fleet
from plugins.module_utils._fleet.ownership import mark_as_managed
from plugins.module_utils._fleet.quarantine import QUARANTINE_LABEL, is_quarantined, quarantine_step, without_quarantine
from plugins.module_utils._k8s.kinds import CLUSTER_POLICY, GPU_ROLLOUT, NODE, NVIDIA_DRIVER, RESOURCE_SLICE
from plugins.module_utils._k8s.snapshot import EmptySnapshot
from plugins.module_utils._k8s.views import manifest
from plugins.module_utils._manager.fleet_check.gauges import MAX_NODE_SERIES, Gauge
from plugins.module_utils._manager.fleet_check.nodes import node_samples
from plugins.module_utils._manager.fleet_check.pace import Pace
from plugins.module_utils._manager.fleet_check.quarantine import CONFIRMATION, KNOWN_FAULTS_ANNOTATION, AutoQuarantine
from plugins.module_utils._manager.fleet_check.rollouts import ObservedRollout, observe_rollouts
from plugins.module_utils._manager.metrics import Metrics
from plugins.module_utils._rollout.gpu_rollout.rollout import Rollout
from plugins.module_utils._rollout.record import STATE_LABEL, UpgradeState

# This is a Friday.
NOW = datetime(2027, 1, 1, 12, tzinfo=UTC)
GPU = "nvidia.com/gpu"
HOUR = 3600


def ago(hours):
    return timestamp(NOW - timedelta(hours=hours))


def stored(obj):
    return obj.with_metadata(uid=obj.name, resourceVersion="1", generation=1, creationTimestamp=ago(100))


def offering(count):
    return {"status": {"allocatable": {GPU: str(count)}}}


def labelled(key, value):
    return {"metadata": {"labels": {key: value}}}


def with_conditions(*conditions, ready="True"):
    return {"status": {"conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": ago(10)}, *conditions]}}


def fallen_off(hours_ago=0):
    return with_conditions({"type": "SysLogsGPUFallenOff", "status": "True", "lastHeartbeatTime": ago(hours_ago)})


class Cluster(EmptySnapshot):
    def __init__(self, size, limit="5%"):
        self.objects, self.events, self.now, self.limit = {}, [], NOW, limit
        policy = manifest(CLUSTER_POLICY, "policy", spec={"driver": {"useNvidiaDriverCRD": True}})
        self.add(mark_as_managed(policy, "gpu-operator"))
        for index in range(size):
            status = {"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}
            node = manifest(NODE, f"gpu-{index}", labels={"nvidia.com/gpu.present": "true"}, status=status)
            self.add(merged(node, with_conditions()))
        self.restart()

    def add(self, obj):
        self.objects[obj.name] = stored(obj)

    def list(self, query):
        return [obj for obj in self.objects.values() if obj["kind"] == query.kind.name]

    def serves(self, query):
        return bool(self.list(query))

    def restart(self):
        self.planner = AutoQuarantine(self.limit, CONFIRMATION)

    def change(self, patch, *indexes):
        for name in (f"gpu-{index}" for index in indexes):
            self.objects[name] = merged(self.objects[name], patch)

    def plan(self, failures=None):
        plan = self.planner.plan(self, self.now, failures or {})
        self.objects |= {step.key.name: step.after for step in plan.steps}
        self.events += [notice.body["reason"] for notice in plan.notices]
        self.planner.note_events_sent()
        return plan

    def run(self):
        """Check often enough for a fault to be confirmed, and return the quarantined nodes."""
        for _ in range(3):
            self.plan()
            self.now += CONFIRMATION
        return {node.name for node in self.nodes() if is_quarantined(node) and node.is_cordoned}

    def release(self, name):
        self.objects[name] = without_quarantine(self.objects[name])

    def release_by_hand(self, name):
        patch = {"metadata": {"labels": {QUARANTINE_LABEL: None}}, "spec": {"unschedulable": None}}
        self.objects[name] = merged(self.objects[name], patch)

    def quarantine_by_hand(self, name):
        self.objects[name] = quarantine_step(self.objects[name], "admin", "repair", self.now).after

    @property
    def fleet(self):
        return read_fleet(self, NOW)


def values(samples, gauge, *labels):
    return {tuple(map(sample.labels.get, labels)): sample.value for sample in samples if sample.gauge == gauge}


@pytest.mark.parametrize("fault", [offering(7), fallen_off()])
def test_a_fault_that_lasts_gets_one_write_on_the_node_as_it_was_read(fault):
    cluster = Cluster(8)
    cluster.change(fault, 3)

    first = cluster.plan()
    assert (first.steps, first.requeue_at) == ([], [NOW + CONFIRMATION])
    cluster.now += CONFIRMATION
    (step,) = cluster.plan().steps

    assert (step.verb, step.body["spec"], step.body["metadata"]["resourceVersion"]) == (
        "patch",
        {"unschedulable": True},
        "1",
    )
    assert (cluster.plan().steps, cluster.events) == ([], ["Quarantined"])


def test_a_fault_that_comes_and_goes_is_never_confirmed():
    cluster = Cluster(1)
    for count in (7, 8, 7, 8, 7):
        cluster.change(offering(count), 0)
        assert cluster.plan().steps == []
        cluster.now += CONFIRMATION


@pytest.mark.parametrize(
    "circumstance",
    [
        merged(offering(0), with_conditions()),
        fallen_off(hours_ago=11),
        merged(offering(7), with_conditions(ready="Unknown")),
        labelled(STATE_LABEL, UpgradeState.VALIDATE.value),
        labelled("nvidia.com/mig.config.state", "pending"),
        labelled("nvidia.com/gpu.deploy.device-plugin", "paused-for-driver-upgrade"),
        labelled("nvidia.com/gpu.deploy.operands", "false"),
        labelled("dgxc.nvidia.com/nvsentinel-state", "remediating"),
        {"spec": {"unschedulable": True}},
        {"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}},
    ],
)
def test_a_signal_that_is_old_or_transient_or_somebody_elses_business_is_left_alone(circumstance):
    cluster = Cluster(2, limit=2)
    cluster.change(fallen_off(), 0, 1)
    cluster.change(circumstance, 0)
    assert cluster.run() == {"gpu-1"}


@pytest.mark.parametrize(("size", "limit", "count"), [(8, "5%", 1), (41, "5%", 3), (8, 2, 2), (8, 0, 0), (8, "0%", 0)])
def test_a_fault_on_all_nodes_stops_at_the_limit_whoever_leads(size, limit, count):
    cluster = Cluster(size, limit)
    cluster.change(fallen_off(), *range(size))

    assert len(cluster.run()) == count
    assert cluster.events.count("QuarantineLimitReached") == 1
    cluster.restart()
    assert len(cluster.run()) == count
    (condition,) = cluster.plan().conditions
    assert (condition.reason, len(condition.nodes)) == (Reason.QUARANTINE_LIMIT_REACHED, size - count)
    assert values(cluster.planner.samples, Gauge.QUARANTINE_NODES_OVER_LIMIT) == {(): size - count}


@pytest.mark.parametrize("metadata", [{"finalizers": None}, {"deletionTimestamp": ago(0)}])
def test_nodes_are_left_alone_unless_the_policy_is_ours_and_in_force(metadata):
    cluster = Cluster(1)
    cluster.objects["policy"] = cluster.objects["policy"].with_metadata(**metadata)
    cluster.change(fallen_off(), 0)
    assert (cluster.run(), node_samples(cluster, NOW)) == (set(), [])


def test_each_pool_has_its_own_limit():
    cluster = Cluster(4)
    cluster.add(manifest(NVIDIA_DRIVER, "b", spec={"version": "1", "nodeSelector": {"team": "b"}}))
    cluster.change(labelled("team", "b"), 2, 3)
    for part, value in (("ID", "ubuntu"), ("VERSION_ID", "24.04")):
        cluster.change(labelled(f"feature.node.kubernetes.io/system-os_release.{part}", value), 2, 3)
    cluster.change(fallen_off(), 0, 1, 2, 3)
    assert cluster.run() == {"gpu-0", "gpu-2"}


def test_the_operator_releases_nothing_and_a_person_who_takes_over_frees_a_place():
    cluster = Cluster(3)
    cluster.change(offering(7), 0)
    cluster.run()
    cluster.change(offering(8), 0)
    cluster.change(offering(7), 1)
    assert cluster.run() == {"gpu-0"}

    cluster.quarantine_by_hand("gpu-0")
    assert cluster.run() == {"gpu-0", "gpu-1"}


def test_a_node_that_cannot_be_written_leaves_its_place_to_the_next():
    cluster = Cluster(2)
    cluster.change(offering(7), 0, 1)
    cluster.plan()
    cluster.now += CONFIRMATION
    failures = {cluster.objects["gpu-0"].key: Condition.failed(Reason.API_ERROR, "", "")}
    assert [step.key.name for step in cluster.plan(failures).steps] == ["gpu-1"]


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_node_released_by_hand_is_quarantined_again_only_for_a_new_signal(by_hand):
    cluster = Cluster(1)
    cluster.change(fallen_off(), 0)
    if by_hand:
        cluster.quarantine_by_hand("gpu-0")
    cluster.run()
    cluster.release_by_hand("gpu-0")
    cluster.restart()
    # A node that is down shows no fault, and that does not make the old one new.
    for status in (fallen_off(), with_conditions(ready="Unknown"), fallen_off()):
        cluster.change(status, 0)
        assert cluster.run() == set()

    cluster.change(with_conditions(), 0)
    cluster.run()
    assert KNOWN_FAULTS_ANNOTATION not in cluster.objects["gpu-0"].annotations
    cluster.change(fallen_off(), 0)
    assert cluster.run() == {"gpu-0"}


def test_a_fault_that_returns_right_after_a_checked_release_is_a_new_one():
    cluster = Cluster(1)
    cluster.change(offering(7), 0)
    cluster.run()
    cluster.change(offering(8), 0)
    cluster.plan()
    cluster.release("gpu-0")
    cluster.change(offering(7), 0)
    assert cluster.run() == {"gpu-0"}


def test_a_node_released_by_hand_that_loses_a_further_gpu_is_quarantined_again():
    cluster = Cluster(1)
    cluster.change(offering(7), 0)
    cluster.run()
    cluster.release_by_hand("gpu-0")
    assert cluster.run() == set()
    cluster.change(offering(6), 0)
    assert cluster.run() == {"gpu-0"}


def test_lost_gpus_are_counted_as_gpus_and_a_restart_or_an_upgrade_loses_none():
    cluster = Cluster(5)
    cluster.change(offering(6), 0, 1)
    cluster.change(labelled(STATE_LABEL, UpgradeState.VALIDATE.value), 1)
    cluster.change(offering(0), 2)
    cluster.change(merged(offering(4), labelled("nvidia.com/gpu.replicas", "4")), 3)
    cluster.change(labelled("nvidia.com/gpu.deploy.dra-driver", "true"), 4)
    taints = [{"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}]
    devices = [{"name": "gpu-0", "taints": taints}, {"name": "gpu-1"}]
    spec = {"nodeName": "gpu-4", "pool": {"generation": 1}, "devices": devices}
    cluster.add(manifest(RESOURCE_SLICE, "slice", spec=spec))

    samples = node_samples(cluster, NOW)

    assert values(samples, Gauge.NODE_GPUS_LOST, "node") == {("gpu-0",): 2, ("gpu-3",): 1, ("gpu-4",): 1}
    assert values(samples, Gauge.GPUS_LOST) == {(): 4}


def test_a_gpu_that_a_new_plugin_no_longer_finds_is_still_lost():
    cluster = Cluster(1)
    cluster.change(labelled("nvidia.com/gpu.count", "9"), 0)

    assert values(node_samples(cluster, NOW), Gauge.GPUS_LOST) == {(): 1}


def test_an_outage_of_the_fleet_has_full_totals_and_a_bounded_number_of_series():
    size = MAX_NODE_SERIES + 50
    cluster = Cluster(size)
    cluster.change(offering(7), *range(size))

    samples = node_samples(cluster, NOW)

    assert (values(samples, Gauge.NODES), values(samples, Gauge.GPUS_LOST)) == ({(): size}, {(): size})
    assert sum("node" in sample.labels for sample in samples) == 2 * MAX_NODE_SERIES


@pytest.mark.parametrize("is_leading", [True, False])
def test_only_the_leader_describes_the_fleet(is_leading):
    metrics = Metrics(lambda: is_leading, lambda: [Gauge.GPUS_LOST.sample(1, pool="a")])
    assert metrics.registry.get_sample_value("gpufleet_gpus_lost", {"pool": "a"}) == (1 if is_leading else None)


def test_checks_take_a_tenth_of_the_time_and_only_one_confirmation_may_interrupt_a_pause():
    pace = Pace()
    pace.record(0, 10, urgent_at=30)
    assert (pace.allows(29), pace.allows(30)) == (False, True)
    pace.record(30, 40, urgent_at=60)
    assert (pace.allows(60), pace.allows(199), pace.allows(200)) == (False, False, True)


def rollout(name="driver-1", spec=None, **status):
    """Return a rollout that last moved five hours ago. Somebody has labelled it since."""
    writes = [{"time": ago(5), "fieldsV1": {"f:status": {}}}, {"time": ago(1), "fieldsV1": {"f:metadata": {}}}]
    status = {"phase": "Progressing", "startedAt": ago(9), "remaining": 2, **status}
    obj = manifest(GPU_ROLLOUT, name, spec={"pool": "ClusterPolicy", **(spec or {})}, status=status)
    return stored(obj).with_metadata(managedFields=writes)


def overriding(**overrides):
    return {"overrides": overrides}


@pytest.mark.parametrize(
    ("obj", "states", "held", "stalled"),
    [
        (rollout(), [], {}, 5),
        (rollout(spec={"state": "paused"}, phase="Paused"), [], {"RolloutPaused": 5}, 0),
        (rollout(phase="Halted", haltedAt=ago(7)), [], {"UpgradeHalted": 7}, 0),
        (rollout(spec=overriding(soak="8h"), phase="Soaking", soakingSince=ago(6)), [], {"Soaking": 6}, 0),
        (rollout(spec=overriding(soak="3h59m59s"), phase="Soaking", soakingSince=ago(6)), [], {}, 2),
        (rollout(spec=overriding(windows=["Sat 02:00-06:00 UTC"])), [], {"OutsideWindow": 5}, 0),
        (rollout(spec=overriding(windows=["Sat 02:00-06:00 UTC"])), [UpgradeState.VALIDATE], {}, 5),
        (rollout(spec=overriding(windows=["Fri 11:00-14:00 UTC"])), [], {}, 1),
        (rollout(spec=overriding(freezes=["2027-01-01"])), [], {"Frozen": 5}, 0),
        (rollout(), [UpgradeState.WAIT_FOR_JOBS], {"WaitingForJobs": 5}, 0),
        (rollout(), [UpgradeState.WAIT_FOR_JOBS, UpgradeState.EVICT], {}, 5),
        (rollout(phase="Pending", startedAt=""), [], {}, 5),
        (rollout(spec={"action": "HostDriver"}, phase="Pending", startedAt=""), [], {"UpgradeRequired": 5}, 0),
    ],
)
def test_a_rollout_is_either_held_or_stalled_since_a_stored_time(obj, states, held, stalled):
    read = Rollout.read(obj)
    policy = read.spec.overrides.applied_to(UpgradePolicy.model_validate({"autoUpgrade": True}))
    observed = ObservedRollout(read, policy, states)

    for later in (0, 60):
        samples = list(observed.samples(NOW + timedelta(seconds=later)))
        expected = {(reason,): hours * HOUR + later for reason, hours in held.items()}
        assert values(samples, Gauge.ROLLOUT_HELD_SECONDS, "reason") == expected
        assert values(samples, Gauge.ROLLOUT_STALLED_SECONDS) == {(): stalled and stalled * HOUR + later}


def test_a_rollout_that_waits_for_another_pools_canary_is_held():
    cluster = Cluster(1)
    cluster.add(rollout(spec={"pool": "b", "canary": ["gpu-0"]}, phase="Pending", startedAt=""))
    (observed,) = observe_rollouts(cluster.fleet)

    assert list(values(observed.samples(NOW), Gauge.ROLLOUT_HELD_SECONDS, "reason")) == [("WaitingForCanary",)]
    alone = replace(observed, awaits_canary_of_other_pool=False)
    assert values(alone.samples(NOW), Gauge.ROLLOUT_STALLED_SECONDS) == {(): 5 * HOUR}


def test_of_the_finished_rollouts_only_the_newest_is_exported_and_it_has_no_times():
    cluster = Cluster(1)
    for number in (9, 10):
        cluster.add(rollout(f"driver-{number}", phase="Complete", finishedAt=ago(5)))

    (observed,) = observe_rollouts(cluster.fleet)

    assert observed.rollout.key.name == "driver-10"
    assert {sample.gauge for sample in observed.samples(NOW)} == {Gauge.ROLLOUT_PHASE, Gauge.ROLLOUT_NODES}
