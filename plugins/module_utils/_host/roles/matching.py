"""This module matches requirements with the packages that are installed or available."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..base import HostError, truncate_list
from ..packages.base import Package, version_key
from .catalogue import PackageRequirement, matches_running_kernel
from .platforms import Platform


def newest(packages: Iterable[Package]) -> Package | None:
    return max(packages, key=lambda package: version_key(package.version), default=None)


def is_met(requirement: PackageRequirement, version: str, installed: Iterable[Package], platform: Platform) -> bool:
    return any(package.is_complete and _meets(package, requirement, version, platform) for package in installed)


def best_package(
    requirement: PackageRequirement,
    version: str,
    from_source: Iterable[Package],
    from_anywhere: Iterable[Package],
    platform: Platform,
) -> Package | None:
    """Return the newest package of the first name that can meet the requirement.

    A package with the driver's version comes only from the driver's source, at whichever revision that has.
    """
    for packages in (from_source, () if requirement.has_driver_version else from_anywhere):
        candidates = [package for package in packages if _meets(package, requirement, version, platform)]
        for name in requirement.names:
            if best := newest(package for package in candidates if package.name == name):
                return best
    return None


def find_all(
    requirements: Sequence[PackageRequirement],
    version: str,
    from_source: Sequence[Package],
    from_anywhere: Sequence[Package],
    platform: Platform,
) -> list[Package]:
    """Return a package for each requirement. Raise HostError if one that is not optional is missing."""
    matches = {
        requirement: best_package(requirement, version, from_source, from_anywhere, platform)
        for requirement in requirements
    }
    missing = [requirement for requirement, package in matches.items() if not (package or requirement.is_optional)]
    if missing:
        raise HostError(
            " ".join(_describe_missing(requirement, version, from_source, platform) for requirement in missing)
        )
    return list(filter(None, matches.values()))


def _meets(package: Package, requirement: PackageRequirement, version: str, platform: Platform) -> bool:
    return (
        package.name in requirement.names
        and (package.upstream == version or not requirement.has_driver_version)
        and (not requirement.has_kernel_version or matches_running_kernel(platform, package))
    )


def _describe_missing(
    requirement: PackageRequirement, version: str, from_source: Sequence[Package], platform: Platform
) -> str:
    names = " or ".join(requirement.names[:2])
    if requirement.has_kernel_version:
        return f"{names} is not available for the running kernel, {platform.kernel}. Upgrade the kernel and reboot."
    named = [package for package in from_source if package.name in requirement.names]
    if not named:
        return f"{names} is not available."
    branch = version.partition(".")[0]
    closest = [package for package in named if package.upstream.partition(".")[0] == branch] or named
    versions = sorted({package.upstream for package in closest}, key=version_key, reverse=True)
    return f"{closest[0].name} is not available at {version}, only at {truncate_list(versions)}."
