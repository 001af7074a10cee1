"""This module finds the stubs of retired branches.

When Ubuntu retires a branch, its packages keep their names and their version, and only depend on a newer branch's.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..base import truncate_list
from ..packages.base import Package
from . import catalogue

# A distribution has one version of these for all its branches.
_FOR_ANY_BRANCH = ("nvidia-modprobe", "nvidia-persistenced", "nvidia-xconfig")


def transaction_refusals(version: str, installs: Sequence[Package]) -> list[str]:
    """Return a message if `installs`, all that a simulated transaction installs, has another branch than `version`."""
    branch = catalogue.branch_of(version)
    strays = {package: other for package in installs if (other := _branch(package)) not in (None, branch)}
    if not strays:
        return []
    other = max(filter(None, strays.values()))
    return [
        f"Installing driver {version} would bring in branch {other}: {truncate_list(strays, 4)}. "
        f"A retired branch does that. Set driver_version to {other}, or use a source that still has {branch}."
    ]


def installed_stubs(driver_packages: Sequence[Package]) -> list[Package]:
    """Return the packages of each branch whose modules are installed from a newer branch too.

    Real packages of two branches conflict, so the older ones are stubs.
    """
    branches_by_name: dict[str, set[int]] = {}
    for package in driver_packages:
        branch = catalogue.branch_in_name(package.name)
        if branch and catalogue.provides_kernel_modules(package.name):
            branches_by_name.setdefault(package.name.replace(f"-{branch}", ""), set()).add(branch)
    retired = {branch for branches in branches_by_name.values() for branch in branches if branch < max(branches)}
    return [package for package in driver_packages if catalogue.branch_in_name(package.name) in retired]


def installed_refusals(branch: int, driver_packages: Sequence[Package]) -> list[str]:
    """Return a message if the host has the requested branch only as stubs."""
    stubs = [package for package in installed_stubs(driver_packages) if _branch(package) == branch]
    if not stubs:
        return []
    actual = max(filter(None, map(_branch, driver_packages)))
    return [
        f"Branch {branch} is retired: {stubs[0].name} is a stub, which has moved this host to branch {actual}. "
        f"Set driver_version to {actual}. To go back, remove the driver, and use a source that still has {branch}."
    ]


def _branch(package: Package) -> int | None:
    """Return the branch that the package belongs to, if any."""
    if catalogue.is_precompiled(package.name):
        return catalogue.branch_in_name(package.name) if package.name.startswith("linux-modules-") else None
    is_bound = not (catalogue.has_own_version(package.name) or package.name in _FOR_ANY_BRANCH)
    return catalogue.branch_of(package.upstream) if is_bound and catalogue.is_driver_package(package) else None
