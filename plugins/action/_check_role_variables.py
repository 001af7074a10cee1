"""Refuse an invalid variable of a host role. This action contacts no host."""

from __future__ import annotations

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._common.secrets import redact
from ..module_utils._host.base import HostError
from ..plugin_utils._host_log import HostLog
from ..plugin_utils._role_variables import collect, parse
from ..plugin_utils._vault_action import VaultAwareAction


class ActionModule(VaultAwareAction):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        values: Json = {}
        try:
            for prefix in self._task.args["prefixes"]:
                values = collect(prefix, lambda name: self._templar.template(variables.get(name)))
                parse(prefix, values)
        except (HostError, FleetError) as error:
            message = redact(str(error), self.vaulted_values(variables, values))
            return HostLog(self._task, variables, self._templar).fail(message)
        return {"changed": False}
