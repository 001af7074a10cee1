"""Run the gpu_node module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import GPU_NODE_ARGS
from ..modules.gpu_node import load_task
from ..plugin_utils._cluster_action import ClusterAction


class ActionModule(ClusterAction):
    options = GPU_NODE_ARGS
    load_task = staticmethod(load_task)
