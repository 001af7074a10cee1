"""Run the driver_lock module on the host, and tell its failure as the roles do."""

from __future__ import annotations

from ..plugin_utils._host_action import PlainHostAction


class ActionModule(PlainHostAction):
    pass
