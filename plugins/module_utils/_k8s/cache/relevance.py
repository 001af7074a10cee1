"""This module tells the changes of an object that can change a plan from those that cannot."""

from __future__ import annotations

from ..._common.data import Json, dig
from ..names import (
    KARPENTER_DO_NOT_DISRUPT,
    KURED_REBOOT_ANNOTATION,
    NVSENTINEL_QUARANTINE_ANNOTATION,
    PREFIX,
    SCALE_DOWN_DISABLED_ANNOTATION,
)
from ..objects import Manifest
from ..views import Node

# Planners read only these annotations of a node. Any label counts, since a user's selector may name it.
# A sample has to know of a further one too, in _rollout/sample/likeness.py.
NODE_ANNOTATION_PREFIXES = (
    PREFIX,
    "nvidia.com/",
    "nfd.node.kubernetes.io/",
    SCALE_DOWN_DISABLED_ANNOTATION,
    KARPENTER_DO_NOT_DISRUPT,
    KURED_REBOOT_ANNOTATION,
    NVSENTINEL_QUARANTINE_ANNOTATION,
)
_BOOKKEEPING = {"resourceVersion": None, "managedFields": None}


def is_relevant(old: Manifest, new: Manifest, *, metadata_only: bool = False) -> bool:
    """`metadata_only` says that the reader has asked for no more than `Query.metadata_only` promises."""
    if isinstance(old, Node) and isinstance(new, Node):
        parts = _brief_node if metadata_only else _full_node
        return parts(old) != parts(new)
    return _content(old) != _content(new)


def differs_only_in_status(old: Manifest, new: Manifest) -> bool:
    return _content(old) | {"status": None} == _content(new) | {"status": None}


def _content(obj: Manifest) -> Json:
    return {**obj, "metadata": obj["metadata"] | _BOOKKEEPING}


def _node_metadata(node: Node) -> Json:
    annotations = {key: value for key, value in node.annotations.items() if key.startswith(NODE_ANNOTATION_PREFIXES)}
    return {**node["metadata"], **_BOOKKEEPING, "annotations": annotations}


def _brief_node(node: Node) -> object:
    versions = node.container_runtime_version, node.kubelet_version
    return _node_metadata(node), node.is_cordoned, node.condition("Ready").status, versions


def _full_node(node: Node) -> object:
    conditions = {
        entry["type"]: entry | {"lastHeartbeatTime": None} for entry in dig(node, "status", "conditions") or ()
    }
    status = [dig(node, "status", part) for part in ("capacity", "allocatable", "addresses", "nodeInfo")]
    return _node_metadata(node), node.get("spec"), status, conditions
