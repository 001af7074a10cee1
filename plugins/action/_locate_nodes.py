"""Find the scheduler of each node, and its quarantine. This action runs on the controller, and contacts no host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..module_utils._ansible.argument_specs import LOCATE_NODES_ARGS
from ..module_utils._common.context import TaskContext
from ..module_utils._common.data import Json
from ..module_utils._engine.task import Task, TaskResult
from ..plugin_utils import _rollout_run as this_run
from ..plugin_utils._cluster_action import ClusterAction


def _load_task() -> Task:
    from ..module_utils._rollout.tasks.locate_nodes import run_locate_nodes

    def locate(params: Mapping[str, Any], context: TaskContext) -> TaskResult:
        result = run_locate_nodes(params, context)
        this_run.save("quarantine", "", result.notes or {})
        return replace(result, notes=None)

    return locate


class ActionModule(ClusterAction):
    options = LOCATE_NODES_ARGS
    load_task = staticmethod(_load_task)
    runs_once_on_controller = True
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        self._inventory = [str(name) for name in (task_vars or {})["groups"]["all"]]
        return super().run(tmp, task_vars)

    def local_params(self, params: Json) -> Json:
        locations = (this_run.load("location", name) for name in self._inventory)
        return params | {"locations": list(filter(None, locations)), "inventory": self._inventory}
