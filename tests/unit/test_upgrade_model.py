"""These tests check the upgrade's guarantees on a model of a fleet, with random faults, kills and edits."""

from dataclasses import replace
from random import Random

import pytest

from plugins.module_utils._api.driver import UpgradePolicy
from plugins.module_utils._engine.conditions import Progress, Reason
from plugins.module_utils._rollout.failure import rollback_patches
from plugins.module_utils._rollout.maintenance import plan_maintenance, plan_return
from plugins.module_utils._rollout.planner import plan_upgrade
from plugins.module_utils._rollout.queue import RolloutOptions

from ..sampling import sampled
from .upgrade_world import CLIQUE, STATE, Pool, World


def policy(**fields):
    return UpgradePolicy.model_validate(fields)


def upgrade_planner(order=()):
    return lambda nodes, budget, now: plan_upgrade(nodes, budget, RolloutOptions(order=order), now)


def maintenance_planner(name, state):
    def planner(nodes, budget, now):
        node = next(node for node in nodes if node.name == name)
        return plan_maintenance(budget, node, now, check_mode=False) if state == "drained" else plan_return(node, now)

    return planner


def reconcile_in_steps(world, planner, random=None):
    """Reconcile once, and yield after each read and each write. Independent writes go in any order."""
    nodes, budget = yield from world.read_in_steps()
    steps, refused = planner(nodes, budget, world.now).steps, set()
    yield
    assert len({step.key for step in steps}) == len(steps), "one object has two steps"
    for step in sorted(steps, key=lambda step: (bool(step.depends_on), random.random() if random else 0)):
        if refused.intersection(step.depends_on) or not world.write(step):
            refused.add(step.key)
        world.check_budget()
        yield


def reconcile(world, planner):
    for _ in reconcile_in_steps(world, planner):
        pass


class Chaos:
    """This class interleaves three runs with random events in a random fleet."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.world = World({name: Pool(self._policy()) for name in "ab"[: random.randint(1, 2)]})
        for index in range(random.randint(1, 7)):
            labels = {CLIQUE: f"clique-{random.randint(0, 2)}"} if random.random() < 0.8 else {}
            self.world.add_node(f"n{index}", random.choice(list(self.world.pools)), labels=labels)
        self.runs = [iter(())] * 3
        self.cordoned_by_admin = set()

    def _policy(self):
        choose = self.random.choice
        return policy(
            maxParallelUpgrades=choose([0, 1, 1, 2, 3]),
            maxUnavailable=choose([1, 2, "25%", "50%", "100%"]),
            topologyKey=choose(["", "", CLIQUE]),
            waitForCompletion=choose([{}, {}, {"podSelector": "role=job", "timeoutSeconds": 20}]),
            podDeletion={"timeoutSeconds": choose([0, 5, 300]), "force": choose([True, False])},
            drain={"enable": choose([True, False]), "force": choose([True, False]), "timeoutSeconds": 5},
        )

    def take_random_action(self):
        weights = {
            self.advance_run: 70,
            self.world.sync_node: 20,
            self.start_or_stop_job: 5,
            self.edit_pool: 1,
            self.kill_run: 1,
            self.inject_fault: 1,
        }
        (action,) = self.random.choices(list(weights), list(weights.values()))
        action(self.random.choice(list(self.world.nodes)))

    def advance_run(self, name):
        # The last run is slow, so that it acts on what it read long ago.
        (index,) = self.random.choices(range(3), (10, 10, 1))
        if next(self.runs[index], "ended") == "ended":
            order = self.random.sample(list(self.world.nodes), self.random.randint(0, len(self.world.nodes)))
            planners = [
                upgrade_planner(order),
                maintenance_planner(name, "drained"),
                maintenance_planner(name, "serving"),
            ]
            self.runs[index] = reconcile_in_steps(self.world, self.random.choices(planners, (12, 1, 4))[0], self.random)

    def kill_run(self, _name):
        self.runs[self.random.randrange(3)] = iter(())

    def start_or_stop_job(self, name):
        jobs = self.world.pods_on(name, "job")
        if jobs and self.random.random() < 0.4:
            self.world.stop(self.random.choice(jobs))
        elif not self.world.is_cordoned(name):
            self.world.add_pod(name, "job", self.random.choice([(), (), (), ("bare",), ("protected",)]))

    def edit_pool(self, name):
        pool = self.world.pools[self.world.labels(name)["pool"]]
        pool.version = self.random.choice(["1", "2", "3", "bad"])
        pool.kernel = self.random.choice([pool.kernel] * 3 + ["", "6.8"])
        self.world.bad_versions = {"bad"}

    def inject_fault(self, name):
        world = self.world
        if self.random.random() < 0.5:
            is_ready = self.random.random() < 0.6
            world.set_ready(name, is_ready)
            if not is_ready:
                world.disrupted_by_others |= {name, world.labels(name).get(CLIQUE)}
        elif not world.is_in_progress(name):
            self.cordoned_by_admin ^= {name}
            world.patch(name, {"spec": {"unschedulable": True if name in self.cordoned_by_admin else None}})
            world.disrupted_by_others |= {name, world.labels(name).get(CLIQUE)}

    def end_faults(self):
        """End every fault. The administrator's cordons stay, so the budget has to leave room beside them."""
        world = self.world
        for pool in world.pools.values():
            if pool.version == "bad":
                pool.version = "2"
            if self.cordoned_by_admin:
                pool.policy = pool.policy.model_copy(update={"max_unavailable": "100%"})
        for name in world.nodes:
            world.set_ready(name, True)
            for job in world.pods_on(name, "job"):
                job.traits = ()


def settle(world, rounds=250):
    for _ in range(rounds):
        before = repr((world.nodes, world.pods))
        in_progress = [name for name in world.nodes if world.is_in_progress(name)]
        for planner in (upgrade_planner(), *(maintenance_planner(name, "serving") for name in in_progress)):
            reconcile(world, planner)
        for name in world.nodes:
            world.sync_node(name)
        if not in_progress and before == repr((world.nodes, world.pods)):
            return


@pytest.mark.parametrize("seed", sampled(range(60), 30))
def test_budget_holds_no_driver_restarts_under_a_job_and_the_fleet_converges(seed):
    chaos = Chaos(seed)
    world = chaos.world

    for _ in range(2500):
        chaos.take_random_action()
    chaos.end_faults()
    settle(world)

    for name in world.nodes:
        (driver,) = world.pods_on(name, "driver")
        assert (driver.traits, driver.phase) == (world.wanted_driver(name), "ready")
        assert world.labels(name).get(STATE) in (None, "upgrade-done")
        assert not world.nodes[name]["metadata"].get("annotations")
    assert set(filter(world.is_cordoned, world.nodes)) == chaos.cordoned_by_admin


def read(world):
    """Return the nodes' states and the budget, with no change between the reads."""
    reading = world.read_in_steps()
    while True:
        try:
            next(reading)
        except StopIteration as end:
            return end.value


@pytest.mark.parametrize("outage", ["cordoned", "NotReady"])
def test_node_that_somebody_else_took_out_uses_up_the_budget(outage):
    world = World({"a": Pool(policy(maxUnavailable=1), version="2")})
    world.add_node("a", cordoned=outage == "cordoned")
    world.add_node("b")
    world.set_ready("a", outage == "cordoned")
    world.pods_on("a", "driver")[0].traits = world.wanted_driver("a")

    reconcile(world, upgrade_planner())
    plan = upgrade_planner()(*read(world), world.now)

    (condition,) = plan.conditions
    assert (plan.steps, condition.nodes) == ([], ("b",))
    assert (condition.reason, condition.progress) == (Reason.MAX_UNAVAILABLE, Progress.UNCERTAIN)
    assert f"a ({outage})" in condition.message


def test_idle_nodes_go_first_and_blocked_ones_last():
    world = World({"a": Pool(policy(), version="2")})
    for name, jobs in {"blocked": [("protected",)], "busy": [()], "idle": []}.items():
        world.add_node(name)
        for traits in jobs:
            world.add_pod(name, "job", traits, "ready")

    settle(world, rounds=40)

    assert world.restarts == ["idle", "busy"]


def test_failure_spares_the_jobs_of_a_node_that_had_already_started():
    rules = policy(
        maxParallelUpgrades=2, maxUnavailable=2, waitForCompletion={"podSelector": "role=job", "timeoutSeconds": 30}
    )
    world = World({"a": Pool(rules, version="bad")}, bad_versions={"bad"})
    world.add_node("busy")
    world.add_node("idle")
    world.add_pod("busy", "job", (), "ready")

    settle(world, rounds=40)
    assert (world.restarts, world.is_cordoned("busy")) == (["idle"], True)
    assert len(world.pods_on("busy", "job")) == 1

    world.pools["a"].version = "1"
    settle(world)
    assert (world.restarts, world.is_cordoned("busy")) == (["idle", "idle"], False)
    assert len(world.pods_on("busy", "job")) == 1


def test_skip_label_frees_the_slot_of_a_failed_node_and_uncordons_a_blocked_one():
    world = World({"a": Pool(policy(maxParallelUpgrades=2, maxUnavailable=3), version="bad")}, bad_versions={"bad"})
    for name in ("blocked", "broken"):
        world.add_node(name)
    world.add_pod("blocked", "job", ("bare",), "ready")
    settle(world, rounds=15)
    world.add_node("next")
    settle(world, rounds=5)
    assert not world.is_cordoned("next")

    for name in ("blocked", "broken"):
        world.patch(name, {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade.skip": "true"}}})
    settle(world, rounds=15)

    assert (world.restarts, world.is_cordoned("blocked")) == (["broken", "next"], False)


def test_state_label_that_was_reset_by_hand_leaves_no_cordon_behind():
    world = World({"a": Pool(policy(), version="2")})
    world.add_node("a")
    settle(world, rounds=2)
    assert world.is_cordoned("a")

    world.patch(
        "a", {"metadata": {"labels": {STATE: "upgrade-required"}, "annotations": {"gpufleet.nvidia/upgrade": "?"}}}
    )
    settle(world)

    assert (world.restarts, world.is_cordoned("a")) == (["a"], False)


def test_requested_upgrade_runs_once():
    world = World({"a": Pool(policy())})
    world.add_node("a")
    world.patch("a", {"metadata": {"annotations": {"nvidia.com/gpu-driver-upgrade-requested": "true"}}})

    settle(world)

    assert (world.restarts, world.labels("a")[STATE]) == (["a"], "upgrade-done")


def test_preview_warns_that_an_eviction_can_end_a_job():
    world = World({"a": Pool(policy(), version="2")})
    world.add_node("a")
    world.add_pod("a", "job")
    assert "backoffLimit" in upgrade_planner()(*read(world), world.now).warnings[0]


def test_first_preview_already_says_that_nothing_could_start():
    world = World({"a": Pool(policy(maxUnavailable=0), version="2")})
    world.add_node("a")

    plan = upgrade_planner()(*read(world), world.now)

    (condition,) = plan.conditions
    assert (condition.nodes, condition.reason, condition.progress) == (("a",), Reason.MAX_UNAVAILABLE, Progress.STALLED)


def test_drivers_own_manager_is_kept_from_lifting_the_cordon():
    world = World({"a": Pool(policy(autoUpgrade=False, podDeletion={"timeoutSeconds": 10**12}), version="2")})
    world.add_node("a")
    world.add_pod("a", "job", ("protected",), "ready")

    settle(world, rounds=4)

    assert world.nodes["a"]["metadata"]["annotations"]["nvidia.com/gpu-driver-upgrade-enabled"] == "true"


def test_failed_node_that_is_drained_for_inspection_still_halts_its_pool():
    world = World({"a": Pool(policy(maxParallelUpgrades=2, maxUnavailable=2), version="bad")}, bad_versions={"bad"})
    world.add_node("broken")
    settle(world, rounds=10)
    world.add_node("next")

    for _ in range(5):
        for planner in (maintenance_planner("broken", "drained"), upgrade_planner()):
            reconcile(world, planner)

    assert (world.labels("broken")[STATE], world.is_cordoned("next")) == ("node-maintenance-required", False)


def test_restarts_from_earlier_reboots_do_not_fail_a_returning_node():
    world = World({"a": Pool(policy())})
    world.add_node("a")
    for state in ("drained",) * 3 + ("serving",):
        reconcile(world, maintenance_planner("a", state))
    (driver,) = world.pods_on("a", "driver")
    driver.phase, driver.restarts = "starting", 3

    for _ in range(3):
        reconcile(world, maintenance_planner("a", "serving"))

    assert world.labels("a")[STATE] == "pod-restart-required"


def test_rollback_goes_to_what_most_nodes_ran():
    world = World({"a": Pool(policy(), version="bad")}, bad_versions={"bad"})
    for name in ("behind", "usual-0", "usual-1"):
        world.add_node(name)
    settle(world, rounds=10)
    nodes = [
        replace(node, settings={"pool": "a", "version": "2"}, wanted_settings={"pool": "a", "version": "bad"})
        for node in read(world)[0]
    ]
    nodes[0].record.previous.update(pool="a", version="1")

    assert rollback_patches(nodes) == {"a": {"version": "2"}}


def test_run_that_fell_behind_deletes_no_driver_under_a_new_job():
    world = World({"a": Pool(policy(), version="2")})
    world.add_node("a")
    for _ in range(3):
        reconcile(world, upgrade_planner())
    (late_deletion,) = upgrade_planner()(*read(world), world.now).steps

    world.pools["a"].version = "1"
    settle(world)
    world.add_pod("a", "job")

    assert (late_deletion.verb, world.write(late_deletion)) == ("delete", False)
