"""Sends what a module needs of the controller along with it, so that hosts need nothing from pip."""

from __future__ import annotations

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._common.secrets import redact
from ._payload import binding
from ._transfer import send_file
from ._vault_action import VaultAwareAction


class HostAction(VaultAwareAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        vaulted = self.vaulted_values(task_vars or {})
        self.sends_secrets = bool(vaulted)
        try:
            arguments = self.arguments(dict(self._task.args))
            result = dict(self._execute_module(module_args=arguments, task_vars=task_vars))
        except FleetError as error:
            result = {"failed": True, "msg": str(error)}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        # The other parts are data that the roles act on, such as the driver's version.
        printed = result.keys() & {"msg", "summary", "diff", "invocation"}
        return result | {part: redact(result[part], vaulted) for part in printed}

    def arguments(self, given: Json) -> Json:
        return {**given, "nvml_binding": given.get("nvml_binding") or send_file(self, str(binding()), "pynvml.py")}
