"""Combine the results of a playbook's cluster tasks into one, and into the outcome that it publishes for AWX."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..module_utils._common.data import Json
from ..module_utils._common.text import printable_line, truncate_lines, truncate_list
from ..module_utils._engine.failure import with_changes
from ..module_utils._engine.task import NOTHING_TO_CHANGE

_NO_TASK_RAN: Json = {"failed": True, "msg": "The playbook failed before it contacted the cluster. See its output."}
_PUBLISHED = ("plan", "changed", "failed", "ready", "reasons", "conditions", "blockers", "impact", "summary")
# Ansible adds these to the result of a task that has failed_when.
_NOT_KEPT = ("failed_when_result", "failed_when_suppressed_exception", "exception", "msg")


def merged_result(results: Iterable[Json], is_preview: bool) -> Json:
    """Return one result for tasks that ran in this order. The one that failed gives the state, or else the last."""
    executed = [result for result in results if not result.get("skipped")] or [_NO_TASK_RAN]
    last = next(filter(has_failed, executed), executed[-1])
    earlier = [result for result in executed if result is not last]
    impacts = [result["impact"] for result in executed if "impact" in result]
    plans = [result["plan"] for result in executed if "plan" in result]
    summary = [*(line for result in earlier for line in _lasting_lines(result)), *last.get("summary", [])]
    changed = any(result.get("changed") for result in executed)
    merged = {
        **{key: value for key, value in executed[0].items() if key not in _NOT_KEPT},
        **({"plan": plans[0]} if plans else {}),
        "changed": changed,
        "failed": has_failed(last),
        "ready": bool(last.get("ready")),
        "reasons": _reasons(last),
        "conditions": list(last.get("conditions", [])),
        "changes": [change for result in executed for change in result.get("changes", [])],
        "blockers": _unique_items(executed, "blockers"),
        "impact": {
            "restarts": {name: count for impact in impacts for name, count in impact["restarts"].items()},
            "upgrades": _unique_items(impacts, "upgrades"),
            "evictions": _unique_items(impacts, "evictions"),
        },
        "summary": [line for line in dict.fromkeys(summary) if line != NOTHING_TO_CHANGE or not changed],
    }
    if failures := dict.fromkeys(result["msg"] for result in executed if result.get("msg")):
        writers = [result for result in executed if result.get("changed") and not (is_preview or has_failed(result))]
        changes = [line for result in writers for line in _lasting_lines(result)]
        merged["msg"] = with_changes("\n".join(failures), changes)
    return merged


def outcome(results: Iterable[Json], is_preview: bool, revision: str) -> Json:
    merged = merged_result(results, is_preview)
    return {"preview": bool(is_preview), "revision": revision} | {
        key: merged[key] for key in _PUBLISHED if key in merged
    }


def refused_preview(preview: Json) -> Json:
    """Return the failure of a preview with nodes on which the real run would start no upgrade."""
    names_by_cause = defaultdict(list)
    for name, cause in preview["refusals"].items():
        names_by_cause[cause].append(name)
    lines = truncate_lines([f"{truncate_list(names)}: {cause}" for cause, names in names_by_cause.items()])
    message = "\n".join([*map(printable_line, lines), "The real run would be refused."])
    return {"failed": True, "msg": message, "reasons": lines, "conditions": preview["conditions"]}


def has_failed(result: Json) -> bool:
    """A task whose failure is reported later has only its message to show for it."""
    return bool(result.get("failed") or result.get("msg"))


def _reasons(result: Json) -> list[str]:
    """Return the result's reasons. A task that fails early has only an error message, which then stands in."""
    if "reasons" in result:
        return list(result["reasons"])
    return [result["msg"]] if result.get("msg") else []


def _lasting_lines(result: Json) -> list[str]:
    """Return the summary without what later tasks have taken up: the waits, and the upgrade that was due."""
    taken_up = {*result.get("reasons", []), *result.get("pending_upgrade", []), NOTHING_TO_CHANGE}
    return [line for line in result.get("summary", []) if line not in taken_up]


def _unique_items(results: Sequence[Json], key: str) -> list[Any]:
    return list(dict.fromkeys(item for result in results for item in result.get(key, [])))
