"""This module models a fleet, so that the upgrade's planner can run through thousands of interleavings.

The model has only what the planner's guarantees depend on: versions, preconditions, pods that take time, and faults.
"""

import math
from collections import Counter
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NamedTuple

from plugins.module_utils._api.driver import UpgradePolicy
from plugins.module_utils._api.rollout import DriverVersion
from plugins.module_utils._common.data import merged
from plugins.module_utils._common.times import timestamp
from plugins.module_utils._fleet.quarantine import is_quarantined
from plugins.module_utils._k8s.kinds import GPU_ROLLOUT
from plugins.module_utils._k8s.objects import Manifest
from plugins.module_utils._k8s.views import Node, manifest
from plugins.module_utils._operands.base.placement import Placement
from plugins.module_utils._rollout.budget import DisruptionBudget, lease_key
from plugins.module_utils._rollout.gpu_rollout.advance import advance_rollouts
from plugins.module_utils._rollout.gpu_rollout.lifecycle import choose_rollouts
from plugins.module_utils._rollout.gpu_rollout.request import NO_REQUEST
from plugins.module_utils._rollout.gpu_rollout.rollout import Rollout
from plugins.module_utils._rollout.record import UpgradeRecord

from .world_pods import Pod, WorldPodLister

STATE, CLIQUE = "nvidia.com/gpu-driver-upgrade-state", "clique"
LEASE = lease_key("ns")


@dataclass
class Pool:
    policy: UpgradePolicy
    version: str = "1"
    kernel: str = ""
    generation: int = 1


class Target:
    """This stands for DriverTarget. A driver is only its version and its kernel."""

    action = "ContainerDriver"
    download_checksum, is_edited, is_valid, secrets = "", False, True, frozenset()

    def __init__(self, name, pool):
        self.pool_name, self.policy, self.generation = name, pool.policy, pool.generation
        self.driver = _driver(pool.version, pool.kernel)

    def find_last_good(self, nodes, _history):
        working = Counter(node.settings["version"] for node in nodes if node.needs_upgrade and node.are_drivers_ready)
        return _driver(working.most_common(1)[0][0], "") if working else None

    def new_manifest(self, revision, _spec, _history):
        return manifest(GPU_ROLLOUT, f"{self.pool_name}-{revision}")


def _driver(version, kernel):
    return DriverVersion.model_construct(checksum=f"{version}/{kernel}", version=version)


class Reading(NamedTuple):
    """This is what one run has read, part by part, while the world went on."""

    pools: dict
    rollouts: list
    lease: dict | None
    nodes: list
    pods: list
    now: datetime

    @property
    def targets(self):
        return {name: Target(name, pool) for name, pool in self.pools.items()}

    def advance(self, request=NO_REQUEST, *, makes_rollouts=True):
        """Return the rollouts and the budget, as FleetState does."""
        targets = self.targets
        current = choose_rollouts(targets, self.rollouts, self.nodes if makes_rollouts else [], request, self.now)
        rollouts = advance_rollouts(current, targets, self.nodes, self.now)
        return rollouts, DisruptionBudget(rollouts.nodes, LEASE, self.lease, None)


@dataclass
class World:
    pools: dict
    nodes: dict = field(default_factory=dict)
    pods: dict = field(default_factory=dict)
    rollouts: dict = field(default_factory=dict)
    lease: dict | None = None
    now: datetime = datetime(2030, 1, 1, tzinfo=UTC)
    bad_versions: set = field(default_factory=set)
    # Somebody else has taken these nodes or domains out of service, so upgrading one makes nothing less available.
    disrupted_by_others: set = field(default_factory=set)
    restarts: list = field(default_factory=list)
    # These nodes have failed and are still in progress. They may hold no slot.
    failed: set = field(default_factory=set)
    _parsed: dict = field(default_factory=dict)
    _serial: count = field(default_factory=count)

    def add_node(self, name, pool="a", *, cordoned=False, labels=None, has_pods=True):
        labels = {"pool": pool, **Placement(pool, "os").labels, **(labels or {})}
        self.nodes[name] = Node(
            kind="Node", metadata={"name": name, "uid": f"node-{next(self._serial)}", "labels": labels}, spec={}
        )
        self.patch(name, {"spec": {"unschedulable": True if cordoned else None}})
        self.set_ready(name, True)
        if has_pods:
            self.add_pod(name, "driver", ("1", Placement(pool, "os")), "ready")
            self.add_pod(name, "validator", (), "ready")

    def delete_node(self, name):
        del self.nodes[name]
        self.pods = {uid: pod for uid, pod in self.pods.items() if pod.node != name}

    def add_pod(self, node, role, traits=(), phase="starting"):
        uid = f"{role}-{next(self._serial)}"
        self.pods[uid] = Pod(uid, node, role, self.now, traits, phase)
        return self.pods[uid]

    def patch(self, name, patch):
        self.nodes[name] = self._with_new_version(merged(self.nodes[name], patch))

    def set_ready(self, name, is_ready):
        self.patch(name, {"status": {"conditions": [{"type": "Ready", "status": str(is_ready)}]}})

    def _with_new_version(self, obj):
        return merged(obj, {"metadata": {"resourceVersion": self.next_version()}})

    def next_version(self):
        return str(next(self._serial))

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

    def rollout_of(self, pool):
        """Return the stored rollout for the pool's present driver, or None."""
        checksum = Target(pool, self.pools[pool]).driver.checksum
        for rollout in reversed(self.rollouts.values()):
            is_for_pool = (rollout["spec"]["pool"], rollout["spec"]["target"]["checksum"]) == (pool, checksum)
            if is_for_pool and "finishedAt" not in rollout["status"]:
                return rollout
        return None

    def deployed_version(self, pool):
        """Return the version in the pool's DaemonSet."""
        rollout = self.rollout_of(pool)
        if rollout and "haltedAt" in rollout["status"] and "lastGood" in rollout["spec"]:
            return rollout["spec"]["lastGood"]["version"]
        return self.pools[pool].version

    def patch_rollout(self, name, patch):
        self.rollouts[name] = self._with_new_version(merged(self.rollouts[name], patch))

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
        for role, traits in (("driver", (self.deployed_version(placement.pool), placement)), ("validator", ())):
            if not self.pods_on(name, role):
                self.add_pod(name, role, traits)
        if self.nodes[name].is_not_ready:
            return
        has_driver = any(pod.phase == "ready" for pod in self.pods_on(name, "driver"))
        for pod in [pod for pod in self.pods.values() if pod.node == name]:
            if pod.phase == "stopping":
                del self.pods[pod.uid]
            elif pod.role == "driver" and pod.phase == "starting":
                pod.phase = "failing" if pod.traits[0] in self.bad_versions else "ready"
            elif has_driver and pod.role != "driver":
                pod.phase = "ready"

    def write(self, step):
        """Apply the step if its preconditions hold, and return whether they did."""
        if step.key.kind.name == "Pod":
            pod = self.pods.get(step.key.name)
            if pod is None or (step.verb == "evict" and "protected" in pod.traits):
                return False
            if step.verb == "patch":
                pod.annotations = merged(pod.annotations, step.body["metadata"]["annotations"])
                return True
            assert step.verb == "evict" or pod.role != "job", "a job was deleted instead of evicted"
            self.stop(pod)
            return True
        if step.key.kind == GPU_ROLLOUT and step.verb == "delete":
            return bool(self.rollouts.pop(step.key.name, None))
        stored = self.get(step.key)
        if (stored is None) != (step.verb == "create") or version_of(stored) != version_of(step.body):
            return False
        new = Manifest(metadata={"uid": step.key.name, "creationTimestamp": timestamp(self.now)})
        written = self._with_new_version(merged(stored or new, step.body))
        if step.key == LEASE:
            self.lease = written
        elif step.key.kind == GPU_ROLLOUT:
            self.rollouts[step.key.name] = written
            self.failed |= {failure["node"] for failure in written["status"].get("failures", [])}
        else:
            self.nodes[step.key.name] = written
            if not self.is_in_progress(step.key.name):
                self.failed.discard(step.key.name)
        return True

    def get(self, key):
        return self.lease if key == LEASE else (self.rollouts if key.kind == GPU_ROLLOUT else self.nodes).get(key.name)

    def check_slots(self, pool_name):
        """Check this when a node has started, or has stopped waiting for its jobs."""
        policy = self.pools[pool_name].policy
        in_progress = self._started_nodes()
        started = [node for node in in_progress if node.name not in self.failed and node.labels["pool"] == pool_name]
        waiting = [node for node in started if node.labels.get(STATE) == "wait-for-jobs-required"]
        slots = len({UpgradeRecord.of(node).unit for node in started})
        working = len({UpgradeRecord.of(node).unit for node in started if node not in waiting})
        parallel, max_waiting = policy.max_parallel_upgrades or math.inf, policy.wait_for_completion.max_waiting
        assert (working if max_waiting else slots) <= parallel, "maxParallelUpgrades was exceeded"
        assert slots <= parallel + max_waiting, "maxWaiting was exceeded"

    def check_budget(self, pool_name, reading):
        """Check this when a node has started. A share is one of the nodes that its run has seen."""
        policy = self.pools[pool_name].policy

        def units(nodes):
            in_pool = (node for node in nodes if node.labels["pool"] == pool_name)
            return {node.labels.get(policy.topology_key, node.name) for node in in_pool}

        in_progress = self._started_nodes()
        limit = policy.max_unavailable
        if isinstance(limit, str):
            limit = math.ceil(int(limit.removesuffix("%")) * len(units(node.manifest for node in reading.nodes)) / 100)
        assert len(units(in_progress) - self.disrupted_by_others) <= limit, "maxUnavailable was exceeded"
        # A quarantine that the run has not seen cannot count.
        quarantined = units(
            node.manifest for node in reading.nodes if node.quarantine and self.is_quarantined(node.name)
        )
        taken = units(in_progress) - self.disrupted_by_others
        # A node that is drained for maintenance, or has failed, leaves the last place to an upgrade.
        stuck = units(
            node.manifest for node in reading.nodes if node.is_under_maintenance or node.state == "upgrade-failed"
        )
        assert len(taken - stuck) <= 1 or len(taken | quarantined) <= limit, "a quarantined node was not counted"

    def _started_nodes(self):
        return [node for name, node in self.nodes.items() if self.is_in_progress(name) and not is_quarantined(node)]

    def is_quarantined(self, name):
        return name in self.nodes and is_quarantined(self.nodes[name])

    def parse(self, rollout):
        if rollout.resource_version not in self._parsed:
            self._parsed[rollout.resource_version] = Rollout.read(rollout)
        return self._parsed[rollout.resource_version]

    def read_in_steps(self):
        """Return a Reading. Yield between the reads, so that the world can change meanwhile."""
        pools = {name: copy(pool) for name, pool in self.pools.items()}
        yield
        rollouts = list(map(self.parse, self.rollouts.values()))
        yield
        lease = self.lease
        yield
        nodes = dict(self.nodes)
        deployed = {name: self.deployed_version(name) for name in pools}
        yield
        pods = [copy(pod) for pod in self.pods.values()]
        pod_lister = WorldPodLister(pods, nodes)
        states = [pod_lister.node_state(node, pools[node.labels["pool"]], deployed) for node in nodes.values()]
        return Reading(pools, rollouts, lease, states, pods, self.now)


def version_of(obj):
    return obj["metadata"].get("resourceVersion") if obj else None
