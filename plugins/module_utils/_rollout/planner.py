"""One pass of driver_upgrade or gpu_node, from the snapshot to the plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from difflib import get_close_matches

from .._common.errors import AccessDenied, FleetError
from .._common.text import truncate_list
from .._engine.guards import active_lease_holder
from .._engine.plan import Metric, Plan, Step, delete_step, evict_step, patch_step
from .._fleet.facts import driver_of
from .._fleet.fleet import Fleet
from .._fleet.pools import read_pools, stored_policy
from .._fleet.resources import refuse_gpu_operator_objects
from .._k8s.kinds import CONFIG_MAP, DAEMON_SET, LEASE
from .._k8s.names import OPERATOR_NAME
from .._k8s.objects import Manifest
from .._k8s.snapshot import FULL_NODES, POLICIES, POOLS, Query, Snapshot
from .._k8s.views import Node
from .._operands.base.placement import Placement
from .._operands.driver.install import install_alike
from .admission import PodAdmission
from .budget import DisruptionBudget, lease_key
from .drain import plan_drain
from .node_state import NodeUpgradeState
from .observer import Observer
from .pending import impact_of
from .queue import RolloutOptions
from .record import SKIP_LABEL, STATE_LABEL, Purpose, UpgradeState, abandon_upgrades
from .schedule import plan_upgrade
from .state_machine import NodeStateMachine

# Where gpu_node keeps its Lease in a cluster without a policy.
_SPARE_NAMESPACE = "kube-system"
_CLOCK_SKEW_SECONDS = 120


@dataclass(frozen=True)
class FleetState:
    fleet: Fleet
    nodes: Sequence[Node]
    sites: Sequence[NodeUpgradeState]
    slots: DisruptionBudget
    # One for each new pod that could not be tried.
    warnings: Sequence[str] = ()
    # The wanted driver DaemonSets.
    targets: Mapping[Placement, Manifest] = field(default_factory=dict)

    @classmethod
    def read(cls, snapshot: Snapshot, now: datetime, topology_key: str = "", also: str = "") -> FleetState:
        """The order matters. The Lease comes before the nodes, and a cordon before the pods that it keeps away.

        Without a policy no node is known to have a GPU, so the one named by `also` is taken to.
        """
        snapshot.prefetch([*POLICIES, POOLS])
        policy = stored_policy(snapshot, now)
        fleet, scope = Fleet(policy, read_pools(policy, {})), policy.scope
        key = lease_key(scope.namespace if policy.stored else _SPARE_NAMESPACE)
        lease = snapshot.get(key)
        nodes = snapshot.nodes(FULL_NODES)
        snapshot.prefetch(scope.query(kind) for kind in (DAEMON_SET, CONFIG_MAP))
        refuse_gpu_operator_objects(scope, policy.stored)
        operands = [driver_of(fleet, pool, nodes, {}) for pool in fleet.by_name.values()]
        admission = PodAdmission(fleet)
        # A run that is about one node's maintenance replaces no driver.
        observer = Observer(fleet, operands, None if also else admission)
        sites = observer.sites(nodes, "" if policy.stored else also)
        slots = DisruptionBudget(sites, key, lease, scope.owner if policy.stored else None, topology_key)
        return cls(fleet, nodes, sites, slots, admission.warnings, observer.desired)

    def pools_retargeted_since(self, earlier: FleetState) -> list[str]:
        """The resources whose wanted driver is another than it was."""
        pools = {
            placement.pool
            for placement in self.targets.keys() & earlier.targets.keys()
            if not install_alike(earlier.targets[placement].pod_spec, self.targets[placement].pod_spec)
        }
        for name in self.fleet.by_name.keys() & earlier.fleet.by_name.keys():
            before, after = (view.fleet.by_name[name].spec.driver for view in (earlier, self))
            if before.use_precompiled != after.use_precompiled:
                pools.add(name)
        return [str(self.fleet.by_name[name].scope.owner) for name in sorted(pools)]

    def figures(self) -> list[tuple[Metric, int]]:
        """Ask before any slot is taken."""
        pools = [pool for pool in self.fleet.by_name.values() if self.fleet.is_chosen(pool)]
        resting = [site for site in self.sites if not site.is_under_way]
        members = {site.pool: site for site in self.sites if site.expects_driver}
        return [
            (Metric.AUTO_UPGRADE, int(any(pool.spec.driver.upgrade_policy.auto_upgrade for pool in pools))),
            (Metric.UPGRADES_PENDING, sum(site.needs_upgrade for site in resting)),
            (Metric.UPGRADES_IN_PROGRESS, len(self.sites) - len(resting)),
            (Metric.UPGRADES_FAILED, sum(site.state == UpgradeState.FAILED for site in self.sites)),
            (Metric.UPGRADES_DONE, sum(bool(site.running) and not site.needs_upgrade for site in resting)),
            (Metric.UPGRADES_AVAILABLE, sum(map(self.slots.free_in_pool_of, members.values()))),
        ]

    def require(self, option: str, names: Sequence[str]) -> None:
        known = {site.name for site in self.sites}
        if unknown := [name for name in names if name not in known]:
            hint = "".join(f" Did you mean {name}?" for name in get_close_matches(unknown[0], known, 1))
            raise FleetError(f"{option}: there is no GPU node {truncate_list(unknown)}.{hint} Nothing was changed.")


def refuse_limits_beside_an_operator(view: FleetState, limits: Sequence[str]) -> None:
    """A running operator starts on every node that has autoUpgrade on, as soon as the spec is stored."""
    scope = view.fleet.scope
    if not (limits and any(site.expects_driver and site.policy.auto_upgrade for site in view.sites)):
        return
    with suppress(AccessDenied):
        for lease in scope.snapshot.list(Query(LEASE, fields=f"metadata.name={OPERATOR_NAME}")):
            if holder := active_lease_holder(lease, scope.now, _CLOCK_SKEW_SECONDS):
                raise FleetError(
                    f"The operator ({holder}) upgrades every node while autoUpgrade is on, so {truncate_list(limits, 5)} would "
                    "not hold. Nothing was changed. First store upgradePolicy.autoUpgrade: false, or stop the operator."
                )


def upgrade_pass(view: FleetState, consent: RolloutOptions, now: datetime, *, is_preview: bool) -> Plan:
    policy = view.fleet.policy
    if policy.is_leaving:
        plan = abandon_upgrades(view.nodes)
        cause = (
            f"{policy.scope.owner} is being deleted" if policy.stored else "No ClusterPolicy or GPUCluster is in force"
        )
        plan.warnings.append(f"{cause}, so there is no driver to upgrade to.")
        return plan
    plan = plan_upgrade(view.sites, view.slots, consent, now)
    # Not errors, which would end the wait for the other pools.
    plan.stalls += [pool.spec_error for pool in view.fleet.by_name.values() if pool.spec_error]
    plan.warnings += _without_effect(view, consent)
    plan.notices += view.warnings if plan.upgrades else []
    if is_preview:
        due = set(plan.upgrades)
        plan.later += foreseen_steps([site for site in view.sites if site.name in due])
    return plan


def foreseen_steps(sites: Sequence[NodeUpgradeState]) -> list[Step]:
    """What upgrading these nodes comes to."""
    steps = []
    for site in sites:
        done = site.node.with_metadata(labels={STATE_LABEL: UpgradeState.DONE.value})
        steps += [patch_step(site.node, done, "its driver is replaced"), *_evictions(site)]
        if site.needs_upgrade or site.record.failed or not site.is_under_way:
            deletions = [delete_step(pod, f"replaced on {site.name}") for pod in site.running]
            steps += [replace(step, restarted=site.restarted) for step in deletions]
    return steps


def _without_effect(view: FleetState, consent: RolloutOptions) -> list[str]:
    found, labels = [], [site.node.labels for site in view.sites]
    if consent.selector.requirements and not any(map(consent.selector.selects, labels)):
        found.append("node_selector matches no GPU node.")
    keys = {view.slots.topology_key_of(site) for site in view.sites if site.needs_upgrade and not site.is_under_way}
    found += [
        f"No GPU node has the topology label {key}, so each goes by itself."
        for key in sorted(keys - {""})
        if not any(key in one for one in labels)
    ]
    if contested := [site.name for site in view.sites if len(view.fleet.claimants(site.node)) > 1]:
        found.append(
            f"Several NVIDIADrivers select {truncate_list(contested, 10)}, so no pool's driver can be moved there."
        )
    return found


def drain_pass(view: FleetState, site: NodeUpgradeState, now: datetime, holder: str = "", *, is_preview: bool) -> Plan:
    machine, record = NodeStateMachine(site, now), site.record
    if site.is_under_way and record.purpose == Purpose.MAINTENANCE:
        plan = machine.advance()
    elif site.is_under_way and (record.purpose == Purpose.RETURN or site.state == UpgradeState.FAILED):
        plan = machine.enter(
            UpgradeState.EVICT, "taken for maintenance", purpose=Purpose.MAINTENANCE.value, holder=holder
        )
    elif site.is_under_way:
        plan = _in_mid_upgrade(site)
    elif site.is_skipped:
        reason = f"it is labelled {SKIP_LABEL}. Remove the label."
        return Plan(stalls=[f"{site.name}: {reason}"], refusals=[(site.name, reason)])
    elif objection := view.slots.objection(site):
        plan = view.slots.awaiting(site, f"{site.name}: {objection}")
        if plan.stalls:
            plan.refusals.append((site.name, objection))
    else:
        view.slots.take(site)
        plan = Plan(view.slots.steps(now, Purpose.MAINTENANCE, holder))
    plan += replace(impact_of([replace(site, obstacle="")]), upgrades=[], upgrade_restarts=[], refusals=[])
    plan.later += _evictions(site) if is_preview else []
    return plan


def warn_if_unable_to_return(view: FleetState, site: NodeUpgradeState) -> list[str]:
    """A drain stops the operands, and admission may refuse their next pods. The host may need its repair anyway."""
    reason = PodAdmission(view.fleet).first_denial(site.surroundings.dependents(site.node), site.name)
    return [f"{site.name} cannot return to service as things stand, because {reason}"] if reason else []


def return_pass(site: NodeUpgradeState, now: datetime) -> Plan:
    if not site.is_under_way:
        is_held = site.node.is_cordoned
        return Plan(warnings=[f"{site.name} stays cordoned, because that was not our doing."] if is_held else [])
    machine = NodeStateMachine(site, now)
    if site.record.purpose == Purpose.MAINTENANCE:
        return machine.enter(UpgradeState.VALIDATE, "its maintenance is over", purpose=Purpose.RETURN.value, doomed=[])
    return machine.advance() if site.record.purpose == Purpose.RETURN else _in_mid_upgrade(site)


def _in_mid_upgrade(site: NodeUpgradeState) -> Plan:
    line = f"{site.name}: it is in mid-upgrade ({site.state}). If nothing is upgrading it, run driver_upgrade."
    return Plan(stalls=[line]) if site.state == UpgradeState.FAILED else Plan(waits=[line])


def _evictions(site: NodeUpgradeState) -> list[Step]:
    clearance = plan_drain(site)
    return [] if clearance.refusals else [evict_step(pod, f"evicted from {site.name}") for pod in clearance.due]
