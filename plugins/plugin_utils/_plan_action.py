"""Run a role's preflight on the host, keep its secrets, and detect whether that host is the controller."""

from __future__ import annotations

import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._common.data import Json
from ..module_utils._host.base import read_text
from ..module_utils._host.roles.settings import passwords_in
from ._host_action import HostAction
from ._host_log import HostLog, is_in_our_role
from ._payload import tomlkit_archive
from ._role_plan import APPLY, with_tasks
from ._transfer import send_file


class PlanAction(HostAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        result = super().run(tmp, task_vars)
        if "boot_id" in result:
            # The boot ID also identifies the controller over ssh, and from a container that runs on it.
            result["is_controller"] = result.pop("boot_id") == read_text(Path("/proc/sys/kernel/random/boot_id"))
        return result

    def secrets(self, task_vars: Json) -> set[str]:
        return super().secrets(task_vars) | passwords_in(self._task.args)


class RolePlanAction(PlanAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        self._variables = variables = task_vars or {}
        result = super().run(tmp, task_vars)
        if "steps" not in result or not is_in_our_role(variables):
            return result
        plan = with_tasks(result, shows_diff=bool(self._task.diff), is_verbose=Display().verbosity > 0)
        log = HostLog(self._task, variables, self._templar)
        if log.is_in_round:
            # The run's preflight has warned already, and a rollback leaves no choice.
            plan.pop("warnings", None)
        if plan["tasks_file"] == APPLY and plan.get("packages"):
            log.expect(f"{plan['package_manager']} packages")
        return plan

    def counted(self, log: HostLog) -> AbstractContextManager[None]:
        return log.counting("checked", len(self._variables["ansible_play_batch"]))


def send_tomlkit(action: ActionBase) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(tomlkit_archive())
        file.flush()
        return send_file(action, file.name, "tomlkit.zip")
