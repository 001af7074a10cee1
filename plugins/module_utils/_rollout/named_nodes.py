"""This module refuses an option that names a node which the cluster lacks."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches

from .._common.text import truncate_list
from .._engine.conditions import Reason, RefusedError
from .gpu_rollout.request import RolloutRequest
from .node_state import NodeUpgradeState


def require_nodes(option: str, names: Sequence[str], gpu_nodes: Sequence[NodeUpgradeState]) -> None:
    known = {node.name for node in gpu_nodes}
    if unknown := [name for name in names if name not in known]:
        hint = "".join(f" Did you mean {name}?" for name in get_close_matches(unknown[0], known, 1))
        raise RefusedError.because(Reason.NOT_FOUND, option, f"there is no GPU node {truncate_list(unknown)}.{hint}")


def require_requested_nodes(request: RolloutRequest, gpu_nodes: Sequence[NodeUpgradeState]) -> None:
    require_nodes("canary", request.canary or (), gpu_nodes)
    require_nodes("order", request.order or (), gpu_nodes)
