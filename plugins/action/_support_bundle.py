"""Run the _support_bundle module on the controller."""

from __future__ import annotations

from ..module_utils._ansible.argument_specs import SUPPORT_BUNDLE_ARGS
from ..modules._support_bundle import load_task
from ..plugin_utils._cluster_action import ClusterAction


class ActionModule(ClusterAction):
    options = SUPPORT_BUNDLE_ARGS
    load_task = staticmethod(load_task)
