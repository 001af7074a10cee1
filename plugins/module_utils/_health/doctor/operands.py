"""The operands of one node, each as a stage that the node has to pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ..._common.data import dig
from ..._fleet.fleet import Fleet, is_driver
from ..._fleet.pod_conditions import PULL_FAILURES, TAINTED, Trouble, absence, examine
from ..._k8s.selectors import matches_affinity, matches_labels
from ..._k8s.views import DaemonSet, Node, Pod, Workload
from ..._operands.base.daemon_set import DEPLOY_LABEL
from ..._operands.base.operand import Facts
from ..._operands.gpu_cluster import operands_anywhere
from ..status import complaint_of
from .states import Finding, Health, Link

RECONCILE = "Run the cluster playbook, or see why the operator does not act."
# By the end of its deploy label, the link that an operand is. A node serves GPUs without any other.
_LINKS = {
    **dict.fromkeys(("driver", "vfio-manager", "vgpu-manager"), Link.DRIVER),
    **dict.fromkeys(("container-toolkit", "vgpu-device-manager"), Link.TOOLKIT),
    **dict.fromkeys(("operator-validator", "dra-validator", "sandbox-validator"), Link.VALIDATOR),
    **dict.fromkeys(
        ("device-plugin", "dra-driver", "sandbox-device-plugin", "kata-sandbox-device-plugin"), Link.ALLOCATABLE
    ),
}


def link_of(switch: str) -> Link:
    return _LINKS.get(switch.removeprefix(DEPLOY_LABEL), Link.OPERANDS)


class Fault(NamedTuple):
    """An operand that is not ready on a node."""

    link: Link
    name: str
    trouble: Trouble
    pod: Pod | None = None

    def as_finding(self, link: Link | None = None) -> Finding:
        trouble = self.trouble
        by_reason = (
            Link.IMAGE if trouble.reason in PULL_FAILURES else Link.TAINTS if trouble.reason == TAINTED else None
        )
        if not trouble.reason:
            step = f"Wait. If it lasts, {_look(trouble, self.pod)}."
        else:
            step = f"To learn more, {_look(trouble, self.pod)}."
        return Finding(
            Health.BROKEN if trouble.reason else Health.STARTING,
            link or by_reason or self.link,
            f"{self.name}: {trouble.cause}",
            trouble.step or step,
            self.pod.qualified_name if self.pod else "",
        )


def _look(trouble: Trouble, pod: Pod | None) -> str:
    if trouble.container:
        return f"read the log of its container {trouble.container}"
    return f"describe its {'pod' if pod else 'DaemonSet'}"


class Stages:
    """They are found by the labels that they select on, so those of NVIDIA's operator count too."""

    def __init__(self, fleet: Fleet, nodes: Sequence[Node]) -> None:
        self._fleet = fleet
        self._live: dict[str, list[DaemonSet]] = defaultdict(list)
        self._pods: dict[tuple[str, str], list[Pod]] = defaultdict(list)
        self._settled: set[str] = set()
        for scope in fleet.scopes.values():
            for live in scope.daemon_sets:
                for switch in _switches(live):
                    self._live[switch].append(live)
            unsettled = {live.operand for live in scope.daemon_sets if not _is_settled(live, nodes)}
            settled = {daemon_set.operand for daemon_set in scope.daemon_sets} - unsettled - {""}
            self._settled |= settled
            for pod in scope.pods_but(settled):
                self._pods[pod.controller.uid, pod.node_name].append(pod)

    @property
    def pods(self) -> Iterator[Pod]:
        """Those of the drivers are among them."""
        return (pod for pods in self._pods.values() for pod in pods)

    @cached_property
    def wanted(self) -> dict[str, str]:
        """By its deploy label, the name of each operand that the spec asks for, but for the driver."""
        policy = self._fleet.policy
        operands = operands_anywhere(policy.spec, policy.dra, Facts(policy.scope.namespace))
        return {
            switch: operand.name
            for operand in operands
            for obj in (operand.objects if operand.enabled else ())
            for switch in (_switches(obj) if isinstance(obj, DaemonSet) else ())
        }

    def selecting(self, switch: str, node: Node) -> list[DaemonSet]:
        return [live for live in self._live[switch] if _selects(live, node)]

    def has_daemon_set(self, switch: str) -> bool:
        return bool(self._live[switch])

    def faults(self, node: Node, switch: str, name: str) -> Iterator[Fault]:
        return (
            fault for live in self.selecting(switch, node) if (fault := self.fault(live, node, link_of(switch), name))
        )

    def fault(self, live: Workload, node: Node, link: Link, name: str) -> Fault | None:
        if live.operand in self._settled:
            return None
        pods, scope = self._pods.get((live.uid, node.name)), self._fleet.scope
        if not pods:
            return Fault(link, name, absence(scope, live, node, one_of_many=True))
        pod = min(pods, key=lambda pod: pod.is_terminating)
        return None if pod.is_ready else Fault(link, name, examine(scope, pod), pod)

    def missing(self, link: Link, name: str) -> Fault:
        """The stored status says why a run has held a DaemonSet back."""
        resources = (pool.stored for pool in self._fleet.by_name.values())
        lines = (line for resource in resources for line in complaint_of(resource).splitlines())
        said = next((line.partition(": ")[2] for line in lines if line.startswith((f"{name}:", f"{name}."))), "")
        return Fault(link, name, Trouble("its DaemonSet is missing.", said or RECONCILE, "Missing"))


def _is_settled(daemon_set: DaemonSet, nodes: Sequence[Node]) -> bool:
    """Whether its status shows a ready pod on each of its nodes. A driver's are read in any case, for their version."""
    counts = {dig(daemon_set, "status", name) for name in ("desiredNumberScheduled", "numberReady")}
    wanted = sum(_selects(daemon_set, node) for node in nodes)
    return not is_driver(daemon_set) and daemon_set.is_observed and counts == {wanted}


def _switches(daemon_set: DaemonSet) -> list[str]:
    return [key for key in daemon_set.pod_spec.node_selector if key.startswith(DEPLOY_LABEL)]


def _selects(daemon_set: DaemonSet, node: Node) -> bool:
    spec = daemon_set.pod_spec
    return matches_labels(spec.get("nodeSelector", {}), node.labels) and matches_affinity(spec.get("affinity"), node)
