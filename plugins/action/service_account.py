"""Run the service_account module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import SERVICE_ACCOUNT_ARGS
from ..modules.service_account import load_task
from ..plugin_utils._cluster_action import ClusterAction


class ActionModule(ClusterAction):
    options = SERVICE_ACCOUNT_ARGS
    load_task = staticmethod(load_task)
