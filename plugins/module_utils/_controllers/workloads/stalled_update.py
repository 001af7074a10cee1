"""This module carries on a DaemonSet's rolling update when dead or quarantined nodes use up its maxUnavailable.

Kubernetes counts their pods as unavailable for as long as they last, so one such node would stop every update.
"""

from __future__ import annotations

from ..._api.scalars import parse_int_or_percent, resolve_int_or_percent
from ..._common.data import dig
from ..._engine.plan import Plan, delete_step
from ..._fleet.quarantine import is_quarantined
from ..._fleet.workloads import LiveWorkload
from ..._k8s.pod_spec import PodSpec


def lost_nodes(workload: LiveWorkload, wanted: PodSpec) -> set[str]:
    """Return the nodes whose pod says nothing about the update, because they are quarantined or were dead before it.

    A node that went down after its new pod had started is not among them, since the update may be the cause.
    """
    nodes = workload.scope.snapshot.nodes()
    lost = {node.name for node in nodes if is_quarantined(node)}
    if dead := {node.name for node in nodes if node.is_not_ready}:
        updated = (pod for pod in workload.all_pods if pod.started_at and workload.spec_of(pod) == wanted)
        lost |= dead - {pod.node_name for pod in updated}
    return lost


def unavailable_nodes(workload: LiveWorkload, wanted: PodSpec) -> set[str]:
    """A DaemonSet's status leaves out a dead node, because of its taint, so the nodes are counted here."""
    snapshot = workload.scope.snapshot
    selected = {node.name for node in snapshot.nodes() if node.is_selected_by(wanted)}
    without_pod = filter(None, map(snapshot.node, selected - {pod.node_name for pod in workload.all_pods}))
    # Such a node is not waiting for a pod, since it will never get one.
    tainted = {node.name for node in without_pod if node.untolerated_taints(wanted.tolerations)}
    return set(snapshot.with_peers(selected - tainted - {pod.node_name for pod in workload.pods if pod.is_ready}))


def continue_stalled_update(workload: LiveWorkload) -> Plan:
    """Delete the next outdated pods, so that as many are unavailable on the other nodes as the strategy allows."""
    live, wanted = workload.live, workload.live.pod_spec
    if not (workload.is_daemon_set and live.replaces_pods and live.is_observed and live.outdated_count):
        return Plan()
    if not (lost := lost_nodes(workload, wanted)):
        return Plan()
    limit = dig(live, "spec", "updateStrategy", "rollingUpdate", "maxUnavailable")
    max_unavailable = resolve_int_or_percent(parse_int_or_percent(limit), live.desired_count)
    unavailable = unavailable_nodes(workload, wanted)
    # While Kubernetes has a place left, it must be the only one to delete pods, or the two would exceed the limit.
    if len(unavailable & lost) < max_unavailable:
        return Plan()
    outdated = [pod for pod in workload.pods if pod.is_ready and workload.spec_of(pod) != wanted]
    room = max(max_unavailable - len(unavailable - lost), 0)
    why = "it is outdated, and nodes that are down hold up its DaemonSet"
    return Plan([delete_step(pod, why) for pod in sorted(outdated, key=lambda pod: pod.node_name)[:room]])
