"""Print the one summary of a run on hosts, and publish each host's outcome. This action contacts no host."""

from __future__ import annotations

from ansible import constants
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._common.data import Json
from ..plugin_utils._host_log import FILES
from ..plugin_utils._host_summary import (
    Failure,
    HostOutcome,
    RoleOutcome,
    failure_lines,
    role_lines,
    totals,
    unfinished_upgrades,
)
from ..plugin_utils._output import Output, quietly

_SEE_SUMMARY = "The lines above give the cause and the next step."
_RED = constants.COLOR_ERROR  # type: ignore[attr-defined]
_PREVIEW = "This was a preview. Nothing was changed."
_LOST = "The host has stopped answering. Check it, and run the playbook again."


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        variables, options = task_vars or {}, self._task.args
        self._output = Output(self._task, variables, speaks_for_all_hosts=True)
        self._is_preview, self._is_complete = bool(self._task.check_mode), Display().verbosity > 0
        self._in_play = [str(name) for name in variables["ansible_play_hosts"]]
        hosts = {str(name): _load(name) for name in variables["ansible_play_hosts_all"]}
        if options.get("if_failed"):
            self._print_failures(hosts)
            return quietly({"changed": False, "failures": {}})
        FILES.clear()
        if rollout := options.get("rollout"):
            return self._report_rollout(hosts, rollout)
        for name in hosts.keys() - set(self._in_play):
            hosts[name] = hosts[name]._replace(failure=hosts[name].failure or Failure(_LOST, _LOST))
        return self._report_roles(
            {name: host.with_refusal() if self._is_preview else host for name, host in hosts.items()}
        )

    def _report_roles(self, hosts: dict[str, HostOutcome]) -> Json:
        lines = [*self._role_lines(hosts), *unfinished_upgrades(hosts), totals(hosts, is_preview=self._is_preview)]
        self._output.print(lines)
        self._print_failures(hosts)
        self._output.print([_PREVIEW] if self._is_preview else [])
        return self._result(hosts, {}, {name: _SEE_SUMMARY for name, host in hosts.items() if host.failure})

    def _report_rollout(self, hosts: dict[str, HostOutcome], rollout: Json) -> Json:
        """The rollout knows which hosts are to blame. If none is, the play's first host fails for the run."""
        drained = set(rollout["drained_hosts"])
        hosts = {name: HostOutcome(host.roles, is_drained=name in drained) for name, host in hosts.items()}
        failure = rollout["failure"].split("\n") if rollout["failure"] else []
        told = set(map(str.strip, failure))
        summary = [line for line in rollout["summary"] if line not in told]
        details = [*self._role_lines(hosts), *rollout.get("plan", {}).get("text", [])]
        if self._task.args.get("is_told_later") and not failure:
            return self._result(hosts, {}, {}) | {"untold": {"details": details}}
        self._output.print([*details, *summary, *([_PREVIEW] if self._is_preview and not failure else [])])
        self._output.print(failure, _RED)
        blamed = [name for name in self._in_play if name in rollout["failed_hosts"]] or self._in_play[:1]
        return self._result(hosts, rollout["failed_hosts"], dict.fromkeys(blamed if failure else (), _SEE_SUMMARY))

    def _role_lines(self, hosts: dict[str, HostOutcome]) -> list[str]:
        return role_lines(hosts, is_preview=self._is_preview, is_complete=self._is_complete)

    def _print_failures(self, hosts: dict[str, HostOutcome]) -> None:
        failures = {name: host.failure for name, host in hosts.items() if host.failure}
        self._output.print(failure_lines(failures, is_complete=self._is_complete), _RED)

    def _result(self, hosts: dict[str, HostOutcome], overrides: Json, failures: Json) -> Json:
        artifacts = {
            name: host.artifact(is_preview=self._is_preview) | dict(overrides.get(name, {}))
            for name, host in hosts.items()
        }
        stats = {"data": {"gpufleet_hosts": artifacts}, "per_host": False, "aggregate": True}
        return quietly({"changed": False, "failures": failures, "ansible_stats": stats})


def _load(name: str) -> HostOutcome:
    roles = {role: RoleOutcome(**outcome) for role, outcome in FILES.load("roles", name).items()}
    failure = FILES.load("failure", name)
    return HostOutcome(roles, Failure(**failure) if failure else None)
