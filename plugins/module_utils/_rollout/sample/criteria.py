"""This module finds what the stored specs and rollouts tell nodes apart by."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..._api.driver import UpgradePolicy
from ..._fleet.fleet import Fleet, read_fleet
from ..._fleet.gpu_pods import job_labels
from ..._fleet.jobs.keys import JobKey
from ..._fleet.ownership import recorded_namespace
from ..._fleet.pools import policies_by_age
from ..._k8s.selectors import Selector
from ..._k8s.snapshot import POOLS, Snapshot
from ..gpu_rollout.interrupted_jobs import key_of
from ..gpu_rollout.rollout import Rollout


@dataclass(frozen=True)
class Criteria:
    """If these change, nodes that were alike may no longer be."""

    # This is the policy's namespace. A pool can have stayed behind in another.
    namespace: str
    namespaces: tuple[str, ...]
    has_dra: bool
    # Each of these may be a label or a node that a selector names.
    words: frozenset[str]
    # These are the policies of the pools, and those of the rollouts with their overrides.
    policies: tuple[UpgradePolicy, ...]
    auto_upgraded_pools: frozenset[str]
    job_labels: tuple[str, ...]
    approved_nodes: tuple[frozenset[str], ...]
    # A rollback takes only the nodes whose driver pod is no older than its time.
    rollback_times: tuple[datetime, ...]

    @classmethod
    def of(cls, fleet: Fleet, rollouts: Sequence[Rollout]) -> Criteria:
        pools = fleet.pools_by_name
        policies = {name: pool.spec.driver.upgrade_policy for name, pool in pools.items()}
        overridden = (
            rollout.spec.overrides.applied_to(policies[rollout.spec.pool])
            for rollout in rollouts
            if rollout.spec.pool in policies and rollout.spec.overrides.dump()
        )
        words = {word for pool in pools.values() for word in _words_in(pool.spec.dump())}
        specs = [rollout.spec for rollout in rollouts]
        words.update(term.key for spec in specs for term in Selector.parse(spec.node_selector).requirements)
        return cls(
            fleet.scope.namespace,
            tuple(fleet.scopes_by_namespace),
            fleet.policy.gpu_cluster_spec is not None,
            frozenset(words),
            (*policies.values(), *overridden),
            frozenset(name for name, policy in policies.items() if policy.auto_upgrade),
            job_labels(fleet),
            tuple(spec.approved_plan.node_names for spec in specs if spec.approved_plan),
            tuple(datetime.fromisoformat(spec.reverts_pods_since) for spec in specs if spec.reverts_pods_since),
        )

    @property
    def topology_keys(self) -> set[str]:
        return {policy.topology_key for policy in self.policies if policy.topology_key}

    @property
    def most_units_starting(self) -> int:
        """Return how many units one plan can start, unless maxParallelUpgrades sets no limit."""
        return max(policy.max_parallel_upgrades + policy.wait_for_completion.max_waiting for policy in self.policies)


class CriteriaReader:
    """Parsing the specs takes longer than choosing a sample, so the criteria are kept until a spec changes."""

    def __init__(self) -> None:
        self._sources: list[object] = []
        self._criteria: Criteria | None = None

    def read(self, snapshot: Snapshot, rollouts: Sequence[Rollout], now: datetime) -> Criteria | None:
        """Return None unless a policy is in force and nothing is being uninstalled, which concerns every node."""
        resources = [*policies_by_age(snapshot), *snapshot.list(POOLS), *(rollout.manifest for rollout in rollouts)]
        sources: list[object] = [
            (resource.uid, resource.get("spec"), resource.is_terminating, recorded_namespace(resource))
            for resource in resources
        ]
        if sources != self._sources:
            fleet = read_fleet(snapshot, now)
            is_uninstalling = any(pool.is_being_deleted for pool in fleet.pools_by_name.values())
            self._sources, self._criteria = sources, None if is_uninstalling else Criteria.of(fleet, rollouts)
        return self._criteria


def nodes_named_by(rollout: Rollout) -> Iterator[str]:
    """A rollout takes a node that it names and cannot find to have left the cluster."""
    spec, status = rollout.spec, rollout.status
    yield from (*spec.canary, *spec.order, *spec.accepted_failures, *status.sick_nodes)
    yield from (node.name for node in (*status.in_progress, *status.unhealthy))
    yield from (failure.node for failure in status.failures)


def jobs_being_evicted(rollout: Rollout) -> Iterator[JobKey]:
    return (key_of(entry) for entry in rollout.status.interrupted_jobs if entry.pods)


def _words_in(value: Any) -> Iterator[str]:
    """Yield every key and string, so that no selector is missed, even in a patch. A topology key selects nothing."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key in value.keys() - {"upgradePolicy"}:
            yield key
            yield from _words_in(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from _words_in(item)
