"""These tests check how an NVIDIADriver is parsed, read from files and turned into DaemonSets."""

import json

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import DEFAULT_DATA, DEFAULTS
from plugins.module_utils._api.nvidia_driver import NvidiaDriverSpec, pool_spec_from_policy
from plugins.module_utils._api.pins import POOL_IMAGES, pin_images
from plugins.module_utils._api.warnings import pool_warnings
from plugins.module_utils._common.errors import FleetError, SpecError
from plugins.module_utils._operands.base.operand import DriverDaemonSet, Facts
from plugins.module_utils._operands.base.placement import Placement, pool_daemon_set_name
from plugins.module_utils._operands.driver.install import driver_settings_of
from plugins.module_utils._operands.driver.pools import pool_driver, pool_operand_name
from plugins.module_utils._values.parse import SpecInput, parse
from plugins.module_utils._values.sources import read_pool, read_source

DIGEST = "sha256:" + "a" * 64


def parse_spec(data):
    pinned = pin_images(data, {}, pool_spec_from_policy(DEFAULT_DATA), POOL_IMAGES)[0]
    return parse(NvidiaDriverSpec, SpecInput("spec", pinned))[0]


def build_pod_spec(data, os_tag="ubuntu24.04", kernel=""):
    facts = Facts(
        "ns", config_maps={"c": {"f": ""}}, driver_daemon_sets=[DriverDaemonSet("d", Placement("a", os_tag, kernel))]
    )
    return pool_driver("a", "gpu", parse_spec(data).as_policy(DEFAULTS), facts).objects[-1].pod_spec


def mount_paths(pod_spec):
    return {mount["mountPath"] for mount in pod_spec.containers[0].volume_mounts}


def document(name):
    return {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": name}, "spec": {}}


@pytest.fixture
def write_file(tmp_path):
    def write(*documents):
        (tmp_path / "file").write_text(yaml.dump_all(documents))
        return str(tmp_path / "file"), "pools.yaml"

    return write


@pytest.mark.parametrize(
    ("uid", "suffix"),
    # These encode the published FNV-1a values 0xe40c292c and 0xbf9cf968: digit d becomes character (48 + d) % 27.
    [("a", "7d6b446664"), ("foobar", "7658c79c64")],
)
def test_daemon_set_is_named_as_by_the_gpu_operator(uid, suffix):
    assert pool_daemon_set_name(Placement("p", "rhel9"), "gpu", uid) == f"nvidia-gpu-driver-rhel9-{suffix}"


def test_names_depend_on_the_kernel_and_fit_in_a_label():
    assert pool_daemon_set_name(Placement("p", "os", "b"), "vgpu", "a") == pool_daemon_set_name(
        Placement("p", "os"), "vgpu", "a-b"
    )
    assert len(pool_daemon_set_name(Placement("p", "x" * 63), "gpu", "a")) == 63
    long_names = {pool_operand_name("x" * 62 + end) for end in "ab"}
    assert [len(name) for name in long_names] == [63, 63]


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ({"default": True, "nodeSelector": {"a": "b"}}, "nodeSelector: the default NVIDIADriver"),
        ({"nodeSelector": {"nvidia.com/gpu-operator.driver.owner": "a"}}, "cannot choose the pool"),
        ({"usePrecompiled": True, "version": DIGEST}, "usePrecompiled: cannot be used with a digest"),
        ({"usePrecompiled": True, "gds": {"enabled": True}}, "cannot be used with gds.enabled"),
        ({"upgradePolicy": {"drain": {"podSelector": "a b"}}}, "upgradePolicy.drain.podSelector: 'a b' is not a"),
        ({"nodeselector": {}}, "Did you mean nodeSelector?"),
    ],
)
def test_invalid_spec_is_rejected_with_the_cause(data, problem):
    with pytest.raises(SpecError) as caught:
        parse_spec(data)
    assert problem in caught.value.problems[0]


@pytest.mark.parametrize(
    ("data", "kernel", "image"),
    [
        ({"image": "nvcr.io/nvidia/driver", "version": "580"}, "", "nvcr.io/nvidia/driver:580-ubuntu24.04"),
        ({"image": "mirror:5000/driver:580"}, "", "mirror:5000/driver:580-ubuntu24.04"),
        ({"image": "mirror/driver:580-ubuntu24.04"}, "", "mirror/driver:580-ubuntu24.04"),
        ({"version": DIGEST}, "", f"nvcr.io/nvidia/driver@{DIGEST}"),
        ({"version": "580", "usePrecompiled": True}, "6.8.0-1", "nvcr.io/nvidia/driver:580-6.8.0-1-ubuntu24.04"),
    ],
)
def test_image_gets_its_tag_suffix_and_survives_a_rollback(data, kernel, image):
    original = build_pod_spec(data, kernel=kernel)
    rolled_back = build_pod_spec(driver_settings_of(original), kernel=kernel)
    assert original.containers[0].image == image
    assert rolled_back.containers[0].image == image


def test_fields_specific_to_nvidia_driver_reach_the_pod():
    files = {name: {"name": "c"} for name in ("repoConfig", "certConfig", "kernelModuleConfig", "licensingConfig")}
    pod_spec = build_pod_spec({**files, "virtualTopologyConfig": {"name": "c"}, "args": ["-x"]})

    assert pod_spec.containers[0]["args"] == ["init", "-x"]
    assert mount_paths(pod_spec) - mount_paths(build_pod_spec({})) == {
        "/etc/apt/sources.list.d/f",
        "/usr/local/share/ca-certificates/f",
        "/drivers/f",
        "/drivers/gridd.conf",
        "/drivers/ClientConfigToken/client_configuration_token.tok",
        "/etc/nvidia/nvidia-topologyd.conf",
    }


def test_precompiled_driver_is_probed_sooner_and_mounts_no_repositories():
    data = {"usePrecompiled": True, "version": "580", "repoConfig": {"name": "c"}}
    pod_spec = build_pod_spec(data, "sles15.6", "6.4.0")

    assert mount_paths(pod_spec) - mount_paths(build_pod_spec({})) == {"/run/host/lib/modules"}
    assert pod_spec.containers[0]["startupProbe"]["initialDelaySeconds"] == 5
    assert pod_spec.containers[0]["startupProbe"]["failureThreshold"] == 120
    assert "by branch, as 580" in pool_warnings(parse_spec({**data, "version": "580.1"}))[0]


def test_default_pool_from_helm_values_matches_the_chart(write_file):
    driver = {"nvidiaDriverCRD": {"enabled": True, "driverType": "vgpu"}, "repoConfig": {"configMapName": "r"}}
    driver["upgradePolicy"] = {"gpuPodDeletion": {"force": True}}

    (pool,) = read_source(*write_file({"driver": driver, "daemonsets": {"labels": {"a": "b"}}})).pools

    parsed = parse_spec(pool.data)
    assert (pool.name, parsed.default, parsed.driver_type, parsed.labels) == ("default", True, "vgpu", {"a": "b"})
    assert (parsed.repo_config.name, parsed.upgrade_policy.pod_deletion.force) == ("r", True)
    assert "version" not in json.dumps(pool.data)
    driver["nvidiaDriverCRD"]["deployDefaultCR"] = False
    assert not read_source(*write_file({"driver": driver})).pools


def test_pool_is_picked_from_its_file_by_name(write_file):
    assert read_pool(*write_file(document("a")), "").name == "a"
    assert read_pool(*write_file(document("a"), document("b")), "b").name == "b"
    for documents, problem in (
        ([document("a"), document("b")], "holds the NVIDIADrivers a, b. Set name"),
        ([document("a"), document("a")], "defines the NVIDIADriver a twice"),
        ([{"mig": {}}], "holds no NVIDIADriver"),
    ):
        with pytest.raises(FleetError, match=problem):
            read_pool(*write_file(*documents), "")
    with pytest.raises(FleetError, match="for the module nvidia_driver"):
        read_source(*write_file(document("a")))
