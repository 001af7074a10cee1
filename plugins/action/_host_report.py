"""Run _host_report on a host, and keep what it says for the rollout."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

import yaml
from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._common.data import Json, dig
from ..module_utils._common.errors import FleetError
from ..module_utils._common.secrets import redact
from ..plugin_utils import _rollout_run as this_run
from ..plugin_utils._host_action import HostAction
from ..plugin_utils._host_log import HostLog
from ..plugin_utils._host_reports import enrolled, left_out, located, may_begin_step, order_after_step, with_report
from ..plugin_utils._maintenance import needs_of_host, read_flag
from ..plugin_utils._output import quietly
from ..plugin_utils._role_variables import collect

_SCHEDULERS = ("auto", "kubernetes", "slurm", "none")


class ActionModule(HostAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        self._task_vars, options = task_vars or {}, self._task.args
        self._log = HostLog(self._task, self._task_vars, self._templar)
        try:
            result = self._run(self._task_vars["inventory_hostname"], options)
        except FleetError as error:
            result = {"changed": False, "failed": True, "msg": str(error)}
        return self._log.fail(result["msg"]) if result.get("failed") and self._log.has_summary else quietly(result)

    def module_arguments(self, task_args: Json) -> Json:
        needs_nvml = self._arguments["order"].get("inspect")
        return super().module_arguments(self._arguments) if needs_nvml else self._arguments

    def _run(self, name: str, options: Json) -> Json:
        if options.get("outcome"):
            return self._report_outcome(name, options["outcome"])
        if options.get("follow_order"):
            return self._follow_order(name)
        if options.get("locate"):
            return self._locate(name, options)
        if not (work := options.get("maintenance")):
            return self._first_report(name, options)
        report = self._first_report(name, {**options, "inspect": work["mig_config"] is not None})
        if "scheduler" not in report:
            return report
        return report | needs_of_host(work, report, has_health_checks=bool(options.get("health_checks")))

    def _locate(self, name: str, options: Json) -> Json:
        """A sick host may fail in any way, so no failure of its own fails this."""
        wish, scheduler, report = options["locate"], _chosen_scheduler(options), {}
        given = {"scheduler": scheduler, "node_name": str(options.get("node_name") or ""), "progress_path": ""}
        is_known = scheduler == "none" or (scheduler == "kubernetes" and given["node_name"])
        if wish["is_reachable"] and not is_known:
            order = {"survey": options.get("peers", []), "lists_quarantined": wish.get("lists_quarantined", False)}
            with suppress(AnsibleError):
                report = self._ask(given, order)
                if len(report.get("schedulers", ())) > 1:
                    report = self._ask(given | {"scheduler": "slurm"}, order) | {"schedulers": report["schedulers"]}
        this_run.save("location", name, located(name, given, wish, report, time.time()))
        return {"changed": False}

    def _first_report(self, name: str, options: Json) -> Json:
        scheduler, enrolment = _chosen_scheduler(options), options.get("enrol")
        quarantine = this_run.load("quarantine").get(name, {}) if enrolment else {}
        if quarantine.get("is_excluded_by_quarantine"):
            this_run.save("host", name, left_out(name, quarantine))
            return {"changed": False, "scheduler": quarantine["scheduler"]}
        allows_disruption = read_flag("hosts_allow_disruption", self._consent(enrolment) if enrolment else None)
        if dig(enrolment, "role_plan", "has_gpu") is False:
            return {"changed": False, "scheduler": "none"}
        peers = [name for peer in options.get("peers", []) for name in (peer, peer.partition(".")[0])]
        order = {"inspect": options.get("inspect", False), "survey": peers}
        given = {"scheduler": scheduler, "node_name": str(options.get("node_name") or "")}
        report = self._ask(given | {"progress_path": options.get("progress_path")}, order)
        if enrolment is None or "scheduler" not in report:
            return report
        position = list(self._task_vars["ansible_play_hosts_all"]).index(name)
        host = enrolled(name, position, report, enrolment.get("role_plan") or {})
        host |= quarantine | {
            "allows_disruption": bool(allows_disruption),
            "progress_path": options.get("progress_path"),
            "is_controller": report["boot_id"] == this_run.controller_boot_id(),
        }
        this_run.save("host", name, with_report(host, {}, report, time.time()))
        return {"changed": False, "scheduler": report["scheduler"]}

    def _consent(self, enrolment: Json) -> object:
        variables = collect(enrolment["consent_prefix"], lambda name: self._templar.template(self._task_vars.get(name)))
        return variables["allow_disruption"]

    def _follow_order(self, name: str) -> Json:
        host, order = this_run.load("host", name), this_run.load("order", name)
        if "check" in order and not order["check"]["command"]:
            order["check"]["command"] = _command_of(order["check"]["name"], self._task.args["health_checks"])
        report = self._ask_again(host, order)
        if report.get("failed"):
            return report
        step = order.get("step", "") if may_begin_step(host, order, report) else ""
        return {"changed": report.get("changed", False), "step": step, "version": order.get("version", "")}

    def _report_outcome(self, name: str, outcome: Json) -> Json:
        order = this_run.load("order", name)
        if outcome["status"] == "failed":
            failure = self._log.note_rescued()
            self._log.forget_failure()
            # The message is stored in the cluster or on the hosts. The output of the user's tasks may hold a secret.
            pointer = f'see the error of its task "{self._log.rescued_task}".'
            outcome = {**outcome, "message": pointer if order["step"] == "tasks" else failure.message}
        host = this_run.load("host", name) | {"outcome": {"order_id": order["id"], **outcome}}
        report = self._ask_again(host, order_after_step(order, outcome))
        return report if report.get("failed") else {"changed": False}

    def _ask_again(self, host: Json, order: Json) -> Json:
        """A host that does not answer stays in the play, and the rollout decides how long to wait for it."""
        try:
            report = self._ask(host, order)
        except AnsibleConnectionFailure as error:
            report = {"unreachable": True, "msg": str(error)}
        if order.get("is_rebooting"):
            # The connection may be to the system that is going down, on which a module can fail in any way.
            self._connection.reset()
            report = {"unreachable": True, "msg": report.get("msg")} if report.get("failed") else report
        if report.get("check"):
            # A failure's output is stored in the cluster or on the hosts.
            report["check"] = redact(report["check"], self.secrets(self._task_vars))
        this_run.save("host", host["name"], with_report(host, order, report, time.time()))
        return report

    def _ask(self, host: Json, order: Json) -> Json:
        self._arguments: Json = {
            "scheduler": host["scheduler"],
            "node_name": host["node_name"],
            "progress_path": host["progress_path"] or "",
            "slurm_cluster": dig(host, "slurm", "cluster") or "",
            "order": order,
        }
        return super().run(None, self._task_vars)


def _chosen_scheduler(options: Json) -> str:
    scheduler, is_node = options.get("scheduler") or "auto", read_flag("upgrade_drain", options.get("drain"))
    if scheduler not in _SCHEDULERS:
        raise FleetError(f"upgrade_scheduler must be one of {', '.join(_SCHEDULERS)}, and is {scheduler!r}.")
    if scheduler == "auto" and is_node is not None:
        return "kubernetes" if is_node else "none"
    if is_node is not None and is_node == (scheduler == "none"):
        raise FleetError(f"upgrade_drain contradicts upgrade_scheduler={scheduler}. Leave it out.")
    return str(scheduler)


def _command_of(name: str, checks: Any) -> list[str]:
    """The rollout has validated the checks, which a survey gives as YAML text."""
    listed = yaml.safe_load(str(checks)) if isinstance(checks, str) else checks
    return next([str(word) for word in check["command"]] for check in listed if check["name"] == name)
