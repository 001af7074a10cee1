"""Run the driver_upgrade module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import DRIVER_UPGRADE_ARGS
from ..modules.driver_upgrade import load_task
from ..plugin_utils._cluster_action import ClusterAction


class ActionModule(ClusterAction):
    options = DRIVER_UPGRADE_ARGS
    load_task = staticmethod(load_task)
