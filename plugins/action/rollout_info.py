"""Run the rollout_info module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import ROLLOUT_INFO_ARGS
from ..modules.rollout_info import load_task
from ..plugin_utils._cluster_action import ClusterAction


class ActionModule(ClusterAction):
    options = ROLLOUT_INFO_ARGS
    load_task = staticmethod(load_task)
