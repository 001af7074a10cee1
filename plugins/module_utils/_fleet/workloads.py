"""A live DaemonSet or Deployment, with its pods and the templates that they were made from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from .._common.data import Json, dig
from .._k8s.objects import (
    CONTROLLER_REVISION,
    DAEMON_SET,
    REPLICA_SET,
    Manifest,
    controller_of,
    is_terminating,
    kind_of,
    labels_of,
    uid_of,
)
from .scope import Scope


def replaces_pods(workload: Manifest) -> bool:
    """Whether its controller restarts pods by itself when the template changes."""
    return not workload["spec"].get("paused") and dig(workload, "spec", "updateStrategy", "type") != "OnDelete"


def is_observed(workload: Manifest) -> bool:
    return bool(dig(workload, "status", "observedGeneration") == workload["metadata"]["generation"])


def node_of(pod: Manifest) -> str:
    """A DaemonSet's pod names its node in an affinity until the scheduler binds it."""
    required = dig(pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution") or {}
    pinned = (
        field["values"][0] for term in required.get("nodeSelectorTerms", []) for field in term.get("matchFields", [])
    )
    return str(pod["spec"].get("nodeName") or next(pinned, ""))


def by_node(pods: Iterable[Manifest]) -> defaultdict[str, list[Manifest]]:
    found = defaultdict(list)
    for pod in pods:
        found[node_of(pod)].append(pod)
    return found


@dataclass(frozen=True)
class PodTemplate:
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: Json

    @classmethod
    def of(cls, holder: Manifest) -> PodTemplate:
        """From a workload, a ReplicaSet or a ControllerRevision."""
        template = holder.get("data", holder)["spec"]["template"]
        labels = {key: value for key, value in labels_of(template).items() if key != "pod-template-hash"}
        return cls(labels, dig(template, "metadata", "annotations") or {}, template["spec"])


@dataclass(frozen=True)
class LiveWorkload:
    scope: Scope
    live: Manifest

    @property
    def is_daemon_set(self) -> bool:
        return kind_of(self.live) == DAEMON_SET

    @property
    def hash_label(self) -> str:
        return "controller-revision-hash" if self.is_daemon_set else "pod-template-hash"

    def count(self, in_daemon_set: str, in_deployment: str) -> int:
        return dig(self.live, "status", in_daemon_set if self.is_daemon_set else in_deployment) or 0

    @property
    def outdated(self) -> int:
        """How many pods its controller takes to be from an older template."""
        return self.count("currentNumberScheduled", "replicas") - self.count(
            "updatedNumberScheduled", "updatedReplicas"
        )

    @cached_property
    def revisions(self) -> dict[str, Manifest]:
        """By the hash that their pods carry."""
        uid = uid_of(self.live)
        revisions = self.scope.live(CONTROLLER_REVISION if self.is_daemon_set else REPLICA_SET)
        return {labels_of(one)[self.hash_label]: one for one in revisions if controller_of(one).get("uid") == uid}

    @cached_property
    def templates(self) -> dict[str, PodTemplate]:
        return {name: PodTemplate.of(revision) for name, revision in self.revisions.items()}

    @cached_property
    def all_pods(self) -> list[Manifest]:
        parents = [self.live] if self.is_daemon_set else self.revisions.values()
        uids = set(map(uid_of, parents))
        return [pod for pod in self.scope.pods if controller_of(pod).get("uid") in uids]

    @cached_property
    def pods(self) -> list[Manifest]:
        """Those that are not stopping."""
        return [pod for pod in self.all_pods if not is_terminating(pod)]

    def template_of(self, pod: Manifest) -> PodTemplate | None:
        return self.templates.get(labels_of(pod).get(self.hash_label, ""))

    def spec_of(self, pod: Manifest) -> Json:
        """The pod spec that `pod` was made from. Its own has been added to by the scheduler and by webhooks."""
        template = self.template_of(pod)
        return template.spec if template else dict(pod["spec"])
