"""Fail a host, or note why it has failed. This action contacts no host."""

from __future__ import annotations

from ansible.plugins.action import ActionBase

from ..module_utils._common.data import Json
from ..plugin_utils._host_log import HostLog


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        options, log = self._task.args, HostLog(self._task, task_vars or {}, self._templar)
        if "verdict" in options:
            return {"changed": False} | ({"failed": True, "msg": options["verdict"]} if options["verdict"] else {})
        if "refused_plan" in options:
            return log.refuse(options["refused_plan"])
        if "connection_error" in options:
            return log.fail(log.unreachable_cause(options["connection_error"], options["msg"]))
        if "msg" in options:
            return log.fail(options["msg"])
        if options.get("fails", True):
            return log.fail_again()
        log.note_rescued()
        return {"changed": False}
