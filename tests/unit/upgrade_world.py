"""This module models a fleet, so that the upgrade's planner can run through thousands of interleavings.

The model has only what the planner's guarantees depend on: versions, preconditions, pods that take time, and faults.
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
    # The traits of a driver are its version and placement. A job can be "bare" or "protected".
    traits: tuple = ()
    phase: str = "starting"
    restarts: int = 0

    def view(self):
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
    # Somebody else has taken these nodes or domains out of service, so upgrading one makes nothing less available.
    disrupted_by_others: set = field(default_factory=set)
    restarts: list = field(default_factory=list)
    _serial: count = field(default_factory=count)

    def add_node(self, name, pool="a", *, cordoned=False, labels=None):
        labels = {"pool": pool, **Placement(pool, "os").labels, **(labels or {})}
        self.nodes[name] = Node(kind="Node", metadata={"name": name, "uid": name, "labels": labels}, spec={})
        self.patch(name, {"spec": {"unschedulable": True if cordoned else None}})
        self.set_ready(name, True)
        self.add_pod(name, "driver", ("1", Placement(pool, "os")), "ready")
        self.add_pod(name, "validator", (), "ready")

    def add_pod(self, node, role, traits=(), phase="starting"):
        uid = f"{role}-{next(self._serial)}"
        self.pods[uid] = Pod(uid, node, role, traits, phase)

    def patch(self, name, patch):
        self.nodes[name] = self._with_new_version(merged(self.nodes[name], patch))

    def set_ready(self, name, is_ready):
        self.patch(name, {"status": {"conditions": [{"type": "Ready", "status": str(is_ready)}]}})

    def _with_new_version(self, obj):
        return merged(obj, {"metadata": {"resourceVersion": str(next(self._serial))}})

    def labels(self, name):
        return self.nodes[name]["metadata"]["labels"]

    def is_cordoned(self, name):
        return "unschedulable" in self.nodes[name]["spec"]

    def is_in_progress(self, name):
        return self.labels(name).get(STATE) not in (None, "upgrade-required", "upgrade-done")

    def pods_on(self, name, role):
        return [pod for pod in self.pods.values() if (pod.node, pod.role) == (name, role)]

    def wanted_driver(self, name):
        pool = self.labels(name)["pool"]
        return self.pools[pool].version, Placement(pool, "os", self.pools[pool].kernel)

    def stop(self, pod):
        if pod.role == "driver" and pod.phase != "stopping":
            assert not self.pods_on(pod.node, "job"), f"the driver of {pod.node} was stopped under a GPU pod"
            self.restarts.append(pod.node)
        pod.phase = "stopping"

    def sync_node(self, name):
        """Run one sync of the DaemonSet controller and of the node's kubelet."""
        self.now += timedelta(seconds=1)
        placement = Placement.from_labels(self.labels(name))
        for pod in self.pods_on(name, "driver"):
            if pod.traits[1] != placement:
                self.stop(pod)
        for role, traits in (("driver", (self.wanted_driver(name)[0], placement)), ("validator", ())):
            if not self.pods_on(name, role):
                self.add_pod(name, role, traits)
        if self.nodes[name]["status"]["conditions"][0]["status"] == "False":
            return
        has_driver = any(pod.phase == "ready" for pod in self.pods_on(name, "driver"))
        for pod in [pod for pod in self.pods.values() if pod.node == name]:
            if pod.phase == "stopping":
                del self.pods[pod.uid]
            elif pod.role == "driver" and pod.phase != "ready":
                pod.phase = "failing" if pod.traits[0] in self.bad_versions else "ready"
            elif has_driver:
                pod.phase = "ready"

    def write(self, step):
        """Apply the step if its preconditions hold, and return whether they did."""
        if step.key.kind.name == "Pod":
            pod = self.pods.get(step.key.name)
            if pod is None or (step.verb == "evict" and "protected" in pod.traits):
                return False
            assert step.verb == "evict" or pod.role != "job", "a job was deleted instead of evicted"
            self.stop(pod)
            return True
        stored = self.lease if step.key == LEASE else self.nodes[step.key.name]
        stored_version = stored["metadata"]["resourceVersion"] if stored else None
        if stored_version != step.body["metadata"].get("resourceVersion"):
            return False
        if step.key == LEASE:
            self.lease = self._with_new_version(merged(stored or Manifest(metadata={"uid": "lease"}), step.body))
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
            in_progress = {unit for name, unit in units.items() if self.is_in_progress(name)}
            assert len(in_progress) <= (policy.max_parallel_upgrades or math.inf), "maxParallelUpgrades was exceeded"
            limit = policy.max_unavailable
            if isinstance(limit, str):
                limit = math.ceil(int(limit.removesuffix("%")) * len(set(units.values())) / 100)
            assert len(in_progress - self.disrupted_by_others) <= limit, "maxUnavailable was exceeded"

    def read_in_steps(self):
        """Return the nodes' states and the budget. Yield between the reads, so that the world can change meanwhile."""
        pools = deepcopy(self.pools)
        yield
        lease = self.lease
        yield
        nodes = dict(self.nodes)
        yield
        pod_lister = _PodLister(deepcopy(list(self.pods.values())))
        node_states = [
            pod_lister.node_state(node, pools[node["metadata"]["labels"]["pool"]]) for node in nodes.values()
        ]
        return node_states, DisruptionBudget(node_states, LEASE, lease, None)


class _PodLister:
    def __init__(self, pods):
        self.pods = pods

    def _pods_on(self, node, role):
        return [pod for pod in self.pods if (pod.node, pod.role) == (node, role)]

    def node_state(self, node, pool):
        name, pool_name = node["metadata"]["name"], node["metadata"]["labels"]["pool"]
        wanted = Placement(pool_name, "os", pool.kernel)
        drivers = [Driver(pod.view(), pod.traits == (pool.version, wanted)) for pod in self._pods_on(name, "driver")]
        validators = [pod.view() for pod in self._pods_on(name, "validator")]
        return NodeUpgradeState(node, pool_name, pool.policy, wanted, self, drivers, validators)

    def gpu_pods(self, node):
        protection = Condition.stalled(Reason.POD_DISRUPTION_BUDGET, "", "It is protected.")
        return [
            WorkloadPod(pod.view(), GpuUse.REQUESTED, protection if "protected" in pod.traits else None)
            for pod in self._pods_on(node, "job")
        ]

    workload_pods = gpu_pods

    def paused_daemon_sets(self, node):
        return []

    def diagnose(self, pod):
        return Condition.waiting(Reason.POD_STARTING, "", "It is not ready.")
