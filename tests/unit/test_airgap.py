"""These tests check the names of images on a mirror, and the packages that airgap_info lists."""

import re

import pytest

from plugins.module_utils._airgap.tasks import run_airgap_info
from plugins.module_utils._ansible import argument_specs
from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._engine.conditions import Reason, conditions_of
from plugins.module_utils._host.packages.base import Package
from plugins.module_utils._host.roles.platforms import Platform
from plugins.module_utils._host.roles.selection import DriverRequest, DriverSelection
from plugins.module_utils._operands.base.operand import DriverDaemonSet, Facts
from plugins.module_utils._operands.base.placement import POLICY_POOL, Placement
from plugins.module_utils._operands.cluster_policy import cluster_policy_operands
from plugins.module_utils._operands.driver.install import installs_same_driver
from plugins.module_utils._operands.mirror import mirrored_image


def airgap_info(**params):
    params = argument_specs.validate_arguments(argument_specs.AIRGAP_INFO_ARGS, params, "airgap_info")
    return run_airgap_info(params, TaskContext()).as_dict()


@pytest.mark.parametrize(
    ("image", "mirrored"),
    [
        ("nvcr.io/nvidia/k8s/dcgm-exporter:4", "m.example/gpu/nvidia/k8s/dcgm-exporter:4"),
        ("localhost:5000/a@sha256:00", "m.example/gpu/a@sha256:00"),
        ("fluent/fluent-bit:3.1", "m.example/gpu/fluent/fluent-bit:3.1"),
        ("busybox:1.36", "m.example/gpu/library/busybox:1.36"),
        ("m.example/own/driver:1", "m.example/own/driver:1"),
    ],
)
def test_the_mirror_takes_the_place_of_the_registry(image, mirrored):
    assert (mirrored_image(image, "m.example/gpu"), mirrored_image(mirrored, "m.example/gpu")) == (mirrored, mirrored)


@pytest.mark.parametrize("branch", ["535", "580", "620"])
@pytest.mark.parametrize(("os_id", "version"), [("ubuntu", "24.04"), ("debian", "13"), ("rhel", "9"), ("sles", "15.6")])
def test_the_role_finds_all_that_it_needs_among_the_listed_packages(os_id, version, branch):
    result = airgap_info(spec={"driver": {"enabled": False}}, systems=[os_id + version], driver_version=branch)
    packages = [package for package in result["packages"] if not re.search("DCGM|precompiled", package["needed_by"])]
    offers = [Package(package["names"][0], f"{package['version'] or 2}.1-1") for package in packages]
    needs = {"kernel_modules": "any", "last_branch": None, "fabric_manager": True, "nvlsm": True, "imex": True}
    facts = {"needs": needs, "driver": dict.fromkeys(("library", "on_disk", "on_disk_modules"))}
    compiler = "x86_64-linux-gnu-gcc-12" if version == "22.04" else "x86_64-linux-gnu-gcc-13"
    platform = Platform.of("", [os_id], version, "x86_64", "2.1-1")._replace(kernel_compiler=compiler)

    choice = DriverSelection(DriverRequest(branch), platform, facts, ()).choose(offers, bool)

    installed = {package.name for package in choice.transaction.install}
    assert installed >= {package["names"][0] for package in packages if "/cuda/repos/" in package["repository"]}


def test_the_list_has_dcgm_and_what_an_ubuntu_kernel_needs():
    result = airgap_info(spec={"driver": {"enabled": False}}, systems=["ubuntu22.04/6.8.0-1-gcp"], driver_version="570")
    assert {package["names"][0] for package in result["packages"]} >= {
        "gcc-12",
        "linux-modules-extra-6.8.0-1-gcp",
        "linux-modules-nvidia-570-server-open-6.8.0-1-gcp",
        "datacenter-gpu-manager-4-cuda12",
    }


def test_only_a_driver_that_is_compiled_on_the_node_needs_packages():
    def names(**driver):
        result = airgap_info(spec={"driver": driver}, systems=["ubuntu24.04/6.8.0-45-generic"])
        return [name for package in result["packages"] for name in package["names"]]

    assert names() == [f"linux-{part}-6.8.0-45-generic" for part in ("headers", "image", "modules")]
    assert names(usePrecompiled=True, version="580") == names(enabled=False) == []
    (warning,) = airgap_info(systems=["sles15.6"])["warnings"]
    assert "sles15.6" in warning
    assert "packages" in warning


@pytest.mark.parametrize(
    ("params", "names"),
    [
        ({}, ["systems"]),
        ({"systems": ["Ubuntu 24"]}, ["'Ubuntu 24'"]),
        ({"systems": ["rhel9"], "spec": {"driver": {"usePrecompiled": True}}}, ["rhel9", "kernel"]),
        ({"systems": ["rhel9"], "spec": {"imageMirror": "https://m.example"}}, ["imageMirror", "'https://m.example'"]),
        ({"systems": ["rhel9"], "spec": {"imageMirror": "mirror/gpu"}}, ["imageMirror", "'mirror/gpu'"]),
        ({"systems": ["ubuntu2404"]}, ["ubuntu2404", "ubuntu24.04"]),
        ({"systems": ["rhel9"], "driver_version": 550.12}, ["550.12", "zero"]),
    ],
)
def test_bad_input_is_refused(params, names):
    with pytest.raises(FleetError) as raised:
        airgap_info(**params)

    (condition,) = conditions_of(raised.value)
    assert condition.reason == Reason.INVALID_INPUT
    assert all(name in condition.message for name in names), condition.message


def test_a_mirrored_driver_counts_as_the_same_under_its_original_name_and_its_mirrored_name():
    def pod_spec(**spec):
        facts = Facts("ns", driver_daemon_sets=[DriverDaemonSet("driver", Placement(POLICY_POOL, "rhel9"))])
        operands = cluster_policy_operands(ClusterPolicySpec.model_validate(spec), facts)
        driver = next(operand for operand in operands if operand.name == "driver")
        return driver.objects[-1].pod_spec

    mirrored = pod_spec(imageMirror="m.example/gpu")
    assert installs_same_driver(mirrored, pod_spec())
    assert installs_same_driver(mirrored, pod_spec(driver={"repository": "m.example/gpu/nvidia"}))
    assert not installs_same_driver(mirrored, pod_spec(imageMirror="m.example/gpu", driver={"version": "1"}))


def test_a_system_that_the_roles_do_not_support_still_has_its_images():
    result = airgap_info(systems=["gardenlinux0"], driver_version="580")
    assert "nvcr.io/nvidia/driver:595.91.07-gardenlinux0" in [image["source"] for image in result["images"]]
    assert "roles" in result["warnings"][-1]
    assert "gardenlinux0" in result["warnings"][-1]
