"""The replay module, from its options to its result."""

from __future__ import annotations

import secrets
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from .._ansible import argument_specs
from .._api.scalars import Address, Count, LeaseSeconds, Name, Port, ShortName
from .._common.context import TaskContext
from .._common.data import Json
from .._common.errors import FleetError, SpecError
from .._common.text import pluralize, truncate_list
from .._controllers.dra import tasks as compute_domain
from .._controllers.policy import tasks as resource
from .._controllers.workloads import tasks as service_account
from .._engine.reconcile import OperatorContext
from .._k8s.connection import connect
from .._k8s.kinds import LEASE, Key
from .._k8s.leader_election import LeaderElector
from .._k8s.options import CONNECTION
from .._rollout.tasks import driver_upgrade, gpu_node
from .._values.parse import check_options
from .leadership import Leadership
from .logger import Logger
from .loop import Gate, Loop
from .memory import use_one_heap
from .metrics import Metrics
from .probes import Endpoints, Heartbeat
from .reconciliation import Module, Pass, run_pass

_PREFIX = "gpufleet.nvidia."
_CUT_SHORT = "It was stopped before its first pass had ended."
_TASKS = {
    "cluster_policy": resource.run_cluster_policy,
    "gpu_cluster": resource.run_gpu_cluster,
    "compute_domain": compute_domain.run_compute_domain,
    "nvidia_driver": resource.run_nvidia_driver,
    "driver_upgrade": driver_upgrade.run,
    "gpu_node": gpu_node.run,
    "service_account": service_account.run_service_account,
}


def run_replay(params: Mapping[str, Any], options: TaskContext) -> Json:
    check_options(
        duration=(params["duration"], Count),
        listen_address=(params["listen_address"], Address),
        listen_port=(params["listen_port"], Port),
        lease_name=(params["lease_name"], Name),
        lease_namespace=(params["lease_namespace"], ShortName),
        lease_duration=(params["lease_duration"], LeaseSeconds),
    )
    if empty := [name for name in ("modules", "listen_address", "lease_name", "lease_namespace") if not params[name]]:
        raise FleetError(f"{truncate_list(empty)} must not be empty. Nothing was changed.")
    modules = _modules(params["modules"])
    return _preview(modules, params, options) if options.check_mode else _lead(modules, params, options)


def _modules(entries: Sequence[Json]) -> list[Module]:
    modules, problems = [], []
    for index, entry in enumerate(entries):
        try:
            modules.append(_module(entry))
        except FleetError as error:
            problems.append(f"modules[{index}]: {error}")
    if problems:
        raise SpecError("The task", problems)
    return modules


def _module(entry: Json) -> Module:
    if len(entry) != 1:
        raise FleetError("an entry is one module's name with its options, such as cluster_policy: {state: reconciled}.")
    ((given, arguments),) = entry.items()
    name, arguments = str(given).removeprefix(_PREFIX), {} if arguments is None else arguments
    if name not in _TASKS:
        raise FleetError(f"{given} cannot be replayed. These can: {', '.join(_TASKS)}.")
    if not isinstance(arguments, dict):
        raise FleetError(f"the options of {name} must be a mapping.")
    connection = {word for option, rules in CONNECTION.items() for word in (option, *rules.get("aliases", ()))}
    if misplaced := sorted(connection.intersection(arguments)):
        raise FleetError(f"all modules use replay's own connection, so set {truncate_list(misplaced)} on that.")
    arguments = dict(arguments)
    label = arguments.pop("src_label", None)
    checked = argument_specs.validate_arguments(argument_specs.REPLAYED[name], arguments, name)
    if checked["wait"]:
        raise FleetError(f"{name} would wait, and hold up the other modules. Give it wait: false.")
    return Module(name, _TASKS[name], {**checked, "src_label": label})


def _preview(modules: Sequence[Module], params: Mapping[str, Any], options: TaskContext) -> Json:
    with connect(params, options) as client:
        replayed = OperatorContext(True, options.diff, secrets=options.secrets, client=client)
        done = run_pass(modules, replayed, lambda _steps: None)
    lines = [f"{one['module']}: {line}" for one in done.results for line in one.get("summary") or [one["msg"]]]
    result = _result(done, bool(done.steps), 1, lines) | {"warnings": done.warnings}
    result |= {"diff": [part for one in done.results for part in one.pop("diff", [])]} if options.diff else {}
    return result | ({"failed": True, "msg": "\n".join(done.failures)} if done.failures else {})


def _lead(modules: Sequence[Module], params: Mapping[str, Any], options: TaskContext) -> Json:
    end = time.monotonic() + (params["duration"] or float("inf"))

    def ending() -> str:
        return options.objection() or "Its time is up." * (time.monotonic() >= end)

    key, seconds = Key(LEASE, params["lease_namespace"], params["lease_name"]), params["lease_duration"]
    use_one_heap()
    journal, pulse = Logger(options.progress), Heartbeat(params["api_timeout"])
    with ExitStack() as stack:
        stack.enter_context(journal.hearing_libraries(options.secrets))
        # A connection of its own, which gives up in time for a second try, and can still free the Lease at the end.
        voter = stack.enter_context(
            connect({**params, "api_timeout": min(seconds / 6, params["api_timeout"])}, TaskContext())
        )
        election = LeaderElector(voter, key, f"{socket.gethostname()}_{secrets.token_hex(4)}", seconds)
        gate, metrics = Gate(election, pulse, ending), Metrics(lambda: election.is_leading)
        client = stack.enter_context(
            connect(params, TaskContext(objection=gate.objection, on_connect=options.on_connect))
        )
        loop = Loop(modules, OperatorContext(secrets=options.secrets, client=client), gate, journal, metrics)
        endpoints = Endpoints(params["listen_address"], params["listen_port"], pulse, metrics.registry)
        stack.enter_context(closing(endpoints))
        leadership = Leadership(election, pulse, journal)
        with leadership.standing(lambda: journal.state("endpoints", endpoints.open())):
            loop.turn_until_ended()
    last = loop.last if loop.last and not leadership.hindrance else Pass(failures=[leadership.hindrance or _CUT_SHORT])
    verdict = last.reasons or ["ready"]
    result = _result(
        last, loop.has_changed, metrics.passes, [f"stopped after {pluralize(metrics.passes, 'pass')}", *verdict]
    )
    if leadership.has_failed and not metrics.passes:
        result |= {"failed": True, "msg": leadership.hindrance}
    return result


def _result(last: Pass, has_changed: bool, passes: int, summary: list[str]) -> Json:
    return {
        "changed": has_changed,
        "ready": not last.reasons,
        "reasons": last.reasons,
        "passes": passes,
        "last_pass": last.results,
        "summary": summary,
    }
