"""This module lists the packages that a driver container or the host roles install."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .._host.base import HostError
from .._host.packages.dnf import LOCK_TOOL
from .._host.roles import catalogue, dcgm_packages, prerequisites
from .._host.roles.catalogue import NVIDIA, PackageRequirement
from .._host.roles.platforms import Platform
from .._host.roles.selection import DriverRequest, DriverSelection
from .._host.roles.signed_modules import SignedModules
from .systems import System

# This placeholder appears in package names when the user has not given a kernel.
ANY_KERNEL = "KERNEL"
_OS_REPOSITORIES = "the system's own repositories"
_RHEL_FAMILY = ("rhel", "rocky", "almalinux", "centos", "ol")
# A host reads its kernel's compiler from /proc/version. These built the newest kernels of each release.
_KERNEL_COMPILERS = {"ubuntu22.04": "gcc-12", "ubuntu24.04": "gcc-13"}
# Each kind of hardware has the `needs` fact that the roles would gather on it, and includes the kind before it.
_HARDWARE_NEEDS = {
    "hosts with NVSwitches": {"fabric_manager": True, "nvlsm": False, "imex": False},
    "HGX B200 and B300 hosts": {"fabric_manager": True, "nvlsm": True, "imex": False},
    "GB200 and GB300 hosts": {"fabric_manager": True, "nvlsm": True, "imex": True},
}


class HostDriver(NamedTuple):
    """A HostDriver is the driver that the host roles would be asked to install."""

    request: DriverRequest
    architecture: str


@dataclass(frozen=True)
class PackageEntry:
    system: str
    needed_by: str
    repository: str
    # Any one of these names will do.
    names: list[str]
    version: str
    optional: bool


def driver_container_packages(system: System) -> list[PackageEntry] | None:
    """Return the packages that the nvidia-driver script in NVIDIA's image installs, or None for an unknown system."""
    kernel = system.kernel or ANY_KERNEL
    if system.os_id == "ubuntu":
        names = [f"linux-{part}-{kernel}" for part in ("headers", "image", "modules")]
    elif system.os_id in _RHEL_FAMILY:
        names = [*(f"{part}-{kernel}" for part in ("kernel-headers", "kernel-devel", "kernel")), "gcc"]
        names += ["elfutils-libelf", "elfutils-libelf-devel"]
    else:
        return None
    return _entries(system, "driver pods", _OS_REPOSITORIES, _unversioned(*names))


def host_packages(system: System, host_driver: HostDriver) -> list[PackageEntry] | None:
    """Return the packages that the host roles install, or None if the roles do not support the system."""
    platform = _platform(system, host_driver.architecture)
    if platform is None:
        return None
    facts = {
        "needs": {"kernel_modules": "any", "last_branch": None},
        "driver": {"library": None, "on_disk_modules": None},
    }
    selection = DriverSelection(host_driver.request, platform, facts, ())
    version = host_driver.request.version
    repository = _OS_REPOSITORIES
    if selection.source == NVIDIA and platform.nvidia_repository:
        repository = platform.nvidia_repository
    listed = catalogue.driver_requirements(platform, selection.source, selection.branch, selection.flavour)
    listed += catalogue.library_requirements(platform, selection.source, selection.branch)
    packages = _entries(system, "hosts", repository, listed, version)
    for needed_by, hardware in _HARDWARE_NEEDS.items():
        additional = [
            requirement
            for requirement in catalogue.companion_requirements(hardware, selection.branch)
            if requirement not in listed
        ]
        packages += _entries(system, needed_by, repository, additional, version)
        listed += additional
    dcgm = _unversioned(*dcgm_packages.package_names([dcgm_packages.cuda_of_branch(selection.branch)]))
    packages += _entries(system, "hosts with DCGM", platform.nvidia_repository or repository, dcgm)
    return (
        packages
        + _prerequisites(system, selection)
        + _signed_modules(system, selection)
        + _supporting_packages(system, platform)
    )


def _prerequisites(system: System, selection: DriverSelection) -> list[PackageEntry]:
    """Return the compilers, and the packages with kernel modules that the driver and NVLSM need."""
    platform = selection.platform._replace(lacks_ib_umad=True)
    for_build = prerequisites.build_requirements(platform, selection.flavour)
    for_nvlsm = prerequisites.fabric_requirements(platform, {"nvlsm": True})
    packages = _entries(system, "hosts", _OS_REPOSITORIES, for_build)
    return packages + _entries(system, "HGX B200 and B300 hosts", _OS_REPOSITORIES, for_nvlsm)


def _signed_modules(system: System, selection: DriverSelection) -> list[PackageEntry]:
    """Return what replaces the packages for DKMS on an Ubuntu host that gets precompiled modules."""
    if selection.platform.family != "ubuntu" or selection.request.source == NVIDIA:
        return []
    signed = SignedModules(selection.platform.kernel, selection.branch, selection.flavour, ())
    requirements = [*signed.driver_requirements(), *_unversioned(*signed.module_names())]
    return _entries(system, "hosts with precompiled modules", _OS_REPOSITORIES, requirements, selection.request.version)


def _supporting_packages(system: System, platform: Platform) -> list[PackageEntry]:
    """Return the kernel headers, the version lock plugin, DKMS and the container toolkit."""
    is_apt = platform.family in ("ubuntu", "debian")
    # Only Amazon Linux also uses the second name for its standard kernel's headers.
    name_count = 2 if platform.family == "amzn" and system.kernel else 1
    headers = PackageRequirement(catalogue.header_names(platform)[:name_count], has_driver_version=not is_apt)
    packages = _entries(system, "hosts", _OS_REPOSITORIES, [headers], system.kernel)
    if platform.family in ("rhel", "amzn"):
        packages += _entries(system, "hosts", _OS_REPOSITORIES, _unversioned(LOCK_TOOL))
    dkms_repository = "EPEL" if platform.family == "rhel" else _OS_REPOSITORIES
    packages += _entries(system, "hosts", dkms_repository, _unversioned("dkms"))
    toolkit_repository = f"{catalogue.TOOLKIT_SITE}/stable/{'deb' if is_apt else 'rpm'}"
    return packages + _entries(system, "hosts", toolkit_repository, _unversioned(*catalogue.TOOLKIT))


def _platform(system: System, architecture: str) -> Platform | None:
    placeholder = f"{ANY_KERNEL}-default" if system.os_id == "sles" else ANY_KERNEL
    kernel = system.kernel or placeholder
    os_ids = ["rhel" if system.os_id in _RHEL_FAMILY else system.os_id]
    try:
        platform = Platform.of(system.tag, os_ids, system.version, architecture, kernel)
    except HostError:
        return None
    return platform._replace(kernel_compiler=_KERNEL_COMPILERS.get(system.tag, ""))


def _unversioned(*names: str) -> list[PackageRequirement]:
    return [PackageRequirement((name,), has_driver_version=False) for name in names]


def _version_of(requirement: PackageRequirement, system: System, version: str) -> str:
    if requirement.has_kernel_version and system.os_id != "ubuntu":
        return system.kernel
    return version if requirement.has_driver_version else ""


def _entries(
    system: System, needed_by: str, repository: str, requirements: Iterable[PackageRequirement], version: str = ""
) -> list[PackageEntry]:
    return [
        PackageEntry(
            system=str(system),
            needed_by=needed_by,
            repository=repository,
            # Without a kernel, the name of Amazon Linux's series is not known.
            names=[name for name in requirement.names if f"kernel{ANY_KERNEL}" not in name],
            version=_version_of(requirement, system, version),
            optional=requirement.is_optional,
        )
        for requirement in requirements
    ]
