"""This module defines Scope, through which a planner reads the objects of one custom resource."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from .._k8s.kinds import (
    ADMISSION_BINDING,
    ADMISSION_POLICY,
    CLAIM_TEMPLATE,
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    CONFIG_MAP,
    DAEMON_SET,
    DEPLOYMENT,
    DEVICE_CLASS,
    EVENT,
    NODE_FEATURE_RULE,
    POD,
    ROLE,
    ROLE_BINDING,
    RUNTIME_CLASS,
    SERVICE,
    SERVICE_ACCOUNT,
    SERVICE_MONITOR,
    WORKLOADS,
    Kind,
)
from .._k8s.names import OPERAND_LABEL
from .._k8s.objects import Manifest, Owner
from .._k8s.snapshot import Query, Snapshot, newest_dra_query
from .._k8s.views import DaemonSet, Pod, Workload
from .._operands.dra.common import CONTROLLER
from .events import WarningEvent

# Operands consist of these kinds. Only these are searched for our objects, and pruned.
OPERAND_KINDS = (
    DAEMON_SET,
    DEPLOYMENT,
    SERVICE,
    SERVICE_MONITOR,
    CONFIG_MAP,
    ROLE_BINDING,
    CLUSTER_ROLE_BINDING,
    ROLE,
    CLUSTER_ROLE,
    SERVICE_ACCOUNT,
    RUNTIME_CLASS,
    NODE_FEATURE_RULE,
)


@dataclass(frozen=True)
class Scope:
    """A scope is the part of the cluster that one custom resource manages, as one snapshot shows it.

    It lists the objects in the operands' namespace, and tells those of the resource apart from all others.
    """

    snapshot: Snapshot
    # This is the ClusterPolicy, GPUCluster or NVIDIADriver that the objects name as their controller.
    owner: Owner
    # The owner's operands run in this namespace. The owner itself is cluster-scoped, and has none. The namespace is
    # chosen at install and recorded on the owner. An NVIDIADriver normally has the same one as the policy.
    namespace: str
    # Planners read no clock, so they take the time of this reconcile from here.
    now: datetime
    # The owner can have objects of these kinds.
    managed_kinds: tuple[Kind, ...] = OPERAND_KINDS
    # These queries find the owner's objects in other namespaces.
    cross_namespace_queries: tuple[Query, ...] = ()

    def query(self, kind: Kind) -> Query:
        """Return the query for a kind: the whole namespace or, for a cluster-scoped kind, what has our label."""
        if kind.namespaced:
            return Query(kind, self.namespace)
        # A cluster has hundreds of roles, but only a few RuntimeClasses, and often those that we want.
        return Query(kind, labels="" if kind == RUNTIME_CLASS else OPERAND_LABEL)

    @property
    def queries(self) -> list[Query]:
        """Return all the queries that it takes to find the owner's objects."""
        return [*map(self.query, self.managed_kinds), *self.cross_namespace_queries]

    def list_objects(self, kind: Kind) -> list[Manifest]:
        """Return the existing objects of a kind in this scope, whoever owns them."""
        return self.snapshot.list(self.query(kind))

    def by_name(self, kind: Kind) -> dict[str, Manifest]:
        return {obj.name: obj for obj in self.list_objects(kind)}

    # This is not cached, because a takeover changes the DaemonSets while it plans.
    @property
    def daemon_sets(self) -> list[DaemonSet]:
        """Return all DaemonSets in the namespace, whoever owns them."""
        return self.snapshot.daemon_sets(self.query(DAEMON_SET))

    @cached_property
    def owned_objects(self) -> list[Manifest]:
        """Return the objects that have our label and the owner as their controller."""
        candidates = (obj for query in self.cross_namespace_queries for obj in self.snapshot.list(query))
        in_other_namespaces = [obj for obj in candidates if obj.namespace != self.namespace]
        return [
            obj for obj in self._owned_or_orphaned(self.managed_kinds) + in_other_namespaces if self.owner.owns(obj)
        ]

    @cached_property
    def workloads(self) -> list[Workload]:
        """Return the owner's DaemonSets and Deployments. Orphans count, since their pods still run."""
        objects = self._owned_or_orphaned([kind for kind in self.managed_kinds if kind in WORKLOADS])
        return [obj for obj in objects if isinstance(obj, Workload)]

    def _owned_or_orphaned(self, kinds: Sequence[Kind]) -> list[Manifest]:
        """An orphan has our label and no owner. It is adopted if it is wanted, and never deleted."""
        objects = (obj for kind in kinds for obj in self.list_objects(kind))
        return [obj for obj in objects if obj.operand and (self.owner.controls(obj) or not obj.owners)]

    def workloads_of(self, operand: str) -> list[Workload]:
        return [workload for workload in self.workloads if workload.operand == operand]

    @cached_property
    def pods(self) -> list[Pod]:
        """Return all pods in the namespace that have not finished."""
        return self.pods_except(set())

    def pods_except(self, operands: Set[str]) -> list[Pod]:
        """Return the unfinished pods, except those of these operands. A large fleet has thousands for each operand."""
        return [pod for pod in self.all_pods_except(operands) if not pod.has_finished]

    def all_pods_except(self, operands: Set[str]) -> list[Pod]:
        """Return the finished pods too. A DaemonSet creates no new pod on a node while one of those is there."""
        names = ",".join(sorted(operands - {""}))
        return self.snapshot.pods(Query(POD, self.namespace, f"{OPERAND_LABEL} notin ({names})" if names else ""))

    def warnings_of(self, obj: Manifest) -> list[WarningEvent]:
        """Return the Events of type Warning about this very object, the latest first."""
        return self._warnings_in(obj.namespace).get(obj.uid, [])

    def has_repeating_warning(self, reason: str) -> bool:
        """Return whether an Event with this reason keeps repeating for any object in the namespace."""
        events = (event for of_object in self._warnings_in(self.namespace).values() for event in of_object)
        return any(event.reason == reason and event.keeps_repeating(self.now) for event in events)

    def _warnings_in(self, namespace: str) -> dict[str, list[WarningEvent]]:
        if namespace not in self._warning_cache:
            by_uid = defaultdict(list)
            for event in self.snapshot.list(Query(EVENT, namespace, fields="type=Warning")):
                by_uid[event["involvedObject"].get("uid")].append(WarningEvent.of(event))
            for events in by_uid.values():
                events.sort(key=lambda event: event.last_seen, reverse=True)
            self._warning_cache[namespace] = dict(by_uid)
        return self._warning_cache[namespace]

    @cached_property
    def _warning_cache(self) -> dict[str, dict[str, list[WarningEvent]]]:
        """The cache holds the warnings by namespace, and then by the object's UID."""
        return {}


def dra_version(snapshot: Snapshot) -> str:
    """Return the newest API version of Dynamic Resource Allocation that the cluster serves, or an empty string."""
    query = newest_dra_query(snapshot, Query(DEVICE_CLASS, labels=OPERAND_LABEL))
    return query.kind.api_version if query else ""


def gpu_cluster_scope(scope: Scope) -> Scope:
    """Return the scope with the kinds that a GPUCluster manages instead of those of a ClusterPolicy."""
    kinds = [kind for kind in scope.managed_kinds if kind != RUNTIME_CLASS]
    if version := dra_version(scope.snapshot):
        kinds += [CLAIM_TEMPLATE.with_version(version), DEVICE_CLASS.with_version(version)]
    kinds += [ADMISSION_BINDING, ADMISSION_POLICY]
    controller_rbac = tuple(Query(kind, labels=f"{OPERAND_LABEL}={CONTROLLER}") for kind in (ROLE_BINDING, ROLE))
    return replace(scope, managed_kinds=tuple(kinds), cross_namespace_queries=controller_rbac)
