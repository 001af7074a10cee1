"""Run the package_download module on the host, and count the hosts that have their packages."""

from __future__ import annotations

from contextlib import AbstractContextManager

from ..plugin_utils._host_action import PlainHostAction
from ..plugin_utils._host_log import HostLog


class ActionModule(PlainHostAction):
    def counted(self, log: HostLog) -> AbstractContextManager[None]:
        return log.counting_packages("downloaded the packages")
