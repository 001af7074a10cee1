"""Runs mig on the host, with the controller's binding to NVML and its table of layouts."""

from __future__ import annotations

from difflib import get_close_matches

from ..module_utils._data import Json
from ..module_utils._errors import FleetError
from ..module_utils._operands.mig_profiles import named_layouts
from ..plugin_utils._nvml_action import NvmlAction


class ActionModule(NvmlAction):
    def arguments(self, given: Json) -> Json:
        name, layouts = given.get("config"), named_layouts()
        if not isinstance(name, str):
            return given
        if name not in layouts:
            close = ", ".join(get_close_matches(name, layouts, 3, 0.4) or ["all-disabled", "all-balanced"])
            raise FleetError(f"config: there is no layout {name}. Did you mean one of {close}? Nothing was changed.")
        return {**given, "config": layouts[name]}
