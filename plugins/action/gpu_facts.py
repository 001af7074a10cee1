"""Run the gpu_facts module on the host, with the controller's NVML binding."""

from __future__ import annotations

from ansible.errors import AnsibleConnectionFailure

from ..module_utils._common.data import Json
from ..plugin_utils._host_action import HostAction
from ..plugin_utils._host_log import HostLog
from ..plugin_utils._output import quietly


class ActionModule(HostAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        variables = task_vars or {}
        if "__doctor_reports_unreachable" not in variables:
            return super().run(tmp, task_vars)
        try:
            return quietly(super().run(tmp, task_vars))
        except AnsibleConnectionFailure as error:
            # The doctor's report names such hosts together, where Ansible would print an error for each.
            HostLog(self._task, variables, self._templar).tell_unreachable(str(error))
            return {"changed": False}
