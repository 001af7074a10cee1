"""Names on a mirror, the packages, and what airgap_info refuses."""

import pytest

from plugins.module_utils._airgap.tasks import run_airgap_info
from plugins.module_utils._ansible import argument_specs
from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._host.packages.base import Package
from plugins.module_utils._host.roles.platforms import Platform
from plugins.module_utils._host.roles.selection import DriverRequest, DriverSelection
from plugins.module_utils._operands.base.operand import DriverDaemonSet, Facts
from plugins.module_utils._operands.base.placement import POLICY_POOL, Placement
from plugins.module_utils._operands.cluster_policy import cluster_policy_operands
from plugins.module_utils._operands.driver.install import installs_same_driver
from plugins.module_utils._operands.mirror import mirrored_image


def listed(**params):
    return run_airgap_info(
        argument_specs.validate_arguments(argument_specs.AIRGAP_INFO, params, "airgap_info"), TaskContext()
    ).as_dict()


@pytest.mark.parametrize(
    ("image", "moved"),
    [
        ("nvcr.io/nvidia/k8s/dcgm-exporter:4", "m.example/gpu/nvidia/k8s/dcgm-exporter:4"),
        ("localhost:5000/a@sha256:00", "m.example/gpu/a@sha256:00"),
        ("fluent/fluent-bit:3.1", "m.example/gpu/fluent/fluent-bit:3.1"),
        ("busybox:1.36", "m.example/gpu/library/busybox:1.36"),
        ("m.example/own/driver:1", "m.example/own/driver:1"),
    ],
)
def test_the_mirror_takes_the_place_of_the_registry(image, moved):
    assert (mirrored_image(image, "m.example/gpu"), mirrored_image(moved, "m.example/gpu")) == (moved, moved)


@pytest.mark.parametrize("branch", ["535", "580", "620"])
@pytest.mark.parametrize(("os_id", "version"), [("ubuntu", "24.04"), ("debian", "13"), ("rhel", "9"), ("sles", "15.6")])
def test_the_role_finds_all_that_it_needs_among_the_listed_packages(os_id, version, branch):
    packages = listed(spec={"driver": {"enabled": False}}, systems=[os_id + version], driver_version=branch)["packages"]
    offers = [Package(one["names"][0], f"{one['version'] or 2}.1-1") for one in packages]
    needs = {"kernel_modules": "any", "last_branch": None, "fabric_manager": True, "nvlsm": True, "imex": True}
    facts = {"needs": needs, "driver": dict.fromkeys(("library", "on_disk", "on_disk_modules"))}
    selection = DriverSelection(DriverRequest(branch), Platform.of("", [os_id], version, "x86_64", "6.1"), facts, ())

    installed = {one.name for one in selection.choose(offers, bool).transaction.install}

    assert installed == {one["names"][0] for one in packages if "/cuda/repos/" in one["repository"]}


def test_only_a_driver_that_is_compiled_on_the_node_needs_packages():
    def names(**driver):
        result = listed(spec={"driver": driver}, systems=["ubuntu24.04/6.8.0-45-generic"])
        return [name for one in result["packages"] for name in one["names"]]

    assert names() == [f"linux-{part}-6.8.0-45-generic" for part in ("headers", "image", "modules")]
    assert names(usePrecompiled=True, version="580") == names(enabled=False) == []
    assert listed(systems=["sles15.6"])["warnings"] == [
        "Which packages the driver's image for sles15.6 fetches is not known."
    ]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "list yours in systems"),
        ({"systems": ["Ubuntu 24"]}, "'Ubuntu 24' is not a system"),
        ({"systems": ["rhel9"], "spec": {"driver": {"usePrecompiled": True}}}, "rhel9 needs its kernel"),
        (
            {"systems": ["rhel9"], "spec": {"imageMirror": "https://m.example"}},
            "imageMirror: 'https://m.example' is not",
        ),
        ({"systems": ["rhel9"], "spec": {"imageMirror": "mirror/gpu"}}, "is not a registry"),
        ({"systems": ["ubuntu2404"]}, "such as ubuntu24.04"),
        ({"systems": ["rhel9"], "driver_version": 550.12}, "may have lost a zero"),
    ],
)
def test_bad_input_is_refused(params, message):
    with pytest.raises(FleetError, match=message):
        listed(**params)


def test_a_driver_is_the_same_by_its_original_or_by_the_name_that_is_pulled():
    def pod(**spec):
        facts = Facts("ns", driver_daemon_sets=[DriverDaemonSet("driver", Placement(POLICY_POOL, "rhel9"))])
        operand = next(
            one
            for one in cluster_policy_operands(ClusterPolicySpec.model_validate(spec), facts)
            if one.name == "driver"
        )
        return operand.objects[-1].pod_spec

    mirrored = pod(imageMirror="m.example/gpu")
    assert installs_same_driver(mirrored, pod())
    assert installs_same_driver(mirrored, pod(driver={"repository": "m.example/gpu/nvidia"}))
    assert not installs_same_driver(mirrored, pod(imageMirror="m.example/gpu", driver={"version": "1"}))


def test_a_system_that_the_roles_lack_still_has_its_images():
    result = listed(systems=["gardenlinux0"], driver_version="580")
    assert "nvcr.io/nvidia/driver:595.91.07-gardenlinux0" in [one["source"] for one in result["images"]]
    assert "The roles for hosts do not support gardenlinux0" in result["warnings"][-1]
