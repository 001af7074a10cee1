"""Runs a role's module on the host, and finds out whether that host is this very machine."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ..module_utils._data import Json
from ..module_utils._host.base import read_text
from ..plugin_utils._host_action import HostAction
from ..plugin_utils._payload import bundle
from ..plugin_utils._transfer import send_file


class ActionModule(HostAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        result = super().run(tmp, task_vars)
        if "boot_id" in result:
            # Also true over ssh, and from a container on that machine.
            result["is_controller"] = result.pop("boot_id") == read_text(Path("/proc/sys/kernel/random/boot_id"))
        return result

    def arguments(self, given: Json) -> Json:
        settings = dict(given["settings"])
        if settings.get("config") and given["role"] == "mig":
            # The table takes longer to import than the other roles take to run.
            from ..plugin_utils._mig_layouts import spelled_out

            settings["config"] = spelled_out(settings["config"], "mig_config")
        with tempfile.NamedTemporaryFile() as file:
            file.write(bundle(with_toml=given["role"] == "container_toolkit"))
            file.flush()
            return {**given, "settings": settings, "bundle": send_file(self, file.name, "bundle.zip")}
