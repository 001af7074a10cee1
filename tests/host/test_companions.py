"""These tests check the packages beside a driver: those of the fabric under an unmanaged driver, and DCGM."""

import pytest

from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.packages.base import Package, Transaction
from plugins.module_utils._host.roles.dcgm_packages import DcgmSelection
from plugins.module_utils._host.roles.platforms import Platform
from plugins.module_utils._host.roles.unmanaged import UnmanagedSelection

from .test_selection import HGX, PCIE, V100, packages_at

FABRIC = "nvidia-fabricmanager libnvidia-nscq"
DCGM = "datacenter-gpu-manager-4"


def unmanaged(installed=(), needs=HGX, fabric_manager="", **parts):
    driver = dict.fromkeys(("loaded", "on_disk", "library"), "580.1") | parts
    platform = Platform("Test", "rhel", "9", "x86_64", "5.14")
    return UnmanagedSelection(platform, {"needs": needs, "driver": driver}, installed, fabric_manager)


def test_an_unmanaged_driver_gets_the_fabrics_packages_at_exactly_its_version():
    vendor = packages_at("580.1", "kmod-nvidia-dc-open580 nvidia-driver-cuda")
    outdated = packages_at("570.1", "nvidia-fabric-manager")
    selection = unmanaged(vendor + outdated)
    transaction = selection.choose(packages_at("580.2", FABRIC) + packages_at("580.1", FABRIC) + vendor, bool)
    assert transaction == Transaction(packages_at("580.1", FABRIC), ["nvidia-fabric-manager"])
    assert selection.companions == outdated
    with pytest.raises(HostError, match=r"580\.1, only at 580\.2"):
        selection.choose(packages_at("580.2", FABRIC), bool)


def test_nvidias_packages_come_before_a_vendors():
    vendor, nvidia = (Package("nvidia-fabricmanager", f"580.1-{n}", origin) for n, origin in ((9, ""), (1, "nvidia")))
    assert unmanaged().choose([vendor, nvidia], lambda package: bool(package.origin)).install == [nvidia]
    assert unmanaged().choose([vendor], lambda package: bool(package.origin)).install == [vendor]


def test_an_image_with_a_matching_fabric_manager_needs_no_repository():
    assert unmanaged(packages_at("580.1", "nvidia-fabricmanager")).is_satisfied
    assert unmanaged(fabric_manager="580.1").is_satisfied
    assert unmanaged(needs=PCIE).is_satisfied
    assert not unmanaged(fabric_manager="580.2").is_satisfied
    assert not unmanaged(needs=PCIE | {"imex": True}).is_satisfied


def test_an_unmanaged_driver_is_never_touched():
    selection, fabric = (
        unmanaged(),
        [*packages_at("580.1", FABRIC), Package("nvlsm", "2025.1-1"), Package("libibumad", "5-1")],
    )
    assert selection.transaction_refusals(fabric, ["nvidia-fabric-manager"]) == []
    pulled_in = packages_at("580.1", "nvidia-kernel-common-580-server")
    assert pulled_in[0].name in selection.transaction_refusals(fabric + pulled_in, [])[0]
    assert "kmod-nvidia-open" in selection.transaction_refusals(fabric, ["kmod-nvidia-open"])[0]


def test_an_unmanaged_driver_must_exist_and_have_one_version():
    assert not unmanaged(loaded=None).refusal_reasons()
    assert "580.2" in unmanaged(library="580.2").refusal_reasons()[0]
    assert "driver_state=present" in unmanaged(loaded=None, on_disk=None, library=None).refusal_reasons()[0]


def dcgm_at(version, parts="core cuda12 cuda13 proprietary proprietary-cuda12 proprietary-cuda13"):
    return [Package(f"{DCGM}-{part}", f"1:{version}-1") for part in parts.split()]


def dcgm(installed=(), cuda="13.0", library="580.1", needs=PCIE, **request):
    facts = {"needs": needs, "nvml": {"cuda_version": cuda}, "driver": {"library": library}}
    return DcgmSelection(facts, installed, **request)


@pytest.mark.parametrize(
    ("host", "parts"),
    [
        ({}, "core cuda13 proprietary proprietary-cuda13"),
        ({"cuda": "12.8"}, "core cuda12 proprietary proprietary-cuda12"),
        ({"cuda": None, "library": "570.1"}, "core cuda12 proprietary proprietary-cuda12"),
        ({"needs": V100}, "core cuda12 cuda13 proprietary proprietary-cuda12 proprietary-cuda13"),
    ],
)
def test_dcgm_has_the_packages_for_the_drivers_cuda_at_the_newest_complete_version(host, parts):
    available = dcgm_at("4.3.1") + dcgm_at("4.10.1") + dcgm_at("4.11.0", "core")
    assert dcgm(**host).choose(available) == ("4.10.1", Transaction(dcgm_at("4.10.1", parts), []))


def test_installed_dcgm_keeps_its_version_when_the_driver_needs_another_cuda():
    installed, available = dcgm_at("4.3.1", "core cuda12"), dcgm_at("4.3.1", "core cuda12 cuda13") + dcgm_at("4.4.1")
    assert dcgm(installed, cuda="12.8").is_satisfied
    assert dcgm(installed).choose(available) == ("4.3.1", Transaction(dcgm_at("4.3.1", "cuda13"), []))
    assert set(dcgm_at("4.4.1", "core cuda12 cuda13")) < set(
        dcgm(installed, is_latest=True).choose(available)[1].install
    )


def test_dcgm_3_stays_until_4_is_asked_for():
    installed = [Package("datacenter-gpu-manager", "1:3.3.9")]
    assert dcgm(installed).is_satisfied
    version, transaction = dcgm(installed, version="4.3").choose(dcgm_at("4.3.1") + dcgm_at("4.30.1"))
    assert (version, transaction.remove) == ("4.3.1", ["datacenter-gpu-manager"])


def test_dcgm_is_refused_without_a_driver_or_the_requested_version():
    with pytest.raises(HostError, match="no driver"):
        dcgm(cuda=None, library=None).package_names()
    with pytest.raises(HostError, match=r"4\.2 .*4\.3\.1"):
        dcgm(version="4.2").choose(dcgm_at("4.3.1"))
