"""This module decides what a support bundle holds.

It reads all objects before it writes any file, because a value that one object withholds is masked in every file.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate, chain, zip_longest
from typing import Any, NamedTuple

from ..._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from ..._api.gpu_cluster import GpuClusterSpec
from ..._common.data import Json, walk_strings, walk_values
from ..._common.secrets import REDACTED
from ..._common.version import VERSION
from ..._engine.vault import marked_values, marked_values_in
from ..._fleet.fleet import read_fleet
from ..._k8s.kinds import CLUSTER_POLICY, COMPUTE_DOMAIN, GPU_CLUSTER, NVIDIA_DRIVER
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import FULL_NODES, POLICIES, POOLS, ROLLOUTS, Query, Snapshot
from ..._k8s.views import DaemonSet, Node
from ..._operands.base.operand import Facts
from ..._operands.gpu_cluster import operands_for_inspection
from ..doctor.hosts import HostFacts, match_hosts
from ..doctor.report import FleetReport, NodeReport
from ..doctor.states import Health
from .archive import MIB, Folder, Gap, Notes, safe_name
from .logs import add_logs
from .masking import QUOTING_REASONS, Masker, Secrets
from .objects import host_summary, sanitized
from .sources import Cluster, NodeObjects, NodeReader, References, read_events, read_list

MAX_NODES = 100
MAX_NODE_BYTES, MAX_BYTES_OF_ALL_NODES = 4 * MIB, 40 * MIB

MAX_FLEET_BYTES = 20 * MIB
# A file gets a quarter of its folder, so the index has 4 MiB.
_INDEX_FOLDER_BYTES = 16 * MIB
_PARALLEL_NODES, _MAX_DAEMON_SET_EVENT_LISTS = 8, 30
_OWNER_KINDS = (CLUSTER_POLICY.name, GPU_CLUSTER.name, NVIDIA_DRIVER.name)
_NO_MESSAGES = "It lacks the messages that may quote a pod whose logs cannot be masked."


class Bundle(NamedTuple):
    files: dict[str, bytes]
    # These unhealthy nodes have a folder, and so many more have none.
    nodes: list[str]
    nodes_left_out: int
    # This counts the index's entries, without those for logs that do not exist.
    gaps: int


@dataclass
class _FleetObjects:
    namespaces: set[str] = field(default_factory=set)
    has_dra: bool = False
    nodes: dict[str, Node] = field(default_factory=dict)
    resources: list[Manifest] = field(default_factory=list)
    rollouts: list[Manifest] = field(default_factory=list)
    daemon_sets: list[DaemonSet] = field(default_factory=list)
    events: list[Manifest] = field(default_factory=list)


def choose_nodes(report: FleetReport) -> list[NodeReport]:
    """Return all unhealthy nodes: one for each reason, then one for each further cause, and then more of the same."""
    by_reason = defaultdict(list)
    for cause in report.causes:
        by_reason[cause.state, cause.link, cause.reason].append(cause.nodes)
    nodes = {node.name: node for node in report.nodes}
    return [nodes[name] for name in _in_turns(map(_in_turns, by_reason.values()))]


def _in_turns(groups: Iterable[Sequence[str]]) -> list[str]:
    return [name for turn in zip_longest(*groups) for name in turn if name is not None]


class BundleBuilder:
    def __init__(self, report: FleetReport, cluster: Cluster, known_secrets: Iterable[str]) -> None:
        self._report = report
        self._cluster = cluster
        self._notes = Notes("")
        self._secrets = Secrets()
        for value in known_secrets:
            self._secrets.add(value, is_certain=True)
        # This has why a container's output cannot be masked, by the UID of its pod or DaemonSet and by its name.
        self._unmaskable: dict[tuple[str, str], str] = {}

    def build(self, snapshot: Snapshot | None, hosts: Mapping[str, HostFacts | None], now: datetime) -> Bundle:
        """`snapshot` is the one that the report was made from, or None if there are only hosts."""
        fleet = self._read_fleet(snapshot, now) if snapshot else _FleetObjects()
        unhealthy = choose_nodes(self._report)
        # The fleet's references come first, since no log of theirs could be kept if the time ran out before them.
        references = References(self._cluster, self._secrets)
        self._learn_references(references, fleet.daemon_sets)
        nodes = self._read_nodes(fleet, unhealthy[:MAX_NODES])
        self._learn_references(references, [pod for node in nodes for pod in node.operand_pods])
        self._learn_vaulted_values(fleet, nodes)

        all_hosts = {**hosts, **match_hosts(hosts, list(fleet.nodes.values()), ())[0]}
        fleet_files = self._fleet_files(fleet, [node.report.name for node in nodes])
        node_files = [self._node_files(node, all_hosts.get(node.report.name)) for node in nodes]
        masker = self._secrets.masker(_default_values(), masks_output=bool(self._unmaskable))

        top = Folder(self._notes, MAX_FLEET_BYTES, masker)
        for name, content in fleet_files.items():
            top.add_json(name, content)
        node_bytes = min(MAX_NODE_BYTES, MAX_BYTES_OF_ALL_NODES // max(len(nodes), 1))
        folders = [Folder(node.notes, node_bytes, masker) for node in nodes]
        with ThreadPoolExecutor(_PARALLEL_NODES) as executor:
            list(executor.map(self._fill, folders, nodes, node_files))
        return _with_index([top, *folders], unhealthy, masker)

    def _read_fleet(self, snapshot: Snapshot, now: datetime) -> _FleetObjects:
        fleet = read_fleet(snapshot, now)
        policy, scopes = fleet.policy, fleet.scopes_by_namespace
        daemon_sets = [
            daemon_set
            for scope in scopes.values()
            for daemon_set in scope.daemon_sets
            if daemon_set.operand or daemon_set.controller.kind in _OWNER_KINDS
        ]
        resources = [resource for query in (*POLICIES, POOLS) for resource in snapshot.list(query)]
        lagging = [live for live in daemon_sets if live.ready_count < live.desired_count or not live.current_count]
        if len(lagging) > _MAX_DAEMON_SET_EVENT_LISTS:
            self._notes.add("events.json", Gap.CUT, f"It covers {_MAX_DAEMON_SET_EVENT_LISTS} DaemonSets.")
        with_events = [policy.stored] if policy.stored else []
        with_events += lagging[:_MAX_DAEMON_SET_EVENT_LISTS]
        return _FleetObjects(
            namespaces=set(scopes),
            has_dra=bool(policy.gpu_cluster_spec),
            nodes={node.name: node for node in snapshot.nodes(FULL_NODES)},
            resources=resources + read_list(self._cluster, Query(COMPUTE_DOMAIN), "resources.json", self._notes),
            rollouts=read_list(self._cluster, ROLLOUTS, "rollouts.json", self._notes),
            daemon_sets=daemon_sets,
            events=[event for obj in with_events for event in read_events(self._cluster, obj, self._notes)],
        )

    def _read_nodes(self, fleet: _FleetObjects, reports: Sequence[NodeReport]) -> list[NodeObjects]:
        reader = NodeReader(self._cluster, fleet.namespaces, {live.uid for live in fleet.daemon_sets}, fleet.has_dra)

        def read(report: NodeReport) -> NodeObjects:
            node = fleet.nodes.get(report.name)
            return reader.read(report, node) if node else NodeObjects.without_cluster(report)

        with ThreadPoolExecutor(_PARALLEL_NODES) as executor:
            return list(executor.map(read, reports))

    def _learn_references(self, references: References, holders: Iterable[Manifest]) -> None:
        for holder in holders:
            for container in holder.pod_spec.all_containers:
                if reason := references.unmaskable_reason(holder, container):
                    self._unmaskable[holder.uid, container.name] = reason

    def _learn_vaulted_values(self, fleet: _FleetObjects, nodes: Sequence[NodeObjects]) -> None:
        """A pod or a rollout can still have a vaulted value of an earlier spec, also as a part of an image's name."""
        holders = [*fleet.daemon_sets, *(pod for node in nodes for pod in node.operand_pods)]
        images = {container.image for holder in holders for container in holder.pod_spec.all_containers}
        repositories = [list(accumulate(image.split("/"), "{}/{}".format)) for image in images]
        marked = [*fleet.resources, *fleet.rollouts, *fleet.daemon_sets]
        values = marked_values_in([holders, fleet.rollouts, repositories], marked)
        for value in values.union(*map(marked_values, [*fleet.resources, *fleet.rollouts])):
            self._secrets.add(value, is_certain=True)

    def _fleet_files(self, fleet: _FleetObjects, chosen: Sequence[str]) -> dict[str, Any]:
        objects: dict[str, Sequence[Manifest]] = {
            "resources.json": fleet.resources,
            "rollouts.json": fleet.rollouts,
            "daemon-sets.json": fleet.daemon_sets,
            "events.json": fleet.events,
        }
        files: dict[str, Any] = {"report.json": self._report_file(fleet, chosen)}
        files["versions.json"] = _versions(self._report, fleet)
        copies = {name: self._sanitized(found) for name, found in objects.items() if found}
        if self._unmaskable:
            # A stored message does not say which pod it quotes, and an earlier release may have written it.
            for name in ("resources.json", "rollouts.json"):
                if _withhold_messages([copy.get("status") for copy in copies.get(name, ())]):
                    self._notes.add(name, Gap.CUT, _NO_MESSAGES)
            events = copies.get("events.json", ())
            if _withhold_messages([event for event in events if event["involvedObject"]["kind"] in _OWNER_KINDS]):
                self._notes.add("events.json", Gap.CUT, _NO_MESSAGES)
        return files | copies

    def _report_file(self, fleet: _FleetObjects, chosen: Sequence[str]) -> Json:
        """The nodes with a folder come first and the healthy ones last, in case the list is cut."""
        report = {key: value for key, value in self._report.as_dict().items() if key not in ("changed", "conditions")}
        report["nodes"].sort(key=lambda node: (node["name"] not in chosen, node["state"] == Health.HEALTHY))
        # A cause can quote the output of its pod.
        unmaskable = {uid for uid, _ in self._unmaskable}
        prefixes = [f"{live.qualified_name}-" for live in fleet.daemon_sets if live.uid in unmaskable]
        quoting = [entry for entry in report["nodes"] + report["causes"] if entry["pod"].startswith(tuple(prefixes))]
        for entry in quoting:
            entry["cause"] = REDACTED
        if quoting:
            report["summary"] = [line for line in report["summary"] if not any(pod in line for pod in prefixes)]
            self._notes.add("report.json", Gap.CUT, "It lacks the causes of pods whose logs cannot be masked.")
        return report

    def _node_files(self, found: NodeObjects, host: HostFacts | None) -> dict[str, Any]:
        files: dict[str, Any] = {}
        if found.node:
            files["node.json"] = sanitized(found.node, self._secrets)
        if host:
            files["host.json"] = host_summary(host.fact)
        else:
            found.notes.add("host.json", Gap.ABSENT, "The host is not in the inventory, or could not be read.")
        unmaskable = {uid for uid, _ in self._unmaskable}
        events = self._sanitized(found.events)
        for event in events:
            if event.get("reason") in QUOTING_REASONS and event["involvedObject"].get("uid") in unmaskable:
                event["message"] = REDACTED
        lists = {"events.json": events, "jobs.json": found.jobs, "resource-slices.json": self._sanitized(found.slices)}
        files |= {name: content for name, content in lists.items() if content}
        for pod, copy in zip(found.operand_pods, self._sanitized(found.operand_pods), strict=True):
            if pod.uid in unmaskable:
                _withhold_output(copy, self._secrets)
            files[f"pods/{safe_name(pod.name)}.json"] = copy
        return files

    def _sanitized(self, objects: Iterable[Manifest]) -> list[Json]:
        return [sanitized(obj, self._secrets) for obj in objects]

    def _fill(self, folder: Folder, found: NodeObjects, files: Mapping[str, Any]) -> None:
        for name, content in files.items():
            folder.add_json(name, content)
        if found.node:
            add_logs(folder, self._cluster, found.node, found.operand_pods, self._unmaskable)


def _withhold_messages(data: Any) -> bool:
    """Return whether there was any."""
    holders = [part for part in walk_values(data) if isinstance(part, dict) and part.get("message")]
    for holder in holders:
        holder["message"] = REDACTED
    return bool(holders)


def _withhold_output(pod: Json, secrets: Secrets) -> None:
    """The message of a container that has ended can be the end of its log, and a status may quote it."""
    for part in walk_values(pod.get("status")):
        if (
            isinstance(part, dict)
            and "message" in part
            and ("exitCode" in part or part.get("reason") in QUOTING_REASONS)
        ):
            secrets.add(part["message"], is_certain=False)
            part["message"] = REDACTED


def _default_values() -> set[str]:
    """Return what the collection itself puts into specs and pods. Masking those would only garble the logs."""
    spec, facts = ClusterPolicySpec.model_validate(DEFAULT_DATA), Facts("")
    operands = chain(*(operands_for_inspection(spec, dra, facts) for dra in (None, GpuClusterSpec.model_validate({}))))
    return set(walk_strings([operand.objects for operand in operands]))


def _versions(report: FleetReport, fleet: _FleetObjects) -> Json:
    nodes = [fleet.nodes[node.name] for node in report.nodes if node.name in fleet.nodes]
    counts = {
        "drivers": Counter(node.driver for node in report.nodes),
        "systems": Counter(node.os for node in report.nodes),
        "kernels": Counter(node.kernel for node in report.nodes),
        "kubelets": Counter(node.kubelet_version for node in nodes),
        "runtimes": Counter(node.container_runtime_version for node in nodes),
    }
    images = {container.image for live in fleet.daemon_sets for container in live.pod_spec.all_containers}
    listed = {
        name: [{"version": version, "nodes": count} for version, count in counter.most_common() if version]
        for name, counter in counts.items()
    }
    return {"collection": VERSION, **listed, "images": sorted(images)}


def _with_index(folders: Sequence[Folder], unhealthy: Sequence[NodeReport], masker: Masker) -> Bundle:
    names = [node.name for node in unhealthy]
    files = {path: data for folder in folders for path, data in folder.files.items()}
    gaps = [entry for folder in folders for entry in folder.notes.entries]
    gaps.sort(key=lambda entry: entry["gap"] == Gap.ABSENT)
    index = Folder(Notes(""), _INDEX_FOLDER_BYTES, masker)
    nodes = [
        {"folder": folder.notes.folder, **{key: getattr(node, key) for key in ("name", "link", "reason")}}
        for folder, node in zip(folders[1:], unhealthy, strict=False)
    ]
    left_out = names[MAX_NODES:]
    counts = {"unhealthy_nodes": len(names), "gap_count": len(gaps)}
    index.add_json("index.json", {**counts, "nodes": nodes, "gaps": gaps, "nodes_left_out": left_out})
    return Bundle(index.files | files, names[:MAX_NODES], len(left_out), sum(gap["gap"] != Gap.ABSENT for gap in gaps))
