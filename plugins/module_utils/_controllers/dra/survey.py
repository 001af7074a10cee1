"""Finds NVIDIA's ComputeDomain controllers and their daemons in all namespaces, whoever installed them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from ..._common.data import dig, walk_strings
from ..._common.text import truncate_list
from ..._fleet.pools import Pool
from ..._k8s.kinds import CLUSTER_ROLE_BINDING, DAEMON_SET, DEPLOYMENT, NAMESPACE, POD, SERVICE_ACCOUNT, Key
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot
from ..._k8s.views import DaemonSet, Pod
from ..._operands.dra.controller import CONTROLLER_PROGRAM, additional_namespaces
from ..._operands.dra.daemon import COMPUTE_DOMAIN_KEY, DAEMON, DAEMON_SERVICE_ACCOUNT, is_daemon
from ..._operands.dra.kubelet_plugin import GPU_PROGRAM

BINDING = Key(CLUSTER_ROLE_BINDING, "", DAEMON)
_POD_SECURITY = "pod-security.kubernetes.io/enforce"


def _runs(program: str) -> Callable[[Manifest], bool]:
    """The chart's names and labels can be overridden, but its commands cannot."""

    def runs(obj: Manifest) -> bool:
        lines = walk_strings([[one.get("command"), one.get("args")] for one in obj.pod_spec.all_containers])
        return any(word.rpartition("/")[2] == program for line in lines for word in line.split())

    return runs


_is_controller = _runs(CONTROLLER_PROGRAM)
_ACCOUNTS = Query(SERVICE_ACCOUNT, fields=f"metadata.name={DAEMON_SERVICE_ACCOUNT}")
_CONTROLLERS, _PLUGINS = Query(DEPLOYMENT, keep=_is_controller), Query(DAEMON_SET, keep=_runs(GPU_PROGRAM))
_DAEMON_SETS, DAEMON_PODS = (Query(kind, labels=COMPUTE_DOMAIN_KEY, keep=is_daemon) for kind in (DAEMON_SET, POD))


def domain_of(obj: Manifest) -> str:
    """The UID of the ComputeDomain that an object was made for, or that a node is in."""
    return obj.labels.get(COMPUTE_DOMAIN_KEY, "")


def is_open(snapshot: Snapshot, namespace: str) -> bool:
    """Whether anything can be created in it."""
    live = snapshot.get(Key(NAMESPACE, "", namespace))
    return live is not None and not live.is_terminating


@dataclass(frozen=True)
class Survey:
    snapshot: Snapshot
    # The GPUCluster, if there is one that we run.
    home: Pool | None
    # By namespace.
    accounts: dict[str, Manifest]
    # Deployments, and the pods that have outlasted theirs.
    controllers: Sequence[Manifest]
    # DaemonSets and pods.
    daemons: Sequence[Manifest]
    # Namespaces in which what looks like either is not believed.
    doubted: Collection[str]

    @classmethod
    def take(cls, snapshot: Snapshot, home: Pool | None) -> Survey:
        """The daemons are read last, so a controller that is seen to be gone has started none that is missed."""
        snapshot.prefetch([_ACCOUNTS, _CONTROLLERS, BINDING])
        accounts = {one.namespace: one for one in snapshot.list(_ACCOUNTS)}
        controllers = snapshot.list(_CONTROLLERS)
        running = {one.namespace for one in controllers if one["spec"].get("replicas")}
        for namespace in sorted(accounts.keys() - running):
            pods = snapshot.pods(Query(POD, namespace, keep=_is_controller))
            # One of ours that a forced uninstall gave up on has lost its rights.
            is_home = home and home.scope.namespace == namespace
            controllers += [pod for pod in pods if not pod.has_finished and (is_home or not pod.operand)]
        daemons = snapshot.list(_DAEMON_SETS) + [pod for pod in snapshot.list(DAEMON_PODS) if not pod.has_finished]
        doubted = _doubted(snapshot, home, (obj.namespace for obj in controllers + daemons))
        believed = ([one for one in found if one.namespace not in doubted] for found in (controllers, daemons))
        return cls(snapshot, home, accounts, next(believed), next(believed), doubted)

    def without(self, is_gone: Callable[[Manifest], bool]) -> Survey:
        """How things will stand once those have been removed."""
        controllers, daemons = (
            [one for one in found if not is_gone(one)] for found in (self.controllers, self.daemons)
        )
        return replace(self, controllers=controllers, daemons=daemons)

    @property
    def is_controlled(self) -> bool:
        return any(one.kind == POD or one["spec"].get("replicas") for one in self.controllers)

    @property
    def daemon_sets(self) -> list[Manifest]:
        return [one for one in self.daemons if isinstance(one, DaemonSet)]

    @property
    def daemon_pods(self) -> list[Pod]:
        return [one for one in self.daemons if isinstance(one, Pod)]

    @property
    def plugins(self) -> list[Manifest]:
        found = self.snapshot.list(_PLUGINS)
        doubted = _doubted(self.snapshot, self.home, (obj.namespace for obj in found))
        return [one for one in found if one.namespace not in doubted]

    @property
    def doubts(self) -> list[str]:
        return [
            f"What looks like a ComputeDomain's daemon or controller in {truncate_list(sorted(self.doubted))} gets no rights, "
            "because Pod Security keeps the DRA driver out of there. If it is one, name the namespace in "
            "additional_namespaces."
        ] * bool(self.doubted)


def bound_namespaces(snapshot: Snapshot) -> set[str]:
    subjects = dig(snapshot.get(BINDING), "subjects") or []
    return {one.get("namespace", "") for one in subjects if one["name"] == DAEMON_SERVICE_ACCOUNT}


def _doubted(snapshot: Snapshot, home: Pool | None, namespaces: Iterable[str]) -> set[str]:
    """A daemon may patch any pod. A tenant who is kept from privileged pods must not get that by imitating one."""
    vouched = bound_namespaces(snapshot)
    if home and home.dra:
        vouched |= {home.scope.namespace, *additional_namespaces(home.dra)}
    levels = {
        name: snapshot.labels_of(Key(NAMESPACE, "", name)).get(_POD_SECURITY) for name in set(namespaces) - vouched
    }
    return {name for name, level in levels.items() if level in ("baseline", "restricted")}
