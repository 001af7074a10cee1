"""Which taints keep a DaemonSet's pod off a node."""

from __future__ import annotations

from collections.abc import Sequence

from .._common.data import Json, dig
from .objects import Manifest

# The DaemonSet controller adds tolerations for these to every pod.
_ALWAYS_TOLERATED = {
    f"node.kubernetes.io/{name}": effect
    for effect, names in (
        ("NoExecute", "not-ready unreachable"),
        ("NoSchedule", "disk-pressure memory-pressure pid-pressure unschedulable"),
    )
    for name in names.split()
}


def untolerated(node: Manifest | None, tolerations: Sequence[Json]) -> list[Json]:
    return [
        taint
        for taint in dig(node, "spec", "taints") or []
        if taint["effect"] not in ("PreferNoSchedule", _ALWAYS_TOLERATED.get(taint["key"]))
        and not any(_tolerates(toleration, taint) for toleration in tolerations)
    ]


def tolerates_cordon(pod: Manifest) -> bool:
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    return any(_tolerates(toleration, cordon) for toleration in pod["spec"].get("tolerations", []))


def describe_taint(taint: Json) -> str:
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"


def _tolerates(toleration: Json, taint: Json) -> bool:
    in_reach = all(toleration.get(part) in (None, taint[part]) for part in ("key", "effect"))
    return in_reach and (toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value"))
