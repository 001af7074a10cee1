"""These tests check which packages a host gets, also on the systems and branches that no scenario covers."""

import re

import pytest

from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.packages.base import Package
from plugins.module_utils._host.roles import catalogue, stubs
from plugins.module_utils._host.roles.platforms import Platform
from plugins.module_utils._host.roles.selection import DriverRequest, DriverSelection

PCIE = {"kernel_modules": "any", "last_branch": None, "fabric_manager": False, "nvlsm": False, "imex": False}
HGX, V100 = PCIE | {"fabric_manager": True}, PCIE | {"kernel_modules": "proprietary", "last_branch": 580}
RPMS = "kmod-nvidia-open-dkms kmod-nvidia-latest-dkms nvidia-driver-cuda"
COMPILER = Package("gcc-c++", "11.5.0-5")


def packages_at(version, names):
    return [Package(name, f"3:{version}-1") for name in names.split()]


def selection(family="rhel", needs=PCIE, installed=(), devices=(), **request):
    """Return the selection for a host that has its compiler."""
    version = installed[0].upstream if installed else None
    driver = {"library": version, "on_disk": version, "on_disk_modules": version and "open"}
    platform = Platform("Test", family, "9", "x86_64", "5.14")
    facts = {"needs": needs, "driver": driver, "pci": {"gpus": [{"device_id": device} for device in devices]}}
    return DriverSelection(DriverRequest(**request), platform, facts, [*installed, COMPILER])


def choose(available, **arguments):
    choice = selection(**arguments).choose(available, lambda package: not package.origin)
    return choice.version, " ".join(package.name for package in choice.transaction.install)


@pytest.mark.parametrize(
    ("os_release", "directory", "key"),
    [
        ('ID=ubuntu\nID_LIKE=debian\nVERSION_ID="22.04"', "ubuntu2204", "3bf863cc"),
        ('ID=ubuntu\r\nVERSION_ID="24.04"\r', "ubuntu2404", "3bf863cc"),
        ('ID=debian\nVERSION_ID="12"', "debian12", "3bf863cc"),
        ('ID=debian\nVERSION_ID="13"', "debian13", "8793F200"),
        ('ID="rhel"\nID_LIKE="fedora"\nVERSION_ID="9.6"', "rhel9", "D42D0685"),
        ('ID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="10.0"', "rhel10", "CDF6BA43"),
        ('ID="amzn"\nID_LIKE="fedora"\nVERSION_ID="2023"', "amzn2023", "D42D0685"),
        ('ID="sles"\nID_LIKE="suse"\nVERSION_ID="15.6"', "sles15", "D42D0685"),
    ],
)
def test_each_system_has_its_repository(tmp_path, os_release, directory, key):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/os-release").write_text(os_release)
    platform = Platform.read(tmp_path)
    assert platform.key_name == f"{key}.pub"
    assert platform._replace(machine="x86_64").nvidia_repository.endswith(f"/repos/{directory}/x86_64")
    assert platform._replace(machine="aarch64").nvidia_repository.endswith(f"/repos/{directory}/sbsa")


@pytest.mark.parametrize(
    ("family", "source", "version", "names"),
    [
        (
            "ubuntu",
            "nvidia",
            "570.1.2",
            "nvidia-dkms-570-open libnvidia-compute-570 libnvidia-cfg1-570 nvidia-fabricmanager-570",
        ),
        ("ubuntu", "nvidia", "580.1.2", "nvidia-dkms-580-open libnvidia-compute-580 nvidia-fabricmanager"),
        (
            "ubuntu",
            "distribution",
            "580.1.2",
            "nvidia-headless-580-server-open nvidia-utils-580-server nvidia-fabricmanager-580",
        ),
        ("debian", "nvidia", "595.1.2", "nvidia-kernel-open-dkms nvidia-driver-cuda nvidia-fabricmanager"),
        (
            "rhel",
            "nvidia",
            "550.120",
            "kmod-nvidia-latest-dkms nvidia-driver-cuda nvidia-driver-NVML nvidia-driver nvidia-fabric-manager",
        ),
        (
            "rhel",
            "nvidia",
            "610.1.2",
            "kmod-nvidia-open-dkms nvidia-driver-cuda nvidia-driver-common nvidia-fabricmanager",
        ),
        ("sles", "nvidia", "595.1.2", "nvidia-open-driver-G07 nvidia-compute-utils-G07 nvidia-fabricmanager"),
    ],
)
def test_names_follow_the_system_and_the_branch(family, source, version, names):
    names += " libnvidia-nscq"
    assert choose(packages_at(version, names), family=family, needs=HGX, source=source, version=version[:3]) == (
        version,
        names,
    )


def test_from_620_the_libraries_have_the_drivers_version():
    available = packages_at("620.70.06", f"{RPMS} libnvidia-fmdrv libnvidia-nscq") + packages_at(
        "2.0.0", "nvidia-fabricmanager-direct"
    )
    assert "libnvidia-fmdrv nvidia-fabricmanager-direct" in choose(available, needs=HGX, version="620")[1]


def test_a_fabric_manager_of_another_version_is_refused_with_both_named():
    available = packages_at("530.41.03", f"{RPMS} nvidia-driver-NVML nvidia-driver libnvidia-nscq") + packages_at(
        "530.30.02", "nvidia-fabric-manager"
    )
    with pytest.raises(HostError, match=r"nvidia-fabric-manager .*530\.41\.03.*530\.30\.02"):
        choose(available, needs=HGX, version="530")


def test_branch_selects_its_newest_complete_set_from_one_source():
    complete_set = f"{RPMS} nvidia-fabricmanager libnvidia-nscq"
    elsewhere = [package._replace(origin="other") for package in packages_at("580.126.09", complete_set)]
    available = (
        packages_at("580.95.05", complete_set)
        + packages_at("580.105.08", complete_set)
        + packages_at("580.126.09", RPMS)
        + elsewhere
        + packages_at("590.1", complete_set)
    )
    assert choose(available, needs=HGX)[0] == "580.105.08"


def test_an_installed_driver_stays_unless_it_is_ruled_out():
    installed = packages_at("590.48.01", "kmod-nvidia-open-dkms nvidia-driver-cuda")
    available = [
        package for version in ("580.1", "590.48.01", "590.99", "595.1") for package in packages_at(version, RPMS)
    ]
    assert selection(installed=installed).is_satisfied
    assert selection(installed=installed, version="590").is_satisfied
    assert choose(available, installed=installed, is_latest=True)[0] == "590.99"
    assert choose(available[:3], installed=installed, is_latest=True) == ("590.48.01", "")
    assert choose(available, installed=installed, version="580")[0] == "580.1"


def test_mismatched_fabric_manager_is_fixed_without_touching_the_driver():
    installed = packages_at("580.1", "kmod-nvidia-open-dkms nvidia-driver-cuda libnvidia-nscq")
    installed += packages_at("580.2", "nvidia-fabricmanager")
    available = [
        package for version in ("580.1", "580.2") for package in packages_at(version, f"{RPMS} nvidia-fabricmanager")
    ]
    assert choose(available, needs=HGX, installed=installed) == ("580.1", "nvidia-fabricmanager")


def test_other_driver_packages_are_upgraded_with_the_driver():
    installed = packages_at("580.1", "nvidia-dkms-580-open libnvidia-compute-580 libnvidia-gl-580 libnvidia-gone-580")
    installed.append(Package("nvidia-container-toolkit", "1.20.0-1"))
    available = packages_at("595.1", "nvidia-dkms-open libnvidia-compute libnvidia-gl")
    change = selection("ubuntu", installed=installed, version="595").choose(available, bool).transaction
    assert (change.install, change.remove) == (available, sorted(package.name for package in installed[:4]))


def test_packages_with_similar_names_are_not_a_driver():
    unrelated = packages_at("510.47.03", "libxnvctrl0 nvidia-settings nvidia-modprobe")
    facts = {"needs": PCIE, "driver": dict.fromkeys(("library", "on_disk", "on_disk_modules"))}
    bare = DriverSelection(DriverRequest(), Platform("Test", "rhel", "9", "x86_64", ""), facts, [*unrelated, COMPILER])
    choice = bare.choose(packages_at("580.1", RPMS), bool)
    assert (choice.version, choice.transaction.remove) == ("580.1", [])
    others = ("linux-image-6.8.0-1-nvidia", "libnvme1", "libnvinfer10", "nvidia-container-toolkit")
    assert not any(map(catalogue.is_nvidia_package, others))


@pytest.mark.parametrize("name", ["kmod-nvidia-dc-open580", "kmod-nvidia-open", "kmod-nvidia-580.1-5.14.0-570"])
def test_a_vendors_precompiled_rpms_are_refused_with_the_way_to_keep_them(name):
    (reason,) = selection(installed=packages_at("580.1", f"nvidia-driver-cuda {name}")).refusal_reasons()
    assert re.search(f"{name}.*driver_state=unmanaged", reason)
    assert not selection(installed=packages_at("580.1", RPMS)).refusal_reasons()


def test_each_package_comes_at_its_own_newest_revision():
    revisions = {
        "nvidia-dkms-580-open": ("0ubuntu1", "2ubuntu1"),
        "libnvidia-compute-580": ("2ubuntu1", "1ubuntu1"),
        "nvidia-fabricmanager": ("1",),
        "libnvidia-nscq": ("1", "1ubuntu1"),
    }
    available = [Package(name, f"580.1-{revision}") for name in revisions for revision in revisions[name]]
    install = selection("ubuntu", HGX).choose(available, bool).transaction.install
    assert [package.version for package in install] == ["580.1-2ubuntu1", "580.1-2ubuntu1", "580.1-1", "580.1-1ubuntu1"]


def test_the_library_that_persistenced_lacks_is_added_without_touching_the_driver():
    installed = packages_at("550.1", "nvidia-dkms-550-open libnvidia-compute-550")
    missing = packages_at("550.1", "libnvidia-cfg1-550")
    choice = selection("ubuntu", installed=installed).choose(installed + missing, bool)
    assert (choice.transaction.install, choice.replaces_modules) == (missing, False)
    assert selection("ubuntu", installed=installed + missing).is_satisfied


def test_610_replaces_the_library_that_it_took_over():
    installed = packages_at("595.1", "kmod-nvidia-open-dkms nvidia-driver-cuda libnvidia-gpucomp")
    available = packages_at("610.1", f"{RPMS} nvidia-driver-common")
    change = selection(installed=installed, version="610").choose(available, bool).transaction
    assert (change.install[-1].name, change.remove) == ("nvidia-driver-common", ["libnvidia-gpucomp"])


def test_a_transaction_that_leaves_the_branch_is_refused():
    stub = packages_at("570.211.01", "nvidia-dkms-570-server-open")
    harmless = [*packages_at("595.1", "nvidia-modprobe nvidia-settings"), Package("nvlsm", "2025.10-1"), COMPILER]
    harmless.append(Package("linux-modules-nvidia-570-server-open-gcp", "6.8.0-1021.23"))
    assert stubs.transaction_refusals("570.211.01", stub + harmless) == []
    for stray in (
        Package("libnvidia-compute-580-server", "580.1-1"),
        Package("linux-modules-nvidia-580-gcp", "6.8.0-1"),
    ):
        (reason,) = stubs.transaction_refusals("570.211.01", [*stub, stray])
        assert re.search(f"{stray.name}.*driver_version to 580", reason)


def test_an_installed_stub_does_not_count_as_its_branch():
    names = "nvidia-dkms-{0}-server-open nvidia-headless-{0}-server-open nvidia-utils-{0}-server"
    retired = packages_at("570.211.01", names.format(570))
    installed = packages_at("580.1", names.format(580)) + retired
    assert "driver_version to 580" in selection("ubuntu", installed=installed, version="570").refusal_reasons()[0]
    kept = selection("ubuntu", installed=installed)
    assert (kept.current, kept.refusal_reasons(), kept.is_satisfied) == ("580.1", [], True)
    about_to_move = selection("ubuntu", installed=installed)
    about_to_move.facts["driver"]["loaded"] = "570.211.01"
    assert "driver_version to 580" in about_to_move.refusal_reasons()[0]
    upgrade = selection("ubuntu", installed=installed, version="595").choose(
        packages_at("595.1", names.format(595)), bool
    )
    assert set(upgrade.transaction.remove) == {package.name for package in installed}
    assert not selection("ubuntu", installed=retired, version="570").refusal_reasons()


def test_the_hardware_decides_the_modules():
    assert choose(packages_at("580.1", RPMS), needs=V100)[1].startswith("kmod-nvidia-latest-dkms")
    assert re.search("driver_version.*580", selection(needs=V100, devices=["1db5"], version="590").refusal_reasons()[0])
    blackwell = selection(needs=PCIE | {"kernel_modules": "open"}, devices=["2901"], flavour="proprietary")
    assert re.search("open.*driver_kernel_modules", blackwell.refusal_reasons()[0])


@pytest.mark.parametrize("version", ["595", "620"])
def test_an_old_card_beside_a_gpu_that_runs_the_driver_refuses_nothing(version):
    host = selection(needs=V100, devices=["1cb3", "2330"], version=version)
    assert (host.refusal_reasons(), host.flavour) == ([], "open")


@pytest.mark.parametrize(
    ("family", "kernel", "name", "matching", "other"),
    [
        ("rhel", "5.14.0-570.1.1.el9_6.x86_64", "kernel-devel", "0:5.14.0-570.1.1.el9_6", "0:5.14.0-570.12.1.el9_6"),
        (
            "amzn",
            "6.12.40-63.114.amzn2023.x86_64",
            "kernel6.12-devel",
            "1:6.12.40-63.114.amzn2023",
            "1:6.12.4-63.amzn2023",
        ),
        ("sles", "6.4.0-150600.23.4-default", "kernel-default-devel", "6.4.0-150600.23.4.2", "6.4.0-150600.23.47.1"),
    ],
)
def test_headers_match_the_running_kernel(family, kernel, name, matching, other):
    platform = Platform("Test", family, "", "x86_64", kernel)
    assert name in catalogue.header_names(platform)
    assert catalogue.matches_running_kernel(platform, Package(name, matching))
    assert not catalogue.matches_running_kernel(platform, Package(name, other))
