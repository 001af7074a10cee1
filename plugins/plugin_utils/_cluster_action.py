"""Runs a cluster module inside the controller's process, which saves a Python start-up and allows live progress."""

from __future__ import annotations

import gc
import io
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from ansible.parsing.vault import VaultHelper
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display
from ansible.utils.vars import transform_to_native_types

from ..module_utils._data import Json, texts_in
from ..module_utils._entry import Task, perform
from ..module_utils._errors import FleetError
from ..module_utils._options import validated
from ..module_utils._run import Run
from ..module_utils._secrets import scrubbed
from ._bytecode import cached_bytecode

# Shorter vaulted values, such as "1", would blank out half of a diff.
_SHORTEST_SECRET = 4
# Looking for them reads every installed package's metadata, and one that logs would see the whole spec.
_NO_PYDANTIC_PLUGINS = {"PYDANTIC_DISABLE_PLUGINS": "__all__"}

# This runs in ansible-playbook itself, which prints our progress but never flushes it into a pipe or a journal.
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(line_buffering=True)


class ClusterAction(ActionBase):
    options: ClassVar[Json]
    load_task: ClassVar[Callable[[], Task]]
    _prefix = ""

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        # Each host may stand for a cluster, and their lines come in any order.
        if len(variables.get("ansible_play_hosts_all", ())) > 1:
            self._prefix = f"[{variables['inventory_hostname']}] "
        try:
            if self._connection.transport.rpartition(".")[2] == "local":
                return self._run_here()
            arguments = self.remote_arguments(dict(self._task.args))
            result = self._execute_module(module_args=arguments, task_vars=task_vars)
            return dict(scrubbed(result, _vaulted(self._task.args)))
        except FleetError as error:
            return {"failed": True, "msg": str(error)}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    def local_params(self, params: Json) -> Json:
        return params

    def remote_arguments(self, arguments: Json) -> Json:
        return arguments

    def objection(self) -> str:
        """A worker outlives a SIGKILL or a SIGHUP of its ansible-playbook."""
        parent = multiprocessing.parent_process()
        is_orphan = parent is not None and parent.pid != os.getppid()
        return "Ansible has gone, so the task was stopped. The next run finishes it." * is_orphan

    def _run_here(self) -> Json:
        arguments: Any = transform_to_native_types(self._task.args, redact=False)
        params = self.local_params(validated(self.options, arguments, self._task.action))
        modes = bool(self._task.check_mode), bool(self._task.diff)
        run = Run(*modes, self._show, _vaulted(self._task.args), self.objection)
        environment: Json = {}
        self._compute_environment_string(environment)
        with _environment(_NO_PYDANTIC_PLUGINS | environment), cached_bytecode():
            result = perform(self._load, params, run)
        for warning in result.pop("warnings", []):
            if not self._task.no_log:
                Display().warning(self._prefix + warning)
        return result

    @classmethod
    def _load(cls) -> Task:
        # The imports make many objects and no garbage. Looking for some would add a fifth to their time.
        gc.disable()
        try:
            return cls.load_task()
        finally:
            gc.freeze()
            gc.enable()

    def _show(self, line: str) -> None:
        if not self._task.no_log:
            Display().display(self._prefix + line)


def _vaulted(arguments: Mapping[str, Any]) -> set[str]:
    """Arguments arrive decrypted, but remember their ciphertext."""
    texts = (text for text in texts_in(arguments) if VaultHelper.get_ciphertext(text, with_tags=False))
    return {str(text) for text in texts if len(text) >= _SHORTEST_SECRET}


@contextmanager
def _environment(variables: Mapping[str, Any]) -> Iterator[None]:
    """The task's `environment`, for credential helpers too. It is undone, or it would reach the next loop item."""
    saved = dict(os.environ)
    os.environ.update({str(name): str(value) for name, value in variables.items()})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)
