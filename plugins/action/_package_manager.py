"""Run Ansible's module for a package manager. Its own failure would print all of that program's output in one line."""

from __future__ import annotations

from contextlib import AbstractContextManager

from ..module_utils._common.data import Json
from ..module_utils._host.base import last_lines
from ..plugin_utils._host_action import PlainHostAction
from ..plugin_utils._host_log import HostLog


class ActionModule(PlainHostAction):
    _supports_check_mode = False

    def counted(self, log: HostLog) -> AbstractContextManager[None]:
        is_removal = self._task.args["options"].get("state") == "absent"
        return log.counting_packages("removed the old packages" if is_removal else "installed the packages")

    def execute(self, arguments: Json, task_vars: Json) -> Json:
        # The output can quote a repository's URL with its password, and -vvv would show what the connection receives.
        self._play_context.no_log = True
        result = self._execute_module(arguments["module"], arguments["options"], task_vars=task_vars)
        if not result.get("failed") or result.get("rc") in arguments.get("success_codes", ()):
            return {"changed": bool(result.get("changed"))}
        return {"failed": True, "msg": package_error(result)}


def package_error(result: Json) -> str:
    """apt and zypper explain a failure at the end of their output, and dnf in its message."""
    output = f"{result.get('stdout') or ''}\n{result.get('stderr') or ''}".strip().splitlines()
    lines = output or [*str(result.get("msg")).splitlines(), *map(str, result.get("failures", ()))]
    return f"The package manager has failed:{last_lines(lines, 12)}"
