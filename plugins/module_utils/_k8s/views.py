"""This module holds the typed views of nodes, pods, workloads and budgets, and picks the view for an object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from .._common.credentials import mask_credentials
from .._common.data import Json, compact, dig
from .kinds import DAEMON_SET, DEPLOYMENT, NODE, POD, POD_DISRUPTION_BUDGET, Kind
from .names import UPGRADE_PENDING_TAINT
from .objects import Manifest
from .pod_spec import PodSpec
from .selectors import Selector, matches_affinity, matches_labels

# Kubernetes puts one of these on a node that is not ready.
NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
# These say what state a node is in. Tolerating one would only send pods to a node that cannot run them.
LIFECYCLE_TAINTS = (
    *NOT_READY_TAINTS,
    *(f"node.kubernetes.io/{state}" for state in ("out-of-service", "network-unavailable", "unschedulable")),
    *(f"node.kubernetes.io/{resource}-pressure" for resource in ("disk", "memory", "pid")),
    *(f"node.cloudprovider.kubernetes.io/{state}" for state in ("shutdown", "uninitialized")),
)


class Taint(NamedTuple):
    key: str
    effect: str
    value: str = ""

    @property
    def is_lifecycle(self) -> bool:
        return self.key in LIFECYCLE_TAINTS

    def is_tolerated_by(self, tolerations: Sequence[Json]) -> bool:
        return any(
            toleration.get("key") in (None, self.key)
            and toleration.get("effect") in (None, self.effect)
            and (toleration.get("operator") == "Exists" or toleration.get("value", "") == self.value)
            for toleration in tolerations
        )

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
# The DaemonSet controller adds tolerations for these to every pod.
_TOLERATED_BY_DAEMON_SETS = {
    "node.kubernetes.io/not-ready": "NoExecute",
    "node.kubernetes.io/unreachable": "NoExecute",
    "node.kubernetes.io/disk-pressure": "NoSchedule",
    "node.kubernetes.io/memory-pressure": "NoSchedule",
    "node.kubernetes.io/pid-pressure": "NoSchedule",
    _CORDON.key: _CORDON.effect,
}


class LabelWrite(NamedTuple):
    """This field manager has set a label, at this time or before."""

    manager: str
    at: datetime | None


class Node(Manifest):
    """A node from the query NODES lacks taints, addresses, resources and its kernel. FULL_NODES has them."""

    __slots__ = ()

    @property
    def is_cordoned(self) -> bool:
        return bool(dig(self, "spec", "unschedulable"))

    @property
    def is_not_ready(self) -> bool:
        """A node that has not reported any readiness yet does not count."""
        return self.condition("Ready").status in ("False", "Unknown")

    @property
    def container_runtime_version(self) -> str:
        return self._node_info("containerRuntimeVersion")

    @property
    def kubelet_version(self) -> str:
        return self._node_info("kubeletVersion")

    @property
    def kernel_version(self) -> str:
        return self._node_info("kernelVersion")

    def _node_info(self, field: str) -> str:
        return dig(self, "status", "nodeInfo", field) or ""

    @property
    def capacity(self) -> dict[str, str]:
        return dig(self, "status", "capacity") or {}

    @property
    def allocatable(self) -> dict[str, str]:
        return dig(self, "status", "allocatable") or {}

    def addresses(self, address_type: str | None = None) -> list[str]:
        entries = dig(self, "status", "addresses") or []
        return [entry["address"] for entry in entries if address_type in (None, entry["type"])]

    @property
    def taints(self) -> list[Taint]:
        entries = dig(self, "spec", "taints") or []
        return [Taint(entry["key"], entry["effect"], entry.get("value", "")) for entry in entries]

    def untolerated_taints(self, tolerations: Sequence[Json]) -> list[Taint]:
        """Return the taints that keep a DaemonSet's pod with these tolerations off the node.

        Our own taint does not count, since we lift it before the node needs a new pod.
        """
        return [
            taint
            for taint in self.taints
            if taint.effect not in ("PreferNoSchedule", _TOLERATED_BY_DAEMON_SETS.get(taint.key))
            and not (taint.key == UPGRADE_PENDING_TAINT or taint.is_tolerated_by(tolerations))
        ]

    def taints_to_tolerate(self, tolerations: Sequence[Json]) -> list[Taint]:
        """Return those of the untolerated taints for which a toleration is good advice."""
        return [taint for taint in self.untolerated_taints(tolerations) if not taint.is_lifecycle]

    def write_of(self, label: str) -> LabelWrite:
        """A list keeps this only for the labels that `timed_labels` returns."""
        for entry in self.managed_fields:
            if f"f:{label}" in (dig(entry, "fieldsV1", "f:metadata", "f:labels") or ()):
                return LabelWrite(entry.get("manager", ""), _time(entry.get("time")))
        return LabelWrite("", None)

    def matches_affinity(self, affinity: Json | None) -> bool:
        return matches_affinity(affinity, self.name, self.labels)

    def is_selected_by(self, pod_spec: PodSpec) -> bool:
        """Return whether the pod's node selector and node affinity both match the node."""
        return matches_labels(pod_spec.node_selector, self.labels) and self.matches_affinity(pod_spec.affinity)


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


class ContainerExit(NamedTuple):
    exit_code: int
    reason: str
    message: str
    started_at: datetime | None
    finished_at: datetime | None


class ContainerStatus(dict[str, Any]):
    @property
    def name(self) -> str:
        return str(self.get("name", ""))

    @property
    def image(self) -> str:
        return str(self.get("image", ""))

    @property
    def is_ready(self) -> bool:
        """A completed init container counts as ready."""
        return bool(self.get("ready")) or dig(self, "state", "terminated", "exitCode") == 0

    @property
    def is_running(self) -> bool:
        return "running" in self.get("state", {})

    @property
    def has_started(self) -> bool:
        """Return whether it runs and has passed its startup probe, if it has one."""
        return bool(self.get("started"))

    @property
    def started_at(self) -> datetime | None:
        return _time(dig(self, "state", "running", "startedAt"))

    @property
    def finished_at(self) -> datetime | None:
        return _time(dig(self, "state", "terminated", "finishedAt"))

    @property
    def last_exit(self) -> ContainerExit | None:
        """Return how its latest run has ended, whether or not it has been restarted since."""
        ended = dig(self, "state", "terminated") or dig(self, "lastState", "terminated")
        if not ended:
            return None
        started_at, finished_at = _time(ended.get("startedAt")), _time(ended.get("finishedAt"))
        message = mask_credentials(ended.get("message", ""))
        return ContainerExit(ended["exitCode"], ended.get("reason", ""), message, started_at, finished_at)

    @property
    def restart_count(self) -> int:
        return int(self.get("restartCount", 0))

    @property
    def exit_code(self) -> int:
        return dig(self, "state", "terminated", "exitCode") or 0

    @property
    def last_exit_code(self) -> int:
        return dig(self, "lastState", "terminated", "exitCode") or 0

    @property
    def waiting_reason(self) -> str:
        return dig(self, "state", "waiting", "reason") or ""

    @property
    def reason(self) -> str:
        """Return the kubelet's reason for a container that is waiting or has terminated."""
        return str(self._idle_state.get("reason", ""))

    @property
    def message(self) -> str:
        return mask_credentials(self._idle_state.get("message", ""))

    @property
    def _idle_state(self) -> Json:
        return dig(self, "state", "waiting") or dig(self, "state", "terminated") or {}


class Pod(Manifest):
    __slots__ = ()

    @property
    def node_name(self) -> str:
        """A DaemonSet's pod names its node in an affinity until the scheduler binds it."""
        if bound := self["spec"].get("nodeName"):
            return str(bound)
        terms = self.pod_spec.required_node_affinity.get("nodeSelectorTerms", [])
        return next((str(field["values"][0]) for term in terms for field in term.get("matchFields", [])), "")

    @property
    def is_ready(self) -> bool:
        return self.condition("Ready").is_true and not self.is_terminating

    @property
    def phase(self) -> str:
        return dig(self, "status", "phase") or ""

    @property
    def status_message(self) -> str:
        return mask_credentials(dig(self, "status", "message") or "")

    @property
    def is_pending(self) -> bool:
        return self.phase == "Pending"

    @property
    def started_at(self) -> datetime | None:
        return _time(dig(self, "status", "startTime"))

    @property
    def is_scheduled(self) -> bool:
        return bool(self["spec"].get("nodeName"))

    @property
    def ip(self) -> str:
        return dig(self, "status", "podIP") or ""

    @property
    def stop_deadline(self) -> datetime | None:
        """Return the end of a terminating pod's grace period."""
        return _time(self["metadata"].get("deletionTimestamp"))

    def is_overdue(self, now: datetime) -> bool:
        """Return whether the pod is still there after its termination grace period."""
        deadline = self.stop_deadline
        return deadline is not None and deadline < now

    @property
    def container_statuses(self) -> list[ContainerStatus]:
        """Return them with the init containers first. A list leaves out those of a ready pod."""
        groups = (dig(self, "status", group) or [] for group in ("initContainerStatuses", "containerStatuses"))
        return [ContainerStatus(status) for group in groups for status in group]

    @property
    def unready_containers(self) -> list[ContainerStatus]:
        return [status for status in self.container_statuses if not status.is_ready]

    @property
    def has_claims(self) -> bool:
        """The scheduler also creates a claim for a pod that requests a DeviceClass as an extended resource."""
        return self.pod_spec.has_resource_claims or bool(dig(self, "status", "extendedResourceClaimStatus"))

    @property
    def tolerates_cordon(self) -> bool:
        return _CORDON.is_tolerated_by(self.pod_spec.tolerations)

    @property
    def is_bound_to_node(self) -> bool:
        """A DaemonSet's pod or a static pod would come back on the same node if it were evicted."""
        return self.controller.kind in (DAEMON_SET.name, NODE.name)


@dataclass(frozen=True)
class PodTemplate:
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: PodSpec

    @classmethod
    def of(cls, holder: Manifest) -> PodTemplate:
        """Read the template of a workload, a ReplicaSet or a ControllerRevision."""
        template = holder.get("data", holder)["spec"]["template"]
        labels = dict(dig(template, "metadata", "labels") or {})
        labels.pop("pod-template-hash", None)
        return cls(labels, dig(template, "metadata", "annotations") or {}, PodSpec(template["spec"]))


class Workload(Manifest):
    """A workload is a DaemonSet or a Deployment."""

    __slots__ = ()

    @property
    def template(self) -> PodTemplate:
        return PodTemplate.of(self)

    @property
    def match_labels(self) -> dict[str, str]:
        return self["spec"]["selector"].get("matchLabels") or {}

    @property
    def is_observed(self) -> bool:
        """Return whether its controller has seen its latest spec."""
        return bool(dig(self, "status", "observedGeneration") == self.generation)

    @property
    def replaces_pods(self) -> bool:
        """Return whether its controller restarts pods by itself when the template changes."""
        return not self["spec"].get("paused") and dig(self, "spec", "updateStrategy", "type") != "OnDelete"

    @property
    def desired_count(self) -> int:
        """Return the number of pods that its status accounts for."""
        return self._count("desiredNumberScheduled", "replicas")

    @property
    def current_count(self) -> int:
        return self._count("currentNumberScheduled", "replicas")

    @property
    def ready_count(self) -> int:
        return self._count("numberReady", "readyReplicas")

    @property
    def unavailable_count(self) -> int:
        return self._count("numberUnavailable", "unavailableReplicas")

    @property
    def outdated_count(self) -> int:
        """Return the number of pods that its controller takes to be from an older template."""
        return self.current_count - self._count("updatedNumberScheduled", "updatedReplicas")

    def _count(self, daemon_set_field: str, deployment_field: str) -> int:
        return dig(self, "status", daemon_set_field if isinstance(self, DaemonSet) else deployment_field) or 0


class DaemonSet(Workload):
    __slots__ = ()

    @property
    def misscheduled_count(self) -> int:
        return dig(self, "status", "numberMisscheduled") or 0


class Deployment(Workload):
    __slots__ = ()

    @property
    def replicas(self) -> int:
        return self["spec"].get("replicas") or 0


class PodDisruptionBudget(Manifest):
    __slots__ = ()

    @property
    def selector(self) -> Selector | None:
        """An empty selector covers every pod, and a missing one covers none."""
        selector = self["spec"].get("selector")
        return None if selector is None else Selector.of(selector)

    @property
    def disruptions_allowed(self) -> int:
        return dig(self, "status", "disruptionsAllowed") or 0

    @property
    def current_healthy(self) -> int:
        return dig(self, "status", "currentHealthy") or 0

    @property
    def desired_healthy(self) -> int:
        return dig(self, "status", "desiredHealthy") or 0

    @property
    def allows_evicting_unready_pods(self) -> bool:
        is_always_allowed = self["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        return is_always_allowed or self.current_healthy >= self.desired_healthy > 0


_VIEWS: dict[str, type[Manifest]] = {
    NODE.name: Node,
    POD.name: Pod,
    DAEMON_SET.name: DaemonSet,
    DEPLOYMENT.name: Deployment,
    POD_DISRUPTION_BUDGET.name: PodDisruptionBudget,
}


def view_of(obj: Mapping[str, Any]) -> Manifest:
    """Wrap an object's JSON in the view for its kind."""
    return _VIEWS.get(obj["kind"], Manifest)(obj)


def manifest(
    kind: Kind,
    name: str,
    namespace: str = "",
    *,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    **content: object,
) -> Manifest:
    """Build a new object. Empty fields are left out, as the API server would drop them."""
    metadata = compact(
        name=name, namespace=namespace if kind.namespaced else "", labels=labels, annotations=annotations
    )
    return view_of({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **compact(**content)})
