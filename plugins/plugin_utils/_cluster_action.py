"""Run a cluster module inside the controller's process, which saves a Python start-up and allows live progress."""

from __future__ import annotations

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import yaml
from ansible.utils.display import Display
from ansible.utils.vars import transform_to_native_types

from ..module_utils._ansible.argument_specs import validate_arguments
from ..module_utils._ansible.entry import run_task
from ..module_utils._common.context import ClusterInfo, TaskContext
from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._common.limits import refuse_oversized
from ..module_utils._common.secrets import redact
from ..module_utils._common.text import LINE_WIDTH, truncate_lines
from ..module_utils._engine.task import Task, TaskResult
from ._output import Output, quietly, readable_failure
from ._vault_action import VaultAwareAction

# Searching for pydantic plugins reads every installed package's metadata, and a logging plugin would see the spec.
_NO_PYDANTIC_PLUGINS = {"PYDANTIC_DISABLE_PLUGINS": "__all__"}

_COLLECTION_DIRECTORIES = [Path(__file__).resolve().parents[2] / name for name in ("playbooks", "roles")]


class ClusterAction(VaultAwareAction):
    """This action runs its module in-process on a local connection, and as an ordinary module on any other."""

    options: ClassVar[Json]
    load_task: ClassVar[Callable[[], Task]]
    # Such an action speaks for all hosts of its play, and ignores the connection of the one that it runs for.
    runs_once_on_controller: ClassVar[bool] = False
    progress_width: ClassVar[int] = LINE_WIDTH

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        self.output = Output(self._task, task_vars or {}, speaks_for_all_hosts=self.runs_once_on_controller)
        result = self._run_task(task_vars or {})
        _exit_with_ansible_playbook()
        if not is_in_collection(Path(self._task.get_path() or "/")):
            return readable_failure(result) if result.get("failed") else result
        # Our own tasks have failed_when if a later task reports their result.
        if result.get("failed") and not self._task.failed_when:
            return self.output.fail(str(result.get("msg"))) | {"changed": bool(result.get("changed"))}
        return quietly(result)

    def _run_task(self, variables: Json) -> Json:
        vaulted: set[str] = set()
        try:
            self._task.args = {**self._task.args, **self._cluster_options(variables)}
            if isinstance(text := self._task.args.get("spec"), str):
                self._task.args["spec"] = _parse_spec(text)
            refuse_oversized(self._task.args.get("spec"), "spec")
            vaulted = self.vaulted_values(variables)
            if self.runs_once_on_controller or self._connection.transport.rpartition(".")[2] == "local":
                return self._run_in_process(vaulted)
            return self._run_remotely(vaulted, variables)
        except FleetError as error:
            return dict(redact(TaskResult.from_error(error).as_dict(), vaulted))
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    @classmethod
    def import_task(cls) -> None:
        """Import the task's code into ansible-playbook itself, so that its workers need not each compile it again."""
        # If a Python package is missing, the task itself reports it.
        with suppress(ImportError), _temporary_environment(_NO_PYDANTIC_PLUGINS):
            cls.load_task()

    def local_params(self, params: Json) -> Json:
        """Return the validated parameters for a run in this process."""
        return params

    def remote_arguments(self, arguments: Json) -> Json:
        """Return the arguments to send to the module on another host."""
        return arguments

    def stop_reason(self) -> str:
        """Return why the task must stop, or an empty string. A worker survives a SIGKILL or SIGHUP of its parent."""
        if _is_orphan():
            return "ansible-playbook has exited, so the task was stopped. The next run finishes it."
        return ""

    def _cluster_options(self, task_vars: Json) -> Json:
        """Return the `kubeconfig` and `context` that our roles chose.

        The roles pass them in a variable, because an option set to `omit` would cancel a user's module_defaults.
        """
        choice = self._templar.template(task_vars.get("__cluster_choice", {}))
        return {option: choice[option] for option in ("kubeconfig", "context") if choice.get(option)}

    def _run_remotely(self, vaulted: set[str], task_vars: Json) -> Json:
        arguments = self.remote_arguments(dict(self._task.args))
        # A module that takes a spec redacts vaulted values itself, in its diff too.
        takes_spec = "vaulted" in self.options["argument_spec"]
        if vaulted and takes_spec:
            arguments["vaulted"] = {**arguments.get("vaulted", {}), "values": sorted(vaulted)}
        self.sends_secrets = bool(vaulted or arguments.get("vaulted"))
        if self.sends_secrets and not self.can_pipeline:
            raise FleetError(
                "This connection or become method has no pipelining, so values from a vault would be written to the "
                "host's disk. Nothing was changed. Run the task on localhost, or over ssh without su."
            )
        result = dict(self._execute_module(module_args=arguments, task_vars=task_vars))
        if self.sends_secrets:
            result.pop("invocation", None)
        if cluster := result.get("cluster"):
            self._name_cluster(str(ClusterInfo(**cluster, is_verified=True)))
        return dict(redact(result, set() if takes_spec else vaulted))

    def _run_in_process(self, vaulted: set[str]) -> Json:
        arguments: Any = transform_to_native_types(self._task.args, redact=False)
        params = self.local_params(validate_arguments(self.options, arguments, self._task.action))
        context = TaskContext(
            check_mode=bool(self._task.check_mode),
            diff=bool(self._task.diff),
            progress=lambda line: self.output.print_progress(line, self.progress_width),
            stop_reason=self.stop_reason,
            vaulted=vaulted,
            is_verbose=Display().verbosity > 0,
            name_cluster=self._name_cluster,
        )
        environment: Json = {}
        self._compute_environment_string(environment)
        with _temporary_environment(_NO_PYDANTIC_PLUGINS | environment):
            result = run_task(type(self).load_task, params, context)
        for warning in truncate_lines(result.pop("warnings", [])):
            self.output.warn(warning)
        return result

    def _name_cluster(self, line: str) -> None:
        self.output.print_if_new("cluster", line)


def is_in_collection(path: Path) -> bool:
    """Return whether the path is among our own playbooks and roles."""
    return any(path.resolve().is_relative_to(directory) for directory in _COLLECTION_DIRECTORIES)


def _parse_spec(text: str) -> Any:
    """Parse a spec that was given as text. The from_yaml filter would expand aliases before any limit is checked."""
    # If a Python package is missing, the task itself reports it.
    with suppress(ImportError):
        from ..module_utils._values.yaml_file import parse_documents

        parse_documents(str(text), "spec")
    try:
        return yaml.safe_load(str(text))
    except (yaml.YAMLError, ValueError):
        raise FleetError("spec: this text is not one YAML document. Nothing was changed.") from None


@contextmanager
def _temporary_environment(variables: Mapping[str, Any]) -> Iterator[None]:
    """Set the task's `environment`, which credential helpers inherit, and restore it before the next loop item."""
    saved = dict(os.environ)
    os.environ.update({str(name): str(value) for name, value in variables.items()})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)


def _is_orphan() -> bool:
    parent = multiprocessing.parent_process()
    return parent is not None and parent.pid != os.getppid()


@cache
def _exit_with_ansible_playbook() -> None:
    """A worker sends its result through a pipe. With nobody left to read, a large result would block it for ever."""

    def watch() -> None:
        while not _is_orphan():
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
