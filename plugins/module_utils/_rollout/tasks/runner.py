"""Takes an upgrade's passes until it is finished, has failed or is out of time."""

from __future__ import annotations

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..._common.context import TaskContext
from ..._common.text import truncate_list
from ..._engine.plan import Plan
from ..._engine.reconcile import OperatorContext, Outcome, reconcile
from ..._fleet.pools import policies_by_age
from ..._k8s.client import Client
from ..._k8s.snapshot import Snapshot
from ..planner import FleetState, refuse_limits_beside_an_operator, upgrade_pass
from ..queue import RolloutOptions
from ..record import abandon_upgrades

_LIMITS = ("node_selector", "canary", "order", "topology_key", "rollback")


class UpgradeRunner:
    def __init__(
        self, client: Client, consent: RolloutOptions, params: Mapping[str, Any], options: TaskContext
    ) -> None:
        self.client, self.consent, self.params, self.options = client, consent, params, options
        # As the last pass saw it.
        self.view: FleetState | None = None
        self._end, self._policy_kind = 0.0, ""
        # The resources that somebody gave another driver during the run.
        self.retargeted: list[str] = []

    def follow(self) -> Outcome:
        wait, timeout = self.params["wait"], self.params["wait_timeout"]
        self._end = time.monotonic() + timeout
        return reconcile(self.client, self._plan, self.options, wait=wait, timeout=timeout, watches=True)

    def _plan(self, snapshot: Snapshot, now: datetime, *_: object) -> Plan:
        if self.consent.only_auto and not (self.view or policies_by_age(snapshot)):
            # Nothing says which namespace to read, and an operator's rights hold in one only.
            return abandon_upgrades(snapshot.nodes())
        earlier, view = self.view, FleetState.read(snapshot, now, self.params["topology_key"] or "")
        if earlier is None:
            view.require("canary", self.consent.canary)
            view.require("order", self.consent.order)
            if not isinstance(self.options, OperatorContext):
                refuse_limits_beside_an_operator(view, [name for name in _LIMITS if self.params[name]])
            self._policy_kind = "" if view.fleet.policy.is_leaving else view.fleet.scope.owner.kind
        elif self._is_over(earlier, view):
            self.consent = self.consent._replace(is_closed=True)
        if earlier and not self.retargeted and not view.fleet.policy.is_leaving:
            self.retargeted = view.pools_retargeted_since(earlier)
        if self.retargeted:
            self.consent = self.consent._replace(spared={site.name for site in view.sites if not site.is_under_way})
        self.view = view
        plan = Plan(figures=view.figures())
        plan += upgrade_pass(view, self.consent, now, is_preview=self.options.check_mode)
        if self.retargeted:
            # An error would end the wait for the nodes that are under way.
            (plan.stalls if any(site.is_advancing for site in view.sites) else plan.errors).insert(
                0,
                f"Somebody replaced the driver in {truncate_list(self.retargeted)} while this run was under way, so no "
                "further node was started. To upgrade to theirs, run again.",
            )
        if self._policy_kind and view.fleet.policy.is_leaving:
            plan.errors.append(
                f"The {self._policy_kind} was deleted, so the upgrade was given up and its nodes uncordoned."
            )
        return plan

    def _is_over(self, earlier: FleetState, view: FleetState) -> bool:
        """On a large fleet every pass has a step, so a run ends in time only if it stops starting nodes."""
        if self.params["wait"]:
            return time.monotonic() > self._end
        granted = {site.name for site in earlier.slots.taken}
        return any(site.name in granted and site.is_under_way for site in view.sites)
