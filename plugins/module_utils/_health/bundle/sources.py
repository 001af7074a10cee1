"""This module reads the cluster for a bundle. What cannot be read becomes a note in the index, and never an error."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import Protocol

from ..._common.data import Json, dig, walk_values
from ..._common.errors import NOT_FOUND, ApiError
from ..._k8s.kinds import CONFIG_MAP, DRA_VERSIONS, EVENT, POD, RESOURCE_SLICE, SECRET, Key
from ..._k8s.objects import Manifest
from ..._k8s.pod_spec import ContainerSpec
from ..._k8s.snapshot import Query
from ..._k8s.views import Node, Pod
from ..._operands.base.gpu_access import GPU_DRA_DRIVER
from ..doctor.report import NodeReport
from .archive import Gap, Notes, safe_name
from .masking import Secrets
from .objects import job_summary

_MAX_OPERAND_PODS, _MAX_REFERENCES = 30, 200
# Every pod mounts these, and they hold public certificates.
_CLUSTER_CERTIFICATES = ("kube-root-ca.crt", "openshift-service-ca.crt")
_REFERENCE_KINDS = {
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), SECRET),
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), CONFIG_MAP),
}


class Cluster(Protocol):
    """Each method sends at most one request, and raises ApiError if that fails or the bundle's time is over."""

    def get(self, key: Key) -> Manifest: ...

    def first_page(self, query: Query) -> tuple[list[Manifest], bool]:
        """Return the first objects whole, and whether there are more."""

    def log(self, pod: Key, container: str, *, is_previous: bool) -> tuple[str, bool]:
        """Return a log's last lines, and whether it may have more."""


def read_list(cluster: Cluster, query: Query, name: str, notes: Notes) -> list[Manifest]:
    """Return the objects for the file `name`. A kind that the cluster does not serve has none."""
    try:
        objects, has_more = cluster.first_page(query)
    except ApiError as error:
        if error.status != NOT_FOUND:
            notes.add(name, Gap.UNREADABLE, str(error))
        return []
    if has_more:
        notes.add(name, Gap.CUT, f"Only the first {len(objects)} {query.kind.plural} were read.")
    return objects


def read_events(cluster: Cluster, obj: Manifest, notes: Notes) -> list[Manifest]:
    """Return an object's events, the newest first. The kubelet gives a node's name as its UID."""
    fields = f"involvedObject.kind={obj['kind']},involvedObject.name={obj.name}"
    events = read_list(cluster, Query(EVENT, obj.namespace, fields=fields), "events.json", notes)
    return sorted(events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "", reverse=True)


@dataclass
class NodeObjects:
    report: NodeReport
    notes: Notes
    # This is None for a host outside Kubernetes.
    node: Node | None = None
    operand_pods: list[Pod] = field(default_factory=list)
    jobs: list[Json] = field(default_factory=list)
    events: list[Manifest] = field(default_factory=list)
    slices: list[Manifest] = field(default_factory=list)

    @classmethod
    def without_cluster(cls, report: NodeReport) -> NodeObjects:
        return cls(report, Notes(f"nodes/{safe_name(report.name)}/"))


@dataclass(frozen=True)
class NodeReader:
    cluster: Cluster
    namespaces: Set[str]
    # These are the UIDs of the operands' DaemonSets. The pods of NVIDIA's GPU Operator lack our label.
    daemon_sets: Set[str]
    has_dra: bool

    def read(self, report: NodeReport, node: Node) -> NodeObjects:
        found = NodeObjects.without_cluster(report)
        found.node, notes = node, found.notes
        listed = read_list(self.cluster, Query(POD, fields=f"spec.nodeName={node.name}"), "pods/", notes)
        pods = {pod.qualified_name: pod for pod in listed if isinstance(pod, Pod)}
        namespace, _, name = report.pod.partition("/")
        if namespace in self.namespaces and report.pod not in pods:
            # A pod that the scheduler has not placed names no node yet.
            try:
                pods[report.pod] = Pod(self.cluster.get(Key(POD, namespace, name)))
            except ApiError as error:
                notes.add(f"pods/{safe_name(name)}.json", Gap.UNREADABLE, str(error))
        operands = sorted(
            filter(self._is_operand, pods.values()), key=lambda pod: (pod.qualified_name != report.pod, pod.is_ready)
        )
        if len(operands) > _MAX_OPERAND_PODS:
            notes.add("pods/", Gap.CUT, f"It has {_MAX_OPERAND_PODS} of {len(operands)} pods.")
        found.operand_pods = operands[:_MAX_OPERAND_PODS]
        found.jobs = [job for pod in pods.values() if not self._is_operand(pod) and (job := job_summary(pod))]
        for obj in (node, *found.operand_pods):
            found.events += read_events(self.cluster, obj, notes)
        for version in DRA_VERSIONS if self.has_dra else ():
            fields = f"spec.driver={GPU_DRA_DRIVER},spec.nodeName={node.name}"
            query = Query(RESOURCE_SLICE.with_version(version), fields=fields)
            found.slices = found.slices or read_list(self.cluster, query, "resource-slices.json", notes)
        return found

    def _is_operand(self, pod: Pod) -> bool:
        return pod.namespace in self.namespaces and (bool(pod.operand) or pod.controller.uid in self.daemon_sets)


class References:
    """This reads the Secrets and ConfigMaps that operands are given, only so that their values can be masked."""

    def __init__(self, cluster: Cluster, secrets: Secrets) -> None:
        self._cluster = cluster
        self._secrets = secrets
        self._errors: dict[Key, ApiError | None] = {}

    def unmaskable_reason(self, holder: Manifest, container: ContainerSpec) -> str:
        """Return why the container's output may have a secret that we do not know, or an empty string."""
        for key, is_optional in _references(holder, container):
            if key not in self._errors:
                self._errors[key] = self._learn(key)
            if (error := self._errors[key]) and not (is_optional and error.status == NOT_FOUND):
                return f"Its container may print the values of {key}, which could not be read to mask them. {error}"
        return ""

    def _learn(self, key: Key) -> ApiError | None:
        if len(self._errors) >= _MAX_REFERENCES:
            return ApiError(f"Only {_MAX_REFERENCES} such objects are read.")
        try:
            obj = self._cluster.get(key)
        except ApiError as error:
            return error
        is_secret = key.kind == SECRET
        encoded = obj.get("data" if is_secret else "binaryData") or {}
        values = [b64decode(value or "").decode(errors="replace") for value in encoded.values()]
        # Our own ConfigMaps hold our scripts, and data from the spec, which is withheld there.
        if not (is_secret or obj.operand):
            values += (obj.get("data") or {}).values()
        for value in values:
            self._secrets.add(value, is_certain=is_secret)
        return None


def _references(holder: Manifest, container: ContainerSpec) -> Iterator[tuple[Key, bool]]:
    mounted = {mount["name"] for mount in container.volume_mounts}
    volumes = [volume for volume in holder.pod_spec.volumes if volume["name"] in mounted]
    for part in walk_values([container.env, container.get("envFrom"), volumes]):
        for field_name, kind in _REFERENCE_KINDS.items():
            name = dig(part, field_name, "name") or dig(part, field_name, "secretName")
            if name and name not in _CLUSTER_CERTIFICATES:
                yield Key(kind, holder.namespace, name), bool(part[field_name].get("optional"))
