"""This module reads the device plugin's log, which alone says for which Xid a GPU was marked unhealthy."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .._common.errors import AccessDenied, ApiError
from .._k8s.snapshot import MAX_LOG_BYTES, Snapshot
from .._k8s.views import Pod

PLUGIN_CONTAINER = "nvidia-device-plugin"
# The plugin forgets its marks whenever it logs this.
_START = "Starting Plugins."
_MARK = "device marked unhealthy"
_XID = re.compile(r"XidCriticalError: Xid=(\d{1,9}) on Device=([\w/-]+)")
# The plugin also logs each Xid of an application, which can push a mark far back. The second length is for that.
_LENGTHS = (2000, 20_000)
_MAX_LOGS, _MAX_FAILED_LOGS = 50, 2


class PluginLog(NamedTuple):
    """This is what a log says since the plugin last started. One that cannot be read says nothing."""

    # Each is an Xid's number and a device.
    xids: Sequence[tuple[int, str]] = ()
    has_mark: bool = False
    # The log reaches back to the plugin's start, so it has every mark.
    has_start: bool = False
    # Our own limits have left all or some of it unread.
    is_cut: bool = False

    @classmethod
    def parse(cls, text: str) -> PluginLog:
        _, start, since_start = text.rpartition(_START)
        xids = [(int(number), device) for number, device in _XID.findall(since_start)]
        return cls(xids, bool(xids) or _MARK in since_start, bool(start))


NO_LOG, SKIPPED_LOG = PluginLog(), PluginLog(is_cut=True)


class PluginLogReader:
    """Each log is a request to a kubelet, which may time out, so only so many are read."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._logs: dict[str, PluginLog] = {}
        # Cordoned nodes count apart, so that those in quarantine cannot use up the share of those in service.
        self._reads: Counter[bool] = Counter()
        self._failures: Counter[bool] = Counter()
        self._is_denied = False

    def log_of(self, plugin: Pod, *, is_cordoned: bool) -> PluginLog:
        name = plugin.qualified_name
        if name in self._logs or self._is_denied:
            return self._logs.get(name, NO_LOG)
        if self._reads[is_cordoned] >= _MAX_LOGS or self._failures[is_cordoned] >= _MAX_FAILED_LOGS:
            return SKIPPED_LOG
        self._reads[is_cordoned] += 1
        log = NO_LOG
        try:
            for length in _LENGTHS:
                text = self._snapshot.log_of(plugin.key, PLUGIN_CONTAINER, length)
                if len(text.encode()) >= MAX_LOG_BYTES:
                    log = log._replace(is_cut=True)
                    break
                log = PluginLog.parse(text)
                if log.has_start or len(text.splitlines()) < length:
                    break
                log = log._replace(is_cut=True)
        except ApiError as error:
            self._is_denied = isinstance(error, AccessDenied)
            self._failures[is_cordoned] += not error.status or error.status >= 500
        self._logs[name] = log
        return log
