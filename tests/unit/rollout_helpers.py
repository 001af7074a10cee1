"""This module sets up small fleets on the model, and reads their rollouts."""

from datetime import timedelta

from plugins.module_utils._common.data import merged

from .job_world import JobWorld
from .upgrade_runs import operator, playbook, policy, read, reconcile, settle
from .upgrade_world import Pool, World

SKIP = {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade.skip": "true"}}}


def fleet(count, version="2", world_class=World, **rules):
    world = world_class({"a": Pool(policy(**{"maxUnavailable": "100%", **rules}), version)}, bad_versions={"bad"})
    for index in range(count):
        world.add_node(f"n{index}", labels={"index": str(index)})
    world.now += timedelta(seconds=1)
    return world


def edit(world, version):
    pool = world.pools["a"]
    pool.version, pool.generation = version, pool.generation + 1


def status(world):
    return [*world.rollouts.values()][-1]["status"]


def cordoned(world):
    return set(filter(world.is_cordoned, world.nodes))


def conditions(world):
    return {condition.reason: condition for condition in operator(read(world)).conditions}


def upgrade_until(world, upgraded):
    """Stop before the run that would see the last of these nodes back in service, and start the next."""
    settle(world, until=lambda: len(world.restarts) == upgraded and not cordoned(world) - world.failed)


def crash(world, name, role="driver"):
    world.now += timedelta(seconds=1)
    world.pods_on(name, role)[0].phase = "failing"


def fail_next_node(world):
    world.bad_versions.add("2")
    failures = len(status(world).get("failures", []))
    settle(world, until=lambda: len(status(world).get("failures", [])) > failures)
    world.bad_versions.discard("2")


def two_pools(version, **rules):
    world = fleet(1, version, **rules)
    world.pools["b"] = Pool(world.pools["a"].policy, version)
    world.add_node("other", "b")
    world.now += timedelta(seconds=1)
    reconcile(world, playbook(canary=["n0"]))
    return world


def job_fleet(count, version="2", **rules):
    return fleet(count, version, JobWorld, **rules)


def set_policy(world, **rules):
    pool = world.pools["a"]
    pool.policy = policy(**merged(pool.policy.dump(), rules))
