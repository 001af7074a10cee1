"""Runs the operands role's own module on the controller."""

from __future__ import annotations

from ..module_utils._options import RESOURCE
from ..modules._operands import load_task
from ..plugin_utils._resource_action import ResourceAction


class ActionModule(ResourceAction):
    options = RESOURCE
    load_task = staticmethod(load_task)
