"""This module checks a run's write against the world as it really was, whatever the run's cache has told it."""

from plugins.module_utils._fleet.quarantine import is_quarantined
from plugins.module_utils._k8s.kinds import GPU_ROLLOUT, NODE
from plugins.module_utils._rollout.record import Purpose, UpgradeRecord, UpgradeState, is_in_progress, state_of

from .upgrade_runs import ends_wait, is_start


def check_against_facts(world, period, step):
    if step.key.kind == NODE:
        _check_drain(world, step)
        _check_node(period, step)
    elif step.key.kind == GPU_ROLLOUT and step.verb == "patch":
        _check_status(world, period, step)
    elif step.verb == "evict":
        is_spared = _fact_about(step.before.node_name, lambda node: node.quarantine and not node.is_under_maintenance)
        assert not period.throughout(is_spared), "an upgrade evicted a job from a quarantined node"


def _fact_about(name, fact):
    return lambda reading: next((fact(node) for node in reading.nodes if node.name == name), None)


def _is_first_touch(step):
    return UpgradeRecord.of(step.after).pods_to_replace and not UpgradeRecord.of(step.before).pods_to_replace


def _check_drain(world, step):
    """No job comes to a node between its cordon and these writes."""
    jobs, state = world.pods_on(step.key.name, "job"), state_of(step.after)
    if jobs and state != state_of(step.before):
        assert not _is_first_touch(step), "a driver was given up under a job"
        assert state != UpgradeState.MAINTENANCE, "a node with a job was reported as drained"
    wait = world.pools[step.after.labels["pool"]].policy.wait_for_completion
    if ends_wait(step) and wait.pod_selector == "role=job" and jobs:
        waited = world.now.timestamp() - UpgradeRecord.of(step.before).since
        assert waited >= wait.timeout_seconds, "a job was not waited for"


def _check_node(period, step):
    name, pool, before = step.key.name, step.after.labels["pool"], UpgradeRecord.of(step.before)
    is_upgrade = is_in_progress(step.after) and UpgradeRecord.of(step.after).purpose == Purpose.UPGRADE

    def needless(reading):
        has_driver = _fact_about(name, lambda node: node.driver_pods and not node.needs_upgrade)(reading)
        is_moving = _fact_about(name, lambda node: node.is_changing_placement)(reading)
        return has_driver and not is_moving and reading.pools[pool].generation

    def pointless(reading):
        is_outdated = _fact_about(name, lambda node: bool(node.daemonset_outdated))(reading)
        return is_outdated and [rollout.manifest.resource_version for rollout in reading.rollouts]

    if is_upgrade and (is_start(step) or _is_first_touch(step)):
        assert not period.throughout(needless), "a node was disturbed for a driver that it has"
        assert not period.throughout(pointless), "a node was disturbed for a driver that its DaemonSet lacks"
    if is_upgrade and is_start(step):
        assert not period.throughout(lambda reading: _halting_nodes(reading, pool)), "a node started after a failure"
    if before.pods_to_replace and state_of(step.after) == UpgradeState.DONE and not is_quarantined(step.after):

        def unready(reading):
            validators = [pod for pod in reading.pods if (pod.node, pod.role) == (name, "validator")]
            return all(pod.phase != "ready" for pod in validators) and validators

        assert not period.throughout(unready), "a node was released although its validator is not ready"


def _halting_nodes(reading, pool):
    """Return the nodes under way whose new driver has failed, unless that may be tolerated."""
    if reading.pools[pool].policy.max_failures:
        return None
    accepted = {name for rollout in reading.rollouts for name in rollout.spec.accepted_failures}
    failed = (node for node in reading.nodes if node.pool == pool and node.is_upgrading and node.halts_its_pool)
    return [node.name for node in failed if node.name not in accepted and not node.quarantine]


def _check_status(world, period, step):
    status = world.get(step.key)["status"]
    if status.get("message", "").startswith("It was superseded"):
        return

    def listed(reading):
        rollouts = (rollout for rollout in reading.rollouts if rollout.key == step.key)
        return next(({node.name for node in rollout.status.in_progress} for rollout in rollouts), set())

    for name in period.at_first(listed) - {node["name"] for node in status.get("inProgress", [])}:
        is_under_way = _fact_about(name, lambda node: not node.quarantine and node.is_upgrading and node.record.started)
        assert not period.throughout(is_under_way), "a rollout lost sight of a node that is under way"
    for failure in status.get("failures", []):
        if "left the cluster" in failure["message"]:
            assert failure["node"] not in world.nodes, "a node that exists was taken for one that has vanished"
