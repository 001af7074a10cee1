"""Run the operator role's module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import OPERATOR_ARGS
from ..modules._operator import load_task
from ..plugin_utils._cluster_action import ClusterAction


class ActionModule(ClusterAction):
    options = OPERATOR_ARGS
    load_task = staticmethod(load_task)
