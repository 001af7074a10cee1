"""These tests check what a host gets from its distribution, because NVIDIA's packages do not pull it in."""

import pytest

from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.packages.base import Package
from plugins.module_utils._host.roles import prerequisites
from plugins.module_utils._host.roles.platforms import Platform
from plugins.module_utils._host.roles.selection import DriverRequest, DriverSelection

from .test_selection import HGX, PCIE, RPMS, packages_at

DEBS = "nvidia-dkms-580-open libnvidia-compute-580"
JAMMY = Platform("Test", "ubuntu", "2204", "x86_64", "6.8.0-1021-aws", "x86_64-linux-gnu-gcc-12")


def selection(platform, installed=(), needs=PCIE, *, is_built=True, **request):
    version = installed[0].upstream if installed else None
    driver = {"library": version, "on_disk": version if is_built else None, "on_disk_modules": None}
    return DriverSelection(DriverRequest(**request), platform, {"needs": needs, "driver": driver}, installed)


@pytest.mark.parametrize(
    ("os_id", "compiler", "packages"),
    [
        ("ubuntu", "x86_64-linux-gnu-gcc-12 (Ubuntu 12.3.0-1ubuntu1~22.04) 12.3.0", ("gcc-12", "g++-12")),
        ("ubuntu", "aarch64-linux-gnu-gcc-13 (Ubuntu 13.3.0-6ubuntu2~24.04) 13.3.0", ("gcc-13", "g++-13")),
        ("ubuntu", "gcc (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0", ()),
        ("ubuntu", "Ubuntu clang version 18.1.3 (1ubuntu1)", ()),
        ("amzn", "gcc14-gcc (GCC) 14.2.1 20250110 (Red Hat 14.2.1-7)", ("gcc14", "gcc14-c++")),
        ("amzn", "gcc (GCC) 11.5.0 20240719 (Red Hat 11.5.0-5)", ()),
    ],
)
def test_the_kernels_compiler_is_read_from_proc_version(tmp_path, os_id, compiler, packages):
    banner = f"Linux version 6.8.0-1 (buildd@lcy02) ({compiler}, GNU ld (GNU Binutils for Ubuntu) 2.38) #21 SMP"
    for name, text in (("etc/os-release", f"ID={os_id}"), ("proc/version", banner)):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    assert prerequisites.compiler_packages(Platform.read(tmp_path)) == packages


def test_the_compiler_is_required_only_when_there_is_something_to_build():
    driver, compilers = packages_at("580.1", DEBS), packages_at("12.3.0", "gcc-12 g++-12")
    assert selection(JAMMY).choose(driver + compilers, bool).transaction.install == driver + compilers
    with pytest.raises(HostError, match="gcc-12"):
        selection(JAMMY).choose(driver, bool)
    assert selection(JAMMY, driver).is_satisfied
    after_failed_build = selection(JAMMY, driver, is_built=False)
    assert not after_failed_build.is_satisfied
    assert after_failed_build.choose(driver + compilers, bool).transaction.install == compilers


def test_amazon_linux_gets_the_extra_modules_of_its_running_kernel_and_a_compiler_for_open_modules():
    platform = Platform("Test", "amzn", "2023", "x86_64", "6.12.40-63.114.amzn2023.x86_64")
    names = ("kernel6.12-modules-extra", "kernel6.12-modules-extra-common")
    running, newer = ([Package(name, f"1:6.12.{patch}-63.114.amzn2023") for name in names] for patch in (40, 55))
    compiler, older_series = Package("gcc-c++", "11.5.0-5"), Package("kernel-modules-extra", "6.1.1-1.amzn2023")
    available = [*packages_at("580.1", RPMS), compiler, older_series, *newer]
    assert selection(platform).choose(available + running, bool).transaction.install[2:] == [compiler, *running]
    proprietary = selection(platform, flavour="proprietary")
    assert proprietary.choose(available + running, bool).transaction.install[2:] == running
    with pytest.raises(HostError, match=r"modules-extra.*6\.12\.40"):
        selection(platform).choose(available, bool)


def test_nvlsm_gets_ib_umad_where_the_kernel_lacks_it():
    installed = packages_at("580.1", f"{DEBS} nvidia-fabricmanager libnvidia-nscq") + packages_at(
        "2", "nvlsm infiniband-diags"
    )
    extra, b200 = Package("linux-modules-extra-6.8.0-1021-aws", "6.8.0-1021.23"), HGX | {"nvlsm": True}
    lacking = JAMMY._replace(lacks_ib_umad=True)
    assert selection(lacking, installed, b200).choose([extra], bool).transaction.install == [extra]
    assert selection(JAMMY, installed, b200).is_satisfied
    assert selection(lacking, installed, HGX).is_satisfied


@pytest.mark.parametrize(
    ("release", "offered", "chosen"), [("13", (43, 48), [43]), ("13", (48,), []), ("12", (48,), [48])]
)
def test_headers_for_later_kernels_never_bring_a_new_kernel(release, offered, chosen):
    def headers(patches):
        return [Package("linux-headers-cloud-amd64", f"6.12.{patch}-1") for patch in patches]

    platform = Platform("Test", "debian", release, "x86_64", "6.12.43+deb13-cloud-amd64")
    installed = [Package(f"linux-image-{name}", "6.12.43-1") for name in ("cloud-amd64", platform.kernel)]
    later = prerequisites.for_later_kernels(platform, installed, headers(offered), headers=True)
    assert (later.install, bool(later.warnings)) == (headers(chosen), not chosen)
    assert "linux-headers-cloud-amd64" in prerequisites.package_names(platform, installed)


@pytest.mark.parametrize(
    ("variant", "name"), [("aws", "linux-modules-extra-aws"), ("virtual", "linux-image-extra-virtual")]
)
def test_extra_modules_follow_later_kernels(variant, name):
    installed, offers = (
        [Package(f"linux-image-{variant}", "6.8.0-1.1")],
        [Package(name, f"6.8.0-{abi}.1") for abi in (1, 2)],
    )
    later = prerequisites.for_later_kernels(JAMMY, installed, offers, headers=False, extra_modules=True)
    assert later.install == offers[:1]


@pytest.mark.parametrize(
    ("family", "package", "repository"),
    [("debian", "nvidia-installer-cleanup", "contrib"), ("sles", "dkms", "PackageHub")],
)
def test_a_repository_that_is_off_by_default_is_named(family, package, repository):
    platform = JAMMY._replace(family=family)
    assert package in selection(platform).package_names()
    assert repository in prerequisites.repository_advice(platform, [], [])
    assert not prerequisites.repository_advice(platform, [], [Package(package, "1")])
    assert not prerequisites.repository_advice(JAMMY, [], [])
