"""Refuse the variables that make no sense for an upgrade of a host's driver. This action contacts no host."""

from __future__ import annotations

from ansible.plugins.action import ActionBase

from ..module_utils._common.data import Json
from ..plugin_utils._host_log import HostLog
from ..plugin_utils._maintenance import STOPPING_STATES
from ..plugin_utils._output import quietly

_ABSENT = "driver_state=absent does not apply to an upgrade. Remove drivers with gpufleet.nvidia.hosts."
_TWO_PLANS = "A plan is either for drivers on hosts or for a spec. Preview and approve them in separate runs."


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        options, variables = self._task.args, task_vars or {}
        log = HostLog(self._task, variables, self._templar)
        if options["driver_state"] == "absent":
            return log.fail(f"{_ABSENT} Nothing was changed.")
        if options["has_spec"] and options["has_plan"]:
            return log.fail(f"{_TWO_PLANS} Nothing was changed.")
        work = {"only_sets_state": options["state"] in STOPPING_STATES}
        named_hosts = [name for name in options["named_hosts"] if name in variables["ansible_play_hosts_all"]]
        return quietly({"changed": False, "work": work, "named_hosts": named_hosts})
