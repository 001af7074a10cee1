"""Run a role's module on the host, and detect whether that host is the controller."""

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
from ..plugin_utils._payload import build_bundle
from ..plugin_utils._transfer import send_file

_CONSENT_OPTIONS = ("allow_disruption", "allow_reboot")
_STRUCTURED_OPTIONS = ("config", "environment", "imex_nodes", "module_options", "runtimes")


class ActionModule(HostAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        if prefixes := self._task.args.get("only_read"):
            return self._read_variables(prefixes, task_vars or {})
        self._task_vars = task_vars or {}
        result = super().run(tmp, task_vars)
        if "boot_id" in result:
            # The boot ID also identifies the controller over ssh, and from a container that runs on it.
            result["is_controller"] = result.pop("boot_id") == read_text(Path("/proc/sys/kernel/random/boot_id"))
        return result

    def module_arguments(self, task_args: Json) -> Json:
        role = task_args["role"]
        with tempfile.NamedTemporaryFile() as file:
            file.write(build_bundle(with_toml=role == "container_toolkit"))
            file.flush()
            return {
                **task_args,
                "settings": _parse_survey_values(role, self._with_default_consent(role, task_args["settings"])),
                "secrets": _parse_survey_values(role, task_args.get("secrets", {})),
                "bundle": send_file(self, file.name, "bundle.zip"),
            }

    def _with_default_consent(self, role: str, settings: Json) -> Json:
        """Return the settings, with each empty consent option replaced by the `hosts_*` variable of the same name."""
        settings = dict(settings)
        if role == "operator":
            return settings
        for option in _CONSENT_OPTIONS:
            if option in settings and settings[option] in ("", None):
                settings[option] = self._templar.template(self._task_vars.get(f"hosts_{option}"))
        return settings

    def _read_variables(self, prefixes: Sequence[str], task_vars: Json) -> Json:
        """Validate the variables of each prefix without contacting the host, and return those of the first prefix."""
        from ..module_utils._host.roles.settings import Settings
        from ..module_utils._host.roles.variables import VARIABLES_BY_PREFIX

        parsed = []
        values: Json = {}
        try:
            for prefix in prefixes:
                model = VARIABLES_BY_PREFIX[prefix]
                values = {key: self._templar.template(task_vars.get(f"{prefix}_{key}")) for key in model._fields}
                parsed.append(model.read(Settings(prefix, _parse_survey_values(prefix, values))))
        except (HostError, FleetError) as error:
            return {"failed": True, "msg": redact(str(error), self.vaulted_values(task_vars, values))}
        return {"changed": False, **parsed[0]._asdict()}


def _parse_text_area(text: str) -> object:
    """Return the YAML list or mapping in a survey's text area, or else its lines joined by commas.

    The controller does this because hosts have no YAML parser.
    """
    with suppress(yaml.YAMLError):
        value = yaml.safe_load(str(text))
        if isinstance(value, list | dict):
            return value
    items = (line.strip(" ,\r") for line in text.split("\n"))
    return ",".join(item for item in items if item)


def _parse_survey_values(role: str, values: Json) -> Json:
    """Return the values with lists and mappings parsed from text, and with a named MIG layout expanded."""
    settings = dict(values)
    for option in _STRUCTURED_OPTIONS:
        if isinstance(values.get(option), str):
            settings[option] = _parse_text_area(values[option])
    if role != "mig" or not settings.get("config"):
        return settings
    # The table of layouts takes longer to import than the other roles take to run.
    from ..plugin_utils._mig_layouts import expand_layout

    return {**settings, "config": expand_layout(settings["config"], "mig_config")}
