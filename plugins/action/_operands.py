"""Run the operands role's module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import OPERANDS_ARGS
from ..modules._operands import load_task
from ..plugin_utils._resource_action import ResourceAction


class ActionModule(ResourceAction):
    options = OPERANDS_ARGS
    load_task = staticmethod(load_task)


# A playbook's later tasks share most of this code.
ActionModule.import_task()
