"""This module is the task of _locate_nodes, which tells a playbook where its nodes are and which are quarantined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple

from ..._common.context import TaskContext
from ..._common.data import Json
from ..._common.errors import FleetError
from ..._common.text import MAX_LISTED, truncate_list
from ..._engine.conditions import Reason, RefusedError
from ..._engine.task import TaskResult
from ..._k8s.connection import connect
from ..._k8s.live_snapshot import LiveSnapshot
from ..._k8s.options import ConnectionOptions
from ..._k8s.views import Node
from ..quarantine.locations import Location, SchedulerNode, find_in_cluster, find_in_slurm, needs_cluster


@dataclass(kw_only=True)
class LocateResult(TaskResult):
    """The RETURN section of _locate_nodes describes these fields."""

    left_out: list[str] = field(default_factory=list)
    is_every_host_left_out: bool = False
    kubernetes: dict[str, Json] = field(default_factory=dict)
    slurm: dict[str, list[str]] = field(default_factory=dict)
    ask_peers_about: list[str] = field(default_factory=list)
    # The action plugin keeps this for later tasks, by host.
    notes: dict[str, Json] | None = None


def run_locate_nodes(params: Mapping[str, Any], context: TaskContext) -> LocateResult:
    known = [Location.model_validate(location) for location in params["locations"]]
    locate = _find_quarantined_hosts if params["purpose"] == "rollout" else _find_named_nodes
    return locate(known, params, context)


def _find_quarantined_hosts(known: Sequence[Location], params: Mapping[str, Any], context: TaskContext) -> LocateResult:
    """Tell a rollout which of its hosts are quarantined."""
    by_name = {location.name: location for location in known}
    hosts = [by_name[name] for name in params["names"] if name in by_name]
    # A rollout takes a host that has answered without a kubelet for one outside Kubernetes.
    outside = {host.name for host in hosts if host.hostname and "kubernetes" not in host.schedulers}
    return _for_rollout(hosts, _search(hosts, known, params, context, outside).places)


def _find_named_nodes(known: Sequence[Location], params: Mapping[str, Any], context: TaskContext) -> LocateResult:
    """Tell the quarantine playbook which scheduler has each node, and whom to ask about the rest."""
    by_name = {location.node_name: location for location in known} | {location.name: location for location in known}
    hosts = [
        by_name.get(name)
        or Location(name=name, schedulers=[params["scheduler"]], is_in_inventory=name in params["inventory"])
        for name in params["names"]
    ]
    places, node_names, error = _search(hosts, known, params, context)
    lost = [host for host in hosts if not places[host.name] or _lacks_its_node(host, places[host.name])]
    if lost and (params["is_final"] or not all(host.may_be_in("slurm") for host in lost)):
        raise _unknown_nodes(lost, [*node_names, *params["inventory"]], error)
    reporters, is_release = [location for location in known if location.slurm], params["purpose"] == "released"
    result = _for_quarantine(hosts, places, reporters, is_release=is_release)
    # A host that was down has not heard of the rollouts that it has missed.
    released = [host for host in hosts if host.slurm and is_release]
    has_peer = any(reporter not in hosts for reporter in reporters)
    result.ask_peers_about = [name for host in lost + ([] if has_peer else released) for name in host.node_names]
    return result


class _SearchResult(NamedTuple):
    # These are the nodes that each host is, by its name.
    places: dict[str, list[SchedulerNode]]
    # These are all nodes of Kubernetes, or the reason why it could not be asked.
    node_names: list[str]
    error: FleetError | None


def _search(
    hosts: Sequence[Location],
    known: Sequence[Location],
    params: Mapping[str, Any],
    context: TaskContext,
    outside_cluster: Collection[str] = (),
) -> _SearchResult:
    reporters = [location for location in known if location.slurm]
    in_slurm = {host.name: find_in_slurm(host, reporters) for host in hosts}
    asked = [host for host in hosts if needs_cluster(host, in_slurm[host.name]) and host.name not in outside_cluster]
    nodes, error = _read_nodes(params, context) if asked else ({}, None)
    in_cluster = {host.name: find_in_cluster(host, nodes) for host in asked}
    places = {host.name: list(filter(None, [in_cluster.get(host.name), in_slurm[host.name]])) for host in hosts}
    return _SearchResult(places, list(nodes), error)


def _read_nodes(params: Mapping[str, Any], context: TaskContext) -> tuple[dict[str, Node], FleetError | None]:
    """A site with only Slurm has no cluster, so an error matters only if a node is found nowhere else."""
    try:
        with connect(ConnectionOptions.from_params(params), context) as client:
            return {node.name: node for node in LiveSnapshot(client, {}).nodes()}, None
    except FleetError as error:
        return {}, error


def _for_rollout(hosts: Sequence[Location], places: Mapping[str, Sequence[SchedulerNode]]) -> LocateResult:
    """Whoever gives a playbook nothing but quarantined hosts wants to repair them."""
    quarantined = {name: place for name in places for place in places[name] if place.is_quarantined}
    if all(host.name in quarantined and host.is_reachable for host in hosts):
        return LocateResult(notes={name: {"is_under_repair": True} for name in quarantined})
    notes = {
        name: {
            "is_excluded_by_quarantine": True,
            "scheduler": place.scheduler,
            "node_name": place.node_name,
            "slurm": place.reporter.slurm if place.reporter else None,
        }
        for name, place in quarantined.items()
    }
    return LocateResult(left_out=list(quarantined), is_every_host_left_out=len(quarantined) == len(hosts), notes=notes)


def _for_quarantine(
    hosts: Sequence[Location],
    places: Mapping[str, Sequence[SchedulerNode]],
    reporters: Sequence[Location],
    *,
    is_release: bool,
) -> LocateResult:
    kubernetes, slurm, notes = {}, defaultdict(list), {}
    for host in hosts:
        for place in places[host.name]:
            if place.reporter is None:
                kubernetes[place.node_name] = {"name": host.name, "driver_version": host.driver_version}
            elif not is_release:
                slurm[place.reporter.name].append(place.node_name)
            elif place.reporter is host:
                slurm[host.name].append(place.node_name)
                notes[host.name] = {"driver_version": host.driver_version, "rollouts": _rollouts(host, reporters)}
            elif place.is_quarantined:
                message = "it stays quarantined, because its host cannot be reached to be checked."
                raise RefusedError.because(Reason.HOST_UNREACHABLE, host.name, message, "Check the inventory.")
    return LocateResult(kubernetes=kubernetes, slurm=dict(slurm), notes=notes)


def _rollouts(host: Location, reporters: Sequence[Location]) -> list[Json]:
    cluster = (host.slurm or {})["cluster"]
    return [rollout for other in reporters if (other.slurm or {})["cluster"] == cluster for rollout in other.rollouts]


def _lacks_its_node(host: Location, places: Sequence[SchedulerNode]) -> bool:
    """A host that runs both a kubelet and slurmd has to be found in both."""
    return bool({"kubernetes", "slurm"}.intersection(host.schedulers) - {place.scheduler for place in places})


def _unknown_nodes(lost: Sequence[Location], names: Sequence[str], error: FleetError | None) -> RefusedError:
    candidates = set(names) - {host.name for host in lost}
    hint = "".join(f" Did you mean {name}?" for name in get_close_matches(lost[0].name, candidates, 1))
    message = (
        f"no node {truncate_list([host.name for host in lost], MAX_LISTED)} was found in Kubernetes or Slurm.{hint}"
    )
    remediation = "Check the name, the context, upgrade_node_name and upgrade_scheduler."
    if error:
        remediation = f"Kubernetes could not be asked: {error}"
    return RefusedError.because(Reason.NOT_FOUND, "quarantine_nodes", message, remediation)
