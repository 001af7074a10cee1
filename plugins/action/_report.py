"""Print plain lines, and then publish a run's outcome or end it with a failure. This action contacts no host."""

from __future__ import annotations

from ansible.plugins.action import ActionBase

from ..module_utils._common.data import Json
from ..plugin_utils._output import Output, quietly


class ActionModule(ActionBase):
    _requires_connection = False
    _VALID_ARGS = frozenset(("lines", "failure", "stats", "aggregate"))

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        arguments, output = self._task.args, Output(self._task, task_vars or {})
        output.print(arguments.get("lines") or ())
        if failure := arguments.get("failure"):
            return output.fail(failure)
        result: Json = {"changed": False}
        if stats := arguments.get("stats"):
            result["ansible_stats"] = {"data": stats, "per_host": False, "aggregate": bool(arguments.get("aggregate"))}
        return quietly(result)
