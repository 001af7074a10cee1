"""This module finds the pods of a DaemonSet or a Deployment, and the templates that they were created from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from .._k8s.kinds import CONTROLLER_REVISION, REPLICA_SET
from .._k8s.objects import Manifest
from .._k8s.pod_spec import PodSpec
from .._k8s.views import DaemonSet, Pod, PodTemplate, Workload
from .._operands.driver.daemon_set import DRIVER
from .._operands.driver.pools import is_pool_operand
from .scope import Scope


def is_driver(obj: Manifest) -> bool:
    """Return whether the object belongs to the policy's driver or to an NVIDIADriver's."""
    return obj.operand == DRIVER or is_pool_operand(obj.operand)


def possible_driver_pods(scope: Scope) -> list[Pod]:
    """Return the namespace's pods without those of the other operands, which are most of a large fleet's."""
    return scope.pods_except({daemon_set.operand for daemon_set in scope.daemon_sets if not is_driver(daemon_set)})


def by_node(pods: Iterable[Pod]) -> defaultdict[str, list[Pod]]:
    pods_by_node = defaultdict(list)
    for pod in pods:
        pods_by_node[pod.node_name].append(pod)
    return pods_by_node


@dataclass(frozen=True)
class LiveWorkload:
    scope: Scope
    live: Workload

    @property
    def is_daemon_set(self) -> bool:
        return isinstance(self.live, DaemonSet)

    @property
    def hash_label(self) -> str:
        return "controller-revision-hash" if self.is_daemon_set else "pod-template-hash"

    @cached_property
    def revisions(self) -> dict[str, Manifest]:
        """Return its ControllerRevisions or ReplicaSets, by the hash that their pods carry."""
        revisions = self.scope.list_objects(CONTROLLER_REVISION if self.is_daemon_set else REPLICA_SET)
        return {
            revision.labels[self.hash_label]: revision
            for revision in revisions
            if revision.controller.uid == self.live.uid
        }

    @cached_property
    def templates(self) -> dict[str, PodTemplate]:
        return {name: PodTemplate.of(revision) for name, revision in self.revisions.items()}

    @cached_property
    def all_pods(self) -> list[Pod]:
        parents = [self.live] if self.is_daemon_set else self.revisions.values()
        uids = {parent.uid for parent in parents}
        pods = possible_driver_pods(self.scope) if is_driver(self.live) else self.scope.pods
        return [pod for pod in pods if pod.controller.uid in uids]

    @cached_property
    def pods(self) -> list[Pod]:
        """Return the pods that are not terminating."""
        return [pod for pod in self.all_pods if not pod.is_terminating]

    @property
    def node_names(self) -> set[str]:
        return {pod.node_name for pod in self.pods}

    def template_of(self, pod: Pod) -> PodTemplate | None:
        return self.templates.get(pod.labels.get(self.hash_label, ""))

    def spec_of(self, pod: Pod) -> PodSpec:
        """Return the spec that the pod was created from. The scheduler and webhooks have added to its own."""
        template = self.template_of(pod)
        return template.spec if template else pod.pod_spec
