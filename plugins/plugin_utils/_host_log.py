"""Tell what the roles do on one host of many: results, failures and the progress of long tasks.

Under one of our playbooks, results and failures are kept for the run's summary, and a cause is printed only for the
first host that has it. A role that runs alone prints its own.
"""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Any

from ansible import constants
from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.utils.display import Display

from ..module_utils._common.data import Json, checksum, dig
from ..module_utils._common.text import describe_count
from ._host_summary import Failure, RoleOutcome, failure_lines, refusal_of
from ._output import Output
from ._role_plan import APPLY, REMOVE
from ._run_files import RunFiles

FILES = RunFiles("hosts")
_COUNT_SECONDS = 15
_HIDDEN = "The task has failed, and no_log hides the cause."


def is_in_our_role(task_vars: Json) -> bool:
    return task_vars.get("ansible_collection_name") == "gpufleet.nvidia"


class HostLog:
    def __init__(self, task: Any, task_vars: Json, templar: Any) -> None:
        self._task, self._variables, self._templar = task, task_vars, templar
        self._host = str(task_vars["inventory_hostname"])
        self._role = str(task_vars["role_name"]) if is_in_our_role(task_vars) else ""
        self.has_summary = "__run_has_summary" in task_vars
        # A rollout counts its hosts itself, and says what becomes of one that has failed.
        self.is_in_round = "__is_rollout_step" in task_vars
        self._output = Output(task, task_vars, speaks_for_all_hosts=self.has_summary)

    def report(self, plan: Json, result: Json, *, is_done: bool) -> None:
        if not self.has_summary:
            self._output.print(result["summary"] if is_done else ())
            return
        roles = FILES.load("roles", self._host)
        earlier = RoleOutcome(**roles[self._role]) if self._role in roles else None
        outcome = RoleOutcome.of(plan, result, earlier)
        FILES.save("roles", self._host, roles | {self._role: outcome._asdict()})

    def fail(self, cause: str) -> Json:
        """Return the result of a task that fails for this cause."""
        cause = _HIDDEN if self._task.no_log else cause
        if self._variables.get("__role_is_recovering"):
            is_new = cause != FILES.load("failure", self._host).get("cause")
            self._output.print(f"{self._host} could not be restored: {cause}".split("\n") if is_new else ())
            return {"changed": False, "failed": True, "msg": cause}
        failure = Failure(cause, cause, self._role, self._unfinished_task(self._task.name))
        if self.has_summary:
            return self._tell(failure)
        if not self._variables.get("__role_recovers"):
            return self._output.fail(cause)
        FILES.save("failure", self._host, failure._asdict())
        return {"changed": False, "failed": True, "msg": "The role restores what it can, and then gives the cause."}

    def fail_again(self) -> Json:
        """Return the result that ends a rescue. A role that runs alone gives its caller the cause in that."""
        is_untold = not self.has_summary and bool(FILES.load("failure", self._host))
        failure = self.note_rescued()
        if is_untold:
            self.forget_failure()
            return self._output.fail(failure.cause)
        return {"changed": False, "failed": True, "msg": f'The lines above say why "{self.rescued_task}" has failed.'}

    def refuse(self, plan: Json) -> Json:
        if self._task.no_log or not self.has_summary:
            return self.fail(plan["refusal"])
        return self._tell(refusal_of(self._role, plan["outline"], plan["refusal"]))

    def fail_to_run(self, error: AnsibleError) -> Json:
        """Return the result of a task that could not log in or become root."""
        if not isinstance(error, AnsibleConnectionFailure):
            return self.fail(str(error))
        result = self.fail(self.unreachable_cause(str(error), "Check the host, and run the playbook again."))
        return {"changed": False, "unreachable": True, "msg": result["msg"]}

    def tell_unreachable(self, error: str) -> None:
        """Print why the host does not answer, if no other host has had that cause. The play goes on with it."""
        cause = self.unreachable_cause(error, "").strip()
        if _first_with(cause, self._host) == self._host:
            line = f"{self._host}, and any later host with the same error: {cause}"
            Output(self._task, self._variables, speaks_for_all_hosts=True).print([line])

    def unreachable_cause(self, error: str, next_step: str) -> str:
        """ssh's error has the host's address, which would keep hosts from sharing a line."""
        address = self._templar.template(self._variables.get("ansible_host", self._host))
        error = re.sub(rf"(?<=host) {re.escape(str(address))}(?= )|(?<=hostname) \S+(?=:)", "", error.strip())
        return f"The host does not answer. {error.rstrip('.')}.\n{next_step}"

    def note_rescued(self) -> Failure:
        """Return why the host has failed. Unless one of our actions has told that, Ansible has printed it."""
        if known := FILES.load("failure", self._host):
            return Failure(**known)
        cause = f'The task "{self.rescued_task}" has failed. Its error is printed above.'
        is_hidden = dig(self._variables, "ansible_failed_task", "no_log")
        error = "" if is_hidden else dig(self._variables, "ansible_failed_result", "msg")
        failure = Failure(cause, str(error or cause), self._role, self.rescued_task)
        if self.has_summary:
            FILES.save("failure", self._host, failure._asdict())
        return failure

    @property
    def rescued_task(self) -> str:
        # An include that fails sets no ansible_failed_task.
        task = self._variables.get("ansible_failed_task") or {"action": "include"}
        return str(task.get("name") or task["action"])

    def forget_failure(self) -> None:
        """The play may go on to work on a host that has failed."""
        FILES.save("failure", self._host, {})

    def expect(self, work: str) -> None:
        FILES.save(f"{self._role} {work}", self._host, {})

    def counting_packages(self, done: str) -> AbstractContextManager[None]:
        manager = self._plan.get("package_manager")
        return self.counting(f"{done} with {manager}", len(FILES.load_all(f"{self._role} {manager} packages")))

    @contextmanager
    def counting(self, done: str, total: int) -> Iterator[None]:
        """Print now and then how many hosts are through with the task."""
        started_at, topic = time.time(), str(self._task._uuid)
        is_counted = total > 1 and self.has_summary and not self.is_in_round
        printed_at = FILES.save_if_first("counted", topic, {"at": started_at})["at"] if is_counted else 0
        yield
        if not is_counted:
            return
        now = time.time()
        FILES.save(topic, self._host, {"seconds": now - started_at})
        if now - max(printed_at, FILES.load("counted", topic)["at"]) >= _COUNT_SECONDS:
            FILES.save("counted", topic, {"at": now})
            seconds = [host["seconds"] for host in FILES.load_all(topic)]
            self._output.print(count_lines(f"{self._role}: {done}", seconds, total, self._variables["ansible_forks"]))

    @property
    def _plan(self) -> Json:
        """The roles define this for the tasks that carry out a plan."""
        return dict(self._templar.template(self._variables.get("__common_plan", {})))

    def _unfinished_task(self, name: str) -> str:
        """Return the task's name if the role may have changed the host by now."""
        return str(name) if self._plan.get("tasks_file") in (APPLY, REMOVE) and not self.is_in_round else ""

    def _tell(self, failure: Failure) -> Json:
        FILES.save("failure", self._host, failure._asdict())
        first = _first_with(failure.cause, self._host)
        if first == self._host or Display().verbosity:
            lines = failure_lines({self._host: failure}, first_with=_first_with)
            self._output.print(lines, constants.COLOR_ERROR)  # type: ignore[attr-defined]
        return {"changed": False, "failed": True, "msg": f"The lines above give the cause, under {first}."}


def _first_with(cause: str, host: str) -> str:
    return str(FILES.save_if_first("cause", checksum(cause), {"host": host})["host"])


def count_lines(subject: str, seconds: Sequence[float], total: int, forks: int) -> list[str]:
    """`seconds` has the time that each finished host has taken. Ansible works on `forks` hosts at once."""
    if len(seconds) >= total:
        return []
    left = timedelta(seconds=math.ceil((total - len(seconds)) / forks) * sum(seconds) / len(seconds))
    return [f"{subject} on {describe_count(len(seconds), total, 'host', left)}"]
