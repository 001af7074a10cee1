"""Run the compute_domain module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import COMPUTE_DOMAIN_ARGS
from ..modules.compute_domain import load_task
from ..plugin_utils._cluster_action import ClusterAction


class ActionModule(ClusterAction):
    options = COMPUTE_DOMAIN_ARGS
    load_task = staticmethod(load_task)
