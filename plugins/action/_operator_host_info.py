"""Run the _operator_host_info module on the host, and keep the unit's environment out of all logs."""

from __future__ import annotations

from ..module_utils._common.data import Json
from ..plugin_utils._host_action import HostAction


class ActionModule(HostAction):
    def secrets(self, task_vars: Json) -> set[str]:
        return super().secrets(task_vars) | set(self._task.args["environment"].values()) - {""}

    def module_arguments(self, task_args: Json) -> Json:
        return task_args
