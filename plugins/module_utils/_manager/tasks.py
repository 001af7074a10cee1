"""This module is the task of replay, which runs other modules' tasks in the operator's loop."""

from __future__ import annotations

import math
import secrets
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

from .._ansible.argument_specs import REPLAYABLE_MODULES, validate_arguments
from .._api.scalars import Address, Count, DnsLabel, IntOrPercent, LeaseSeconds, Name, Port
from .._common.context import TaskContext
from .._common.data import Json
from .._common.errors import FleetError, SpecError
from .._common.text import pluralize, truncate_list
from .._controllers.dra.tasks import run_compute_domain
from .._controllers.policy.planner import plan_stored_operands
from .._controllers.policy.tasks import run_cluster_policy, run_gpu_cluster, run_nvidia_driver
from .._controllers.workloads.tasks import run_service_account
from .._engine.conditions import Condition, Reason
from .._engine.diff import Diff
from .._engine.options import ClusterOptions
from .._engine.reconcile import OperatorContext
from .._engine.result import ReconcileResult
from .._engine.task import Task, TaskResult
from .._k8s.cache.informers import Informers
from .._k8s.connection import connect
from .._k8s.kinds import LEASE, Key
from .._k8s.leader_election import LeaderElector
from .._k8s.options import CONNECTION
from .._rollout.tasks.driver_upgrade import run_driver_upgrade
from .._rollout.tasks.gpu_node import run_gpu_node
from .._values.parse import validate_options
from .fleet_check.check import FleetCheck, quarantine_module
from .fleet_check.quarantine import AutoQuarantine
from .leadership import Leadership
from .logger import Logger
from .loop import Loop, RequestGate
from .memory import limit_malloc_arenas
from .metrics import Metrics
from .probes import Heartbeat, ProbeServer
from .reconciliation import Module, ModuleResult, Reconciliation, run_module

# While the fleet check computes, the loop waits this long for the interpreter after each read from a socket.
_SWITCH_INTERVAL_SECONDS = 0.001
_TASKS: dict[str, Task] = {
    "cluster_policy": run_cluster_policy,
    "gpu_cluster": run_gpu_cluster,
    "compute_domain": run_compute_domain,
    "nvidia_driver": run_nvidia_driver,
    "driver_upgrade": partial(run_driver_upgrade, plan_operands=plan_stored_operands),
    "gpu_node": run_gpu_node,
    "service_account": run_service_account,
}


@dataclass(frozen=True, kw_only=True)
class ReplayOptions(ClusterOptions):
    modules: Sequence[Module]
    duration: int = 0
    listen_address: str
    listen_port: int
    lease_name: str
    lease_namespace: str
    lease_duration: int
    quarantine: bool = False
    quarantine_limit: int | str

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> ReplayOptions:
        checked = validate_options(
            duration=(params["duration"], Count),
            listen_address=(params["listen_address"], Address),
            listen_port=(params["listen_port"], Port),
            lease_name=(params["lease_name"], Name),
            lease_namespace=(params["lease_namespace"], DnsLabel),
            lease_duration=(params["lease_duration"], LeaseSeconds),
            quarantine_limit=(params["quarantine_limit"], IntOrPercent),
        )
        required = ("modules", "listen_address", "lease_name", "lease_namespace", "quarantine_limit")
        if empty := [name for name in required if params[name] in (None, "", [])]:
            raise FleetError(f"{truncate_list(empty)} must not be empty. Nothing was changed.")
        modules, problems = [], []
        for index, entry in enumerate(params["modules"]):
            try:
                modules.append(_read_module(entry))
            except FleetError as error:
                problems.append(f"modules[{index}]: {error}")
        if problems:
            raise SpecError("The task", problems)
        return cls._build(params, modules=modules, quarantine_limit=checked["quarantine_limit"])


@dataclass(kw_only=True)
class ReplayResult(TaskResult):
    ready: bool
    reasons: list[str]
    passes: int
    last_pass: list[ModuleResult]
    summary: list[str]
    diff: list[Diff] | None = None

    @classmethod
    def of(cls, last: Reconciliation, *, changed: bool, passes: int, summary: list[str]) -> ReplayResult:
        return cls(
            changed=changed,
            conditions=last.conditions,
            ready=last.is_ready,
            reasons=last.reasons,
            passes=passes,
            last_pass=last.results,
            summary=summary,
        )


def run_replay(params: Mapping[str, Any], context: TaskContext) -> ReplayResult:
    options = ReplayOptions.from_params(params)
    return _preview(options, context) if context.check_mode else _operate(options, context)


def _read_module(entry: Json) -> Module:
    if len(entry) != 1:
        raise FleetError("an entry is one module's name with its options, such as cluster_policy: {state: reconciled}.")
    ((given_name, arguments),) = entry.items()
    name = str(given_name).removeprefix("gpufleet.nvidia.")
    if name not in _TASKS:
        raise FleetError(f"{given_name} cannot be replayed. These can: {', '.join(_TASKS)}.")
    if not isinstance(arguments, dict | None):
        raise FleetError(f"the options of {name} must be a mapping.")
    arguments = dict(arguments or {})
    connection_options = {word for option, spec in CONNECTION.items() for word in (option, *spec.get("aliases", ()))}
    if misplaced := sorted(connection_options.intersection(arguments)):
        raise FleetError(f"all modules use replay's own connection, so set {truncate_list(misplaced)} on that.")
    # The action plugin adds this, so it is in no argument spec.
    src_label = arguments.pop("src_label", None)
    params = validate_arguments(REPLAYABLE_MODULES[name], arguments, name)
    if params["wait"]:
        raise FleetError(f"{name} would wait, and hold up the other modules. Give it wait: false.")
    return Module(name, partial(_TASKS[name], {**params, "src_label": src_label}))


def _preview(options: ReplayOptions, context: TaskContext) -> ReplayResult:
    with connect(options.connection, context) as client:
        operator_context = OperatorContext(
            check_mode=True, diff=context.diff, is_verbose=context.is_verbose, secrets=context.secrets, client=client
        )
        modules = list(options.modules)
        if options.quarantine:
            # A preview looks only once, so it takes each fault to last.
            modules.append(quarantine_module(client, AutoQuarantine(options.quarantine_limit, timedelta())))
        reconciliation = Reconciliation.of([run_module(module, operator_context) for module in modules])
    summary, diffs = [], []
    for entry in reconciliation.results:
        if isinstance(entry.result, ReconcileResult):
            summary += [f"{entry.module}: {line}" for line in entry.result.summary]
            # Ansible shows only the diff at the top of a result.
            diffs += entry.result.diff or []
            entry.result.diff = None
        else:
            summary.append(f"{entry.module}: {entry.result.msg}")
    result = ReplayResult.of(reconciliation, changed=bool(reconciliation.steps), passes=1, summary=summary)
    result.warnings = reconciliation.warnings
    result.diff = diffs if context.diff else None
    result.msg = "\n".join(map(str, reconciliation.failures)) or None
    return result


def _operate(options: ReplayOptions, context: TaskContext) -> ReplayResult:
    deadline = time.monotonic() + (options.duration or math.inf)

    def shutdown_reason() -> str:
        return context.stop_reason() or ("Its time is up." if time.monotonic() >= deadline else "")

    limit_malloc_arenas()
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    connection = options.connection
    logger, heartbeat = Logger(context.progress, context.secrets), Heartbeat(connection.api_timeout)
    with ExitStack() as stack:
        stack.enter_context(logger.capturing_library_errors())
        # Leader election has its own client, which gives up in time for a retry, and can still release the Lease.
        quick_connection = replace(connection, api_timeout=min(options.lease_duration / 6, connection.api_timeout))
        elector = LeaderElector(
            stack.enter_context(connect(quick_connection, TaskContext())),
            Key(LEASE, options.lease_namespace, options.lease_name),
            f"{socket.gethostname()}_{secrets.token_hex(4)}",
            options.lease_duration,
        )
        gate = RequestGate(elector, partial(heartbeat.beat, "loop"), shutdown_reason)
        gated_context = TaskContext(stop_reason=gate.stop_reason, on_connect=context.on_connect)
        client = stack.enter_context(connect(connection, gated_context))
        operator_context = OperatorContext(secrets=context.secrets, client=client)
        # The requests of other threads must not pass for signs of life of the loop.
        watch_gate = RequestGate(elector, lambda: None, shutdown_reason)
        informers = Informers(client.with_stop_reason(watch_gate.stop_reason))
        limit = options.quarantine_limit if options.quarantine else None
        check = FleetCheck(operator_context, informers, watch_gate.stop_reason, heartbeat, logger, limit)
        metrics = Metrics(lambda: elector.is_leading, check.samples)
        is_check_needed = options.quarantine or options.listen_port
        loop = Loop(
            options.modules, operator_context, informers, gate, logger, metrics, check if is_check_needed else None
        )
        endpoints = ProbeServer(options.listen_address, options.listen_port, heartbeat, metrics.registry)
        stack.enter_context(closing(endpoints))
        leadership = Leadership(elector, heartbeat, logger)
        with leadership.campaign(lambda: logger.log_if_changed("endpoints", endpoints.open())):
            loop.run_until_shutdown()

    if loop.last and not leadership.not_leading:
        last = loop.last
    else:
        cut_short = Condition.waiting(Reason.LEFT_FOR_NEXT_RUN, "", "It was stopped before its first pass had ended.")
        last = Reconciliation(failures=[leadership.not_leading or cut_short])
    summary = [f"stopped after {pluralize(metrics.reconciliations, 'reconciliation')}", *(last.reasons or ["ready"])]
    changed = loop.has_changed or check.has_changed
    result = ReplayResult.of(last, changed=changed, passes=metrics.reconciliations, summary=summary)
    if leadership.has_failed and not metrics.reconciliations:
        result.msg = str(leadership.not_leading)
    return result
