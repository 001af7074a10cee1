"""This module plans the container_toolkit role: the packages, the CDI spec, the device links and the runtimes."""

from __future__ import annotations

import sys
from pathlib import Path

from .. import systemd
from ..base import HostError, read_text, truncate_list
from ..packages.base import Package, PackageManager, Transaction, native_architecture, normalize_url, version_key
from . import repositories, services
from .catalogue import TOOLKIT, TOOLKIT_SITE
from .plan import Host, Plan, Step
from .platforms import Platform
from .runtime_config import RuntimeOptions
from .runtimes import configure_steps, find_runtimes
from .selection import newest
from .variables import ContainerToolkit

_REPOSITORY = "gpufleet-nvidia-container-toolkit"
CDI_SPEC, _LEGACY_CDI_SPEC = Path("/var/run/cdi/nvidia.yaml"), Path("/etc/cdi/nvidia.yaml")
# We install a unit of our own, because NVIDIA's misses a change of MIG layout and the driver's removal.
_CDI_UNIT = f"""\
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
ExecStart=-nvidia-ctk system create-dev-char-symlinks --create-all
ExecStart=nvidia-ctk cdi generate --output={CDI_SPEC}
"""


def plan(params: ContainerToolkit, host: Host) -> Plan:
    sys.path.append(str(host.bundle))
    options, chosen = RuntimeOptions(params.state != "absent", params.set_as_default), params.runtimes
    manager = Platform.read().package_manager(host.scratch)
    installed = [package for package in manager.installed() if package.name in TOOLKIT]
    try:
        runtimes = find_runtimes(chosen, options, is_new=not installed)
        steps = [step for runtime in runtimes for step in configure_steps(runtime, host, params.timeout)]
        if not options.is_present:
            return Plan(steps + _uninstall_steps(manager, installed, host))
        transaction = _choose_packages(
            manager, installed, params.version, params.repository, is_latest=params.state == "latest"
        )
        download, change = repositories.transaction_steps(manager, transaction, host.daemon_reload_disruption)
    except HostError as error:
        raise HostError(f"{error}\nNothing was changed.") from error
    role_plan = Plan(repositories.add_steps(manager) + download + change)
    role_plan.steps += _install_cdi_steps(host, role_plan, is_changed=bool(change)) + steps

    def verify() -> str:
        role_plan.warnings += _device_link_warnings()
        configured = find_runtimes(chosen, options, is_new=False) if role_plan.steps else runtimes
        names = truncate_list(runtime.unit.name.removesuffix(".service") for runtime in configured)
        return f"Containers get GPUs through {names}." if names else "This host has no container runtime."

    role_plan.verify = verify
    return role_plan


def _choose_packages(
    manager: PackageManager, installed: list[Package], version: str, mirror: str, *, is_latest: bool
) -> Transaction:
    """Return the transaction that installs the toolkit. The repositories are queried only if something must change."""
    versions = {package.upstream for package in installed if package.is_complete}
    has_all = len(installed) == len(TOOLKIT) and all(package.is_complete for package in installed)
    is_complete = has_all and len(versions) == 1
    is_satisfied = is_complete and version in ("", *versions) and not (is_latest and not version)
    site = mirror or TOOLKIT_SITE
    url = f"{site}/stable/{'rpm' if manager.is_rpm else 'deb'}/{native_architecture(is_rpm=manager.is_rpm)}"
    if is_satisfied and not (mirror and repositories.has_moved(manager, _REPOSITORY, url)):
        return Transaction()
    installed_version = "" if is_latest else max(versions, key=version_key, default="")
    # NVIDIA's driver repository has the toolkit too, as do some distributions.
    if not mirror:
        manager.load_repositories([], ())
        if packages := _complete_set(manager.available_packages(TOOLKIT), version or installed_version):
            return _transaction_for(packages, installed)
    added = repositories.repositories_to_add(manager, _REPOSITORY, url, f"{site}/gpgkey")
    manager.load_repositories([repository._replace(signs_packages=False) for repository in added], ())
    available = [package for package in manager.available_packages(TOOLKIT) if package.origin == normalize_url(url)]
    if packages := _complete_set(available, version or installed_version):
        return _transaction_for(packages, installed)
    available_versions = (
        truncate_list(sorted({package.upstream for package in available}, key=version_key, reverse=True)) or "none"
    )
    subject = f"{TOOLKIT[0]} {version or installed_version}".strip()
    raise repositories.error_with_refresh_errors(
        manager, f"{subject} is not available with all its packages. Available versions: {available_versions}."
    )


def _complete_set(available: list[Package], version: str) -> list[Package]:
    """Return all toolkit packages at `version`, or else at the newest version that has them all, if there is one."""
    versions = sorted({package.upstream for package in available}, key=version_key, reverse=True)
    for candidate in [version] if version else versions:
        at_version = [package for package in available if package.upstream == candidate]
        packages = [newest(package for package in at_version if package.name == name) for name in TOOLKIT]
        if all(packages):
            return list(filter(None, packages))
    return []


def _transaction_for(wanted: list[Package], installed: list[Package]) -> Transaction:
    present = {(package.name, package.upstream) for package in installed if package.is_complete}
    return Transaction(wanted if any((package.name, package.upstream) not in present for package in wanted) else ())


def _uninstall_steps(manager: PackageManager, installed: list[Package], host: Host) -> list[Step]:
    if installed:
        manager.load_repositories([], ())
    transaction = Transaction(remove=[package.name for package in installed])
    _, change = repositories.transaction_steps(manager, transaction, host.daemon_reload_disruption)
    return _uninstall_cdi_steps(host) + change + repositories.remove_steps(manager, _REPOSITORY)


def cdi_spec_matches(driver: str, spec: Path) -> bool:
    """Return whether the spec names the libraries of this driver version. A missing spec counts as a match."""
    return driver in (read_text(spec) or driver)


def _install_cdi_steps(host: Host, plan: Plan, *, is_changed: bool) -> list[Step]:
    """Return the steps that install and run the unit that generates the CDI spec and the links in /dev/char."""
    steps, driver = services.install_steps(systemd.CDI, _CDI_UNIT, host), host.facts["driver"]["library"]
    if not (driver and host.facts["driver"]["loaded"]) and not host.check_mode:
        plan.warnings.append("No driver is loaded, so the CDI spec is written at the next boot or run.")
        return steps
    if driver and not cdi_spec_matches(driver, _LEGACY_CDI_SPEC):
        plan.warnings.append(f"{_LEGACY_CDI_SPEC} was generated for another driver. Remove it.")
    is_current = (
        driver and CDI_SPEC.exists() and cdi_spec_matches(driver, CDI_SPEC) and systemd.unit(systemd.CDI).is_active
    )
    if steps or is_changed or not is_current:
        steps.append(services.start_step(systemd.CDI))
    return steps


def _uninstall_cdi_steps(host: Host) -> list[Step]:
    files = [CDI_SPEC] if services.is_installed(systemd.CDI) else []
    return services.uninstall_steps(systemd.CDI, host, *files)


def _device_link_warnings() -> list[str]:
    """Return a warning if /dev/char has no links to the GPUs.

    This is not an error, because nvidia-ctk cannot create them on every machine, and containers start without them.
    """
    if not systemd.unit(systemd.CDI).is_active or any(Path("/dev/char").glob("195:*")):
        return []
    message = "/dev/char has no links to the GPUs, so a reload of systemd can take them from containers."
    return [f"{message} Read journalctl -u {systemd.CDI}."]
