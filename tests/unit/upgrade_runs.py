"""This module runs the real planners on the model of a fleet, one read or write at a time."""

from dataclasses import replace

from plugins.module_utils._api.driver import UpgradePolicy
from plugins.module_utils._api.rollout import PolicyOverrides
from plugins.module_utils._engine.plan import Plan
from plugins.module_utils._fleet.quarantine import is_quarantined, quarantine_step
from plugins.module_utils._k8s.views import Node
from plugins.module_utils._rollout.forecast.report import build_plan
from plugins.module_utils._rollout.gpu_rollout.request import RolloutRequest
from plugins.module_utils._rollout.maintenance import plan_maintenance, plan_return
from plugins.module_utils._rollout.planner import plan_upgrade
from plugins.module_utils._rollout.quarantine.isolation import plan_isolation
from plugins.module_utils._rollout.quarantine.release import Release, plan_releases
from plugins.module_utils._rollout.record import Purpose, UpgradeRecord, UpgradeState, is_in_progress, state_of
from plugins.module_utils._rollout.run_options import RunOptions
from plugins.module_utils._values.upgrade_plan import read_plan

from .upgrade_world import version_of
from .world_pods import NO_OWNERS


def policy(**fields):
    return UpgradePolicy.model_validate(fields)


def operator(reading):
    return plan_upgrade(*reading.advance(), RunOptions(), reading.now)


def playbook(overrides=None, **options):
    """Return the planner of a manual upgrade with these options."""

    def planner(reading):
        request = RolloutRequest(True, overrides=PolicyOverrides.model_validate(overrides or {}), **options)
        return plan_upgrade(*reading.advance(request.resolved_against(reading.rollouts)), RunOptions(), reading.now)

    return planner


def gpu_node(name, state, holder=""):
    def planner(reading):
        rollouts, budget = reading.advance()
        node = next((node for node in rollouts.nodes if node.name == name), None)
        if node is None:
            return operator(reading)
        if state == "drained":
            return plan_maintenance(budget, node, reading.now, holder, check_mode=False)
        return plan_return(node, reading.now)

    return planner


def quarantine(name, *, drains=False, is_automatic=False):
    """Return the planner that cordons the node, and then does what follows."""

    def planner(reading):
        rollouts, _ = reading.advance(makes_rollouts=False)
        node = next((node for node in rollouts.nodes if node.name == name), None)
        if node is None:
            return Plan()
        if step := quarantine_step(node.manifest, "alice", "Xid 79", reading.now, is_automatic=is_automatic):
            return Plan([step])
        plan = replace(rollouts, cleanup=()).store(reading.now)
        plan += plan_isolation(node, rollouts.gates.get(node.pool), reading.now, drains=drains)
        return plan

    return planner


def release(*names, **findings):
    def planner(reading):
        rollouts, _ = reading.advance(makes_rollouts=False)
        releases = [
            Release(node=node, nodes=rollouts.nodes, gate=rollouts.gates.get(node.pool), **findings)
            for node in rollouts.nodes
            if node.name in names
        ]
        return plan_releases(releases, rollouts, reading.now)

    return planner


def is_start(step):
    """What begins on a quarantined node takes nothing from the budget."""
    is_in_service = isinstance(step.after, Node) and not is_quarantined(step.after)
    return is_in_service and is_in_progress(step.after) and not is_in_progress(step.before)


def ends_wait(step):
    states = [state_of(node) for node in (step.before, step.after) if isinstance(node, Node)]
    is_upgrade = bool(states) and UpgradeRecord.of(step.after).purpose == Purpose.UPGRADE
    return is_upgrade and states == [UpgradeState.WAIT_FOR_JOBS, UpgradeState.EVICT]


def preview(world, **options):
    """Return the plan of a manual upgrade with these options."""
    reading = read(world)
    request = RolloutRequest(True, **options)
    return build_plan(reading.targets, reading.nodes, reading.rollouts, request, NO_OWNERS, reading.now)


def approved(plan):
    return read_plan({**plan, "policy_uid": "", "spec_checksum": ""})


def reconcile_in_steps(world, planner, random=None, on_write=lambda _step, _reading: None, cache=None):
    """Reconcile once, and yield after each read and each write. Independent writes go in any order."""
    if cache:
        # A cache answers at once, and must not get many more turns than the other runs for that.
        yield from [None] * 4
        reading, plan = cache.plan(planner)
    else:
        reading = yield from world.read_in_steps()
        plan = planner(reading)
    pending = {}
    for step in plan.steps:
        assert pending.setdefault(step.key, step) is step, "one object has two steps"
    versions = {rollout.key: version_of(rollout.manifest) for rollout in reading.rollouts}
    versions |= {node.manifest.key: version_of(node.manifest) for node in reading.nodes}
    yield
    refused = set()
    while pending:
        unblocked = [step for step in pending.values() if pending.keys().isdisjoint(step.depends_on)]
        step = pending.pop((random.choice(unblocked) if random else unblocked[0]).key)
        is_stale = step.precondition and versions[step.precondition] != version_of(world.get(step.precondition))
        is_due = refused.isdisjoint(step.depends_on)
        was_written = is_due and not is_stale and world.write(step)
        if cache and is_due:
            cache.after_write(step, was_written=was_written)
        if not was_written:
            refused.add(step.key)
            continue
        versions[step.key] = version_of(world.get(step.key))
        if is_start(step):
            world.check_budget(step.after.labels["pool"], reading)
        if is_start(step) or ends_wait(step):
            world.check_slots(step.after.labels["pool"])
        on_write(step, reading)
        yield


def reconcile(world, planner=operator, cache=None):
    """Reconcile once, and return the steps that were written."""
    written = []
    for _ in reconcile_in_steps(world, planner, on_write=lambda step, _reading: written.append(step), cache=cache):
        pass
    return written


def read(world):
    """Return a Reading with no change between the reads."""
    reading = world.read_in_steps()
    while True:
        try:
            next(reading)
        except StopIteration as end:
            return end.value


def settle(world, rounds=250, until=lambda: False):
    """Let the operator and the kubelets work. Nodes under maintenance are returned to service."""
    for _ in range(rounds):
        before = repr((world.nodes, world.pods, world.rollouts))
        in_maintenance = [node.name for node in read(world).nodes if node.is_under_maintenance]
        for planner in (operator, *(gpu_node(name, "serving") for name in in_maintenance)):
            reconcile(world, planner)
        for name in world.nodes:
            world.sync_node(name)
        is_waiting = any(map(world.is_in_progress, world.nodes)) or "Soaking" in before
        if until() or (not is_waiting and before == repr((world.nodes, world.pods, world.rollouts))):
            return


def finish(world, planner, rounds=60):
    """Run one task until it has nothing left to write or to wait for, and return its last plan."""
    for _ in range(rounds):
        has_written = reconcile(world, planner)
        for name in world.nodes:
            world.sync_node(name)
        plan = planner(read(world))
        if not (has_written or plan.steps or any(condition.is_retryable for condition in plan.conditions)):
            break
    return plan
