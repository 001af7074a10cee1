"""The NVIDIADriver's spec, its files and its DaemonSets."""

import json

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import DEFAULT_DATA, DEFAULTS
from plugins.module_utils._api.nvidia_driver import NvidiaDriverSpec, as_pool
from plugins.module_utils._api.pins import POOL_IMAGES, with_pins
from plugins.module_utils._api.warnings import pool_warnings
from plugins.module_utils._common.errors import FleetError, SpecError
from plugins.module_utils._operands.base.operand import DriverDaemonSet, Facts
from plugins.module_utils._operands.base.placement import Placement, pool_set_name
from plugins.module_utils._operands.driver.install import settings_of
from plugins.module_utils._operands.driver.pools import pool_driver, pool_operand_name
from plugins.module_utils._values.parse import SpecInput, parse
from plugins.module_utils._values.sources import read_pool, read_source

DIGEST = "sha256:" + "a" * 64


def spec(data):
    return parse(NvidiaDriverSpec, SpecInput("spec", with_pins(data, {}, as_pool(DEFAULT_DATA), POOL_IMAGES)[0]))[0]


def pod(data, os_tag="ubuntu24.04", kernel=""):
    facts = Facts(
        "ns", config_maps={"c": {"f": ""}}, driver_sets=[DriverDaemonSet("d", Placement("a", os_tag, kernel))]
    )
    return pool_driver("a", "gpu", spec(data).laid_over(DEFAULTS), facts).objects[-1].pod_spec


def mounts(pod_spec):
    return {mount["mountPath"] for mount in pod_spec["containers"][0]["volumeMounts"]}


def document(name):
    return {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": name}, "spec": {}}


@pytest.fixture
def file(tmp_path):
    def file(*documents):
        (tmp_path / "file").write_text(yaml.dump_all(documents))
        return str(tmp_path / "file"), "pools.yaml"

    return file


@pytest.mark.parametrize(
    ("uid", "suffix"),
    # The published FNV-1a values 0xe40c292c and 0xbf9cf968, with each digit d as the alphabet's letter (48 + d) % 27.
    [("a", "7d6b446664"), ("foobar", "7658c79c64")],
)
def test_daemon_set_has_upstreams_name(uid, suffix):
    assert pool_set_name(Placement("p", "rhel9"), "gpu", uid) == f"nvidia-gpu-driver-rhel9-{suffix}"


def test_names_hold_the_kernel_and_fit_a_label():
    assert pool_set_name(Placement("p", "os", "b"), "vgpu", "a") == pool_set_name(Placement("p", "os"), "vgpu", "a-b")
    assert len(pool_set_name(Placement("p", "x" * 63), "gpu", "a")) == 63
    long = {pool_operand_name("x" * 62 + end) for end in "ab"}
    assert [len(name) for name in long] == [63, 63]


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
def test_mistakes_are_explained(data, problem):
    with pytest.raises(SpecError) as caught:
        spec(data)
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
def test_image_gains_its_build_and_can_be_gone_back_to(data, kernel, image):
    first = pod(data, kernel=kernel)
    assert first["containers"][0]["image"] == pod(settings_of(first), kernel=kernel)["containers"][0]["image"] == image


def test_pools_own_spellings_reach_the_pod():
    files = {name: {"name": "c"} for name in ("repoConfig", "certConfig", "kernelModuleConfig", "licensingConfig")}
    built = pod({**files, "virtualTopologyConfig": {"name": "c"}, "args": ["-x"]})

    assert built["containers"][0]["args"] == ["init", "-x"]
    assert mounts(built) - mounts(pod({})) == {
        "/etc/apt/sources.list.d/f",
        "/usr/local/share/ca-certificates/f",
        "/drivers/f",
        "/drivers/gridd.conf",
        "/drivers/ClientConfigToken/client_configuration_token.tok",
        "/etc/nvidia/nvidia-topologyd.conf",
    }


def test_precompiled_driver_starts_sooner_and_fetches_nothing():
    data = {"usePrecompiled": True, "version": "580", "repoConfig": {"name": "c"}}
    built = pod(data, "sles15.6", "6.4.0")

    assert mounts(built) - mounts(pod({})) == {"/run/host/lib/modules"}
    assert built["containers"][0]["startupProbe"]["initialDelaySeconds"] == 5
    assert built["containers"][0]["startupProbe"]["failureThreshold"] == 120
    assert "by branch, as 580" in pool_warnings(spec({**data, "version": "580.1"}))[0]


def test_charts_default_pool_is_the_one_that_helm_renders(file):
    driver = {"nvidiaDriverCRD": {"enabled": True, "driverType": "vgpu"}, "repoConfig": {"configMapName": "r"}}
    driver["upgradePolicy"] = {"gpuPodDeletion": {"force": True}}

    (pool,) = read_source(*file({"driver": driver, "daemonsets": {"labels": {"a": "b"}}})).pools

    parsed = spec(pool.data)
    assert (pool.name, parsed.default, parsed.driver_type, parsed.labels) == ("default", True, "vgpu", {"a": "b"})
    assert (parsed.repo_config.name, parsed.upgrade_policy.pod_deletion.force) == ("r", True)
    assert "version" not in json.dumps(pool.data)
    driver["nvidiaDriverCRD"]["deployDefaultCR"] = False
    assert not read_source(*file({"driver": driver})).pools


def test_pool_is_picked_from_its_file_by_name(file):
    assert read_pool(*file(document("a")), "").name == "a"
    assert read_pool(*file(document("a"), document("b")), "b").name == "b"
    for documents, problem in (
        ([document("a"), document("b")], "holds the NVIDIADrivers a, b. Set name"),
        ([document("a"), document("a")], "defines the NVIDIADriver a twice"),
        ([{"mig": {}}], "holds no NVIDIADriver"),
    ):
        with pytest.raises(FleetError, match=problem):
            read_pool(*file(*documents), "")
    with pytest.raises(FleetError, match="for the module nvidia_driver"):
        read_source(*file(document("a")))
