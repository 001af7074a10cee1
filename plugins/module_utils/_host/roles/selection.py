"""Which driver a host should have, and the transaction that gets it there. It runs no command."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..base import HostError, Json, listed
from ..packages.base import Package, Transaction, in_order
from . import catalogue
from .catalogue import DISTRIBUTION, NVIDIA, OPEN, PROPRIETARY, Need, branch_of
from .platforms import Platform

AUTO = "auto"


class Request(NamedTuple):
    # A branch, a whole version, or nothing.
    version: str = ""
    is_latest: bool = False
    flavour: str = AUTO
    source: str = AUTO


class Choice(NamedTuple):
    version: str
    transaction: Transaction
    # Whether the kernel modules are among what is installed.
    replaces_modules: bool = False
    note: str = ""


@dataclass(frozen=True)
class Selection:
    """The driver that is there stays, whoever installed it, unless the request rules it out."""

    request: Request
    platform: Platform
    facts: Json
    installed: Sequence[Package]

    @cached_property
    def parts(self) -> list[Package]:
        return [package for package in self.installed if catalogue.is_part_of_a_driver(package)]

    @cached_property
    def precompiled(self) -> list[str]:
        return sorted(package.name for package in self.installed if catalogue.is_precompiled(package.name))

    @cached_property
    def current(self) -> str:
        """A helper such as nvidia-modprobe, left by itself, is no driver."""
        library = self.facts["driver"]["library"]
        modules = [
            one.upstream for one in self.parts if "." in one.upstream and catalogue.decides_the_flavour(one.name)
        ]
        return str(library if any(one.upstream == library for one in self.parts) else next(iter(modules), ""))

    @cached_property
    def branch(self) -> int:
        default = min(catalogue.DEFAULT_BRANCH, self.facts["needs"]["last_branch"] or catalogue.DEFAULT_BRANCH)
        return branch_of(self.request.version or self.current or str(default))

    @cached_property
    def current_flavour(self) -> str:
        by_name = OPEN if any(catalogue.is_open(package.name) for package in self.parts) else PROPRIETARY
        has_modules = any(catalogue.decides_the_flavour(package.name) for package in self.parts)
        return str(self.facts["driver"]["on_disk_modules"] or (by_name if has_modules else ""))

    @cached_property
    def flavour(self) -> str:
        needed = self.facts["needs"]["kernel_modules"]
        if self.request.flavour != AUTO:
            return self.request.flavour
        if needed != "any":
            return str(needed)
        if self.branch >= catalogue.OPEN_ONLY_FROM:
            return OPEN
        return self.current_flavour or (OPEN if self.branch >= catalogue.OPEN_BY_DEFAULT_FROM else PROPRIETARY)

    @cached_property
    def source(self) -> str:
        def is_from(source: str) -> bool:
            tools = catalogue.driver_needs(self.platform, source, branch_of(self.current), OPEN)[1]
            return any(package.name == tools.names[0] for package in self.parts)

        if self.request.source != AUTO:
            return self.request.source
        return DISTRIBUTION if self.current and is_from(DISTRIBUTION) and not is_from(NVIDIA) else NVIDIA

    def objections(self) -> list[str]:
        needed, last = self.facts["needs"]["kernel_modules"], self.facts["needs"]["last_branch"]
        found = []
        if self.precompiled:
            # Under a lock, they would stay behind while the kernel moves on.
            way = "Remove that driver first, with driver_state=absent."
            found.append(
                f"The driver here has precompiled modules, {self.precompiled[0]}, which cannot be locked. {way}"
            )
        if needed not in ("any", self.flavour):
            found.append(f"These GPUs work only with the {needed} kernel modules. Unset driver_kernel_modules.")
        if last and self.branch > last:
            found.append(f"Branch {self.branch} no longer serves these GPUs. Set driver_version to {last}.")
        elif self.flavour == PROPRIETARY and self.branch >= catalogue.OPEN_ONLY_FROM:
            found.append(f"Branch {self.branch} has no proprietary kernel modules. Unset driver_kernel_modules.")
        return found

    @cached_property
    def keeps_version(self) -> bool:
        return bool(self.current) and self.request.version in ("", self.current, str(branch_of(self.current)))

    @cached_property
    def is_whole(self) -> bool:
        """Whether the installed driver has all its parts, at one version and in the wanted flavour."""
        driver = self.facts["driver"]
        agrees = driver["library"] == self.current and driver["on_disk"] in (None, self.current)
        return agrees and self.current_flavour == self.flavour and all(package.is_whole for package in self.parts)

    @property
    def is_settled(self) -> bool:
        """If so, no repository has to be asked."""
        return self.keeps_version and not self.request.is_latest and not self._unmet(self.current, with_optional=False)

    def names(self) -> set[str]:
        return {name for need in [*self._needs(is_new=True), *self._carried()] for name in need.names}

    def choose(self, offers: Sequence[Package], is_from_source: Callable[[Package], bool]) -> Choice:
        """Of the versions that the request allows, the newest whose whole set is on offer."""
        ours = [offer for offer in offers if is_from_source(offer)]
        modules = self._needs(is_new=True)[0]
        offered = sorted({one.upstream for one in ours if one.name in modules.names}, key=in_order, reverse=True)
        first_gap = ""
        for version in self._candidates(offered):
            found = {need: _best(need, version, ours, offers) for need in self._unmet(version, with_optional=True)}
            gaps = [_gap(need, version, ours) for need, one in found.items() if one is None and not need.is_optional]
            if not gaps:
                transaction = self._transaction(version, [one for one in found.values() if one], ours)
                return Choice(version, transaction, self._is_new(version), first_gap)
            first_gap = first_gap or f"Driver {version} cannot be installed whole. {' '.join(gaps)}"
        others = f"which come only as {listed(offered)}" if offered else "nor is any other"
        subject = f"No driver of branch {self.branch} is on offer as {' or '.join(modules.names[:2])}"
        raise HostError(first_gap or f"{subject}, {others}.")

    def _candidates(self, offered: Sequence[str]) -> list[str]:
        if "." in self.request.version:
            return [self.request.version]
        on_branch = [version for version in offered if branch_of(version) == self.branch]
        if self.keeps_version:
            newer = [version for version in on_branch if in_order(version) > in_order(self.current)]
            return [*(newer if self.request.is_latest else []), self.current]
        # A distribution may have one branch and no other.
        is_free = not self.request.version and self.source == DISTRIBUTION
        return on_branch or [version for version in offered if is_free and branch_of(version) < self.branch]

    def _is_new(self, version: str) -> bool:
        return version != self.current or not self.is_whole

    def _needs(self, *, is_new: bool) -> list[Need]:
        driver = catalogue.driver_needs(self.platform, self.source, self.branch, self.flavour) if is_new else []
        return driver + catalogue.companion_needs(self.facts["needs"], self.branch)

    def _unmet(self, version: str, *, with_optional: bool) -> list[Need]:
        def is_met(need: Need) -> bool:
            there = [one for one in self.installed if one.name in need.names and one.is_whole]
            return any(one.upstream == version or not need.has_driver_version for one in there)

        is_new = self._is_new(version)
        needs = [need for need in self._needs(is_new=is_new) if with_optional or not need.is_optional]
        return [need for need in needs if not is_met(need) or (is_new and need.has_driver_version)]

    def _carried(self) -> list[Need]:
        """For what else was installed with the old driver, such as its graphics libraries."""
        has_flavour = self.current_flavour == self.flavour
        return [
            catalogue.successors(package.name, branch_of(self.current), self.branch)
            for package in (self.parts if self.current else ())
            if not catalogue.is_apart(package.name) and (has_flavour or not catalogue.decides_the_flavour(package.name))
        ]

    def _transaction(self, version: str, wanted: list[Package], ours: Sequence[Package]) -> Transaction:
        if not self._is_new(version):
            return Transaction(wanted)
        needs = self._needs(is_new=True)
        required = {name for need in needs for name in need.names}
        further = (_best(need, version, ours, ()) for need in self._carried() if not required & set(need.names))
        install = list({package.name: package for package in [*wanted, *filter(None, further)]}.values())
        staying = {one.name for one in install} | {
            name for need in needs if not need.has_driver_version for name in need.names
        }
        old = [
            one
            for one in self.parts
            if one.upstream == self.current or one.name.endswith("-direct") or "." not in one.upstream
        ]
        # In a repair, the packages that are no longer on offer are still the right ones.
        is_repair = version == self.current and self.current_flavour in ("", self.flavour)
        return Transaction(install, [] if is_repair else sorted({one.name for one in old} - staying))


def _best(need: Need, version: str, ours: Sequence[Package], anyones: Iterable[Package]) -> Package | None:
    if need.has_driver_version:
        pool = [offer for offer in ours if offer.upstream == version]
    else:
        pool = [offer for offer in ours if offer.name in need.names] or list(anyones)
    return next(filter(None, (newest(one for one in pool if one.name == name) for name in need.names)), None)


def newest(packages: Iterable[Package]) -> Package | None:
    return max(packages, key=lambda package: in_order(package.version), default=None)


def _gap(need: Need, version: str, ours: Sequence[Package]) -> str:
    others = [offer for offer in ours if offer.name in need.names]
    near = [offer for offer in others if offer.upstream.partition(".")[0] == version.partition(".")[0]] or others
    versions = sorted({offer.upstream for offer in near}, key=in_order, reverse=True)
    if not versions:
        return f"{' or '.join(need.names[:2])} is not on offer."
    return f"{near[0].name} is not on offer at {version}, only at {listed(versions)}."
