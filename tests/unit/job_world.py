"""This module adds jobs to the model of a fleet: their controllers, and a scheduler that honours taints."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from .upgrade_runs import operator, reconcile
from .upgrade_world import World

JOB_SET = "jobset.sigs.k8s.io/jobset-name"
GPUS_PER_NODE = 8


@dataclass
class Job:
    name: str
    size: int = 1
    gpus_per_pod: int = GPUS_PER_NODE
    # Otherwise only a pod that is lost is replaced, and the others wait for it.
    restarts_whole: bool = True
    # A gang is placed whole or not at all.
    is_gang: bool = False
    labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    # This is None from an interruption until all of its pods are ready again.
    running_since: datetime | None = None
    # These are the moments at which it stopped running.
    interruptions: list = field(default_factory=list)
    # Its controller has seen this many rounds of evictions, whether or not it was running.
    restarts: int = 0


@dataclass
class JobWorld(World):
    jobs: dict = field(default_factory=dict)
    honours_preferences: bool = True

    def submit(self, job, nodes=()):
        """Add the job. Without `nodes`, the scheduler places it."""
        self.jobs[job.name] = job
        for node in nodes:
            self._bind(job, node).phase = "ready"
        self._note_running()
        return job

    def finish(self, name):
        for pod in self.pods_of(self.jobs.pop(name)):
            del self.pods[pod.uid]

    def pods_of(self, job):
        return [pod for pod in self.pods.values() if pod.labels.get(JOB_SET) == job.name]

    def taint_of(self, name):
        return next((taint.effect for taint in self.nodes[name].taints), None)

    def job_of(self, pod):
        return self.jobs.get(pod.labels.get(JOB_SET))

    def stop(self, pod):
        job = self.job_of(pod)
        if job and pod.phase != "stopping":
            if job.running_since:
                job.interruptions.append(self.now)
            if not any(other.phase == "stopping" for other in self.pods_of(job)):
                job.restarts += 1
            job.running_since = None
            for other in self.pods_of(job) if job.restarts_whole else ():
                other.phase = "stopping"
        super().stop(pod)

    def sync_node(self, name):
        super().sync_node(name)
        self.schedule()

    def schedule(self):
        for job in (job for job in self.jobs.values() if not job.running_since):
            pods = self.pods_of(job)
            if job.restarts_whole and any(pod.phase == "stopping" for pod in pods):
                continue
            missing = job.size - sum(pod.phase != "stopping" for pod in pods)
            places = self._places(job)[:missing]
            if len(places) == missing or not job.is_gang:
                for node in places:
                    self._bind(job, node)
        self._note_running()

    def run(self, planner=operator, rounds=200, until=lambda: False):
        """Let the planner and the cluster work until nothing changes any more."""
        for _ in range(rounds):
            before = repr((self.nodes, self.pods, self.rollouts))
            reconcile(self, planner)
            if until():
                return
            for name in self.nodes:
                self.sync_node(name)
            is_waiting = "Soaking" in before or "evict-at" in before
            if not is_waiting and before == repr((self.nodes, self.pods, self.rollouts)):
                return

    def wait(self, **duration):
        self.now += timedelta(**duration)

    def _places(self, job):
        """Return a node for each pod that would fit, the best first."""
        used = Counter()
        for pod in self.pods.values():
            used[pod.node] += pod.gpus
        nodes = [
            name
            for name, node in self.nodes.items()
            if not (node.is_cordoned or node.is_not_ready or self.taint_of(name) == "NoSchedule")
        ]
        nodes.sort(key=lambda name: (self.honours_preferences and bool(self.taint_of(name)), -used[name]))
        return [name for name in nodes for _ in range((GPUS_PER_NODE - used[name]) // job.gpus_per_pod)]

    def _bind(self, job, node):
        pod = self.add_pod(node, "job")
        pod.labels, pod.annotations, pod.gpus = {JOB_SET: job.name, **job.labels}, job.annotations, job.gpus_per_pod
        return pod

    def _note_running(self):
        ready = Counter(pod.labels.get(JOB_SET) for pod in self.pods.values() if pod.phase == "ready")
        for job in self.jobs.values():
            if ready[job.name] >= job.size:
                job.running_since = job.running_since or self.now
