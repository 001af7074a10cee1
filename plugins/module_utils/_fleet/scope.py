"""The cluster's version of Dynamic Resource Allocation, and the kinds that a GPUCluster has in it."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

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
from .._operands.dra.controller import CONTROLLER

# The kinds that operands consist of. What is ours is looked for, and pruned, in these.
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


def dra_version(snapshot: Snapshot) -> str:
    """Empty if the cluster has none."""
    served = newest_dra_query(snapshot, Query(DEVICE_CLASS, labels=OPERAND_LABEL))
    return served.kind.api_version if served else ""


def gpu_cluster_scope(scope: Scope) -> Scope:
    """A policy's scope, as that of a GPUCluster."""
    version = dra_version(scope.snapshot)
    shared = (kind for kind in scope.manages if kind != RUNTIME_CLASS)
    versioned = (kind.at(version) for kind in (CLAIM_TEMPLATE, DEVICE_CLASS) if version)
    abroad = tuple(Query(kind, labels=f"{OPERAND_LABEL}={CONTROLLER}") for kind in (ROLE_BINDING, ROLE))
    return replace(scope, manages=(*shared, *versioned, ADMISSION_BINDING, ADMISSION_POLICY), abroad=abroad)


class WarningEvent(NamedTuple):
    reason: str
    message: str

    def __str__(self) -> str:
        return f"{self.reason}. {self.message}"


@dataclass(frozen=True)
class Scope:
    snapshot: Snapshot
    owner: Owner
    namespace: str
    now: datetime
    manages: tuple[Kind, ...] = OPERAND_KINDS
    # These find what it may have in other namespaces.
    abroad: tuple[Query, ...] = ()

    def query(self, kind: Kind) -> Query:
        if kind.namespaced:
            return Query(kind, self.namespace)
        # A cluster has hundreds of roles, but only a few RuntimeClasses, and often those that we want.
        return Query(kind, labels="" if kind == RUNTIME_CLASS else OPERAND_LABEL)

    @property
    def queries(self) -> list[Query]:
        return [*map(self.query, self.manages), *self.abroad]

    def live(self, kind: Kind) -> list[Manifest]:
        return self.snapshot.list(self.query(kind))

    @property
    def daemon_sets(self) -> list[DaemonSet]:
        """Return all DaemonSets in the namespace, whoever owns them."""
        return self.snapshot.daemon_sets(self.query(DAEMON_SET))

    def by_name(self, kind: Kind) -> dict[str, Manifest]:
        return {obj.name: obj for obj in self.live(kind)}

    @cached_property
    def ours(self) -> list[Manifest]:
        return [obj for obj in self.ours_and_orphans if self.owner.owns(obj)]

    @cached_property
    def ours_and_orphans(self) -> list[Manifest]:
        """An orphan has our label and no owner. It is adopted if it is wanted, and never deleted."""
        found = (obj for query in self.abroad for obj in self.snapshot.list(query))
        away = [obj for obj in found if obj.key.namespace != self.namespace and self.owner.owns(obj)]
        return self._marked(self.manages) + away

    @cached_property
    def workloads(self) -> list[Workload]:
        """Orphans included: their pods run just the same."""
        marked = self._marked([kind for kind in self.manages if kind in WORKLOADS])
        return [obj for obj in marked if isinstance(obj, Workload)]

    def _marked(self, kinds: Sequence[Kind]) -> list[Manifest]:
        everything = (obj for kind in kinds for obj in self.live(kind))
        return [obj for obj in everything if obj.operand and (self.owner.controls(obj) or not obj.owners)]

    def workloads_of(self, operand: str) -> list[Workload]:
        return [workload for workload in self.workloads if workload.operand == operand]

    @cached_property
    def pods(self) -> list[Pod]:
        return self.pods_except(set())

    def pods_except(self, operands: Set[str]) -> list[Pod]:
        """On a large fleet, each operand that is left out saves reading thousands."""
        names = ",".join(sorted(operands - {""}))
        query = Query(POD, self.namespace, names and f"{OPERAND_LABEL} notin ({names})")
        return [pod for pod in self.snapshot.pods(query) if not pod.has_finished]

    def last_warning(self, obj: Manifest) -> WarningEvent | None:
        """Return the latest of the object's Events of type Warning."""
        if obj.namespace not in self._warnings:
            events = self.snapshot.list(Query(EVENT, obj.namespace, fields="type=Warning"))
            self._warnings[obj.namespace] = {
                event["involvedObject"].get("uid"): WarningEvent(event["reason"], event.get("message", ""))
                for event in sorted(events, key=lambda event: event.get("lastTimestamp") or "")
            }
        return self._warnings[obj.namespace].get(obj.uid)

    @cached_property
    def _warnings(self) -> dict[str, dict[str, WarningEvent]]:
        return {}
