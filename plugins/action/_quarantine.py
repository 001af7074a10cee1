"""Quarantine or release the quarantine playbook's nodes in Kubernetes."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import QUARANTINE_ARGS
from ..module_utils._engine.task import Task
from ..plugin_utils._cluster_action import ClusterAction


def _load_task() -> Task:
    from ..module_utils._rollout.tasks.quarantine import run_quarantine

    return run_quarantine


class ActionModule(ClusterAction):
    options = QUARANTINE_ARGS
    load_task = staticmethod(_load_task)
    runs_once_on_controller = True
    _requires_connection = False
