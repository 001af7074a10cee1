"""This module finds NVIDIA's ComputeDomain controllers and their daemons in all namespaces, whoever installed them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..._common.data import dig
from ..._common.text import truncate_list
from ..._fleet.pools import Pool
from ..._k8s.kinds import CLUSTER_ROLE_BINDING, DAEMON_SET, DEPLOYMENT, NAMESPACE, POD, SERVICE_ACCOUNT, Key
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot
from ..._k8s.views import DaemonSet, Deployment, Pod
from ..._operands.dra.controller import CONTROLLER_PROGRAM, additional_namespaces
from ..._operands.dra.daemon import COMPUTE_DOMAIN_KEY, DAEMON, DAEMON_SERVICE_ACCOUNT, is_daemon
from ..._operands.dra.kubelet_plugin import GPU_PROGRAM


def _runs_program(program: str, obj: Manifest) -> bool:
    """Recognize a component by its command, because the chart's names and labels can be overridden."""
    arguments = (argument for container in obj.pod_spec.all_containers for argument in container.command_line)
    return any(word.rpartition("/")[2] == program for argument in arguments for word in argument.split())


_is_controller = partial(_runs_program, CONTROLLER_PROGRAM)
_is_kubelet_plugin = partial(_runs_program, GPU_PROGRAM)

DAEMON_BINDING = Key(CLUSTER_ROLE_BINDING, "", DAEMON)
DAEMON_PODS = Query(POD, labels=COMPUTE_DOMAIN_KEY, keep=is_daemon)
_DAEMON_SETS = Query(DAEMON_SET, labels=COMPUTE_DOMAIN_KEY, keep=is_daemon)
_SERVICE_ACCOUNTS = Query(SERVICE_ACCOUNT, fields=f"metadata.name={DAEMON_SERVICE_ACCOUNT}")
_CONTROLLERS = Query(DEPLOYMENT, keep=_is_controller)
_KUBELET_PLUGINS = Query(DAEMON_SET, keep=_is_kubelet_plugin)
_POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"


def domain_of(obj: Manifest) -> str:
    """Return the UID of the ComputeDomain that an object was created for, or that a node has joined."""
    return obj.labels.get(COMPUTE_DOMAIN_KEY, "")


def is_namespace_active(snapshot: Snapshot, namespace: str) -> bool:
    """Return whether the namespace exists and is not terminating, so that objects can be created in it."""
    live = snapshot.get(Key(NAMESPACE, "", namespace))
    return live is not None and not live.is_terminating


@dataclass(frozen=True)
class DomainComponents:
    """This class holds the components that ComputeDomains run on, as they were found in the cluster."""

    snapshot: Snapshot
    # This is None unless we manage a GPUCluster.
    gpu_cluster: Pool | None
    # This maps a namespace to the daemons' ServiceAccount in it.
    service_accounts: dict[str, Manifest]
    # These are Deployments, and pods that have outlived their Deployment.
    controllers: Sequence[Deployment | Pod]
    daemons: Sequence[DaemonSet | Pod]
    # Anything in these namespaces that looks like a controller or a daemon is ignored.
    untrusted_namespaces: Collection[str]

    @classmethod
    def discover(cls, snapshot: Snapshot, gpu_cluster: Pool | None) -> DomainComponents:
        snapshot.prefetch([_SERVICE_ACCOUNTS, _CONTROLLERS, DAEMON_BINDING])
        service_accounts = {account.namespace: account for account in snapshot.list(_SERVICE_ACCOUNTS)}
        controllers = _find_controllers(snapshot, gpu_cluster, service_accounts.keys())
        # The daemons are read last, so that none is missed that a controller started just before it stopped.
        daemons: list[DaemonSet | Pod] = [*snapshot.daemon_sets(_DAEMON_SETS)]
        daemons += [pod for pod in snapshot.pods(DAEMON_PODS) if not pod.has_finished]
        untrusted = _untrusted_namespaces(snapshot, gpu_cluster, [*controllers, *daemons])
        found = cls(snapshot, gpu_cluster, service_accounts, controllers, daemons, untrusted)
        return found.without(lambda obj: obj.namespace in untrusted)

    def without(self, is_excluded: Callable[[Manifest], bool]) -> DomainComponents:
        """Return a copy that lacks the matching controllers and daemons."""
        return replace(
            self,
            controllers=[controller for controller in self.controllers if not is_excluded(controller)],
            daemons=[daemon for daemon in self.daemons if not is_excluded(daemon)],
        )

    def gpu_cluster_in(self, namespace: str) -> Pool | None:
        """Return our GPUCluster if its operands run in the namespace."""
        if self.gpu_cluster and self.gpu_cluster.scope.namespace == namespace:
            return self.gpu_cluster
        return None

    def controllers_in(self, namespace: str) -> list[Deployment | Pod]:
        return [controller for controller in self.controllers if controller.namespace == namespace]

    def daemons_in(self, namespace: str) -> list[DaemonSet | Pod]:
        return [daemon for daemon in self.daemons if daemon.namespace == namespace]

    @property
    def has_controller(self) -> bool:
        """Return whether any controller runs, or is meant to."""
        return any(isinstance(controller, Pod) or controller.replicas for controller in self.controllers)

    @property
    def daemon_sets(self) -> list[DaemonSet]:
        return [daemon for daemon in self.daemons if isinstance(daemon, DaemonSet)]

    @property
    def daemon_pods(self) -> list[Pod]:
        return [daemon for daemon in self.daemons if isinstance(daemon, Pod)]

    @property
    def kubelet_plugins(self) -> list[DaemonSet]:
        plugins = self.snapshot.daemon_sets(_KUBELET_PLUGINS)
        untrusted = _untrusted_namespaces(self.snapshot, self.gpu_cluster, plugins)
        return [plugin for plugin in plugins if plugin.namespace not in untrusted]

    @property
    def warnings(self) -> list[str]:
        if not self.untrusted_namespaces:
            return []
        namespaces = truncate_list(sorted(self.untrusted_namespaces))
        return [
            f"What looks like a ComputeDomain's daemon or controller in {namespaces} gets no permissions, because "
            "Pod Security does not allow the DRA driver there. If it is genuine, add the namespace to "
            "additional_namespaces."
        ]


def _find_controllers(
    snapshot: Snapshot, gpu_cluster: Pool | None, namespaces: Iterable[str]
) -> list[Deployment | Pod]:
    """Return the controllers' Deployments, and their pods in any of `namespaces` where no Deployment has replicas."""
    deployments = snapshot.deployments(_CONTROLLERS)
    controllers: list[Deployment | Pod] = [*deployments]
    with_replicas = {deployment.namespace for deployment in deployments if deployment.replicas}
    for namespace in sorted(set(namespaces) - with_replicas):
        is_our_namespace = gpu_cluster is not None and gpu_cluster.scope.namespace == namespace
        for pod in snapshot.pods(Query(POD, namespace, keep=_is_controller)):
            # A pod of ours that a forced uninstall left behind has lost its permissions, so it starts no daemon.
            is_left_behind = bool(pod.operand) and not is_our_namespace
            if not (pod.has_finished or is_left_behind):
                controllers.append(pod)
    return controllers


def _untrusted_namespaces(snapshot: Snapshot, gpu_cluster: Pool | None, objects: Iterable[Manifest]) -> set[str]:
    """Return the objects' namespaces that forbid privileged pods, unless an administrator has named or bound them.

    A daemon may patch any pod. A tenant must not gain that permission by imitating a daemon.
    """
    subjects = dig(snapshot.get(DAEMON_BINDING), "subjects") or []
    trusted = {subject.get("namespace", "") for subject in subjects if subject["name"] == DAEMON_SERVICE_ACCOUNT}
    if gpu_cluster and gpu_cluster.gpu_cluster_spec:
        trusted |= {gpu_cluster.scope.namespace, *additional_namespaces(gpu_cluster.gpu_cluster_spec)}
    return {
        namespace
        for namespace in {obj.namespace for obj in objects} - trusted
        if snapshot.labels_of(Key(NAMESPACE, "", namespace)).get(_POD_SECURITY_LABEL) in ("baseline", "restricted")
    }
