"""Run the container_toolkit_plan_info module on the host, with the controller's NVML binding and TOML library."""

from __future__ import annotations

from ..module_utils._common.data import Json
from ..plugin_utils._plan_action import RolePlanAction, send_tomlkit


class ActionModule(RolePlanAction):
    def module_arguments(self, task_args: Json) -> Json:
        return super().module_arguments({**task_args, "tomlkit": task_args.get("tomlkit") or send_tomlkit(self)})
