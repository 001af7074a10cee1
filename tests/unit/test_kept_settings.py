"""These tests cover how a later file meets the settings that a takeover has kept."""

from datetime import UTC, datetime

import pytest

from plugins.module_utils._api.cluster_policy import DEFAULTS
from plugins.module_utils._fleet.kept_settings import KEPT_SETTINGS, KeptSettings
from plugins.module_utils._fleet.pools import SpecEdit, read_policy, read_pools
from plugins.module_utils._k8s.kinds import CLUSTER_POLICY
from plugins.module_utils._k8s.snapshot import EmptySnapshot
from plugins.module_utils._k8s.views import manifest

STORED = {
    "driver": {"version": "570.1", "rdma": {"enabled": True}},
    "toolkit": {"repository": "mirror.example.com/k8s", "version": "v1.19.1"},
    "gfd": {"image": "mirror.example.com/gfd:v0.19.3"},
    "daemonsets": {"labels": {"helm.sh/chart": "old"}},
    "devicePlugin": {"config": {"name": "slicing", "default": "any"}, "nodeSelector": {"pool": "a"}},
}
KEPT = KeptSettings(
    defaults=(("driver", "version"), ("toolkit", "version"), ("daemonsets", "labels", "helm.sh/chart")),
    chosen=(
        *(("driver", "rdma", "enabled"), ("toolkit", "repository"), ("gfd", "image")),
        *(("devicePlugin", *path) for path in (("config", "name"), ("config", "default"), ("nodeSelector", "pool"))),
    ),
)
TAKEN_OVER = manifest(CLUSTER_POLICY, "cluster-policy", spec=STORED).with_metadata(annotations=KEPT.annotation)


def edited(resource, spec=None, **options):
    return read_policy(EmptySnapshot(), datetime.now(UTC), resource, "", SpecEdit(spec, **options), strict=True)


@pytest.mark.parametrize("file", [{}, {"toolkit": None}, {"toolkit": {"version": ""}, "driver": {"rdma": {}}}])
def test_what_a_file_leaves_unset_stays_on_every_run(file):
    first = edited(TAKEN_OVER, file)
    second = edited(first.resource, file)

    assert second.resource == first.resource
    assert second.spec.toolkit.reference == "mirror.example.com/k8s/container-toolkit:v1.19.1"
    assert (second.spec.driver.rdma.enabled, second.spec.daemonsets.labels) == (True, {"helm.sh/chart": "old"})


def test_a_setting_that_a_file_has_named_gets_our_default_once_it_is_removed():
    named = edited(TAKEN_OVER, {"driver": {"rdma": {"enabled": True}}, "daemonsets": {"labels": {"team": "a"}}})
    assert named.spec.daemonsets.labels == {"helm.sh/chart": "old", "team": "a"}

    removed = edited(named.resource, {})

    assert (removed.spec.driver.rdma.enabled, removed.spec.daemonsets.labels) == (False, {"helm.sh/chart": "old"})


@pytest.mark.parametrize(
    ("section", "fields", "reference"),
    [
        ("toolkit", {"version": "v1.20.0"}, "mirror.example.com/k8s/container-toolkit:v1.20.0"),
        ("toolkit", {"image": "example.com/own:v1.20.0"}, "example.com/own:v1.20.0"),
        ("toolkit", {"image": "renamed"}, "mirror.example.com/k8s/renamed:v1.19.1"),
        ("gfd", {"version": "v0.20.0"}, "nvcr.io/nvidia/k8s-device-plugin:v0.20.0"),
    ],
)
def test_a_kept_image_is_not_mixed_with_another_one(section, fields, reference):
    assert getattr(edited(TAKEN_OVER, {section: fields}).spec, section).reference == reference


@pytest.mark.parametrize(
    ("given", "field", "expected"),
    [
        ({"nodeSelector": {"type": "b"}}, "nodeSelector", {"type": "b"}),
        ({"nodeSelector": {}}, "nodeSelector", None),
        ({"config": {"default": "other"}}, "config", {"name": "slicing", "default": "other", "create": False}),
        ({"config": {"name": "own"}}, "config", {"name": "own", "create": False}),
        ({"config": {"name": "", "default": ""}}, "config", {"create": False}),
        ({"config": None}, "config", {"create": False}),
    ],
)
def test_a_file_can_replace_or_clear_a_kept_setting(given, field, expected):
    assert edited(TAKEN_OVER, {"devicePlugin": given}).spec.device_plugin.dump().get(field) == expected


def test_the_charts_new_pool_inherits_what_is_kept_for_the_driver():
    policy = edited(TAKEN_OVER, {"driver": {"useNvidiaDriverCRD": True}})
    (pool,) = read_pools(policy, {"default": SpecEdit({"default": True})})

    assert (pool.spec.driver.version, pool.spec.driver.rdma.enabled) == ("570.1", True)
    assert ("rdma", "enabled") in KeptSettings.of(pool.resource).chosen


def test_reset_with_a_file_leaves_only_the_file_and_without_one_what_the_user_had_chosen():
    with_file, without_file = edited(TAKEN_OVER, {}, reset_defaults=True), edited(TAKEN_OVER, reset_defaults=True)

    assert with_file.spec.dump() == DEFAULTS.dump()
    assert KEPT_SETTINGS not in with_file.resource.annotations
    assert (without_file.spec.driver.version, without_file.spec.driver.rdma.enabled) == (DEFAULTS.driver.version, True)
    assert set(KeptSettings.of(without_file.resource).paths) == set(KEPT.chosen)


def test_reset_does_not_move_a_driver_that_no_takeover_has_kept():
    installed = manifest(CLUSTER_POLICY, "cluster-policy", spec=STORED)

    assert edited(installed, {}, reset_defaults=True).spec.driver.version == "570.1"


@pytest.mark.parametrize("annotation", ["", "[]", '{"defaults": 1}', '{"chosen": [[]]}'])
def test_a_damaged_record_keeps_nothing(annotation):
    assert KeptSettings.of(TAKEN_OVER.with_metadata(annotations={KEPT_SETTINGS: annotation})).paths == ()
