"""Measure what an upgrade costs the jobs of a seeded fleet, on the planner's model, beside a node-by-node upgrade."""

import time
from dataclasses import dataclass, field
from datetime import timedelta
from random import Random

from plugins.module_utils._common.times import format_duration

from ..unit.job_world import GPUS_PER_NODE, Job, JobWorld
from ..unit.upgrade_runs import operator, playbook, policy, preview, reconcile
from ..unit.upgrade_world import Pool

NODES, SEED, UTILISATION, MAX_SHARE = 200, 1, 0.9, 0.5
# A shape is a number of pods and the GPUs of each. These are the weights by which the jobs are drawn.
SHAPES = {(1, 1): 20, (1, 2): 15, (1, 4): 15, (1, 8): 20, (2, 8): 12, (4, 8): 10, (8, 8): 5, (16, 8): 3}
MIN_HOURS, MAX_HOURS = 2, 48
DRIVER_TIME, RESTART_TIME, CHECKPOINT_INTERVAL = timedelta(minutes=10), timedelta(minutes=10), timedelta(hours=1)
HOUR = timedelta(hours=1)
ASSUMPTIONS = f"""\
- Each node has {GPUS_PER_NODE} GPUs, and {UTILISATION:.0%} of all are in use. The upgradePolicy is the default.
- Jobs have 1 to 16 nodes, are placed whole or not at all, restart whole, and run for {MIN_HOURS} to {MAX_HOURS} hours.
  A job of the same shape follows each. The scheduler fills the fullest node first. The seed is {SEED}.
- A driver takes {format_duration(DRIVER_TIME)}. An interruption costs each GPU of the job the time since its last
  hourly checkpoint, the wait for new nodes, and {format_duration(RESTART_TIME)} to start again.
- The node-by-node upgrade goes by the nodes' names, evicts whatever it finds, and steers no job.
"""


@dataclass
class TimedWorld(JobWorld):
    """Time passes here only from one event to the next."""

    ends: dict = field(default_factory=dict)
    # These have the generator of each job's lifetimes, and since when each interrupted job has been down.
    lifetimes: dict = field(default_factory=dict)
    down_since: dict = field(default_factory=dict)
    interruptions: list = field(default_factory=list)
    lost_gpu_hours: float = 0

    def start_job(self, name, shape, random):
        self.submit(Job(name, *shape, is_gang=True))
        self.lifetimes[name] = random
        self.ends[name] = self.now + random.uniform(MIN_HOURS, MAX_HOURS) * HOUR

    def stop(self, pod):
        job = self.job_of(pod)
        if job and job.running_since and pod.phase != "stopping":
            self.interruptions.append(job.name)
            self.down_since[job.name] = self.now
            self._lose(job, (self.now - job.running_since) % CHECKPOINT_INTERVAL + RESTART_TIME)
        super().stop(pod)

    def tick(self):
        """Let the kubelets and the scheduler act, and return whether anything has changed."""
        before = {uid: pod.phase for uid, pod in self.pods.items()}
        self.pods = {uid: pod for uid, pod in self.pods.items() if pod.phase != "stopping"}
        present = {(pod.node, pod.role) for pod in self.pods.values()}
        for name in self.nodes:
            for role, traits in (("driver", self.wanted_driver(name)), ("validator", ())):
                if (name, role) not in present:
                    self.add_pod(name, role, traits)
        for pod in self.pods.values():
            if pod.role != "driver" or self.now >= pod.created_at + DRIVER_TIME:
                pod.phase = "ready"
        self.schedule()
        for name in [name for name in self.down_since if self.jobs[name].running_since]:
            self._end_downtime(name)
        return before != {uid: pod.phase for uid, pod in self.pods.items()}

    def go_to_next_event(self):
        starting = (pod for pod in self.pods.values() if (pod.role, pod.phase) == ("driver", "starting"))
        self.now = min([*self.ends.values(), *(pod.created_at + DRIVER_TIME for pod in starting)])
        for name in [name for name, end in self.ends.items() if end <= self.now]:
            job = self.jobs[name]
            if name in self.down_since:
                self._end_downtime(name)
            self.finish(name)
            del self.ends[name]
            self.start_job(f"{name}+", (job.size, job.gpus_per_pod), self.lifetimes.pop(name))

    def _end_downtime(self, name):
        self._lose(self.jobs[name], self.now - self.down_since.pop(name))

    def _lose(self, job, duration):
        self.lost_gpu_hours += job.size * job.gpus_per_pod * (duration / HOUR)


def seeded_fleet(rules, size=NODES, seed=SEED):
    """Each job has a generator of its own, so both upgrades meet the same jobs."""
    random, world = Random(seed), TimedWorld({"a": Pool(rules)})
    for index in range(size):
        world.add_node(f"n{index:04}")
    free = int(size * GPUS_PER_NODE * UTILISATION)
    while shapes := [shape for shape in SHAPES if shape[0] * shape[1] <= free]:
        (shape,) = random.choices(shapes, [SHAPES[shape] for shape in shapes])
        world.start_job(f"job-{len(world.jobs)}", shape, Random(random.random()))
        free -= shape[0] * shape[1]
    world.tick()
    world.tick()
    for job in world.jobs.values():
        job.running_since = job.running_since and world.now - random.random() * CHECKPOINT_INTERVAL
    world.now += timedelta(seconds=1)
    world.pools["a"].version = "2"
    return world


def upgrade(world, **options):
    """Return the number of interruptions, the most for one job, the GPU-hours lost, and the hours that it took."""
    start = world.now
    reconcile(world, playbook(**options))
    while "finishedAt" not in world.rollouts["a-1"]["status"]:
        has_written = reconcile(world, operator)
        if not (world.tick() or has_written):
            world.go_to_next_event()
    most = max(map(world.interruptions.count, world.interruptions))
    return len(world.interruptions), most, world.lost_gpu_hours, (world.now - start) / HOUR


def measure(_lab, _playbook, _directory):
    """Print the figures, and return the names of the cases that exceed a limit."""
    ours = seeded_fleet(policy())
    job_count, multi_node = len(ours.jobs), sum(job.size > 1 for job in ours.jobs.values())
    started = time.process_time()
    preview(ours)
    preview_seconds = time.process_time() - started
    baseline = seeded_fleet(policy(jobs={"together": False, "maxInterruptions": 1000}))
    baseline.honours_preferences = False
    rows = {"By job": upgrade(ours), "Node by node": upgrade(baseline, order=list(baseline.nodes))}

    print(f"\nUpgrading {NODES} nodes under {job_count} jobs, {multi_node} of them on several nodes\n")
    print("| Upgrade | Interruptions | Most for one job | GPU-hours lost | Duration |\n|---|---|---|---|---|")
    for name, (interruptions, most, gpu_hours, hours) in rows.items():
        print(f"| {name} | {interruptions} | {most} | {gpu_hours:,.0f} | {hours:.1f} h |")
    share = rows["By job"][2] / rows["Node by node"][2]
    print(f"\nWe lose {share:.2f} of the GPU-hours. The plan took {preview_seconds:.1f} s of CPU.\n\n{ASSUMPTIONS}")
    return ["the loss of jobs"] if share > MAX_SHARE or rows["By job"][1] > 1 else []
