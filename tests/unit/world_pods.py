"""This module holds the pods of the model of a fleet, and shows them to the planner."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from plugins.module_utils._common.times import timestamp
from plugins.module_utils._engine.conditions import Condition, Reason
from plugins.module_utils._fleet.gpu_faults.reader import gpu_faults
from plugins.module_utils._fleet.gpu_pods import GpuUse
from plugins.module_utils._fleet.jobs.job import Jobs
from plugins.module_utils._fleet.jobs.owners import Owners
from plugins.module_utils._fleet.pod_conditions import PLUGIN_VALIDATION
from plugins.module_utils._fleet.quarantine import is_quarantined
from plugins.module_utils._k8s.snapshot import EmptySnapshot
from plugins.module_utils._k8s.views import view_of
from plugins.module_utils._operands.base.placement import Placement
from plugins.module_utils._rollout.jobs.notice import has_notice
from plugins.module_utils._rollout.neighbours import passed_over
from plugins.module_utils._rollout.node_state import Driver, NodeUpgradeState
from plugins.module_utils._rollout.plugin_wait import plugin_at_fault, validates_plugin
from plugins.module_utils._rollout.workloads import WorkloadPod

NO_OWNERS = Owners(EmptySnapshot())


@dataclass
class Pod:
    uid: str
    node: str
    role: str
    created_at: datetime
    # The traits of a driver are its version and placement. A job can be "bare", "protected" or a "replica".
    traits: tuple = ()
    phase: str = "starting"
    restarts: int = 0
    labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    gpus: int = 0

    def view(self):
        metadata = {"name": self.uid, "namespace": "ns", "uid": self.uid, "labels": {"role": self.role, **self.labels}}
        metadata |= {"creationTimestamp": timestamp(self.created_at), "annotations": self.annotations}
        if "bare" not in self.traits:
            kind = "ReplicaSet" if "replica" in self.traits else "Job"
            metadata["ownerReferences"] = [
                {"kind": kind, "name": "job", "uid": self.labels.get("owner", ""), "controller": True}
            ]
        if self.phase == "stopping":
            metadata["deletionTimestamp"] = "2999-01-01T00:00:00Z"
        waiting = {"waiting": {"reason": "CrashLoopBackOff"}} if self.phase == "failing" else {}
        status = {
            "conditions": [{"type": "Ready", "status": str(self.phase == "ready")}],
            "containerStatuses": [{"ready": self.phase == "ready", "state": waiting, "restartCount": self.restarts}],
        }
        if PLUGIN_VALIDATION in self.traits:
            status["initContainerStatuses"] = [{**status["containerStatuses"][0], "name": PLUGIN_VALIDATION}]
        spec = {"nodeName": self.node, "containers": [{"resources": {"limits": {"nvidia.com/gpu": str(self.gpus)}}}]}
        return view_of({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})


class WorldPodLister:
    def __init__(self, pods, nodes):
        self._nodes, self._pods = nodes, defaultdict(list)
        self._fatal_faults = {}
        for pod in pods:
            self._pods[pod.node, pod.role].append(pod)
        protection = Condition.stalled(Reason.POD_DISRUPTION_BUDGET, "", "It is protected.")
        self._workloads = {
            name: [
                WorkloadPod(pod.view(), GpuUse.REQUESTED, protection if "protected" in pod.traits else None)
                for pod in self._pods[name, "job"]
            ]
            for name in nodes
        }

    def node_state(self, node, pool, deployed):
        pool_name, driver_pods = node.labels["pool"], self._pods[node.name, "driver"]
        wanted = Placement(pool_name, "os", pool.kernel)
        outdated = Condition.stalled(Reason.DAEMON_SET_OUTDATED, "", "It has another driver.")
        return NodeUpgradeState(
            node,
            pool_name,
            pool.policy,
            wanted,
            self,
            [Driver(pod.view(), pod.traits == (pool.version, wanted)) for pod in driver_pods],
            [pod.view() for pod in self._pods[node.name, "validator"]],
            daemonset_outdated=outdated if deployed[pool_name] != pool.version else None,
            settings={"version": driver_pods[0].traits[0]} if driver_pods else {},
        )

    @cached_property
    def jobs(self):
        return Jobs.group([workload.pod for on_node in self._workloads.values() for workload in on_node], [], [])

    @cached_property
    def quarantined_nodes(self):
        return {name for name, node in self._nodes.items() if is_quarantined(node)}

    def expected_end(self, job):
        return NO_OWNERS.expected_end(job)

    def notified_pods(self):
        return [pod for job in self.jobs.all for pod in job.pods if has_notice(pod)]

    def validator_pods(self, node):
        return [pod.view() for pod in self._pods[node, "validator"] if pod.phase != "stopping"]

    def passed_over(self, node):
        return passed_over(self._nodes[node])

    def fatal_fault(self, node):
        # These are a monitor's faults, which do not depend on the time.
        if node not in self._fatal_faults:
            faults = gpu_faults(self._nodes[node], None)
            self._fatal_faults[node] = next((fault.condition for fault in faults if fault.is_fatal), None)
        return self._fatal_faults[node]

    def gpu_pods(self, node):
        return self._workloads[node]

    workload_pods = gpu_pods

    def paused_daemon_sets(self, node):
        return []

    def awaited_plugin(self, validator):
        plugins = [pod.view() for pod in self._pods[validator.node_name, "plugin"]]
        node = self._nodes[validator.node_name]
        return plugin_at_fault(node, plugins, self.diagnose) if validates_plugin(validator) else None

    def diagnose(self, pod):
        return Condition.waiting(Reason.POD_STARTING, "", "It is not ready.")
