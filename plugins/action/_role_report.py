"""Return a host role's result, and print it or keep it for the run's summary. This action contacts no host."""

from __future__ import annotations

from ansible.plugins.action import ActionBase

from ..module_utils._common.data import Json
from ..plugin_utils._host_log import HostLog
from ..plugin_utils._output import quietly
from ..plugin_utils._role_plan import role_result


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        options = self._task.args
        result = role_result(**options)
        log = HostLog(self._task, task_vars or {}, self._templar)
        log.report(options["plan"], result, is_done=options.get("is_done", True))
        return quietly(result)
