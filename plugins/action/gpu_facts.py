"""Runs gpu_facts on the host, with the controller's binding to NVML."""

from __future__ import annotations

from ..plugin_utils._host_action import HostAction


class ActionModule(HostAction):
    pass
