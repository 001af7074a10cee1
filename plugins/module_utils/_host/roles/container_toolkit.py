"""The container_toolkit role: the packages, the CDI spec and device links, and the runtimes."""

from __future__ import annotations

import sys

from ..base import HostError, listed
from ..packages.base import Manager, Package, Transaction, in_order, native_architecture, place_of
from . import cdi, repositories
from .catalogue import TOOLKIT, TOOLKIT_SITE
from .host import Host
from .plan import Plan, Step
from .platforms import Platform
from .runtime_config import Wish
from .runtimes import configuring, find_runtimes
from .selection import newest
from .variables import ContainerToolkit

_REPOSITORY = "gpufleet-nvidia-container-toolkit"


def plan(wishes: ContainerToolkit, host: Host) -> Plan:
    sys.path.append(str(host.sent))
    wish, chosen = Wish(wishes.state != "absent", wishes.set_as_default), wishes.runtimes
    manager = Platform.read().manager(host.scratch)
    installed = [package for package in manager.installed() if package.name in TOOLKIT]
    try:
        runtimes = find_runtimes(chosen, wish, is_new=not installed)
        steps = [step for runtime in runtimes for step in configuring(runtime, host, wishes.timeout)]
        if not wish.is_present:
            return Plan(steps + _removing(manager, installed, host))
        transaction = _choose(manager, installed, wishes.version, wishes.repository, is_latest=wishes.state == "latest")
        download, change = repositories.transacting(manager, transaction, host.by_a_reload)
    except HostError as error:
        raise HostError(f"{error}\nNothing was changed.") from error
    result = Plan(repositories.storing(manager) + download + change)
    result.steps += cdi.installing(host, result, is_changed=bool(change)) + steps

    def verify() -> str:
        result.warnings += cdi.missing_links()
        found = find_runtimes(chosen, wish, is_new=False) if result.steps else runtimes
        names = listed(runtime.unit.name.removesuffix(".service") for runtime in found)
        return f"Containers get GPUs through {names}." if names else "This host has no container runtime."

    result.verify = verify
    return result


def _choose(manager: Manager, installed: list[Package], version: str, mirror: str, *, is_latest: bool) -> Transaction:
    versions = {package.upstream for package in installed if package.is_whole}
    is_whole = len(installed) == len(TOOLKIT) and len(versions) == 1 and all(one.is_whole for one in installed)
    is_settled = is_whole and version in ("", *versions) and not (is_latest and not version)
    site = mirror or TOOLKIT_SITE
    url = f"{site}/stable/{'rpm' if manager.is_rpm else 'deb'}/{native_architecture(is_rpm=manager.is_rpm)}"
    if is_settled and not (mirror and repositories.has_moved(manager, _REPOSITORY, url)):
        return Transaction()
    kept = "" if is_latest else max(versions, key=in_order, default="")
    # NVIDIA's driver repository has the toolkit too, as do some distributions.
    if not mirror:
        manager.open([], ())
        if found := _whole_set(manager.offers(TOOLKIT), version or kept):
            return _missing(found, installed)
    added = repositories.to_add(manager, _REPOSITORY, url, f"{site}/gpgkey")
    manager.open([one._replace(signs_packages=False) for one in added], ())
    offers = [offer for offer in manager.offers(TOOLKIT) if offer.place == place_of(url)]
    if found := _whole_set(offers, version or kept):
        return _missing(found, installed)
    others = listed(sorted({offer.upstream for offer in offers}, key=in_order, reverse=True)) or "none"
    subject = f"{TOOLKIT[0]} {version or kept}".strip()
    raise repositories.with_complaint(
        manager, f"{subject} is not on offer with all its packages. Versions there: {others}."
    )


def _whole_set(offers: list[Package], version: str) -> list[Package]:
    for one in [version] if version else sorted({offer.upstream for offer in offers}, key=in_order, reverse=True):
        found = [newest(offer for offer in offers if (offer.name, offer.upstream) == (name, one)) for name in TOOLKIT]
        if all(found):
            return list(filter(None, found))
    return []


def _missing(wanted: list[Package], installed: list[Package]) -> Transaction:
    there = {(package.name, package.upstream) for package in installed if package.is_whole}
    return Transaction(wanted if any((package.name, package.upstream) not in there for package in wanted) else ())


def _removing(manager: Manager, installed: list[Package], host: Host) -> list[Step]:
    if installed:
        manager.open([], ())
    transaction = Transaction(remove=[package.name for package in installed])
    _, change = repositories.transacting(manager, transaction, host.by_a_reload)
    return cdi.uninstalling(host) + change + repositories.forgetting(manager, _REPOSITORY)
