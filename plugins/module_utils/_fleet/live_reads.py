"""This module names the reads that confirm what a cache says about a spec, a workload, or the pods on a node.

Each kind in a cache lags on its own, so a new pod may be there without its ControllerRevision.
"""

from __future__ import annotations

from collections.abc import Collection

from .._common.data import dig
from .._k8s.kinds import CONFIG_MAP, CONTROLLER_REVISION, DAEMON_SET, POD, Key
from .._k8s.objects import Manifest
from .._k8s.snapshot import POLICIES, POOLS, ROLLOUTS, Query, Snapshot
from .._k8s.views import Pod
from .gpu_pods import UNFINISHED_PODS

Read = Key | Query

BOUND_PODS = f"spec.nodeName!=,{UNFINISHED_PODS}"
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


def reads_of_pods_on(node_names: Collection[str]) -> list[Read]:
    if len(node_names) > _MAX_LISTS:
        return [Query(POD, fields=BOUND_PODS)]
    return [pods_on(name) for name in sorted(node_names)]
