"""This module tells the doctor which operands a node should have, and which of them are not ready."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial

from ..._engine.conditions import Condition, Reason
from ..._fleet.commands import playbook_command
from ..._fleet.fleet import Fleet
from ..._fleet.missing_pods import diagnose_missing_pod
from ..._fleet.node_labels import DRA_DRIVER_LABEL, is_paused
from ..._fleet.pod_conditions import PLUGIN_VALIDATION, diagnose_pod, last_progress
from ..._fleet.waits import latest
from ..._fleet.workloads import is_driver
from ..._k8s.pod_spec import PodSpec
from ..._k8s.selectors import matches_labels
from ..._k8s.views import DaemonSet, Deployment, Node, Pod
from ..._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from ..._operands.base.operand import Facts, Operand
from ..._operands.base.scripts import DAEMONS_STATUS_PREFIX
from ..._operands.driver.daemon_set import DRIVER
from ..._operands.gpu_cluster import operands_for_inspection
from ..._operands.nfd import NFD
from ..nodes import count_gpus
from ..status import details_of
from .states import Diagnosis, Link, link_position

DRIVER_LABEL = DEPLOY_LABEL_PREFIX + DRIVER
RUN_THE_PLAYBOOK = f"Unless the operator is about to restore that, run: {playbook_command('cluster')}"
DAEMONS_NOT_READY = (
    "the driver's daemons, such as Fabric Manager, have not said Ready.",
    "Read /var/log/fabricmanager.log, on the host or in the driver's container.",
)
# A run holds an operand's DaemonSet back for these reasons.
_REASONS_TO_HOLD = (
    Reason.NOT_FOUND,
    Reason.TERMINATING,
    Reason.OWNED_BY_OTHER,
    Reason.API_NOT_SERVED,
    Reason.GPUS_IN_USE,
    Reason.ADMISSION_DENIED,
    Reason.OS_UNKNOWN,
    Reason.OS_UNSUPPORTED,
)
# The keys are the ends of deploy labels. A node serves GPUs without any other operand.
_LINKS = {
    "driver": Link.DRIVER,
    "vfio-manager": Link.DRIVER,
    "vgpu-manager": Link.DRIVER,
    "container-toolkit": Link.TOOLKIT,
    "vgpu-device-manager": Link.TOOLKIT,
    "operator-validator": Link.VALIDATOR,
    "dra-validator": Link.VALIDATOR,
    "sandbox-validator": Link.VALIDATOR,
    "device-plugin": Link.ALLOCATABLE,
    "dra-driver": Link.ALLOCATABLE,
    "sandbox-device-plugin": Link.ALLOCATABLE,
    "kata-sandbox-device-plugin": Link.ALLOCATABLE,
}
# An operand's pod can wait for the pods of these links.
_NEEDED_LINKS = {
    Link.TOOLKIT: (Link.DRIVER,),
    Link.VALIDATOR: (Link.DRIVER, Link.TOOLKIT),
    Link.ALLOCATABLE: (Link.DRIVER, Link.TOOLKIT, Link.VALIDATOR),
    Link.OPERANDS: (Link.DRIVER, Link.TOOLKIT, Link.VALIDATOR, Link.ALLOCATABLE),
}
# Any operand may select on this label besides its own, so that an upgrade stops it.
_CLIENT_LABEL = DEPLOY_LABEL_PREFIX + "client"
# The key is the UID of the pods' DaemonSet, and the name of their node.
_PodIndex = dict[tuple[str, str], list[Pod]]


def link_of(deploy_label: str) -> Link:
    return _LINKS.get(deploy_label.removeprefix(DEPLOY_LABEL_PREFIX), Link.OPERANDS)


class OperandIndex:
    """DaemonSets are found by the deploy label that they select on, so those of NVIDIA's GPU Operator count too."""

    def __init__(
        self, fleet: Fleet, nodes: Sequence[Node], drivers: Sequence[Operand], *, reads_all_pods: bool
    ) -> None:
        self.fleet = fleet
        self.now = fleet.scope.now
        policy = fleet.policy
        operands = operands_for_inspection(policy.spec, policy.gpu_cluster_spec, Facts(policy.scope.namespace))
        # This has the name of each operand that the spec asks for, by its deploy label.
        self._names = {DRIVER_LABEL: DRIVER}
        self._names |= {label: name for name, wanted in _daemon_sets_in(operands) for label in _own_labels(wanted)}
        self._links = {label: link_of(label) for label in self._names}
        self.essential_labels = [label for label, link in self._links.items() if link != Link.OPERANDS]
        desired = {wanted.name: wanted for _, wanted in _daemon_sets_in([*operands, *drivers])}

        self._daemon_sets: dict[str, list[tuple[DaemonSet, PodSpec]]] = defaultdict(list)
        # The pods of these operands are read only if a cause needs them, which saves most of the work on a large fleet.
        self._ready_operands: set[str] = set()
        self._pods: _PodIndex = {}
        for scope in fleet.scopes_by_namespace.values():
            selections = {live.uid: _selection_of(live, desired.get(live.name)) for live in scope.daemon_sets}
            for live in scope.daemon_sets:
                for label in _own_labels(live):
                    self._daemon_sets[label].append((live, selections[live.uid]))
            ready: set[str] = set()
            # A pod that cannot be killed stays ready, so its DaemonSet's status does not show it.
            if not (reads_all_pods or scope.has_repeating_warning("FailedKillPod")):
                unready = {live.operand for live in scope.daemon_sets if _needs_pods(live, selections[live.uid], nodes)}
                ready = {live.operand for live in scope.daemon_sets if live.operand} - unready
            self._ready_operands |= ready
            self._pods |= _index(scope.all_pods_except(ready))

    @property
    def pods(self) -> Iterator[Pod]:
        """The driver pods are always among these."""
        return (pod for pods in self._pods.values() for pod in pods if not pod.has_finished)

    @cached_property
    def nfd_worker(self) -> DaemonSet | None:
        return next((live for live in self.fleet.scope.workloads_of(NFD) if isinstance(live, DaemonSet)), None)

    @cached_property
    def nfd_master(self) -> Deployment | None:
        deployments = (live for live in self.fleet.scope.workloads_of(NFD) if isinstance(live, Deployment))
        return next((live for live in deployments if live.name.endswith("master")), None)

    def daemon_sets_on(self, node: Node, deploy_label: str) -> list[DaemonSet]:
        return [live for live, selection in self._daemon_sets[deploy_label] if node.is_selected_by(selection)]

    def has_pod_for(self, node: Node, link: Link) -> bool:
        return any(self.daemon_sets_on(node, label) for label in self._labels_of(link))

    def pods_for(self, node: Node, link: Link) -> Iterator[Pod]:
        return (pod for label in self._labels_of(link) for pod in self.pods_of_label(node, label))

    def pods_of_label(self, node: Node, deploy_label: str) -> Iterator[Pod]:
        """Yield the node's pods of that label, whether they are ready or not."""
        for live in self.daemon_sets_on(node, deploy_label):
            index = self._all_pods if live.operand in self._ready_operands else self._pods
            yield from index.get((live.uid, node.name), [])[:1]

    def paused_labels(self, node: Node) -> list[str]:
        """Return the paused labels without whose pause a DaemonSet would select the node."""
        labels = node.labels
        paused = {key: "true" for key in (*self._names, _CLIENT_LABEL) if is_paused(labels.get(key, ""))}
        if not paused:
            return []
        selectors = (selection.node_selector for entries in self._daemon_sets.values() for _, selection in entries)
        resumed = labels | paused
        needed = {key for selector in selectors if matches_labels(selector, resumed) for key in selector}
        return [key for key in paused if key in needed]

    def disabling_label(self, node: Node, link: Link) -> str:
        """Return a deploy label that somebody has given a value which keeps the link's operand away."""
        return next((label for label in self._labels_of(link) if node.labels.get(label, "") not in ("", "true")), "")

    def is_kept_away(self, node: Node, deploy_label: str) -> bool:
        """Return whether the label keeps off an operand that the spec asks for. A pause has a check of its own."""
        value = node.labels.get(deploy_label, "")
        return deploy_label in self._names and value not in ("", "true") and not is_paused(value)

    def why_unselected(self, node: Node, link: Link) -> str:
        """Name the label that keeps the link's DaemonSet off the node, if one does."""
        if label := self.disabling_label(node, link):
            return f"Its label {label} is {node.labels[label]}."
        for live, selection in (entry for label in self._labels_of(link) for entry in self._daemon_sets[label]):
            if unmet := [
                f"{key}={value}" for key, value in selection.node_selector.items() if node.labels.get(key) != value
            ]:
                return f"It lacks the label {unmet[0]}, on which DaemonSet {live.name} selects."
        return ""

    def unready_on(self, node: Node) -> list[Diagnosis]:
        """Return a diagnosis for each operand that should be ready on the node and is not, in the order of links."""
        found = []
        for label, name in self._names.items():
            if node.labels.get(label) != "true":
                continue
            found += self._diagnose_all(node, label)
            # A node can do without a driver DaemonSet, if its host has a driver.
            if label != DRIVER_LABEL and not self._daemon_sets[label]:
                found.append(self.missing_daemon_set(self._links[label], name))
        # NFD's worker has done its job on a node that has labels, so it counts only where it has a pod.
        if (worker := self.nfd_worker) and (worker.uid, node.name) in self._pods:
            found += filter(None, [self.diagnose(worker, node, Link.OPERANDS, NFD)])
        return sorted(found, key=link_position)

    def diagnose_label(self, node: Node, deploy_label: str) -> Diagnosis | None:
        return next(iter(self._diagnose_all(node, deploy_label)), None)

    def stuck_while_stopping(self, node: Node) -> Diagnosis | None:
        """Return an operand's pod that is overdue to stop, even if its DaemonSet no longer selects the node."""
        for label, name in self._names.items():
            for live, _ in self._daemon_sets[label]:
                for pod in self._pods.get((live.uid, node.name), []):
                    if pod.is_terminating and not pod.has_finished:
                        condition = self._diagnose_pod(pod, node, self._links[label])
                        if not condition.is_retryable:
                            return Diagnosis(condition.about(Link.LABELS), name, live.key)
        return None

    def diagnose(self, daemon_set: DaemonSet, node: Node, link: Link, name: str = "") -> Diagnosis | None:
        """Return why the DaemonSet has no ready pod on the node."""
        if daemon_set.operand in self._ready_operands:
            return None
        scope, pods = self.fleet.scope, self._pods.get((daemon_set.uid, node.name))
        if not pods:
            return Diagnosis(diagnose_missing_pod(scope, daemon_set, node).about(link), name, daemon_set.key)
        pod = pods[0]
        if pod.is_ready:
            return None
        if link == Link.DRIVER and not pod.is_scheduled:
            # A driver's pod is not scheduled until that of the node's earlier DaemonSet has gone.
            pod = next((old for old, _ in self.fleet.driver_pods.get(node.name, []) if old.is_terminating), pod)
        if link == Link.VALIDATOR and pod.pod_spec.has_resource_claims and self._lacks_dra_driver(node):
            # It can neither start nor stop without the DRA driver, although that comes later in the chain.
            return None
        condition = self._diagnose_pod(pod, node, link)
        # A driver pod's probe reads the sentinel, and what the probe says shows only in an Event.
        if link == Link.DRIVER and condition.reason in (Reason.POD_STARTING, Reason.POD_STUCK):
            probe = next((event for event in scope.warnings_of(pod) if event.reason == "Unhealthy"), None)
            if probe and DAEMONS_STATUS_PREFIX in probe.message and probe.is_recent(self.now):
                message, remediation = DAEMONS_NOT_READY
                link, message = Link.SENTINEL, f"{message} {probe}"
                condition = replace(
                    condition, reason=Reason.DRIVER_DAEMONS_NOT_READY, message=message, remediation=remediation
                )
        return Diagnosis(condition.about(link), name, daemon_set.key)

    def missing_daemon_set(self, link: Link, name: str) -> Diagnosis:
        """The stored status says why a run has held the DaemonSet back."""
        details = (detail for pool in self.fleet.pools_by_name.values() for detail in details_of(pool.stored))
        of_operand = (detail for detail in details if detail.get("subject") == name)
        cause = next((detail for detail in of_operand if detail.get("reason") in _REASONS_TO_HOLD), None)
        remediation = f"{cause.get('message', '')} {cause.get('remediation', '')}" if cause else RUN_THE_PLAYBOOK
        return Diagnosis(
            Condition.stalled(Reason.DAEMON_SET_MISSING, link, "its DaemonSet is missing.", remediation), name
        )

    def _labels_of(self, link: Link) -> list[str]:
        return [label for label, its_link in self._links.items() if its_link == link]

    def _lacks_dra_driver(self, node: Node) -> bool:
        return self.diagnose_label(node, DRA_DRIVER_LABEL) is not None

    def _diagnose_all(self, node: Node, deploy_label: str) -> list[Diagnosis]:
        link, name = link_of(deploy_label), self._names.get(deploy_label, "")
        found = (self.diagnose(live, node, link, name) for live in self.daemon_sets_on(node, deploy_label))
        return list(filter(None, found))

    def _diagnose_pod(self, pod: Pod, node: Node, link: Link) -> Condition:
        return diagnose_pod(self.fleet.scope, pod, partial(unblocked_at, pod, node, link, self))

    @cached_property
    def _all_pods(self) -> _PodIndex:
        return _index(pod for scope in self.fleet.scopes_by_namespace.values() for pod in scope.pods)


def unblocked_at(pod: Pod, node: Node, link: Link, operands: OperandIndex) -> datetime | None:
    """Return when the last of the things that the pod needs became ready. While one is not, that is now."""
    moments = [node.condition("Ready").changed_at]
    # The validator and the plugin can keep a container waiting, but they cannot make it exit.
    has_exited = any(status.last_exit and not status.is_running for status in pod.unready_containers)
    for other_link in _NEEDED_LINKS.get(link, ()):
        for other in operands.pods_for(node, other_link):
            if other_link in (Link.DRIVER, Link.TOOLKIT):
                moments.append(last_progress(other) if other.is_ready else operands.now)
            elif not has_exited:
                moments.append(_let_others_go_on_at(other))
    if link == Link.VALIDATOR and (_validates_plugin(pod) or pod.pod_spec.has_resource_claims):
        moments += map(last_progress, operands.pods_for(node, Link.ALLOCATABLE))
    if _validates_plugin(pod) and not count_gpus(node.allocatable):
        moments.append(operands.now)
    return latest(*moments)


def _let_others_go_on_at(pod: Pod) -> datetime | None:
    """The validator's last stage waits for the plugin, so its restarts must not begin the plugin's wait anew."""
    if _validates_plugin(pod):
        return latest(*(status.finished_at for status in pod.container_statuses if status.is_ready))
    return last_progress(pod)


def _validates_plugin(pod: Pod) -> bool:
    return [status.name for status in pod.unready_containers[:1]] == [PLUGIN_VALIDATION]


def _index(pods: Iterable[Pod]) -> _PodIndex:
    """A pod that has replaced another comes before that."""
    index = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: (pod.is_terminating, pod.has_finished)):
        index[pod.controller.uid, pod.node_name].append(pod)
    return dict(index)


def _daemon_sets_in(operands: Iterable[Operand]) -> Iterator[tuple[str, DaemonSet]]:
    for operand in operands:
        yield from ((operand.name, obj) for obj in operand.objects if operand.enabled and isinstance(obj, DaemonSet))


def _selection_of(live: DaemonSet, desired: DaemonSet | None) -> PodSpec:
    """The desired affinity decides for a DaemonSet of ours, so that one added by hand excuses no node."""
    affinity = (desired if desired and live.operand else live).pod_spec.affinity
    return PodSpec(nodeSelector=live.pod_spec.node_selector, affinity=affinity)


def _needs_pods(daemon_set: DaemonSet, selection: PodSpec, nodes: Sequence[Node]) -> bool:
    """A driver's pods are needed for their version. Others are needed unless the status shows them all ready."""
    if is_driver(daemon_set) or not daemon_set.is_observed:
        return True
    if daemon_set.misscheduled_count or (daemon_set.outdated_count and daemon_set.replaces_pods):
        return True
    wanted = sum(node.is_selected_by(selection) for node in nodes)
    return not daemon_set.desired_count == daemon_set.ready_count == wanted


def _own_labels(daemon_set: DaemonSet) -> list[str]:
    labels = [key for key in daemon_set.pod_spec.node_selector if key.startswith(DEPLOY_LABEL_PREFIX)]
    return [key for key in labels if key != _CLIENT_LABEL] or labels
