"""Ask the rollout for the orders of the next round. This action runs on the controller, and contacts no host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..module_utils._ansible.argument_specs import HOST_ROLLOUT_ARGS
from ..module_utils._common.context import TaskContext
from ..module_utils._common.data import Json
from ..module_utils._engine.task import Task, TaskResult
from ..plugin_utils import _rollout_run as this_run
from ..plugin_utils._cluster_action import ClusterAction
from ..plugin_utils._host_batches import Batch


def _load_task() -> Task:
    from ..module_utils._rollout.tasks.host_rollout import run_host_rollout

    def run_round(params: Mapping[str, Any], context: TaskContext) -> TaskResult:
        result = run_host_rollout(params, context, is_run_alive=this_run.is_run_alive)
        # These are saved before the result is redacted, which would replace an option that came from a vault.
        this_run.save("memory", "", result.memory or {})
        for name, order in result.orders.items():
            this_run.save("order", name, order)
        return replace(
            result, memory=None, orders={name: {"is_work": "step" in order} for name, order in result.orders.items()}
        )

    return run_round


class ActionModule(ClusterAction):
    options = HOST_ROLLOUT_ARGS
    load_task = staticmethod(_load_task)
    runs_once_on_controller = True
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        self._task_vars = task_vars or {}
        result = super().run(tmp, task_vars)
        earlier = Batch(**this_run.load("batch"))
        if result.get("is_finished", True):
            this_run.forget_run()
            return result if result.get("failed") else result | {"keeps_batch": False, "batches": 0}
        orders = {name: "work" if order["is_work"] else "report" for name, order in result["orders"].items()}
        in_play = [str(name) for name in self._task_vars["ansible_play_hosts"]]
        batch = earlier.for_orders(orders.keys() & set(in_play), in_play)
        this_run.save("batch", "", batch._asdict())
        keeps_batch = batch.number == earlier.number
        return result | {
            "orders": orders,
            "batch": list(batch.hosts),
            "batches": batch.number,
            "keeps_batch": keeps_batch,
        }

    def local_params(self, params: Json) -> Json:
        in_play = set(self._task_vars["ansible_play_hosts"])
        reports = (this_run.load("host", name) for name in self._task_vars["ansible_play_hosts_all"])
        hosts = [report | {"is_dropped": report["name"] not in in_play} for report in reports if report]
        return params | {"hosts": hosts, "memory": this_run.load("memory"), "run_id": this_run.run_id()}


# A run has many rounds.
ActionModule.import_task()
