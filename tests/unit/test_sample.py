"""A plan for a sample of the fleet is the plan for the whole fleet, and a sample does not grow with the fleet."""

import random
from functools import partial

import pytest

from plugins.module_utils._ansible.argument_specs import REPLAYABLE_MODULES, validate_arguments
from plugins.module_utils._common.data import merged
from plugins.module_utils._controllers.common.store import ResourceRequest
from plugins.module_utils._controllers.policy.planner import plan_policy, plan_stored_operands
from plugins.module_utils._engine.plan import Plan
from plugins.module_utils._engine.reconcile import OperatorContext
from plugins.module_utils._fleet.node_labels import SKIP_LABEL
from plugins.module_utils._fleet.quarantine import QUARANTINE_LABEL
from plugins.module_utils._k8s import kinds
from plugins.module_utils._k8s.snapshot import Query
from plugins.module_utils._manager.fleet_check.nodes import node_samples
from plugins.module_utils._rollout.observer import Observer
from plugins.module_utils._rollout.record import UpgradeState, state_of
from plugins.module_utils._rollout.sample.plans import on_sample
from plugins.module_utils._rollout.tasks.runner import UpgradeOptions, UpgradeRunner

from ..cluster.support import SLIM
from .data_fleet import GPU, DataFleet

NAME, RACK = "cluster-policy", "example.com/rack"
_POLICY = on_sample(plan_stored_operands, "policy")
_UPGRADE = validate_arguments(REPLAYABLE_MODULES["driver_upgrade"], {"only_auto": True, "wait": False}, "upgrade")


def plan_upgrade(snapshot, now, failures):
    context = OperatorContext(client=None)
    runner = UpgradeRunner(None, UpgradeOptions.from_params(_UPGRADE, context), context, plan_stored_operands)
    return runner.plan(snapshot, now, failures)


def installed_fleet(size, upgrade_policy=None, spec=SLIM):
    fleet = DataFleet()
    for index in range(size):
        fleet.add_node(f"gpu-{index:04}", {RACK: str(index // 2)})
    spec = merged(spec, {"driver": {"upgradePolicy": upgrade_policy or {}}})
    install = partial(plan_policy, ResourceRequest("present", spec=spec))
    while (plan := install(fleet.snapshot(is_from_cache=False), fleet.now, {})).steps:
        fleet.apply(plan)
        fleet.settle()
    assert plan.is_ready
    return fleet


def edit(fleet, **spec):
    fleet.patch(kinds.CLUSTER_POLICY, NAME, {"spec": spec})


def nodes_of(fleet):
    return sorted(name for _, name in fleet.objects[kinds.NODE])


def upgraded(fleet):
    return sum(state_of(node) == UpgradeState.DONE for node in fleet.objects[kinds.NODE].values())


def outline(plan):
    """Queued units can wait for different numbers of slots, which a sample tells only for those that it has."""
    steps = sorted((str(step.key), step.verb, step.restarts, str(step.body)) for step in plan.steps)
    nodes = sorted((condition.reason.value, name) for condition in plan.conditions for name in condition.nodes)
    return steps, nodes, set(map(str, plan.blockers)), plan.is_ready, plan.upgrades, plan.metrics


def reconcile(fleet, *, compares=True):
    """Apply one plan of each planner. Return whether either had a step."""
    has_steps = False
    for planner in (_POLICY, plan_upgrade):
        plan = planner(fleet.snapshot(), fleet.now, {})
        if compares:
            whole = planner(fleet.snapshot(is_from_cache=False), fleet.now, {})
            assert outline(plan) == outline(whole)
            assert planner is plan_upgrade or plan.warnings == whole.warnings
        fleet.apply(plan)
        has_steps |= bool(plan.steps)
    fleet.settle()
    if compares:
        sampled, whole = (node_samples(fleet.snapshot(is_from_cache=flag), fleet.now) for flag in (True, False))
        assert sorted(map(str, sampled)) == sorted(map(str, whole))
    return has_steps


class Disturbances:
    """Each public method changes the fleet as a user, a job or a fault would."""

    def __init__(self, fleet, seed):
        self._fleet, self._random = fleet, random.Random(seed)

    def happen(self):
        getattr(self, self._random.choice([name for name in dir(self) if name[0] != "_" and name != "happen"]))()

    def _patch_node(self, patch):
        self._fleet.patch(kinds.NODE, self._random.choice(nodes_of(self._fleet)), patch)

    def _start_job(self, size, annotations=None):
        nodes = self._random.sample(nodes_of(self._fleet), size)
        self._fleet.add_job(f"job-{self._random.getrandbits(20)}", nodes, annotations)

    def start_a_job(self):
        self._start_job(self._random.choice([1, 1, 2, 3]))

    def start_a_protected_job(self):
        self._start_job(1, {"karpenter.sh/do-not-disrupt": "true"})

    def end_a_pod(self):
        if pods := list(self._fleet.matching(Query(kinds.POD, "team")).values()):
            self._fleet.delete(self._random.choice(pods).key)

    def label_a_node(self):
        key = self._random.choice(["example.com/team", SKIP_LABEL, QUARANTINE_LABEL, "nvidia.com/gpu.deploy.operands"])
        self._patch_node({"metadata": {"labels": {key: "false" if "deploy" in key else "true"}}})

    def cordon_a_node(self):
        self._patch_node({"spec": {"unschedulable": True}})

    def lose_a_gpu(self):
        self._patch_node({"status": {"allocatable": {GPU: "7"}}})

    def add_a_node(self):
        self._fleet.add_node(f"new-{self._random.getrandbits(20)}", os_version=self._random.choice(["24.04", "22.04"]))

    def remove_a_node(self):
        self._fleet.remove_node(self._random.choice(nodes_of(self._fleet)))

    def edit_an_operand(self):
        edit(self._fleet, devicePlugin={"env": [{"name": "SERIAL", "value": str(self._random.getrandbits(20))}]})

    def steer_the_rollout(self):
        spec = self._random.choice([{"state": "paused"}, {"state": "running"}, {"nodeSelector": "!example.com/team"}])
        for _, name in list(self._fleet.objects[kinds.GPU_ROLLOUT]):
            self._fleet.patch(kinds.GPU_ROLLOUT, name, {"spec": {"state": "running", **spec}})


POLICIES = [{}, {"maxParallelUpgrades": 2, "topologyKey": RACK}, {"waves": [1, 3], "maxParallelUpgrades": 3}]


def _compare_under_disturbances(seed, rounds):
    fleet = installed_fleet(16, {**POLICIES[seed % len(POLICIES)], "maxUnavailable": "60%"})
    disturbances = Disturbances(fleet, seed)
    for _ in range(4):
        disturbances.start_a_job()
    reconcile(fleet)
    edit(fleet, driver={"version": "600.1"})
    for index in range(rounds):
        reconcile(fleet)
        if index % 3 == 2:
            disturbances.happen()
    return fleet


@pytest.mark.parametrize("seed", [2, 4, 36])
def test_a_sample_gives_the_plan_of_the_whole_fleet(seed):
    assert upgraded(_compare_under_disturbances(seed, 50 if seed == 36 else 30))


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(60))
def test_a_sample_gives_the_plan_of_the_whole_fleet_for_long(seed):
    assert nodes_of(_compare_under_disturbances(seed, 80))


def test_the_planners_look_at_no_more_nodes_on_a_larger_fleet(monkeypatch):
    observe, observed = Observer.observe, []
    monkeypatch.setattr(
        Observer, "observe", lambda self, nodes, *rest: observed.extend(nodes) or observe(self, nodes, *rest)
    )

    def nodes_observed_for_one_upgrade(size):
        fleet = installed_fleet(size)
        for name in nodes_of(fleet):
            fleet.add_job(f"on-{name}", [name])
        edit(fleet, driver={"version": "600.1"})
        for goal in (2, 3):
            observed.clear()
            while upgraded(fleet) < goal:
                assert reconcile(fleet, compares=False)
        return len(observed)

    assert nodes_observed_for_one_upgrade(40) == nodes_observed_for_one_upgrade(10)


def test_an_edit_that_takes_the_driver_from_a_job_is_held_although_the_representative_is_idle():
    fleet = installed_fleet(4)
    fleet.add_job("trainer", ["gpu-0003"])
    reconcile(fleet)
    edit(fleet, driver={"enabled": False})

    reconcile(fleet)

    assert fleet.get(kinds.DAEMON_SET, "nvidia-driver-daemonset", "gpu-operator")


def test_without_a_limit_of_parallel_upgrades_the_idle_nodes_still_go_first():
    fleet = installed_fleet(8, {"maxParallelUpgrades": 0, "maxUnavailable": 3})
    for name in nodes_of(fleet)[5:]:
        fleet.patch(kinds.NODE, name, {"metadata": {"labels": {"nvidia.com/gpu.product": "other"}}})
        fleet.add_job(f"on-{name}", [name])
    edit(fleet, driver={"version": "600.1"})

    while upgraded(fleet) < 2:
        assert reconcile(fleet)

    assert len(fleet.matching(Query(kinds.POD, "team"))) == 3


def test_a_node_without_an_allocatable_gpu_is_never_left_out():
    fleet, shown = installed_fleet(6), []
    for name in nodes_of(fleet)[:3]:
        fleet.patch(kinds.NODE, name, {"status": {"allocatable": {GPU: "0"}}})
    planner = on_sample(lambda sample, *_: shown.append({node.name for node in sample.nodes()}) or Plan(), "test")

    for _ in range(2):
        planner(fleet.snapshot(), fleet.now, {})

    assert shown[-1] == set(nodes_of(fleet)[:4])
