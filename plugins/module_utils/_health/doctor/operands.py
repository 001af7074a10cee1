"""The operands of one node, each as a stage that the node has to pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ..._common.data import dig
from ..._fleet.fleet import Fleet, is_driver
from ..._fleet.gpu_pods import pod_name
from ..._fleet.pod_conditions import PULL_FAILURES, TAINTED, Trouble, absence, examine, is_ready
from ..._fleet.workloads import is_observed, node_of
from ..._k8s.objects import (
    DAEMON_SET,
    Manifest,
    controller_of,
    is_terminating,
    kind_of,
    labels_of,
    matches_labels,
    name_of,
    operand_of,
    pod_spec_of,
    uid_of,
)
from ..._k8s.selectors import matches_affinity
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
    pod: Manifest | None = None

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
            pod_name(self.pod) if self.pod else "",
        )


def _look(trouble: Trouble, pod: Manifest | None) -> str:
    if trouble.container:
        return f"read the log of its container {trouble.container}"
    return f"describe its {'pod' if pod else 'DaemonSet'}"


class Stages:
    """They are found by the labels that they select on, so those of NVIDIA's operator count too."""

    def __init__(self, fleet: Fleet, nodes: Sequence[Manifest]) -> None:
        self._fleet = fleet
        self._live: dict[str, list[Manifest]] = defaultdict(list)
        self._pods: dict[tuple[str, str], list[Manifest]] = defaultdict(list)
        self._settled: set[str] = set()
        for scope in fleet.scopes.values():
            for live in scope.live(DAEMON_SET):
                for switch in _switches(live):
                    self._live[switch].append(live)
            unsettled = {operand_of(live) for live in scope.live(DAEMON_SET) if not _is_settled(live, nodes)}
            settled = set(map(operand_of, scope.live(DAEMON_SET))) - unsettled - {""}
            self._settled |= settled
            for pod in scope.pods_but(settled):
                self._pods[controller_of(pod).get("uid", ""), node_of(pod)].append(pod)

    @property
    def pods(self) -> Iterator[Manifest]:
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
            for switch in (_switches(obj) if kind_of(obj) == DAEMON_SET else ())
        }

    def selecting(self, switch: str, node: Manifest) -> list[Manifest]:
        return [live for live in self._live[switch] if _selects(live, node)]

    def has_daemon_set(self, switch: str) -> bool:
        return bool(self._live[switch])

    def faults(self, node: Manifest, switch: str, name: str) -> Iterator[Fault]:
        return (
            fault for live in self.selecting(switch, node) if (fault := self.fault(live, node, link_of(switch), name))
        )

    def fault(self, live: Manifest, node: Manifest, link: Link, name: str) -> Fault | None:
        if operand_of(live) in self._settled:
            return None
        pods, scope = self._pods.get((uid_of(live), name_of(node))), self._fleet.scope
        if not pods:
            return Fault(link, name, absence(scope, live, node, one_of_many=True))
        pod = min(pods, key=is_terminating)
        return None if is_ready(pod) else Fault(link, name, examine(scope, pod), pod)

    def missing(self, link: Link, name: str) -> Fault:
        """The stored status says why a run has held a DaemonSet back."""
        resources = (pool.stored for pool in self._fleet.by_name.values())
        lines = (line for resource in resources for line in complaint_of(resource).splitlines())
        said = next((line.partition(": ")[2] for line in lines if line.startswith((f"{name}:", f"{name}."))), "")
        return Fault(link, name, Trouble("its DaemonSet is missing.", said or RECONCILE, "Missing"))


def _is_settled(daemon_set: Manifest, nodes: Sequence[Manifest]) -> bool:
    """Whether its status shows a ready pod on each of its nodes. A driver's are read in any case, for their version."""
    counts = {dig(daemon_set, "status", name) for name in ("desiredNumberScheduled", "numberReady")}
    wanted = sum(_selects(daemon_set, node) for node in nodes)
    return not is_driver(daemon_set) and is_observed(daemon_set) and counts == {wanted}


def _switches(daemon_set: Manifest) -> list[str]:
    return [key for key in pod_spec_of(daemon_set).get("nodeSelector", {}) if key.startswith(DEPLOY_LABEL)]


def _selects(daemon_set: Manifest, node: Manifest) -> bool:
    spec = pod_spec_of(daemon_set)
    return matches_labels(spec.get("nodeSelector", {}), labels_of(node)) and matches_affinity(
        spec.get("affinity"), node
    )
