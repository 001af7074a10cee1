"""These tests check whom a rollout blames for a validator that exits in its plugin-validation."""

from datetime import timedelta

import pytest

from plugins.module_utils._fleet.pod_conditions import PLUGIN_VALIDATION
from plugins.module_utils._k8s.names import OPERAND_LABEL

from .rollout_helpers import crash, fleet, status, upgrade_until
from .upgrade_runs import reconcile


@pytest.mark.parametrize("gpus", ["0", "8"])
def test_the_plugin_is_blamed_while_it_offers_no_gpu_and_only_after_the_validators_time(gpus):
    world = fleet(2)
    upgrade_until(world, 1)
    world.patch("n0", {"status": {"allocatable": {"nvidia.com/gpu": gpus}}})
    plugin = world.add_pod("n0", "plugin", phase="ready")
    plugin.labels[OPERAND_LABEL] = "device-plugin"
    crash(world, "n0", "validator")
    (validator,) = world.pods_on("n0", "validator")
    validator.traits, validator.created_at = (PLUGIN_VALIDATION,), world.now
    reconcile(world)
    assert ("failures" in status(world)) == (gpus == "8")

    world.now += timedelta(minutes=11)
    reconcile(world)
    (failure,) = status(world)["failures"]
    assert (failure.get("pod") == f"ns/{plugin.uid}", "device plugin" in failure["message"]) == (gpus == "0",) * 2
