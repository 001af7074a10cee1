"""What a playbook publishes for AWX, from the results of its tasks on the cluster."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..module_utils._common.data import Json


def outcome(results: Iterable[Json], is_preview: bool, revision: str) -> Json:
    """The last task that ran says how things stand. If none did, the playbook has failed before them."""
    ran = [result for result in results if not result.get("skipped")]
    last: Json = ran[-1] if ran else {"failed": True}
    impacts = [result["impact"] for result in ran if "impact" in result]
    waited_for = set() if is_preview else set(_joined(ran[:-1], "reasons"))
    done = [line for line in _joined([one for one in ran if one.get("changed")], "summary") if line not in waited_for]
    return {
        "preview": bool(is_preview),
        "revision": revision,
        "changed": any(result.get("changed") for result in ran),
        "failed": bool(last.get("failed")),
        "ready": bool(last.get("ready")),
        "reasons": list(last.get("reasons", filter(None, [last.get("msg")]))),
        "blockers": _joined(ran, "blockers"),
        "impact": {
            "restarts": {name: count for impact in impacts for name, count in impact["restarts"].items()},
            "upgrades": _joined(impacts, "upgrades"),
            "evictions": _joined(impacts, "evictions"),
        },
        "summary": done or list(last.get("summary", [])),
    }


def _joined(results: Sequence[Json], key: str) -> list[str]:
    return list(dict.fromkeys(line for result in results for line in result.get(key, [])))
