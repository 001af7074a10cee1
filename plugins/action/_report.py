"""Print plain lines, and then publish a run's outcome or end it with a failure. This action contacts no host."""

from __future__ import annotations

from ansible.plugins.action import ActionBase

from ..module_utils._common.data import Json
from ..plugin_utils._output import Output, quietly


class ActionModule(ActionBase):
    _requires_connection = False
    _VALID_ARGS = frozenset(("result", "lines", "failure", "stats", "aggregate"))

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        arguments, output = self._task.args, Output(self._task, task_vars or {})
        reported = arguments.get("result") or {}
        output.print([*_summary(reported, self._task.check_mode), *(arguments.get("lines") or ())])
        if failure := reported.get("msg") or arguments.get("failure"):
            return output.fail(failure)
        result: Json = {"changed": False}
        if stats := arguments.get("stats"):
            result["ansible_stats"] = {"data": stats, "per_host": False, "aggregate": bool(arguments.get("aggregate"))}
        return quietly(result)


def _summary(result: Json, check_mode: bool) -> list[str]:
    """A failure lists the changes and the reasons itself. Only a preview that fails has more to tell."""
    if not result.get("msg"):
        is_preview = check_mode and result.get("changed")
        return [*result.get("summary", []), *(["This was a preview. Nothing was changed."] if is_preview else [])]
    told = result.get("reasons", [])
    return [line for line in result.get("summary", []) if check_mode and not any(text in line for text in told)]
