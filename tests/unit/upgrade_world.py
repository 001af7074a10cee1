"""A model of a fleet, small enough to run the upgrade's pure planner through thousands of interleavings.

It holds only what the planner's promises are about: versions and preconditions, pods that take time, and faults.
"""

import math
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count

from plugins.module_utils._api.driver import UpgradePolicy
from plugins.module_utils._common.data import merged
from plugins.module_utils._engine.conditions import Condition, Reason
from plugins.module_utils._fleet.gpu_pods import GpuUse
from plugins.module_utils._k8s.objects import Manifest
from plugins.module_utils._k8s.views import Node, view_of
from plugins.module_utils._operands.base.placement import Placement
from plugins.module_utils._rollout.budget import DisruptionBudget, lease_key
from plugins.module_utils._rollout.node_state import Driver, NodeUpgradeState, WorkloadPod

STATE, CLIQUE = "nvidia.com/gpu-driver-upgrade-state", "clique"
LEASE = lease_key("ns")


@dataclass
class Pod:
    uid: str
    node: str
    role: str
    # For a driver: its version and placement. For a job: "bare", "protected" or nothing.
    traits: tuple = ()
    phase: str = "starting"
    restarts: int = 0

    def manifest(self):
        metadata = {"name": self.uid, "namespace": "ns", "uid": self.uid, "labels": {"role": self.role}}
        if "bare" not in self.traits:
            metadata["ownerReferences"] = [{"kind": "Job", "name": "job", "controller": True}]
        if self.phase == "stopping":
            metadata["deletionTimestamp"] = "2999-01-01T00:00:00Z"
        waiting = {"waiting": {"reason": "CrashLoopBackOff"}} if self.phase == "failing" else {}
        status = {
            "conditions": [{"type": "Ready", "status": str(self.phase == "ready")}],
            "containerStatuses": [{"ready": self.phase == "ready", "state": waiting, "restartCount": self.restarts}],
        }
        return view_of({"kind": "Pod", "metadata": metadata, "spec": {}, "status": status})


@dataclass
class Pool:
    policy: UpgradePolicy
    version: str = "1"
    kernel: str = ""


@dataclass
class World:
    pools: dict
    nodes: dict = field(default_factory=dict)
    pods: dict = field(default_factory=dict)
    lease: dict | None = None
    now: datetime = datetime(2030, 1, 1, tzinfo=UTC)
    bad_versions: set = field(default_factory=set)
    # Units that somebody else took out. Starting one of those makes nothing less available.
    once_down: set = field(default_factory=set)
    restarts: list = field(default_factory=list)
    _serial: count = field(default_factory=count)

    def add_node(self, name, pool="a", *, cordoned=False, labels=None):
        labels = {"pool": pool, **Placement(pool, "os").labels, **(labels or {})}
        self.nodes[name] = Node(kind="Node", metadata={"name": name, "uid": name, "labels": labels}, spec={})
        self.patch(name, {"spec": {"unschedulable": cordoned or None}})
        self.set_ready(name, True)
        self.add_pod(name, "driver", ("1", Placement(pool, "os")), "ready")
        self.add_pod(name, "validator", (), "ready")

    def add_pod(self, node, role, traits=(), phase="starting"):
        uid = f"{role}-{next(self._serial)}"
        self.pods[uid] = Pod(uid, node, role, traits, phase)

    def patch(self, name, patch):
        self.nodes[name] = self._bumped(merged(self.nodes[name], patch))

    def set_ready(self, name, is_ready):
        self.patch(name, {"status": {"conditions": [{"type": "Ready", "status": str(is_ready)}]}})

    def _bumped(self, obj):
        return merged(obj, {"metadata": {"resourceVersion": str(next(self._serial))}})

    def labels(self, name):
        return self.nodes[name]["metadata"]["labels"]

    def is_cordoned(self, name):
        return "unschedulable" in self.nodes[name]["spec"]

    def is_under_way(self, name):
        return self.labels(name).get(STATE) not in (None, "upgrade-required", "upgrade-done")

    def on(self, name, role):
        return [pod for pod in self.pods.values() if (pod.node, pod.role) == (name, role)]

    def wanted(self, name):
        pool = self.labels(name)["pool"]
        return self.pools[pool].version, Placement(pool, "os", self.pools[pool].kernel)

    def stop(self, pod):
        if pod.role == "driver" and pod.phase != "stopping":
            assert not self.on(pod.node, "job"), f"the driver of {pod.node} was stopped under a GPU pod"
            self.restarts.append(pod.node)
        pod.phase = "stopping"

    def tend(self, name):
        """One turn of the DaemonSet controller and of the node's kubelet."""
        self.now += timedelta(seconds=1)
        placement = Placement.from_labels(self.labels(name))
        for pod in self.on(name, "driver"):
            if pod.traits[1] != placement:
                self.stop(pod)
        for role, traits in (("driver", (self.wanted(name)[0], placement)), ("validator", ())):
            if not self.on(name, role):
                self.add_pod(name, role, traits)
        if self.nodes[name]["status"]["conditions"][0]["status"] == "False":
            return
        has_driver = any(pod.phase == "ready" for pod in self.on(name, "driver"))
        for pod in [pod for pod in self.pods.values() if pod.node == name]:
            if pod.phase == "stopping":
                del self.pods[pod.uid]
            elif pod.role == "driver" and pod.phase != "ready":
                pod.phase = "failing" if pod.traits[0] in self.bad_versions else "ready"
            elif has_driver:
                pod.phase = "ready"

    def write(self, step):
        """Whether the step's preconditions held."""
        if step.key.kind.name == "Pod":
            pod = self.pods.get(step.key.name)
            if pod is None or (step.verb == "evict" and "protected" in pod.traits):
                return False
            assert step.verb == "evict" or pod.role != "job", "a job was deleted instead of evicted"
            self.stop(pod)
            return True
        live = self.lease if step.key == LEASE else self.nodes[step.key.name]
        if (live and live["metadata"]["resourceVersion"]) != step.body["metadata"].get("resourceVersion"):
            return False
        if step.key == LEASE:
            self.lease = self._bumped(merged(live or Manifest(metadata={"uid": "lease"}), step.body))
        else:
            self.patch(step.key.name, step.body)
        return True

    def check_budget(self):
        for pool_name, pool in self.pools.items():
            policy = pool.policy
            units = {
                name: self.labels(name).get(policy.topology_key, name)
                for name in self.nodes
                if self.labels(name)["pool"] == pool_name
            }
            busy = {unit for name, unit in units.items() if self.is_under_way(name)}
            assert len(busy) <= (policy.max_parallel_upgrades or math.inf), "maxParallelUpgrades was exceeded"
            limit = policy.max_unavailable
            limit = math.ceil(int(limit[:-1]) * len(set(units.values())) / 100) if isinstance(limit, str) else limit
            assert len(busy - self.once_down) <= limit, "maxUnavailable was exceeded"

    def reading(self):
        """Yields between its reads, as the world goes on meanwhile. It returns the sites and the slots."""
        pools = deepcopy(self.pools)
        yield
        lease = self.lease
        yield
        nodes = dict(self.nodes)
        yield
        pods = _Pods(deepcopy(list(self.pods.values())))
        sites = [pods.site(node, pools[node["metadata"]["labels"]["pool"]]) for node in nodes.values()]
        return sites, DisruptionBudget(sites, LEASE, lease, None)


class _Pods:
    def __init__(self, pods):
        self.pods = pods

    def _on(self, node, role):
        return [pod for pod in self.pods if (pod.node, pod.role) == (node, role)]

    def site(self, node, pool):
        name, pool_name = node["metadata"]["name"], node["metadata"]["labels"]["pool"]
        wanted = Placement(pool_name, "os", pool.kernel)
        drivers = [Driver(pod.manifest(), pod.traits == (pool.version, wanted)) for pod in self._on(name, "driver")]
        validators = [pod.manifest() for pod in self._on(name, "validator")]
        return NodeUpgradeState(node, pool_name, pool.policy, wanted, self, drivers, validators)

    def gpu_pods(self, node):
        protection = Condition.stalled(Reason.POD_DISRUPTION_BUDGET, "", "It is protected.")
        return [
            WorkloadPod(pod.manifest(), GpuUse.REQUESTED, protection if "protected" in pod.traits else None)
            for pod in self._on(node, "job")
        ]

    workload_pods = gpu_pods

    def paused_daemon_sets(self, node):
        return []

    def diagnose(self, pod):
        return Condition.waiting(Reason.POD_STARTING, "", "It is not ready.")
