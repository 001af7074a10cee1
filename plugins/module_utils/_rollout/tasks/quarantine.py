"""This module quarantines and releases nodes of Kubernetes, for gpu_node and for the quarantine playbook."""

from __future__ import annotations

import getpass
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Literal

from ..._api.scalars import Count
from ..._common.context import TaskContext
from ..._common.data import dig
from ..._common.errors import ApiError, FleetError
from ..._common.secrets import redact
from ..._common.text import MAX_LISTED, truncate_list
from ..._engine.cache_guard import with_cache_guard
from ..._engine.conditions import Reason, RefusedError
from ..._engine.failure import describe_failure
from ..._engine.options import WaitingOptions
from ..._engine.plan import Failures, Plan, Planner
from ..._engine.reconcile import OperatorContext, Outcome, reconcile
from ..._fleet.gpu_faults.reader import GpuFaultReader
from ..._fleet.gpu_inventory import read_inventory
from ..._fleet.node_labels import DRA_DRIVER_LABEL, DRIVER_VERSION_LABEL
from ..._fleet.quarantine import is_quarantined, quarantine_of, quarantine_step
from ..._k8s.client import Client
from ..._k8s.connection import connect
from ..._k8s.kinds import NODE, Key, Kind
from ..._k8s.snapshot import Snapshot
from ..._k8s.views import Node, Pod
from ..._values.parse import validate_options
from ..fleet_state import FleetState
from ..gpu_rollout.rollout import read_rollouts
from ..neighbours import maintenance_notices
from ..node_state import NodeUpgradeState
from ..quarantine.host_driver import missed_host_driver
from ..quarantine.isolation import plan_isolation, preview_drain, warn_of_halts
from ..quarantine.release import Release, plan_releases
from ..record import UpgradeState, is_in_progress, state_of
from ..started_nodes import withdraw_needless_notices
from .result import UpgradeResult

_SELF_SUBJECT_REVIEW = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", namespaced=False)


@dataclass(frozen=True, kw_only=True)
class QuarantineOptions(WaitingOptions):
    names: Sequence[str]
    state: Literal["quarantined", "released"]
    reason: str = ""
    user: str = ""
    drain: bool = False
    # This has the `name` and the `driver_version` of each node that is a host of the inventory.
    hosts: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> QuarantineOptions:
        validate_options(wait_timeout=(params["wait_timeout"], Count))
        return cls._build(params, names=list(dict.fromkeys(params["names"])))


def run_quarantine(params: Mapping[str, Any], context: TaskContext) -> UpgradeResult:
    options = QuarantineOptions.from_params(params)
    with connect(options.connection, context) as client:
        run = _Run(client, options, context)
        outcome = run.release() if options.state == "released" else run.quarantine()
    result = UpgradeResult.of_drain(outcome, context, run.describe(outcome))
    replacements = (step.before for step in outcome.steps if step.restarted_daemon_sets and step.before)
    replaced = {obj.node_name if isinstance(obj, Pod) else obj.name for obj in replacements}
    if replaced and not context.check_mode:
        result.summary.append(f"replaced the driver on {truncate_list(sorted(replaced), 10)}")
        result.impact = replace(result.impact, upgrades=sorted(replaced))
    if context.check_mode and outcome.last_plan.unstartable_nodes:
        result.msg = describe_failure(outcome.last_plan.unstartable_nodes, [], ["The real run would fail."])
    return result


def local_user() -> str:
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return ""


class _Run:
    def __init__(self, client: Client, options: QuarantineOptions, context: TaskContext) -> None:
        self._client, self._options, self._context = client, options, context
        # These are the named nodes as the last plan saw them.
        self._nodes: list[Node] = []
        self._attempted: set[str] = set()

    def quarantine(self) -> Outcome:
        """The cordons read nothing but the nodes, so no other trouble in the cluster can delay them."""
        cordons = reconcile(
            self._client, self._plan_cordons, self._context, wait=False, timeout=0, beside_gpu_operator=True
        )
        # A node that has been upgraded can halt its rollout too.
        concerns_rollout = any(is_in_progress(node) or state_of(node) == UpgradeState.DONE for node in self._nodes)
        if cordons.errors or not (self._options.drain or concerns_rollout):
            return cordons
        rest = self._reconcile(self._plan_isolation)
        if rest.errors and not self._options.drain:
            # The next upgrade run does what is left.
            return replace(cordons, warnings=[*cordons.warnings, *map(str, rest.errors)])
        failure = "\n".join(
            filter(None, [cordons.failure, *map(str, rest.errors), "" if rest.errors else rest.failure])
        )
        rest.last_plan.conditions += cordons.last_plan.conditions
        return replace(
            rest, steps=cordons.steps + rest.steps, warnings=cordons.warnings + rest.warnings, failure=failure
        )

    def release(self) -> Outcome:
        return self._reconcile(self._plan_releases)

    def describe(self, outcome: Outcome) -> list[str]:
        state, written = self._options.state, {step.key.name for step in outcome.steps if step.key.kind == NODE}
        free = [node.name for node in self._nodes if not is_quarantined(node)]
        if self._context.check_mode:
            outlook = "released, if it passes its checks" if state == "released" else state
            lines = _line([node.name for node in self._nodes if node.name in written], f"would be {outlook}")
            if state == "released":
                return lines + _line(free, "is not quarantined", "are not quarantined")
            return [*lines, "would evict no pod"] if lines and not outcome.last_plan.evictions else lines
        in_state = free if state == "released" else [node.name for node in self._nodes if is_quarantined(node)]
        lines = _line([name for name in in_state if name in written], f"is {state}", f"are {state}")
        unchanged = [name for name in in_state if name not in written]
        if state == "released":
            return lines + _line(unchanged, "is not quarantined", "are not quarantined")
        return lines + _line(unchanged, "needs no change", "need no change")

    def _reconcile(self, planner: Planner) -> Outcome:
        wait, timeout = self._options.wait, self._options.wait_timeout
        planner = with_cache_guard(planner, self._client)
        return reconcile(self._client, planner, self._context, wait=wait, timeout=timeout, use_cache=True)

    def _plan_cordons(self, snapshot: Snapshot, now: datetime, _failures: Failures) -> Plan:
        snapshot.prefetch(Key(NODE, "", name) for name in self._options.names)
        self._nodes = _find_nodes(snapshot, self._options.names, [snapshot.node(name) for name in self._options.names])
        plan, reason = Plan(), str(redact(self._options.reason, self._context.secrets))
        for node in self._nodes:
            # Who asks matters only if there is something to write.
            if quarantine_step(node, "", reason, now):
                step = quarantine_step(node, self._user, reason, now, gpus=_count_dra_devices(snapshot, node))
                plan.steps += [step] if step else []
            elif quarantine := quarantine_of(node):
                plan.conditions.append(quarantine.condition.on_node(node.name))
        return plan

    def _plan_isolation(self, snapshot: Snapshot, now: datetime, _failures: Failures) -> Plan:
        state = FleetState.read(snapshot, now, named_nodes=self._options.names)
        plan, drains = Plan(), self._options.drain
        nodes = [node for node in state.gpu_nodes if node.name in self._options.names]
        if self._context.check_mode:
            for node in nodes if drains else ():
                plan += preview_drain(node, now)
            return plan
        for node in nodes:
            plan += plan_isolation(node, state.rollouts.gates.get(node.pool), now, drains=drains)
        # The rollout learns at once that the node has left it, and whether its failure is accepted.
        plan += replace(state.rollouts, cleanup=()).store(now)
        plan.warnings += warn_of_halts(nodes, state.rollouts.gates)
        return _with_bookkeeping(plan, state, nodes, now)

    def _plan_releases(self, snapshot: Snapshot, now: datetime, _failures: Failures) -> Plan:
        state = FleetState.read(snapshot, now, named_nodes=self._options.names)
        by_name = {node.name: node for node in state.gpu_nodes}
        found = [by_name[name].manifest if name in by_name else None for name in self._options.names]
        self._nodes = _find_nodes(snapshot, self._options.names, found)
        nodes = [by_name[name] for name in self._options.names]
        faults = GpuFaultReader(snapshot, state.fleet.scope.namespace, now)
        releases = [self._release_of(node, state, faults) for node in nodes if node.quarantine]
        self._attempted |= {
            release.node.name for release in releases if release.is_under_way and not release.has_failed
        }
        plan = plan_releases(releases, state.rollouts, now, check_mode=self._context.check_mode)
        for node in nodes:
            if node.manifest.is_cordoned and not (node.quarantine or node.is_in_progress):
                plan.warnings.append(
                    f"{node.name} stays cordoned, because somebody else had cordoned it or has a claim on it. When "
                    "they are done, uncordon it."
                )
        return _with_bookkeeping(plan, state, nodes, now)

    def _release_of(self, node: NodeUpgradeState, state: FleetState, faults: GpuFaultReader) -> Release:
        quarantine, missed = node.quarantine, None
        if quarantine and not (node.expects_driver or node.drivers):
            host = self._options.hosts.get(node.name, {})
            rollouts = read_rollouts(state.fleet.scope.snapshot, ["HostDriver"])
            missed = missed_host_driver(
                host.get("name", node.name),
                node.manifest.labels.get(DRIVER_VERSION_LABEL, ""),
                host.get("driver_version", ""),
                [rollout for rollout in rollouts if rollout.spec.pool == node.pool],
                quarantine.started_at,
            )
        # The operator would repeat a failed release for ever.
        has_failed = isinstance(self._context, OperatorContext) and quarantine and quarantine.release_failure
        return Release(
            node=node,
            nodes=state.gpu_nodes,
            gate=state.rollouts.gates.get(node.pool),
            faults=faults.faults_of(node.manifest),
            missed_host_driver=missed,
            drains=self._options.drain,
            was_attempted=bool(has_failed) or node.name in self._attempted,
        )

    @cached_property
    def _user(self) -> str:
        """An API server before version 1.28 does not tell who is asking."""
        if self._options.user:
            return self._options.user
        review = {"apiVersion": _SELF_SUBJECT_REVIEW.api_version, "kind": _SELF_SUBJECT_REVIEW.name}
        with suppress(FleetError):
            reply = self._client.call("create", Key(_SELF_SUBJECT_REVIEW, "", ""), review, retries=False)
            return str(dig(reply, "status", "userInfo", "username") or local_user())
        return local_user()


def _line(names: Sequence[str], of_one: str, of_several: str = "") -> list[str]:
    """Return one line about all these nodes, or none if there is no node."""
    text = of_several if of_several and len(names) > 1 else of_one
    return [f"{truncate_list(names, MAX_LISTED)} {text}"] if names else []


def _find_nodes(snapshot: Snapshot, names: Sequence[str], found: Sequence[Node | None]) -> list[Node]:
    if unknown := [name for name, node in zip(names, found, strict=True) if node is None]:
        matches = get_close_matches(unknown[0], [node.name for node in snapshot.nodes()], 1)
        hint = "".join(f" Did you mean {name}?" for name in matches)
        raise RefusedError.because(Reason.NOT_FOUND, "", f"There is no node {truncate_list(unknown, 20)}.{hint}")
    return [node for node in found if node]


def _count_dra_devices(snapshot: Snapshot, node: Node) -> Mapping[str, int]:
    if node.labels.get(DRA_DRIVER_LABEL):
        with suppress(ApiError):
            return read_inventory(node, [], snapshot).capacity
    return {}


def _with_bookkeeping(plan: Plan, state: FleetState, nodes: Sequence[NodeUpgradeState], now: datetime) -> Plan:
    withdraw_needless_notices(state.gpu_nodes, state.rollouts.gates, plan)
    plan.notices += maintenance_notices([node.manifest for node in nodes], now)
    plan.live_reads += state.live_reads(plan.steps)
    return plan
