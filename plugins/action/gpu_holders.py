"""Run the gpu_holders module on the host, with the controller's NVML binding where it has to tell jobs apart."""

from __future__ import annotations

from ..module_utils._common.data import Json
from ..plugin_utils._host_action import HostAction


class ActionModule(HostAction):
    def module_arguments(self, task_args: Json) -> Json:
        return super().module_arguments(task_args) if task_args.get("affected_by") == "restart" else task_args
