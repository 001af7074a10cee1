"""These tests cover the spec that the GPU Operator gets back, from which it must build the same driver pod."""

import pytest

from plugins.module_utils._api.cluster_policy import DEFAULTS
from plugins.module_utils._api.nvidia_driver import NvidiaDriverSpec
from plugins.module_utils._controllers.takeover.original_spec import OriginalSpec

IMAGE = {"repository": "nvcr.io/nvidia", "image": "driver", "version": "580"}


def taken_over(found):
    spec = NvidiaDriverSpec.model_validate(found)
    return spec, OriginalSpec.record(found, spec.dump(), spec.as_policy(DEFAULTS))


@pytest.mark.parametrize("settings", [{}, {"usePrecompiled": True}, {"startupProbe": {"periodSeconds": 3}}])
def test_an_unchanged_pool_gets_its_spec_back(settings):
    spec, original = taken_over(IMAGE | settings)

    assert original.without_added_defaults(spec) == IMAGE | settings


def test_a_changed_upgrade_policy_stays_and_leaves_the_pod_the_same():
    _, original = taken_over(IMAGE)
    edited = IMAGE | {"upgradePolicy": {"maxParallelUpgrades": 3}}
    spec = NvidiaDriverSpec.model_validate(edited)

    assert original.has_same_driver_pod(spec.as_policy(DEFAULTS))
    assert original.without_added_defaults(spec) == edited


def test_a_changed_toleration_changes_the_pod():
    _, original = taken_over(IMAGE)
    spec = NvidiaDriverSpec.model_validate(IMAGE | {"tolerations": [{"operator": "Exists"}]})

    assert not original.has_same_driver_pod(spec.as_policy(DEFAULTS))
