"""Refuse the variables that a playbook would ignore or could not handle. This action contacts no host."""

from __future__ import annotations

from ansible.plugins.action import ActionBase
from ansible.utils.vars import load_extra_vars

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._common.limits import refuse_oversized
from ..module_utils._engine.failure import with_changes
from ..plugin_utils._extra_vars import (
    OPERANDS_PLAYBOOKS,
    UPGRADE_LIMITS,
    invalid_choices,
    misplaced_values,
    refusal_message,
)
from ..plugin_utils._maintenance import read_flag, read_maintenance
from ..plugin_utils._output import Output, quietly
from ..plugin_utils._quarantine import read_quarantine

# No module validates these, and Ansible's bool filter would take a misspelt value for false.
_FLAGS = ("operands_wait", "operator_wait", "doctor_fail_if_broken")


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        try:
            self._check(self._task.args["playbook"], task_vars or {})
            if quarantine := self._task.args.get("quarantine"):
                return quietly({"changed": False, **read_quarantine(quarantine, self._reason(task_vars or {}))})
            maintenance = self._task.args.get("maintenance")
            return quietly({"changed": False, **(read_maintenance(maintenance, self._loader) if maintenance else {})})
        except FleetError as error:
            return Output(self._task, task_vars or {}).fail(str(error))

    def _reason(self, task_vars: Json) -> object:
        """A reason on the command line is often pasted from a log, so braces in it are text."""
        if "quarantine_reason" in (extra_variables := load_extra_vars(self._loader)):
            return extra_variables["quarantine_reason"]
        return self._templar.template(task_vars.get("quarantine_reason"))

    def _check(self, playbook: str, task_vars: Json) -> None:
        variables = dict(load_extra_vars(self._loader))
        if playbook == "cluster":
            # This playbook upgrades drivers, so it must not ignore a limit that is set in an inventory either.
            variables |= {name: self._templar.template(task_vars[name]) for name in UPGRADE_LIMITS if name in task_vars}
        has_hosts = self._task.args.get("has_hosts", True)
        message = refusal_message(variables, playbook, has_hosts=has_hosts)
        if message:
            raise FleetError(message)
        for name in _FLAGS:
            read_flag(name, self._templar.template(task_vars.get(name)))
        refusals = [refusal["msg"] for refusal in self._task.args.get("refusals", []) if refusal["if"]]
        if playbook in OPERANDS_PLAYBOOKS:
            prefixes = ("operands_", "operator_") if playbook == "operator" else ("operands_",)
            refusals += invalid_choices(prefixes, lambda name: self._templar.template(task_vars.get(name)))
        # A spec, or a host's driver_version, may be a template that reads such a variable.
        is_for_spec = playbook in ("cluster", "operator") or (playbook == "upgrade" and not has_hosts)
        if is_for_spec and not (task_vars.get("operands_src") or task_vars.get("operands_spec")):
            refusals += misplaced_values(variables)
        if refusals:
            raise FleetError(with_changes("\n".join(refusals), []))
        if playbook in OPERANDS_PLAYBOOKS:
            # Ansible templates a role's variables to validate them, which expands every YAML alias.
            refuse_oversized(task_vars.get("operands_spec"), "spec")
