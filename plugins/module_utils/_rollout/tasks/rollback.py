"""The way back from an upgrade that has failed."""

from __future__ import annotations

from ..._common.data import merged, nested
from ..._controllers.common.store import ResourceRequest
from ..._controllers.policy.nvidia_driver import plan_pools
from ..._controllers.policy.planner import plan_policy
from ..._controllers.policy.tasks import StoringOnce
from ..._engine.reconcile import Outcome, reconcile
from ..failure import failure_of, rollback_patches, spelled_out
from ..pending import impact_of
from ..planner import FleetState, foreseen_steps
from ..queue import RolloutOptions
from .runner import UpgradeRunner


class Rollback:
    """Sets each pool with a failed node back, and upgrades to that. The task still fails: it did not do its job."""

    def __init__(self, failed: UpgradeRunner, view: FleetState) -> None:
        self.view, self.ways = view, rollback_patches(view.sites)
        self.causes = [failure_of(site) for site in view.sites if site.halts_its_pool]
        pools = view.fleet.by_name
        self.description = " and ".join(
            f"{pools[name].scope.owner} to {spelled_out(edit, '{} {}')}" for name, edit in self.ways.items()
        )
        # A rollback must cost no job on a node that the failed upgrade never reached.
        untouched = {site.name for site in view.sites if site.needs_upgrade or site.pool not in self.ways}
        consent = RolloutOptions(failed.consent.selector, failed.consent.only_auto, spared=untouched)
        self.upgrade = UpgradeRunner(failed.client, consent, failed.params, failed.options)

    def preview(self) -> Outcome:
        covered = [site for site in self.view.sites if site.halts_its_pool or self.upgrade.consent.covers(site)]
        sites = [site for site in covered if site.running and (site.halts_its_pool or not site.is_skipped)]
        toll = impact_of(sites)
        return Outcome(foreseen_steps(sites), toll, toll.warnings)

    def carry_out(self, failed: Outcome) -> Outcome:
        upgrade, steps = self.upgrade, list(failed.steps)
        upgrade.options.progress(f"Rolling back {self.description}")
        for name, edit in self.ways.items():
            pool = self.view.fleet.by_name[name]
            spec = merged(pool.resource["spec"], nested(() if pool.own else ("driver",), edit))
            request = ResourceRequest(name=pool.scope.owner.name, spec=spec, vaulted=frozenset(upgrade.options.secrets))
            storing = StoringOnce(plan_pools if pool.own else plan_policy, request, pool.resource.key)
            stored = reconcile(
                upgrade.client, storing, upgrade.options, wait=False, timeout=upgrade.params["wait_timeout"]
            )
            steps += stored.steps
            if stored.failure:
                failure = f"{failed.failure}\nThe rollback failed too: {stored.failure}"
                return Outcome(steps, failed.last, failed.warnings, failure)
        outcome = upgrade.follow()
        ending = f"That is not finished. {outcome.failure}" if outcome.failure else "Set it back in your own file too."
        failure = "\n".join([*self.causes, f"Rolled back {self.description}. {ending}"])
        return Outcome(steps + outcome.steps, outcome.last, failed.warnings + outcome.warnings, failure)
