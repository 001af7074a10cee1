"""Runs mig on the host, with the controller's binding to NVML and its table of layouts."""

from __future__ import annotations

from ..module_utils._common.data import Json
from ..plugin_utils._host_action import HostAction
from ..plugin_utils._mig_layouts import spelled_out


class ActionModule(HostAction):
    def arguments(self, given: Json) -> Json:
        if "config" in given:
            given["config"] = spelled_out(given["config"], "config")
        return super().arguments(given)
