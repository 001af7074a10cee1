"""Run the operands role's module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import OPERANDS_ARGS
from ..module_utils._common.data import Json
from ..modules._operands import load_task
from ..plugin_utils._resource_action import ResourceAction


class ActionModule(ResourceAction):
    options = OPERANDS_ARGS
    load_task = staticmethod(load_task)

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        result = super().run(tmp, task_vars)
        # The summary comes at the end, and the user should know before an upgrade what it will do.
        if not (self._task.check_mode or self._task.args.get("stored_specs") is not None or "msg" in result):
            self.output.print(line[0].upper() + line[1:] for line in result.get("pending_upgrade", ()))
        return result


# A playbook's later tasks share most of this code.
ActionModule.import_task()
