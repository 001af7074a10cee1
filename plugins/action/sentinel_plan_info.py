"""Run the sentinel_plan_info module on the host, with the controller's NVML binding."""

from __future__ import annotations

from ..plugin_utils._plan_action import RolePlanAction


class ActionModule(RolePlanAction):
    pass
