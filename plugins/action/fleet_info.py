"""Run the fleet_info module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import FLEET_INFO_ARGS
from ..modules.fleet_info import load_task
from ..plugin_utils._cluster_action import ClusterAction


class ActionModule(ClusterAction):
    options = FLEET_INFO_ARGS
    load_task = staticmethod(load_task)
