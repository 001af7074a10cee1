"""Combine the results of a playbook's cluster tasks into the outcome that it publishes for AWX."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..module_utils._common.data import Json

_NO_TASK_RAN: Json = {"failed": True, "msg": "The playbook failed before it contacted the cluster. See its output."}


def outcome(results: Iterable[Json], is_preview: bool, revision: str) -> Json:
    """Return the outcome. The last task that ran gives the state. If no task ran, the playbook has failed."""
    executed = [result for result in results if not result.get("skipped")]
    last: Json = executed[-1] if executed else _NO_TASK_RAN
    impacts = [result["impact"] for result in executed if "impact" in result]
    plans = [result["plan"] for result in executed if "plan" in result]
    return {
        **({"plan": plans[0]} if plans else {}),
        "preview": bool(is_preview),
        "revision": revision,
        "changed": any(result.get("changed") for result in executed),
        "failed": bool(last.get("failed")),
        "ready": bool(last.get("ready")),
        "reasons": _reasons(last),
        "conditions": list(last.get("conditions", [])),
        "blockers": _unique_items(executed, "blockers"),
        "impact": {
            "restarts": {name: count for impact in impacts for name, count in impact["restarts"].items()},
            "upgrades": _unique_items(impacts, "upgrades"),
            "evictions": _unique_items(impacts, "evictions"),
        },
        "summary": _summary_of_changes(executed, is_preview) or list(last.get("summary", [])),
    }


def _reasons(result: Json) -> list[str]:
    """Return the result's reasons. A task that fails early has only an error message, which then stands in."""
    if "reasons" in result:
        return list(result["reasons"])
    return [result["msg"]] if result.get("msg") else []


def _summary_of_changes(results: Sequence[Json], is_preview: bool) -> list[str]:
    """Return the summaries of the tasks that changed something, without the reasons that later tasks waited for."""
    summary = _unique_items([result for result in results if result.get("changed")], "summary")
    if is_preview:
        return summary
    earlier_reasons = set(_unique_items(results[:-1], "reasons"))
    return [line for line in summary if line not in earlier_reasons]


def _unique_items(results: Sequence[Json], key: str) -> list[str]:
    return list(dict.fromkeys(item for result in results for item in result.get(key, [])))
