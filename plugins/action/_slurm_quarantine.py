"""Quarantine nodes of Slurm through this host, or release this host's own node."""

from __future__ import annotations

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._common.secrets import redact
from ..module_utils._engine.task import TaskResult
from ..plugin_utils import _rollout_run as this_run
from ..plugin_utils._host_action import HostAction
from ..plugin_utils._output import quietly


class ActionModule(HostAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        self._task_vars = task_vars or {}
        try:
            result = self._run(self._task.args)
        except FleetError as error:
            result = TaskResult.from_error(error)
        return quietly(dict(redact(result.as_dict(), self.secrets(self._task_vars))))

    def module_arguments(self, task_args: Json) -> Json:
        arguments = {"order": self._order}
        return super().module_arguments(arguments) if self._order.get("inspect") else arguments

    def _run(self, options: Json) -> TaskResult:
        # These imports need pydantic, which the documentation's tools may lack.
        from ..module_utils._rollout.tasks.host_rollout import read_host_checks
        from ..module_utils._rollout.tasks.quarantine import local_user
        from ..module_utils._rollout.tasks.slurm_quarantine import SlurmRelease, quarantine_in_slurm, release_in_slurm

        nodes, drains, check_mode = list(options["nodes"]), bool(options["drain"]), bool(self._task.check_mode)
        if options["state"] == "quarantined":
            by, reason = options["user"] or local_user(), redact(options["reason"], self.secrets(self._task_vars))
            return quarantine_in_slurm(self._ask, nodes, by, reason, drains=drains, check_mode=check_mode)
        host = self._task_vars["inventory_hostname"]
        checks = read_host_checks(options.get("health_checks")) or []
        release = SlurmRelease(
            host=host, node=nodes[0], checks=checks, drains=drains, **this_run.load("quarantine")[host]
        )
        return release_in_slurm(self._ask, release, check_mode=check_mode)

    def _ask(self, order: Json) -> Json:
        self._order = order
        report = super().run(None, self._task_vars)
        if report.get("failed"):
            raise FleetError(str(report.get("msg")))
        return report
