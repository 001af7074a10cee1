"""Run the gpu_cluster module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import GPU_CLUSTER_ARGS
from ..modules.gpu_cluster import load_task
from ..plugin_utils._resource_action import ResourceAction


class ActionModule(ResourceAction):
    options = GPU_CLUSTER_ARGS
    load_task = staticmethod(load_task)
