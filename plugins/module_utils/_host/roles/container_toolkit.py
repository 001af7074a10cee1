"""The container_toolkit role: the packages, the CDI spec and device links, and the runtimes."""

from __future__ import annotations

import sys
from pathlib import Path

from .. import systemd
from ..base import HostError, listed, read_text
from ..packages.base import Manager, Package, Transaction, in_order, native_architecture, place_of
from . import repositories, services
from .plan import Host, Plan, Step
from .platforms import Platform
from .runtime_config import Wish
from .runtimes import UNITS, configuring, find_runtimes
from .selection import newest
from .settings import Settings

_PACKAGES = (
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
_REPOSITORY, _NVIDIAS = "gpufleet-nvidia-container-toolkit", "https://nvidia.github.io/libnvidia-container"
_SPEC, _OLDER_SPEC = Path("/var/run/cdi/nvidia.yaml"), Path("/etc/cdi/nvidia.yaml")
# NVIDIA's own unit misses a change of MIG layout, and the driver's removal.
_UNIT = f"""\
[Unit]
Description=Writes the GPUs' CDI spec and their links in /dev/char
ConditionPathExists=/sys/module/nvidia
After=systemd-modules-load.service {systemd.PERSISTENCED} {systemd.FABRIC_MANAGER} {systemd.MIG}
Before=docker.service
{services.BEFORE_WORKLOADS}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=-nvidia-modprobe --unified-memory --create-nvidia-device-file=0
ExecStart=nvidia-ctk system create-dev-char-symlinks --create-all
ExecStart=nvidia-ctk cdi generate --output={_SPEC}
"""


def plan(settings: Settings, host: Host) -> Plan:
    sys.path.append(str(host.sent))
    state = settings.choice("state", "present", "latest", "absent")
    version = settings.text("version", r"\d+\.\d+\.\d+(-\d+)?", "a version, as 1.20.0").partition("-")[0]
    chosen, timeout = settings.texts("runtimes", "|".join(UNITS), ", ".join(UNITS)), settings.seconds("timeout")
    wish, mirror = Wish(state != "absent", settings.flag("set_as_default")), settings.url("repository")
    manager = Platform.read().manager(host.scratch)
    installed = [package for package in manager.installed() if package.name in _PACKAGES]
    try:
        runtimes = find_runtimes(chosen, wish, is_new=not installed)
        steps = [step for runtime in runtimes for step in configuring(runtime, host, timeout)]
        if not wish.is_present:
            return Plan(steps + _removing(manager, installed, host))
        transaction = _choose(manager, installed, version, mirror, is_latest=state == "latest")
        download, change = repositories.transacting(manager, transaction, host.by_a_reload)
    except HostError as error:
        raise HostError(f"{error}\nNothing was changed.") from error
    result = Plan(repositories.storing(manager) + download + change)
    result.steps += _cdi(host, result, is_changed=bool(change)) + steps
    names = listed(runtime.unit.name.removesuffix(".service") for runtime in runtimes)
    result.verify = lambda: f"Containers get GPUs through {names}." if names else "This host has no container runtime."
    return result


def _choose(manager: Manager, installed: list[Package], version: str, mirror: str, *, is_latest: bool) -> Transaction:
    versions = {package.upstream for package in installed if package.is_whole}
    is_whole = len(installed) == len(_PACKAGES) and len(versions) == 1 and all(one.is_whole for one in installed)
    is_settled = is_whole and version in ("", *versions) and not (is_latest and not version)
    site = mirror or _NVIDIAS
    url = f"{site}/stable/{'rpm' if manager.is_rpm else 'deb'}/{native_architecture(is_rpm=manager.is_rpm)}"
    if is_settled and not (mirror and repositories.has_moved(manager, _REPOSITORY, url)):
        return Transaction()
    kept = "" if is_latest else max(versions, key=in_order, default="")
    # NVIDIA's driver repository has the toolkit too, as do some distributions.
    if not mirror:
        manager.open([], ())
        if found := _whole_set(manager.offers(_PACKAGES), version or kept):
            return _missing(found, installed)
    added = repositories.to_add(manager, _REPOSITORY, url, f"{site}/gpgkey")
    manager.open([one._replace(signs_packages=False) for one in added], ())
    offers = [offer for offer in manager.offers(_PACKAGES) if offer.place == place_of(url)]
    if found := _whole_set(offers, version or kept):
        return _missing(found, installed)
    others = listed(sorted({offer.upstream for offer in offers}, key=in_order, reverse=True)) or "none"
    subject = f"{_PACKAGES[0]} {version or kept}".strip()
    raise repositories.with_complaint(
        manager, f"{subject} is not on offer with all its packages. Versions there: {others}."
    )


def _whole_set(offers: list[Package], version: str) -> list[Package]:
    for one in [version] if version else sorted({offer.upstream for offer in offers}, key=in_order, reverse=True):
        found = [newest(offer for offer in offers if (offer.name, offer.upstream) == (name, one)) for name in _PACKAGES]
        if all(found):
            return list(filter(None, found))
    return []


def _missing(wanted: list[Package], installed: list[Package]) -> Transaction:
    there = {(package.name, package.upstream) for package in installed if package.is_whole}
    return Transaction(wanted if any((package.name, package.upstream) not in there for package in wanted) else ())


def _cdi(host: Host, result: Plan, *, is_changed: bool) -> list[Step]:
    steps, driver = services.installing(systemd.CDI, _UNIT, host), host.facts["driver"]["library"]
    if not (driver and host.facts["driver"]["loaded"]) and not host.is_preview:
        result.warnings.append("No driver is loaded, so the CDI spec is written at the next boot or run.")
        return steps
    if driver and driver not in (read_text(_OLDER_SPEC) or driver):
        result.warnings.append(f"{_OLDER_SPEC} was made for another driver. Remove it.")
    is_current = driver and driver in (read_text(_SPEC) or "") and systemd.unit(systemd.CDI).is_active
    return steps + ([] if is_current and not (steps or is_changed) else [services.starting(systemd.CDI)])


def _removing(manager: Manager, installed: list[Package], host: Host) -> list[Step]:
    if installed:
        manager.open([], ())
    transaction = Transaction(remove=[package.name for package in installed])
    _, change = repositories.transacting(manager, transaction, host.by_a_reload)
    spec = [_SPEC] * services.is_installed(systemd.CDI)
    return services.uninstalling(systemd.CDI, host, *spec) + change + repositories.forgetting(manager, _REPOSITORY)
