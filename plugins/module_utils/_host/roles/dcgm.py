"""This module plans the dcgm role: DCGM's packages for the driver's version of CUDA, and its host engine."""

from __future__ import annotations

from .. import systemd
from ..base import HostError, truncate_list
from ..packages.base import PackageManager, Transaction
from . import catalogue, repositories, units
from .advice import advise_on_dcgm
from .dcgm_packages import DcgmSelection, is_dcgm_package
from .markers import PendingMarker
from .plan import Host, Plan
from .platforms import Platform
from .variables import Dcgm

_UNIT, _REPOSITORY = "nvidia-dcgm.service", "gpufleet-nvidia-dcgm"
_CHANGED = PendingMarker("dcgm")


def plan(params: Dcgm, host: Host) -> Plan:
    platform = Platform.read()
    manager = platform.package_manager(host.scratch)
    selection = DcgmSelection(host.facts, manager.installed(), params.version, params.state == "latest")
    try:
        if params.state == "absent":
            return _plan_removal(host, manager, selection)
        return _plan_installation(params, host, platform, manager, selection)
    except HostError as error:
        raise repositories.error_with_refresh_errors(manager, f"{error}\nNothing was changed.") from error


def _plan_installation(
    params: Dcgm, host: Host, platform: Platform, manager: PackageManager, selection: DcgmSelection
) -> Plan:
    role_plan, unit = Plan(details={"repositories": [], "packages": {}, "unit": {}}), systemd.unit(_UNIT)
    if host.is_preview and not host.facts["driver"]["library"]:
        role_plan.add("install and start DCGM once the driver works")
        return role_plan
    if unit.is_masked:
        raise HostError(f"{_UNIT} is masked. Run systemctl unmask {_UNIT}.")
    version, transaction = selection.current, Transaction()
    if not selection.is_satisfied:
        added = repositories.nvidia_repository(manager, platform, _REPOSITORY, params.repository, params.repository_key)
        manager.load_repositories(added, ())
        version, transaction = selection.choose(manager.available_packages(selection.package_names()))
    if transaction:
        transaction = _with_dependencies(manager, transaction)
        role_plan.markers.append(_CHANGED)
    else:
        manager.added = []
    repositories.plan_repositories(role_plan, manager, {"repository": params.repository})
    repositories.plan_transaction(role_plan, host, manager, transaction)
    repositories.plan_temporary_repository(role_plan, manager, _REPOSITORY)
    is_reordered = role_plan.write_if_outdated(host, units.drop_in(_UNIT))
    reload = units.RELOAD_IF_SAFE if is_reordered or transaction else ""
    service = units.plan_service(role_plan, host, unit, restart=bool(transaction), reload=reload, markers=[_CHANGED])
    role_plan.details.update(unit=service, version=version, wait=not host.is_preview)
    role_plan.advice = advise_on_dcgm(host.facts, version, host.today)
    role_plan.status = f"DCGM {version} runs."
    return role_plan


def _with_dependencies(manager: PackageManager, transaction: Transaction) -> Transaction:
    """Return the transaction with each of DCGM's packages named. Raise HostError if it would touch the driver."""
    simulated = repositories.simulate(manager, transaction, next(iter(transaction.install), None))
    touched = [package.name for package in simulated.install if catalogue.is_driver_package(package)]
    touched += [name for name in simulated.remove if not is_dcgm_package(name)]
    if touched:
        raise HostError(f"DCGM's packages would also change {truncate_list(touched)}.")
    parts = [package for package in (*simulated.install, *transaction.install) if is_dcgm_package(package.name)]
    return Transaction(list({package.name: package for package in parts}.values()), simulated.remove)


def _plan_removal(host: Host, manager: PackageManager, selection: DcgmSelection) -> Plan:
    role_plan, names = Plan(), [package.name for package in selection.packages]
    if names:
        manager.load_repositories([], ())
    if names and systemd.unit(_UNIT).is_running:
        role_plan.add(f"stop {_UNIT}")
        role_plan.units_to_stop.append(_UNIT)
    role_plan.remove(systemd.AT_BOOT / _UNIT, units.drop_in(_UNIT), *manager.repository_paths(_REPOSITORY))
    removed = repositories.simulate(manager, Transaction(remove=names)).remove
    repositories.plan_transaction(role_plan, host, manager, Transaction(remove=removed))
    return role_plan
