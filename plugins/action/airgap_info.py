"""Run the airgap_info module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import AIRGAP_INFO_ARGS
from ..modules.airgap_info import load_task
from ..plugin_utils._resource_action import ResourceAction


class ActionModule(ResourceAction):
    options = AIRGAP_INFO_ARGS
    load_task = staticmethod(load_task)
