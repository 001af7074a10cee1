"""Run the nvidia_driver module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import RESOURCE_ARGS
from ..modules.nvidia_driver import load_task
from ..plugin_utils._resource_action import ResourceAction


class ActionModule(ResourceAction):
    options = RESOURCE_ARGS
    load_task = staticmethod(load_task)
