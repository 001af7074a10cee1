"""Run the mig module on the host, with the controller's NVML binding and its table of layouts."""

from __future__ import annotations

from ..module_utils._common.data import Json
from ..plugin_utils._host_action import HostAction
from ..plugin_utils._mig_layouts import expand_layout


class ActionModule(HostAction):
    def module_arguments(self, task_args: Json) -> Json:
        if "config" in task_args:
            task_args["config"] = expand_layout(task_args["config"], "config")
        return super().module_arguments(task_args)
