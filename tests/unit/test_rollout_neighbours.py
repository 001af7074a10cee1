"""These tests check, on the model of a fleet, a rollout beside autoscalers and kured."""

import pytest

from plugins.module_utils._engine.conditions import Progress, Reason

from .rollout_helpers import (
    conditions,
    cordoned,
    fleet,
    status,
)
from .upgrade_runs import playbook, reconcile, settle

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


@pytest.mark.parametrize(
    "mark",
    [
        {"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}},
        {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}},
        {"metadata": {"annotations": {"weave.works/kured-reboot-in-progress": "2030-01-01T00:00:00Z"}}},
    ],
)
def test_node_that_another_tool_has_taken_is_passed_over(mark):
    world = fleet(2)
    world.patch("n0", mark)
    reconcile(world, playbook(order=["n0", "n1"]))
    settle(world)
    hold = conditions(world)[Reason.NODE_PASSED_OVER]
    assert (world.restarts, hold.progress) == (["n1"], Progress.HELD)
    assert status(world)["message"] == hold.headline


def test_only_the_autoscaler_annotations_that_we_set_are_removed():
    world = fleet(1)
    theirs = {DO_NOT_DISRUPT: "true", "cluster-autoscaler.kubernetes.io/scale-down-disabled": "false"}
    world.patch("n0", {"metadata": {"annotations": theirs}})
    settle(world, until=lambda: cordoned(world))
    assert {world.nodes["n0"].annotations[key] for key in theirs} == {"true"}
    settle(world)
    assert world.nodes["n0"].annotations == theirs
