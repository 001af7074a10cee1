"""Run a module on a host with the controller's NVML binding, so that hosts need nothing from pip."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from ansible.errors import AnsibleError

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._common.secrets import redact
from ._host_log import HostLog, is_in_our_role
from ._output import quietly
from ._payload import nvml_binding_path
from ._transfer import send_file
from ._vault_action import VaultAwareAction


class HostAction(VaultAwareAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        # In a user's own task, the result stays as the module has returned it.
        if not is_in_our_role(variables):
            return self._run_module(variables)
        log = HostLog(self._task, variables, self._templar)
        try:
            with self.counted(log):
                result = self._run_module(variables)
        except AnsibleError as error:
            if not log.has_summary:
                raise
            return log.fail_to_run(error)
        return log.fail(str(result.get("msg"))) if result.get("failed") else quietly(result)

    def counted(self, log: HostLog) -> AbstractContextManager[None]:
        """An action that takes long returns a context in which the hosts are counted."""
        return nullcontext()

    def execute(self, arguments: Json, task_vars: Json) -> Json:
        return dict(self._execute_module(module_args=arguments, task_vars=task_vars))

    def _run_module(self, task_vars: Json) -> Json:
        secrets = self.secrets(task_vars)
        self.sends_secrets = bool(secrets)
        try:
            result = self.execute(self.module_arguments(dict(self._task.args)), task_vars)
        except FleetError as error:
            result = {"failed": True, "msg": str(error)}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        # Only printed fields are redacted. The roles act on the others, such as the driver's version.
        printed_fields = result.keys() & {"msg", "summary", "diff", "invocation"}
        return result | {field: redact(result[field], secrets) for field in printed_fields}

    def secrets(self, task_vars: Json) -> set[str]:
        """Return the parts of the task's arguments that must reach no output and no log."""
        return self.vaulted_values(task_vars)

    def module_arguments(self, task_args: Json) -> Json:
        """Return the module's arguments, after copying the files that they name to the host."""
        binding = task_args.get("nvml_binding") or send_file(self, str(nvml_binding_path()), "pynvml.py")
        return {**task_args, "nvml_binding": binding}


class PlainHostAction(HostAction):
    """This action's module does not use NVML."""

    def module_arguments(self, task_args: Json) -> Json:
        return task_args
