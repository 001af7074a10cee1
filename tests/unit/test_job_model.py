"""This test checks what rollouts promise to jobs, on a model with random jobs, kills, pauses, aborts and stale runs."""

from random import Random

import pytest

from plugins.module_utils._k8s.kinds import GPU_ROLLOUT

from ..sampling import sampled
from .job_world import JOB_SET, Job, JobWorld
from .upgrade_runs import approved, is_start, operator, playbook, policy, preview, reconcile
from .upgrade_world import CLIQUE, Pool
from .world_chaos import Runs
from .world_facts import check_against_facts


class JobChaos:
    """This class interleaves three runs with jobs that come, go and restart, in a fleet with one new driver."""

    def __init__(self, seed, *, with_plan):
        self.random = random = Random(seed)
        self.world = world = JobWorld({"a": Pool(self._policy(), "2")})
        # These are all jobs that there have ever been.
        self.jobs = []
        # This has the pods that each job was running with when it was evicted.
        self.interrupted = {}
        for index in range(random.randint(3, 9)):
            world.add_node(f"n{index}", labels={CLIQUE: f"clique-{index // 2}", "team": random.choice("aab")})
        for _ in range(random.randint(1, 8)):
            self.submit_job(None)
        for name in world.nodes:
            world.sync_node(name)
        self.plan = preview(world, node_selector=random.choice([None, "team=a"])) if with_plan else None
        if self.plan:
            self.submit_job(None)
            reconcile(world, playbook(plan=approved(self.plan)))
        self.runs = Runs(world, random, self.take_random_action)

    def _policy(self):
        choose = self.random.choice
        return policy(
            maxParallelUpgrades=choose([0, 1, 1, 2]),
            maxUnavailable=choose([1, 2, "25%", "50%", "100%"]),
            topologyKey=choose(["", "", CLIQUE]),
            waitForCompletion={
                "podSelector": choose(["", "", "patient"]),
                "timeoutSeconds": choose([0, 30]),
                "maxWaiting": choose([0, 0, 3]),
            },
            jobs={"notice": choose(["", "", "10s"]), "together": choose([True, True, True, False])},
            waves=choose([[], [], [1, "50%"]]),
            windows=choose([[], [], ["00:00-00:02 UTC", "00:03-23:59 UTC"]]),
            podDeletion={"timeoutSeconds": 20},
            soak=choose(["", "", "10s"]),
        )

    def take_random_action(self):
        weights = {
            self.advance_run: 140,
            self.world.sync_node: 40,
            self.submit_job: 1,
            self.finish_job: 0.7,
            self.kill_run: 2,
            self.pause_or_resume: 0.5,
            self.protect_or_release_pod: 0.3,
        }
        (action,) = self.random.choices(list(weights), list(weights.values()))
        action(self.random.choice(list(self.world.nodes)))

    def advance_run(self, _name):
        # The last run is slow, so that it acts on what it read long ago.
        (index,) = self.random.choices(range(3), (10, 10, 1))
        if self.runs.advance(index):
            self.runs.start(index, operator, self.check_write)

    def kill_run(self, _name):
        self.runs.kill(self.random.randrange(3))

    def submit_job(self, _name):
        choose = self.random.choice
        shape = {"size": choose([1, 1, 2, 3, 5]), "gpus_per_pod": choose([2, 4, 8, 8])}
        kind = {"restarts_whole": choose([True, False]), "is_gang": choose([True, False])}
        labels = choose([{}, {}, {"patient": "yes"}])
        self.jobs.append(self.world.submit(Job(f"job-{len(self.jobs)}", **shape, **kind, labels=labels)))
        self.world.schedule()

    def finish_job(self, _name):
        if self.world.jobs:
            self.world.finish(self.random.choice(list(self.world.jobs)))

    def pause_or_resume(self, _name):
        if rollout := self.world.rollout_of("a"):
            state = self.random.choice(["paused", "aborted", "running", "running", "running"])
            if (rollout["spec"]["state"], state) == ("aborted", "running"):
                reconcile(self.world, playbook())
            else:
                self.world.patch_rollout(rollout.name, {"spec": {"state": state}})

    def protect_or_release_pod(self, name):
        for pod in self.world.pods_on(name, "job")[:1]:
            pod.traits = () if pod.traits else ("protected",)

    def check_write(self, period, step, reading):
        check_against_facts(self.world, period, step)
        if step.verb == "evict":
            # A job may run again between two evictions of one plan, so what counts is what that plan had seen.
            name = step.before.labels[JOB_SET]
            size = self.world.jobs[name].size

            def ready_pods(seen):
                return {pod.uid for pod in seen.pods if pod.labels.get(JOB_SET) == name and pod.phase == "ready"}

            for running in (pods for pods in (ready_pods(reading), period.at_first(ready_pods)) if len(pods) >= size):
                assert self.interrupted.setdefault(name, running) == running, "a running job was evicted again"
        if step.key.kind == GPU_ROLLOUT or not self.plan:
            return
        if step.verb == "evict":
            assert step.before.labels[JOB_SET] in {job["name"] for job in self.plan["jobs"]}, "the plan lacks the job"
        if is_start(step):
            assert step.key.name in {node["name"] for node in self.plan["nodes"]}, "the plan lacks the node"


@pytest.mark.parametrize("with_plan", [False, True], ids=["freely", "by a plan"])
@pytest.mark.parametrize("seed", sampled(range(150), 8))
def test_no_job_is_interrupted_twice_no_plan_is_exceeded_and_the_fleet_converges_once_the_jobs_end(seed, with_plan):
    chaos = JobChaos(seed, with_plan=with_plan)
    world = chaos.world

    for _ in range(2000):
        chaos.take_random_action()

    assert [job.name for job in chaos.jobs if job.restarts_whole and job.restarts > 1] == []
    for name in list(world.jobs):
        world.finish(name)
    world.wait(minutes=3)
    reconcile(world, playbook(state="running"))
    world.run()
    due = {node["name"] for node in chaos.plan["nodes"]} if with_plan else set(world.nodes)
    assert sorted(world.restarts) == sorted(due)
    assert [name for name in world.nodes if world.is_cordoned(name) or world.taint_of(name)] == []
