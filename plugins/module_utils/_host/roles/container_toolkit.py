"""This module plans the container_toolkit role: the packages, the CDI spec, the device links and the runtimes."""

from __future__ import annotations

from pathlib import Path

from ..._versions.checks import advise
from ..._versions.model import Setup
from .. import systemd
from ..base import HostError, truncate_list
from ..packages.base import Package, PackageManager, Transaction, native_architecture, normalize_url, version_key
from . import repositories, runtimes, units
from .catalogue import TOOLKIT, TOOLKIT_SITE
from .plan import Host, Plan
from .platforms import Platform
from .runtime_config import RuntimeOptions
from .selection import newest
from .variables import ContainerToolkit
from .verification import CDI_SPEC, cdi_spec_matches

_REPOSITORY = "gpufleet-nvidia-container-toolkit"
_LEGACY_CDI_SPEC = Path("/etc/cdi/nvidia.yaml")


def plan(params: ContainerToolkit, host: Host) -> Plan:
    options, role_plan = RuntimeOptions(params.state != "absent", params.set_as_default), Plan()
    manager = Platform.read().package_manager(host.scratch)
    installed = [package for package in manager.installed() if package.name in TOOLKIT]
    try:
        found = runtimes.find_runtimes(params.runtimes, options, is_new=not installed)
        if options.is_present:
            _plan_installation(role_plan, host, manager, installed, params)
            _plan_runtimes(role_plan, host, found)
        else:
            _plan_runtimes(role_plan, host, found)
            _plan_removal(role_plan, host, manager, installed)
    except HostError as error:
        raise HostError(f"{error}\nNothing was changed.") from error
    if options.is_present and not (host.is_preview and role_plan.steps):
        role_plan.status = runtimes.describe(found)
    role_plan.details["is_new"] = not installed
    return role_plan


def _plan_runtimes(role_plan: Plan, host: Host, found: list[runtimes.Runtime]) -> None:
    outdated = [runtime for runtime in found if runtime.describe_work()]
    for runtime in outdated:
        role_plan.add(runtime.describe_work(), runtime.disruption(host.holders))
    role_plan.details["configure_runtimes"] = bool(outdated)


def _plan_installation(
    role_plan: Plan, host: Host, manager: PackageManager, installed: list[Package], params: ContainerToolkit
) -> None:
    wanted = _choose_packages(manager, installed, params.version, params.repository, is_latest=params.state == "latest")
    transaction = Transaction(wanted.install, repositories.simulate(manager, wanted).remove)
    repositories.plan_repositories(role_plan, manager, {"repository": params.repository})
    repositories.plan_transaction(role_plan, host, manager, transaction)
    _plan_cdi(role_plan, host, is_changed=bool(transaction))
    version = next((package.upstream for package in (*wanted.install, *installed)), "")
    role_plan.advice = advise(Setup(toolkit=version), host.today)


def _plan_removal(role_plan: Plan, host: Host, manager: PackageManager, installed: list[Package]) -> None:
    if installed:
        manager.load_repositories([], ())
    transaction = repositories.simulate(manager, Transaction(remove=[package.name for package in installed]))
    units.plan_removal(role_plan, systemd.CDI, *([CDI_SPEC] if units.is_installed(systemd.CDI) else []))
    repositories.plan_transaction(role_plan, host, manager, Transaction(remove=transaction.remove))
    role_plan.remove(*manager.repository_paths(_REPOSITORY))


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


def _plan_cdi(role_plan: Plan, host: Host, *, is_changed: bool) -> None:
    """Plan the unit that generates the CDI spec and the links in /dev/char."""
    driver = host.facts["driver"]["library"]
    has_driver = bool(driver and host.facts["driver"]["loaded"]) or host.is_preview
    if not has_driver:
        role_plan.warnings.append("No driver is loaded, so the CDI spec is written at the next boot or run.")
    if driver and not cdi_spec_matches(driver, _LEGACY_CDI_SPEC):
        role_plan.warnings.append(f"{_LEGACY_CDI_SPEC} was generated for another driver. Remove it.")
    is_current = bool(driver and CDI_SPEC.exists() and cdi_spec_matches(driver, CDI_SPEC))
    unit = units.plan_own_service(
        role_plan, host, systemd.CDI, restart=is_changed or not is_current, can_run=has_driver
    )
    role_plan.details["unit"] = unit
    # This is not an error, because nvidia-ctk cannot create the links on every machine, and containers start without.
    if has_driver and not unit["start"] and not any(Path("/dev/char").glob("195:*")):
        role_plan.warnings.append(
            "/dev/char has no links to the GPUs, so a reload of systemd can take them from containers. "
            f"Read journalctl -u {systemd.CDI}."
        )
