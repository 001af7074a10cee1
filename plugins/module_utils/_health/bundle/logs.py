"""This module adds the present and previous logs of a node's operands to its folder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._common.data import dig
from ..._common.errors import FORBIDDEN, ApiError
from ..._k8s.views import ContainerStatus, Node, Pod
from .archive import Folder, Gap, safe_name
from .sources import Cluster

# A kubelet that fails this often is not asked again. Not answering at all counts as often.
_MAX_FAILURES = 3


class _Log(NamedTuple):
    pod: Pod
    container: ContainerStatus
    is_previous: bool

    @property
    def name(self) -> str:
        suffix = ".previous.log" if self.is_previous else ".log"
        return f"logs/{safe_name(self.pod.name)}/{safe_name(self.container.name)}{suffix}"


def add_logs(
    folder: Folder, cluster: Cluster, node: Node, pods: Sequence[Pod], unmaskable: Mapping[tuple[str, str], str]
) -> None:
    """`unmaskable` has, by a pod's UID and a container's name, why that container's log must be left out."""
    notes, failures = folder.notes, 0
    if node.condition("Ready").status == "Unknown":
        notes.add("logs/", Gap.UNREADABLE, "The kubelet has stopped reporting, so it was not asked.")
        return
    # The containers that are not ready come first, since the folder may not have room for all.
    for log in sorted(_logs_of(pods), key=lambda log: (log.container.is_ready, not log.container.restart_count)):
        if reason := _why_absent(log):
            notes.add(log.name, Gap.ABSENT, reason)
        elif reason := unmaskable.get((log.pod.uid, log.container.name), ""):
            notes.add(log.name, Gap.LEFT_OUT, reason)
        elif not folder.has_room_for_log:
            notes.add(log.name, Gap.LEFT_OUT, "The node's folder is full.")
        else:
            try:
                text, has_more = cluster.log(log.pod.key, log.container.name, is_previous=log.is_previous)
            except ApiError as error:
                notes.add(log.name, Gap.UNREADABLE, str(error))
                failures += _MAX_FAILURES if error.status in (0, FORBIDDEN) else error.status >= 500
                if failures >= _MAX_FAILURES:
                    notes.add("logs/", Gap.LEFT_OUT, "After that error, no further log of the node was asked for.")
                    return
            else:
                if has_more:
                    notes.add(log.name, Gap.CUT, "Only so many of its last lines were asked for.")
                folder.add_log(log.name, text)


def _logs_of(pods: Sequence[Pod]) -> Iterator[_Log]:
    for pod in pods:
        for group in ("initContainerStatuses", "containerStatuses"):
            for container in map(ContainerStatus, dig(pod, "status", group) or []):
                yield _Log(pod, container, is_previous=False)
                if container.restart_count or container.get("lastState") or not container.is_ready:
                    yield _Log(pod, container, is_previous=True)


def _why_absent(log: _Log) -> str:
    if log.container.restart_count or log.container.get("lastState"):
        return ""
    if log.is_previous:
        return "The container has not restarted."
    return "The container has not started." if log.container.waiting_reason else ""
