"""This module holds the driver's packages at one version."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..packages.base import Package, PackageManager
from . import catalogue


class Lock(NamedTuple):
    """These are the arguments of a package manager's `is_locked` and `lock`."""

    packages: list[Package]
    managed_names: set[str]
    reference: Package | None

    @classmethod
    def at(cls, version: str, manager: PackageManager, installed: Sequence[Package]) -> Lock:
        """Return the lock of the installed driver at `version`. An empty version locks nothing."""
        packages = [package for package in installed if version and catalogue.is_driver_package(package)]
        matching = sorted(package for package in packages if package.upstream == version)
        reference = min(matching, key=lambda package: not catalogue.provides_kernel_modules(package.name), default=None)
        return cls(packages, lockable(manager, installed), reference)

    @classmethod
    def of_companions(cls, manager: PackageManager, installed: Sequence[Package]) -> Lock:
        """Return the lock of the fabric's packages alone, beside a driver that someone else manages."""
        packages = [package for package in installed if catalogue.is_companion(package.name)]
        return cls(packages, set(filter(catalogue.is_companion, lockable(manager, installed))), None)


def lockable(manager: PackageManager, installed: Sequence[Package]) -> set[str]:
    """Return the names whose locks the driver role manages: the packages of this driver and of earlier ones.

    Other locks, such as a user's lock on the toolkit, are left alone.
    """
    uninstalled = {name for name in manager.locked_names() if catalogue.is_nvidia_package(name)}
    uninstalled -= {package.name for package in installed}
    return uninstalled | {package.name for package in installed if catalogue.is_driver_package(package)}


def prevailing_version(installed: Sequence[Package]) -> str:
    """Return the version that most of the driver's packages have. They differ after a transaction failed part-way."""
    versions = Counter(package.upstream for package in installed if catalogue.is_driver_package(package))
    return versions.most_common(1)[0][0] if versions else ""
