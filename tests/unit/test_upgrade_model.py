"""This test checks the guarantees of rollouts on a model of a fleet, with random faults, kills, edits and orders.

Most of its runs read through a cache in which each kind lags on its own, and whose watches expire.
"""

from collections import defaultdict
from itertools import count
from random import Random

import pytest

from plugins.module_utils._fleet.quarantine import is_quarantined
from plugins.module_utils._k8s.kinds import GPU_ROLLOUT, NODE
from plugins.module_utils._operands.base.placement import node_placement
from plugins.module_utils._rollout.record import Purpose, UpgradeRecord

from ..sampling import sampled
from .upgrade_runs import (
    finish,
    gpu_node,
    is_start,
    operator,
    playbook,
    policy,
    quarantine,
    reconcile,
    release,
    settle,
)
from .upgrade_world import CLIQUE, STATE, Pool, World
from .world_chaos import Runs
from .world_facts import check_against_facts

# The world's clock starts at midnight, and a test takes about eight minutes of it.
WINDOW, OPEN_MINUTES = "00:01-00:03 UTC", range(1, 3)
QUARANTINE_RUN = 3


class Chaos:
    """This class interleaves three runs with random events in a random fleet, and checks each of their writes."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.world = World({name: Pool(self._policy()) for name in "ab"[: random.randint(1, 2)]}, bad_versions={"bad"})
        self.names = (f"n{index}" for index in count())
        for _ in range(random.randint(2, 8)):
            self.add_node(has_pods=True)
        for name in list(self.world.nodes):
            self.edit_pool(name)
        self.runs = Runs(self.world, random, self.take_random_action, QUARANTINE_RUN + 1)
        self.cordoned_by_admin = set()
        self.quarantine_rate = random.choice([0, 0.5, 2])
        # These have the failures that each rollout has ever stored, and the nodes whose driver it set out to replace.
        self.failures, self.touched = defaultdict(set), defaultdict(set)

    def _policy(self):
        choose = self.random.choice
        return policy(
            maxParallelUpgrades=choose([0, 1, 1, 2, 3]),
            maxUnavailable=choose([1, 2, "25%", "50%", "100%", "100%"]),
            topologyKey=choose(["", "", CLIQUE]),
            waitForCompletion=choose([{}, {}, {"podSelector": "role=job", "timeoutSeconds": 20}])
            | {"maxWaiting": choose([0, 0, 2])},
            podDeletion={"timeoutSeconds": choose([0, 5, 300]), "force": choose([True, False])},
            drain={"enable": choose([True, False]), "force": choose([True, False]), "timeoutSeconds": 5},
            windows=choose([[], [], [], [WINDOW]]),
            waves=choose([[], [], [1, "50%"]]),
            soak=choose(["", "", "10s"]),
            maxFailures=choose([0, 0, 0, 1]),
        )

    def take_random_action(self):
        weights = {
            self.advance_run: 140,
            self.world.sync_node: 40,
            self.start_or_stop_job: 8,
            self.crash_driver: 4,
            self.restart_pod: 2,
            self.ignore_cordon: 1,
            self.kill_run: 2,
            self.inject_fault: 1,
            self.edit_pool: 0.5,
            self.replace_node: 0.5,
            self.patch_state: 1,
            self.quarantine_node: self.quarantine_rate,
            self.work_on_quarantine: 12 * self.quarantine_rate,
        }
        (action,) = self.random.choices(list(weights), list(weights.values()))
        action(self.random.choice(list(self.world.nodes)))

    def advance_run(self, name):
        # The last run is slow, so that it acts on what it read long ago.
        (index,) = self.random.choices(range(3), (10, 10, 1))
        if self.runs.advance(index):
            order = self.random.sample(list(self.world.nodes), self.random.randint(0, len(self.world.nodes)))
            weights = {
                operator: 40,
                playbook(order=order, node_selector=self.random.choice([None, None, "team=a"])): 4,
                playbook(state="running"): 0.5,
                gpu_node(name, "drained"): 1,
                gpu_node(name, "serving"): 10,
            }
            (planner,) = self.random.choices(list(weights), list(weights.values()))
            check = self.check_write_of_operator if planner is operator else self.check_write
            self.runs.start(index, planner, check)

    def quarantine_node(self, name):
        """Half of the time it hits a node in mid-upgrade, if there is one."""
        started = list(filter(self.world.is_in_progress, self.world.nodes))
        name = self.random.choice(started) if started and self.random.random() < 0.5 else name
        if not self.world.is_quarantined(name):
            reconcile(self.world, quarantine(name, is_automatic=self.random.random() < 0.3))
            assert self.world.is_cordoned(name), "a quarantine had to wait"
            # The driver that it was trying has no verdict, so another node may try it.
            for touched in self.touched.values():
                touched.discard(name)

    def work_on_quarantine(self, _name):
        if self.runs.advance(QUARANTINE_RUN) and (names := list(filter(self.world.is_quarantined, self.world.nodes))):
            name = self.random.choice(names)
            planner = self.random.choice([release(name)] * 8 + [quarantine(name, drains=True)])
            self.runs.start(QUARANTINE_RUN, planner)

    def kill_run(self, _name):
        self.runs.kill(self.random.randrange(3))

    def start_or_stop_job(self, name):
        jobs = self.world.pods_on(name, "job")
        if jobs and self.random.random() < 0.6:
            self.world.stop(self.random.choice(jobs))
        elif not self.world.is_cordoned(name):
            self.world.add_pod(name, "job", self.random.choice([(), (), (), (), ("bare",), ("protected",)]))

    def crash_driver(self, name):
        for pod in self.world.pods_on(name, "driver"):
            if (pod.traits[0], pod.phase) == ("late", "ready") and not self.world.is_in_progress(name):
                pod.phase = "failing"

    def restart_pod(self, _name):
        """A pod that has just become ready on a node in progress stops being so for a while."""
        started = set(filter(self.world.is_in_progress, self.world.nodes))
        for pod in self.world.pods.values():
            if pod.node in started and (pod.role, pod.phase) == ("validator", "ready"):
                pod.phase, pod.restarts = "starting", pod.restarts + 1

    def ignore_cordon(self, _name):
        """A job comes to a drained node. No run could notice that after its last look, so none is under way."""
        world = self.world
        for pod in [pod for pod in world.pods.values() if (pod.role, pod.phase) == ("driver", "ready")]:
            node = world.nodes[pod.node]
            is_about_to_go = pod.uid in UpgradeRecord.of(node).pods_to_replace and pod.traits[1] == node_placement(node)
            if is_about_to_go and self.runs.end_all():
                world.add_pod(pod.node, "job")

    def edit_pool(self, name):
        pool = self.world.pools[self.world.labels(name)["pool"]]
        pool.version = self.random.choice(["1", "2", "3", "bad", "late"])
        pool.kernel = self.random.choice([pool.kernel] * 3 + ["", "6.8"])
        pool.generation += 1

    def add_node(self, *, has_pods):
        random = self.random
        labels = {CLIQUE: f"clique-{random.randint(0, 2)}"} if random.random() < 0.8 else {}
        labels["team"] = random.choice("ab")
        self.world.add_node(next(self.names), random.choice(list(self.world.pools)), labels=labels, has_pods=has_pods)

    def replace_node(self, _name):
        """Act as an autoscaler that ignores our annotations, and prefers a node that is cordoned."""
        name = max(self.world.nodes, key=lambda name: (self.world.is_cordoned(name), self.random.random()))
        self.world.delete_node(name)
        self.cordoned_by_admin.discard(name)
        self.add_node(has_pods=False)

    def patch_state(self, name):
        if rollout := self.world.rollout_of(self.world.labels(name)["pool"]):
            state = self.random.choice(["paused", "aborted", "running", "running", "running"])
            self.world.patch_rollout(rollout.name, {"spec": {"state": state}})

    def inject_fault(self, name):
        world = self.world
        if self.random.random() < 0.5:
            is_ready = self.random.random() < 0.6
            world.set_ready(name, is_ready)
            if not is_ready:
                world.disrupted_by_others |= {name, world.labels(name).get(CLIQUE)}
        elif not (world.is_in_progress(name) or world.is_quarantined(name)):
            self.cordoned_by_admin ^= {name}
            world.patch(name, {"spec": {"unschedulable": True if name in self.cordoned_by_admin else None}})
            world.disrupted_by_others |= {name, world.labels(name).get(CLIQUE)}

    def check_write_of_operator(self, period, step, reading):
        if step.key.kind == GPU_ROLLOUT and step.verb == "patch":
            assert not step.body.get("spec", {}).keys() & {"state", "nodeSelector", "order"}, "it overruled a person"
        self.check_write(period, step, reading)

    def check_write(self, period, step, reading):
        check_against_facts(self.world, period, step)
        if step.key.kind == GPU_ROLLOUT and step.verb != "delete":
            self._check_memory(self.world.get(step.key))
        if step.key.kind == NODE and is_quarantined(step.before):
            assert (is_quarantined(step.after), step.after.is_cordoned) == (True, True), "a sick node was returned"
            return
        if step.verb == "evict":
            (node,) = (node for node in reading.nodes if node.name == step.before.node_name)
            assert not node.quarantine or node.is_under_maintenance, "an upgrade evicted a job from a quarantined node"
        if step.key.kind != NODE or UpgradeRecord.of(step.after).purpose != Purpose.UPGRADE:
            return
        is_first_touch = (
            UpgradeRecord.of(step.after).pods_to_replace and not UpgradeRecord.of(step.before).pods_to_replace
        )
        if is_start(step):
            self._check_start(step.after, self.world.get(step.precondition), reading)
        elif is_first_touch and step.precondition and not UpgradeRecord.of(step.before).failed_in_state:
            self._check_one_driver_at_first(step.key.name, self.world.get(step.precondition))
        elif is_first_touch and reading.pools[step.after.labels["pool"]].version == "bad":
            assert UpgradeRecord.of(step.before).failed_in_state, "a bad driver was taken for one that has succeeded"

    def _check_memory(self, rollout):
        """In this world no driver heals, so only people can make a rollout forget a failure."""
        failures = {failure["node"] for failure in rollout["status"].get("failures", [])}
        accepted = set(rollout["spec"].get("acceptedFailures", []))
        self.failures[rollout.name] = (self.failures[rollout.name] | failures) - accepted
        self.touched[rollout.name] -= accepted

    def _check_start(self, node, rollout, reading):
        spec, pool_name = rollout["spec"], node.labels["pool"]
        pool = reading.pools[pool_name]
        assert spec["state"] == "running", "a node started in a pause or after an abort"
        assert "nodeSelector" not in spec or node.labels["team"] == "a", "a node started outside the scope"
        assert not pool.policy.windows or reading.now.minute in OPEN_MINUTES, "a node started outside the window"
        if pool.version in ("bad", "late"):
            assert len(self.failures[rollout.name]) <= pool.policy.max_failures, "a failure was forgotten"
        if not pool.policy.max_failures:
            assert not self._is_failure_visible(pool_name, rollout, reading), "a node started after a failure"

    def _is_failure_visible(self, pool_name, rollout, reading):
        """Return whether more nodes fail with the rollout's driver than without it, in what the run has read."""
        accepted = rollout["spec"].get("acceptedFailures", [])
        nodes = {node.name: node for node in reading.nodes if node.pool == pool_name and node.name not in accepted}
        nodes = {name: node for name, node in nodes.items() if not node.quarantine}
        balance = 0
        for pod in reading.pods:
            node = nodes.get(pod.node)
            if (
                node
                and pod.role == "driver"
                and pod.phase in ("failing", "starting")
                and not node.manifest.is_not_ready
            ):
                is_changed = not node.needs_upgrade and pod.created_at >= rollout.created_at
                if is_changed and node.is_upgrading and node.record.pods_to_replace and pod.phase == "failing":
                    return True
                if not node.is_in_progress:
                    balance += (pod.phase == "failing") if is_changed else -1
        untouched = sum(node.needs_upgrade and not node.is_in_progress for node in nodes.values())
        return balance > 0 and untouched > 0

    def _check_one_driver_at_first(self, name, rollout):
        if rollout["spec"]["target"]["version"] == "bad":
            self.touched[rollout.name].add(name)
            assert len(self.touched[rollout.name]) == 1, "a bad driver reached a second node"

    def end_faults(self):
        """End every fault. The administrator's cordons stay, so the budget has to leave room beside them."""
        world = self.world
        for pool in world.pools.values():
            pool.version, pool.generation = "4", pool.generation + 1
            budget = {"max_unavailable": "100%"} if self.cordoned_by_admin else {}
            pool.policy = pool.policy.model_copy(update={"windows": [], **budget})
        for name in world.nodes:
            world.set_ready(name, True)
            for job in world.pods_on(name, "job"):
                job.traits = ()
        reconcile(world, playbook())


# Without the list of a node's pods, seed 3 fails at the end of a drain, 9 at a driver's deletion and 11 at the end of a
# wait. Seed 4 needs the reads for a status, and 7 those of single nodes. test_live_reads.py covers the rarer reads too.
@pytest.mark.parametrize("seed", sampled(range(200), 16))
def test_limits_hold_a_bad_driver_stops_no_driver_restarts_under_a_job_and_the_fleet_converges(seed):
    chaos = Chaos(seed)
    world = chaos.world

    for _ in range(2500):
        chaos.take_random_action()
    chaos.end_faults()
    settle(world)

    for name in world.nodes:
        if not world.is_quarantined(name):
            assert world.pods_on(name, "driver")[0].traits == world.wanted_driver(name), "a quarantine held up a node"
    # A node with a broken driver gets the new one only after those with a working driver have returned and tried it.
    for _ in range(2):
        for name in filter(world.is_quarantined, list(world.nodes)):
            assert world.is_cordoned(name)
            finish(world, release(name))
        settle(world)

    for name in world.nodes:
        (driver,) = world.pods_on(name, "driver")
        assert (driver.traits, driver.phase) == (world.wanted_driver(name), "ready")
        assert world.labels(name).get(STATE) in (None, "upgrade-done")
        assert not world.nodes[name]["metadata"].get("annotations")
        assert not world.nodes[name].taints
    assert set(filter(world.is_cordoned, world.nodes)) == chaos.cordoned_by_admin
    assert all("finishedAt" in rollout["status"] for rollout in world.rollouts.values())
