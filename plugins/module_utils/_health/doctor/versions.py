"""This module gives the doctor's advice on the versions that nodes and hosts run."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ..._common.errors import AccessDenied
from ..._fleet.advice import Advisor, NodeAdvice, advise_on
from ..._fleet.compatibility import Compatibility
from ..._fleet.fleet import Fleet
from ..._fleet.gpu_resources import extended_resources, is_gpu_resource_name
from ..._k8s.kinds import POD
from ..._k8s.snapshot import Query
from ..._k8s.views import Node, Pod
from ..._versions.model import Setup
from .hosts import HostFacts


def _is_gpu_pod_in_user_namespace(pod: Pod) -> bool:
    return pod.pod_spec.get("hostUsers") is False and any(map(is_gpu_resource_name, extended_resources(pod)))


_PODS_IN_USER_NAMESPACES = Query(POD, fields="status.phase=Pending", keep=_is_gpu_pod_in_user_namespace)


class FleetVersions:
    """This class collects what each node and host runs. A node without a driver is judged by the one it is to get."""

    def __init__(self, fleet: Fleet, compatibility: Compatibility) -> None:
        self._fleet = fleet
        self._advisor = Advisor(fleet, compatibility)
        self._setups: dict[str, Setup] = {}

    def add_node(self, node: Node, driver: str, host: HostFacts | None) -> None:
        if not self._fleet.runs_containers(node):
            return
        setup = self._advisor.setup_of(node)
        # A host knows its VBIOS, and its GPUs even without a driver.
        gpus = host.setup.gpus if host else ()
        self._setups[node.name] = setup._replace(driver=driver or setup.driver, gpus=gpus or setup.gpus)

    def add_host(self, name: str, host: HostFacts | None) -> None:
        if host:
            self._setups[name] = host.setup

    def advise(self, nodes: Sequence[Node]) -> list[NodeAdvice]:
        scope, setups = self._fleet.scope, dict(self._setups)
        # A user who may read only the operands' namespace still gets the rest of the report.
        with suppress(AccessDenied):
            for name in {pod.node_name for pod in scope.snapshot.pods(_PODS_IN_USER_NAMESPACES)} & setups.keys():
                setups[name] = setups[name]._replace(has_gpu_pod_in_user_namespace=True)
        return self._advisor.with_blockers(advise_on(setups, scope.now.date()), nodes)
