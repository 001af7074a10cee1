"""Run the wait_for_gpus module on the host, with the controller's NVML binding."""

from __future__ import annotations

from ..plugin_utils._host_action import HostAction


class ActionModule(HostAction):
    pass
