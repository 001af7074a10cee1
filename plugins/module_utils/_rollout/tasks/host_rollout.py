"""This module is the task of _host_rollout. Each call returns the orders for one round, or the outcome of the run."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from ..._api.scalars import Count, IntOrPercent
from ..._common.context import TaskContext
from ..._common.data import Json
from ..._common.errors import FleetError
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, conditions_of
from ..._engine.reconcile import Outcome, reconcile
from ..._k8s.connection import connect
from ..._k8s.options import ConnectionOptions
from ..._values.parse import validate_options
from ..._values.yaml_file import parse_documents
from ..gpu_rollout.request import RolloutRequest
from ..hosts.memory import RunMemory
from ..hosts.planner import RunSettings
from ..hosts.reports import Host, with_newest_slurm_views
from ..hosts.rounds import Round
from ..hosts.work import HostCheck, Work
from .host_result import HostRolloutResult, final_result

# The round applies upgrade_wait_timeout itself, since only the time in which no host is at work counts.
_NO_TIMEOUT = 10**9


@dataclass(frozen=True, kw_only=True)
class HostRolloutOptions:
    connection: ConnectionOptions
    settings: RunSettings
    hosts: Sequence[Host]
    wait_timeout: int
    memory: RunMemory = field(default_factory=RunMemory)

    @classmethod
    def from_params(cls, params: Mapping[str, Any], is_run_alive: Callable[[str], bool]) -> HostRolloutOptions:
        values = validate_options(
            upgrade_serial=(params["serial"], IntOrPercent),
            upgrade_wait_timeout=(params["wait_timeout"], Count),
        )
        if values["upgrade_serial"] in (0, "0%"):
            raise FleetError("upgrade_serial must be a number of hosts, or a share such as 10%. Nothing was changed.")
        hosts = with_newest_slurm_views(map(Host.model_validate, params["hosts"]))
        _refuse_shared_names(hosts)
        memory = RunMemory.model_validate(params["memory"] or {})
        named = {option: _planned_names(option, params[option], hosts) for option in ("canary", "order")}
        # The plan's file is read only until the rollouts hold what it approves.
        plan = None if memory.is_request_stored else params["plan"]
        request = RolloutRequest.from_params({**params, **named, "plan": plan}, is_manual=True)
        checks = read_host_checks(params["health_checks"])
        work = Work(
            params["action"], health_checks=checks or (), has_chosen_checks=checks is not None, **params["work"]
        )
        settings = RunSettings(
            work=work,
            request=request,
            serial=values["upgrade_serial"],
            run_id=params["run_id"],
            is_run_alive=is_run_alive,
        )
        return cls(
            connection=ConnectionOptions.from_params(params),
            settings=settings,
            hosts=hosts,
            wait_timeout=params["wait_timeout"],
            memory=memory,
        )


def run_host_rollout(
    params: Mapping[str, Any], context: TaskContext, *, is_run_alive: Callable[[str], bool]
) -> HostRolloutResult:
    options = HostRolloutOptions.from_params(params, is_run_alive)
    memory = options.memory
    this_round = Round(options.settings, options.hosts, memory, options.wait_timeout, context, datetime.now(UTC))
    outcome = _run_until_orders(this_round, options, context)
    if outcome.failure and not (this_round.orders or outcome.errors or memory.failure or context.check_mode):
        this_round.give_up("", outcome.last_plan)
        outcome = _run_until_orders(this_round, options, context)
    this_round.remember_printed()
    orders = (
        {} if outcome.errors or context.check_mode else this_round.orders or this_round.last_orders(datetime.now(UTC))
    )
    if orders:
        return HostRolloutResult(is_finished=False, orders=orders, memory=memory.model_dump(mode="json"))
    return final_result(outcome, this_round.settled, memory, context)


def _run_until_orders(this_round: Round, options: HostRolloutOptions, context: TaskContext) -> Outcome:
    # A preview has no progress. The playbook prints its plan with the summary.
    quiet = replace(context, progress=(lambda _line: None) if context.check_mode else this_round.print_once)
    if options.memory.has_begun:
        quiet = replace(quiet, on_connect=lambda _cluster: None)
    if not any(host.is_in_kubernetes for host in options.hosts):
        outcome = _run_without_cluster(this_round, quiet)
    else:
        with connect(options.connection, quiet) as client:
            outcome = reconcile(
                client,
                lambda snapshot, now, _failures: this_round.plan(snapshot, now),
                quiet,
                wait=True,
                timeout=_NO_TIMEOUT,
                use_watches=True,
            )
    memory = options.memory
    if not context.check_mode:
        memory.evicted |= {step.before.qualified_name for step in outcome.steps if step.verb == "evict" and step.before}
        memory.has_changed |= bool(outcome.steps)
    memory.warnings = list(dict.fromkeys(memory.warnings + outcome.warnings))
    return outcome


def _run_without_cluster(this_round: Round, context: TaskContext) -> Outcome:
    """Only time changes a plan here, as when a soak ends or a host is to be polled."""
    outcome = Outcome()
    try:
        while True:
            if reason := context.stop_reason():
                raise FleetError(reason)
            plan = outcome.last_plan = this_round.plan(None, datetime.now(UTC))
            if context.check_mode or plan.failures or not any(wait.is_retryable for wait in plan.conditions):
                break
            for line in plan.unready_messages:
                context.progress(line)
            time.sleep(max((min(plan.requeue_at) - datetime.now(UTC)).total_seconds(), 0))
    except FleetError as error:
        errors: list[Condition] = conditions_of(error)
        return Outcome(failure=str(error), errors=errors)
    outcome.warnings = plan.warnings + plan.sticky_warnings
    outcome.failure = "" if plan.is_ready or context.check_mode else "\n".join(plan.unready_messages)
    return outcome


def read_host_checks(value: object) -> list[HostCheck] | None:
    values = validate_options(upgrade_health_checks=(_parse_if_text(value), list[HostCheck]))
    checks: list[HostCheck] | None = values["upgrade_health_checks"]
    return checks


def _parse_if_text(value: object) -> object:
    """A survey gives a list as YAML text."""
    if not isinstance(value, str):
        return value
    return next((document.data for document in parse_documents(value, "upgrade_health_checks")), None)


def _planned_names(option: str, names: Sequence[str] | None, hosts: Sequence[Host]) -> list[str] | None:
    """Users name hosts as their inventory does."""
    planned = {host.name: host.planned_name for host in hosts}
    if unknown := [name for name in names or () if name not in planned]:
        raise FleetError(
            f"upgrade_{option}: there is no host {truncate_list(unknown)} in this run. Nothing was changed."
        )
    return None if names is None else [planned[name] for name in names]


def _refuse_shared_names(hosts: Sequence[Host]) -> None:
    first: Json = {}
    for host in hosts:
        if (other := first.setdefault(host.planned_name, host.name)) != host.name:
            raise FleetError(
                f"{other} and {host.name} are both the node {host.planned_name}. Nothing was changed. "
                "Set upgrade_node_name."
            )
