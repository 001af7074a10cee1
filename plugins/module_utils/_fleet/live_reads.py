"""This module names the reads that confirm what a cache says about a spec, a workload, or the pods on a node.

Each kind in a cache lags on its own, so a new pod may be there without its ControllerRevision or its ResourceClaim.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from .._common.data import dig
from .._k8s.kinds import CLAIM, CONFIG_MAP, CONTROLLER_REVISION, DAEMON_SET, POD, Key
from .._k8s.objects import Manifest
from .._k8s.snapshot import POLICIES, POOLS, ROLLOUTS, Query, Snapshot, newest_dra_query
from .._k8s.views import Pod
from .gpu_pods import UNFINISHED_PODS

Read = Key | Query

# For more nodes than this, one list of all pods is cheaper than a list for each node.
_MAX_LISTS = 100


def reads_of_specs(snapshot: Snapshot) -> list[Read]:
    """Return the policies, the pools and then the unfinished rollouts, which are stored before their specs."""
    resources = [resource for query in (*POLICIES, POOLS) for resource in snapshot.list(query)]
    rollouts = [rollout for rollout in snapshot.list(ROLLOUTS) if not dig(rollout, "status", "finishedAt")]
    return [obj.key for obj in (*resources, *rollouts)]


def reads_of_workload(workload: Manifest) -> list[Read]:
    """Return the workload and its ConfigMaps, whose checksums are part of its pods."""
    volumes = workload.pod_spec.config_map_volumes.values()
    return [workload.key, *(Key(CONFIG_MAP, workload.namespace, volume.name) for volume in volumes)]


def reads_of_template(pod: Pod) -> list[Read]:
    """Return what a DaemonSet's pod was made from. Without that, a webhook's additions make it look outdated."""
    revision = pod.labels.get("controller-revision-hash")
    if not (revision and pod.controller.kind == DAEMON_SET.name):
        return []
    return [Key(CONTROLLER_REVISION, pod.namespace, f"{pod.controller.name}-{revision}")]


def pods_on(node_name: str) -> Query:
    return Query(POD, fields=f"spec.nodeName={node_name},{UNFINISHED_PODS}")


def reads_of_jobs_on(snapshot: Snapshot, node_name: str) -> list[Read]:
    """Return the node's pods, and the ResourceClaims that say which of them have a GPU."""
    query = pods_on(node_name)
    return [query, *_claims_of(snapshot, snapshot.pods(query))]


def reads_of_jobs_on_all(snapshot: Snapshot, node_names: Collection[str]) -> list[Read]:
    if len(node_names) <= _MAX_LISTS:
        return [read for name in sorted(node_names) for read in reads_of_jobs_on(snapshot, name)]
    claims = newest_dra_query(snapshot, Query(CLAIM))
    return [Query(POD, fields=f"spec.nodeName!=,{UNFINISHED_PODS}"), *([claims] if claims else [])]


def _claims_of(snapshot: Snapshot, pods: Iterable[Pod]) -> list[Key]:
    names = [(pod.namespace, name) for pod in pods if pod.has_claims and not pod.operand for name in _claim_names(pod)]
    served = newest_dra_query(snapshot, Query(CLAIM)) if names else None
    return [Key(served.kind, namespace, name) for namespace, name in names] if served else []


def _claim_names(pod: Pod) -> list[str]:
    """Only the pod's status names a claim that was made from a template, or for an extended resource."""
    entries = [
        *(dig(pod, "spec", "resourceClaims") or []),
        *(dig(pod, "status", "resourceClaimStatuses") or []),
        dig(pod, "status", "extendedResourceClaimStatus") or {},
    ]
    return [entry["resourceClaimName"] for entry in entries if entry.get("resourceClaimName")]
