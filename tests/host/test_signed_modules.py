"""These tests check the choice of Ubuntu's precompiled modules, which tie a kernel to one version of the driver."""

import pytest

from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.packages.base import Package
from plugins.module_utils._host.roles.platforms import Platform
from plugins.module_utils._host.roles.selection import DriverRequest, DriverSelection
from plugins.module_utils._host.roles.signed_modules import SignedModules, parse_built_for

from .test_selection import PCIE, packages_at

MODULES = "linux-modules-nvidia-580-server-open"
DRIVER = "nvidia-headless-no-dkms-580-server-open nvidia-utils-580-server"


def kernel(abi):
    return [Package(name, f"6.8.0-{abi}.1") for name in ("linux-gcp", "linux-image-gcp")]


def modules(abi, rebuild=""):
    return [Package(f"{MODULES}-{end}", f"6.8.0-{abi}.1{rebuild}") for end in (f"6.8.0-{abi}-gcp", "gcp")]


# Kernels 1 and 2 have modules for 580.1. Kernel 3, and a rebuild for kernel 1, have them for 580.2.
BUILT_FOR = {
    package[:2]: version
    for version, packages in {"580.1": modules(1) + modules(2), "580.2": modules(3) + modules(1, "+1")}.items()
    for package in packages
}
IMAGE = packages_at("580.1", DRIVER) + kernel(1) + modules(1)


def selection(installed, *, running=1, secure_boot=False, family="ubuntu", **request):
    version = next((package.upstream for package in installed if package.upstream.startswith("580")), None)
    driver = {"loaded": version, "library": version, "on_disk": version, "on_disk_modules": None}
    platform = Platform("Test", family, "2404", "x86_64", f"6.8.0-{running}-gcp")
    return DriverSelection(
        DriverRequest(**request), platform, {"needs": PCIE, "driver": driver}, installed, secure_boot
    )


def choose(installed, available, **arguments):
    offers = [package._replace(origin="ubuntu") for package in available]
    choice = selection(installed, **arguments).choose(offers, bool, BUILT_FOR)
    return choice, [package._replace(origin="") for package in choice.transaction.install]


def test_the_drivers_version_is_read_from_the_dependencies():
    records = """\
Package: a
Version: 6.8.0-1.1+1
Depends: image, nvidia-kernel-common-580-server (<= 580.95.05-1), nvidia-kernel-common-580-server (>= 580.95.05)

Package: b
Version: 1
"""
    assert parse_built_for(records) == {("a", "6.8.0-1.1+1"): "580.95.05"}


@pytest.mark.parametrize(
    ("installed", "arguments", "build", "source"),
    [
        ([], {}, "dkms", "nvidia"),
        ([], {"build": "precompiled"}, "precompiled", "distribution"),
        ([], {"secure_boot": True}, "precompiled", "distribution"),
        ([], {"secure_boot": True, "source": "nvidia"}, "dkms", "nvidia"),
        ([], {"secure_boot": True, "family": "debian"}, "dkms", "nvidia"),
        (packages_at("580.1", "nvidia-dkms-580-open"), {"secure_boot": True}, "dkms", "nvidia"),
        (IMAGE, {}, "precompiled", "distribution"),
        (IMAGE + packages_at("580.1", "nvidia-dkms-580-server-open"), {}, "dkms", "distribution"),
    ],
)
def test_precompiled_modules_are_chosen_when_asked_for_installed_or_needed(installed, arguments, build, source):
    chosen = selection(installed, **arguments)
    assert (chosen.build, chosen.source, chosen.refusal_reasons()) == (build, source, [])


@pytest.mark.parametrize("arguments", [{"source": "nvidia"}, {"family": "rhel"}])
def test_precompiled_modules_from_another_source_are_refused(arguments):
    assert "driver_build=dkms" in selection([], build="precompiled", **arguments).refusal_reasons()[0]


def test_an_images_driver_is_kept_and_the_lock_leaves_its_modules_free():
    kept = selection(IMAGE)
    assert kept.is_satisfied
    assert kept.driver_packages == packages_at("580.1", DRIVER)
    dependency = "nvidia-kernel-common-580-server (>= 580.1)"
    assert kept.signed_modules.kernel_guard("580.1") == (f"{MODULES}-gcp", dependency, ["linux-gcp", "linux-image-gcp"])


def test_the_kernel_stays_if_its_own_metapackage_is_available():
    available = packages_at("580.1", DRIVER) + modules(1) + modules(2) + kernel(2)
    choice, install = choose(kernel(1), available, secure_boot=True)
    assert (install, choice.required_kernel, choice.warnings) == (packages_at("580.1", DRIVER) + modules(1), "", ())


def test_a_metapackage_for_a_newer_kernel_brings_that_whole_kernel():
    available = packages_at("580.1", DRIVER) + modules(1)[:1] + modules(2) + kernel(2)
    choice, install = choose(kernel(1), available, build="precompiled")
    assert (install[2:], choice.required_kernel) == ([modules(1)[0], modules(2)[1], *kernel(2)], "")
    assert "6.8.0-2-gcp" in choice.warnings[0]


def test_an_upgrade_takes_modules_that_were_rebuilt_for_the_running_kernel():
    choice, install = choose(IMAGE, packages_at("580.2", DRIVER) + modules(1, "+1"), is_latest=True)
    assert (install[2:], choice.transaction.remove, choice.required_kernel) == (modules(1, "+1"), [], "")


def test_an_upgrade_without_modules_for_the_running_kernel_requires_the_new_one():
    available = packages_at("580.2", DRIVER) + modules(1)[:1] + modules(3) + kernel(3)
    choice, install = choose(IMAGE, available, is_latest=True)
    assert (choice.version, choice.required_kernel) == ("580.2", "6.8.0-3-gcp")
    assert (install[2:], choice.transaction.remove) == ([modules(3)[1], *kernel(3)], [modules(1)[0].name])

    before_reboot = packages_at("580.2", DRIVER) + modules(3) + kernel(3)
    choice, install = choose(before_reboot, available)
    assert (install, choice.transaction.remove, choice.required_kernel) == ([], [], "6.8.0-3-gcp")
    assert selection(before_reboot, running=3).is_satisfied


def test_a_version_whose_modules_are_not_published_yet_is_skipped():
    choice, install = choose(IMAGE, packages_at("580.2", DRIVER), is_latest=True)
    assert (choice.version, install) == ("580.1", [])
    assert "580.2" in choice.note


def test_a_version_that_would_leave_the_next_boot_without_a_driver_is_refused():
    with pytest.raises(HostError, match=f"{MODULES}-gcp"):
        choose(kernel(3), packages_at("580.1", DRIVER) + modules(1), build="precompiled")


def test_a_kernel_that_has_left_its_modules_behind_is_reported():
    installed = packages_at("580.1", DRIVER) + modules(1) + kernel(3)
    assert not selection(installed).is_satisfied
    choice, _ = choose(installed, packages_at("580.2", DRIVER) + modules(3) + kernel(3))
    assert (choice.version, bool(choice.transaction), len(choice.warnings)) == ("580.1", False, 1)


def test_changing_the_build_removes_the_other_kind_of_modules():
    dkms = packages_at("580.1", "nvidia-dkms-580-server-open nvidia-headless-580-server-open")
    choice, _ = choose(packages_at("580.1", DRIVER) + dkms + kernel(1), IMAGE + dkms, build="precompiled")
    assert (choice.replaces_modules, choice.transaction.remove) == (True, [package.name for package in dkms])
    choice, install = choose(IMAGE, IMAGE + dkms, build="dkms")
    assert (dkms[1] in install, choice.transaction.remove) == (True, [package.name for package in modules(1)])


@pytest.mark.parametrize(
    ("running", "installed", "metapackage"),
    [
        ("6.8.0-1-generic", {"virtual": "6.8.0-1.1"}, "generic"),
        ("6.8.0-1-generic", {"generic": "5.15.0.9.9", "generic-hwe-22.04": "6.8.0-1.1~22.04.1"}, "generic-hwe-22.04"),
        ("6.8.0-1-nvidia-64k", {"generic": "6.8.0-9.1", "nvidia-64k": "6.8.0-1.1"}, "nvidia-64k"),
    ],
)
def test_the_metapackage_follows_that_of_the_running_kernel(running, installed, metapackage):
    images = [Package(f"linux-image-{variant}", version) for variant, version in installed.items()]
    assert SignedModules(running, 580, "open", images).metapackage == f"{MODULES}-{metapackage}"


def test_the_desktop_driver_keeps_its_series():
    names = "nvidia-headless-no-dkms-580-open nvidia-utils-580"
    installed = [*packages_at("580.1", names), Package("linux-modules-nvidia-580-open-6.8.0-1-gcp", "6.8.0-1.1")]
    assert selection(installed).is_satisfied
    assert not [name for name in selection(installed).package_names() if "server" in name]
