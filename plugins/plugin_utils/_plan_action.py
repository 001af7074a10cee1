"""Run a role's preflight on the host, keep its secrets, and detect whether that host is the controller."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ansible.plugins.action import ActionBase

from ..module_utils._common.data import Json
from ..module_utils._host.base import read_text
from ..module_utils._host.roles.settings import passwords_in
from ._host_action import HostAction
from ._payload import tomlkit_archive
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


def send_tomlkit(action: ActionBase) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(tomlkit_archive())
        file.flush()
        return send_file(action, file.name, "tomlkit.zip")
