"""Run the gpu_node module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import GPU_NODE_ARGS
from ..module_utils._common.data import Json
from ..modules.gpu_node import load_task
from ..plugin_utils._cluster_action import ClusterAction


class ActionModule(ClusterAction):
    options = GPU_NODE_ARGS
    load_task = staticmethod(load_task)

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        # In AWX, the API server knows only the credential that all of its users share.
        if awx_user := (task_vars or {}).get("awx_user_name"):
            self._task.args = {"user": awx_user, **self._task.args}
        return super().run(tmp, task_vars)
