"""Runs a role's module on the host, and finds out whether that host is this very machine."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._common.secrets import redact
from ..module_utils._host.base import HostError, read_text
from ..plugin_utils._host_action import HostAction
from ..plugin_utils._payload import bundle
from ..plugin_utils._transfer import send_file

_CONSENTS = ("allow_disruption", "allow_reboot")
_COLLECTIONS = ("config", "environment", "imex_nodes", "module_options", "runtimes")


class ActionModule(HostAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        if prefixes := self._task.args.get("only_read"):
            return self._read(prefixes, task_vars or {})
        self._variables = task_vars or {}
        result = super().run(tmp, task_vars)
        if "boot_id" in result:
            # Also true over ssh, and from a container on that machine.
            result["is_controller"] = result.pop("boot_id") == read_text(Path("/proc/sys/kernel/random/boot_id"))
        return result

    def arguments(self, given: Json) -> Json:
        with tempfile.NamedTemporaryFile() as file:
            file.write(bundle(with_toml=given["role"] == "container_toolkit"))
            file.flush()
            settings = _parse_survey_values(given["role"], self._with_consent(given["role"], given["settings"]))
            secrets = _parse_survey_values(given["role"], given.get("secrets", {}))
            return {
                **given,
                "settings": settings,
                "secrets": secrets,
                "bundle": send_file(self, file.name, "bundle.zip"),
            }

    def _with_consent(self, role: str, settings: Json) -> Json:
        """A role's own consent that was left empty falls back on that for all roles."""
        empty = [key for key in _CONSENTS if role != "operator" and settings.get(key, False) in ("", None)]
        return {**settings, **{key: self._templar.template(self._variables.get(f"hosts_{key}")) for key in empty}}

    def _read(self, prefixes: Sequence[str], task_vars: Json) -> Json:
        """Refuses a bad variable without contacting the host. It returns those of the first prefix."""
        from ..module_utils._host.roles.settings import Settings
        from ..module_utils._host.roles.variables import VARIABLES_BY_PREFIX

        read, given = [], {}
        try:
            for prefix in prefixes:
                given = {
                    key: self._templar.template(task_vars.get(f"{prefix}_{key}"))
                    for key in VARIABLES_BY_PREFIX[prefix]._fields
                }
                read.append(VARIABLES_BY_PREFIX[prefix].read(Settings(prefix, _parse_survey_values(prefix, given))))
        except (HostError, FleetError) as error:
            return {"failed": True, "msg": redact(str(error), self.vaulted_values(task_vars, given))}
        return {"changed": False, **read[0]._asdict()}


def _collection(text: str) -> object:
    """From a survey's text area: YAML, or items on lines of their own. Hosts have no YAML reader."""
    with suppress(yaml.YAMLError):
        if isinstance(value := yaml.safe_load(str(text)), list | dict):
            return value
    return ",".join(filter(None, (line.strip(" ,\r") for line in text.split("\n"))))


def _parse_survey_values(role: str, given: Json) -> Json:
    texts = {key: value for key, value in given.items() if key in _COLLECTIONS and isinstance(value, str)}
    settings = {**given, **{key: _collection(text) for key, text in texts.items()}}
    if role != "mig" or not settings.get("config"):
        return settings
    # Its table takes longer to import than the other roles take to run.
    from ..plugin_utils._mig_layouts import spelled_out

    return {**settings, "config": spelled_out(settings["config"], "mig_config")}
