"""Sends what a module needs of the controller along with it, so that hosts need nothing from pip."""

from __future__ import annotations

from ansible.plugins.action import ActionBase

from ..module_utils._data import Json
from ..module_utils._errors import FleetError
from ._payload import binding
from ._transfer import send_file


class HostAction(ActionBase):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        try:
            arguments = self.arguments(dict(self._task.args))
            return dict(self._execute_module(module_args=arguments, task_vars=task_vars))
        except FleetError as error:
            return {"failed": True, "msg": str(error)}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    def arguments(self, given: Json) -> Json:
        return {**given, "nvml_binding": given.get("nvml_binding") or send_file(self, str(binding()), "pynvml.py")}
