"""Refuses the extra variables that a playbook would ignore. It contacts no host."""

from __future__ import annotations

from ansible.plugins.action import ActionBase
from ansible.utils.vars import load_extra_vars

from ..module_utils._common.data import Json
from ..plugin_utils._extra_vars import refusal_of


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        playbook, has_hosts = self._task.args["playbook"], self._task.args.get("has_hosts", True)
        refusal = refusal_of(load_extra_vars(self._loader), playbook, has_hosts=has_hosts)
        return {"changed": False, "failed": True, "msg": refusal} if refusal else {"changed": False}
