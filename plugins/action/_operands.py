"""Runs the operands role's module on the controller.

Each further task would cost a run with nothing to do a process. So for the cluster playbook, which sets the two private
variables, this one also refuses what that would not keep, and publishes its own result as set_stats does.
"""

from __future__ import annotations

from ansible.utils.vars import load_extra_vars

from ..module_utils._ansible.argument_specs import OPERANDS
from ..module_utils._common.data import Json
from ..modules._operands import load_task
from ..plugin_utils._extra_vars import refusal_of
from ..plugin_utils._outcome import outcome
from ..plugin_utils._resource_action import ResourceAction

_UNSET: tuple[object, ...] = ("", None, False, "false", [])


class ActionModule(ResourceAction):
    options = OPERANDS
    load_task = staticmethod(load_task)

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        variables = task_vars or {}
        is_playbook = "__operands_published_as" in variables
        if refusal := is_playbook and refusal_of(load_extra_vars(self._loader), "cluster"):
            return {"failed": True, "changed": False, "msg": refusal}
        names = (name for name in variables.get("__operands_unkept", ()) if name in variables)
        if limits := [name for name in names if self._templar.template(variables[name]) not in _UNSET]:
            finding = f"{', '.join(limits)} would be ignored here, and every node upgraded. Nothing was changed."
            return {"failed": True, "changed": False, "msg": f"{finding} Run gpufleet.nvidia.upgrade instead."}
        result = super().run(tmp, task_vars)
        if name := variables.get("__operands_published_as"):
            published = outcome([result], bool(self._task.check_mode), str(variables.get("awx_project_revision", "")))
            result["ansible_stats"] = {"data": {str(name): published}, "per_host": False, "aggregate": False}
        return result
