"""This module plans the driver role. Every check runs here, before the first change."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .. import sentinel, systemd
from ..base import HostError, truncate_list
from ..commands import which
from ..files import read_bytes
from ..packages.base import Transaction
from . import disruptions, kernel, persistenced, repositories, services, units, verification
from .driver_packages import EPEL, REPOSITORY, DriverPackages
from .fabric_manager import NVLSM_AT_BOOT
from .lock import Lock
from .markers import INITRAMFS, OLD_MODULE, STOPPED_UNITS
from .plan import Host, Plan, checksum
from .platforms import Platform
from .selection import Choice, DriverRequest, DriverSelection
from .variables import Driver

# The upgrade playbook writes this file, and removes it once the host's upgrade has finished.
_UPGRADE_RECORD = Path("/var/lib/gpufleet-upgrade.json")
_VENDOR_UNITS = (systemd.PERSISTENCED, systemd.FABRIC_MANAGER, systemd.IMEX)


def plan(params: Driver, host: Host) -> Plan:
    planner = _Planner(params, host)
    try:
        return planner.plan_removal() if params.state == "absent" else planner.plan_installation()
    except HostError as error:
        raise HostError(f"{error}\nNothing was changed.") from error


class _Planner:
    def __init__(self, params: Driver, host: Host) -> None:
        request = DriverRequest(params.version, params.state == "latest", params.kernel_modules, params.source)
        self.params, self.host, self.facts = params, host, host.facts
        self.platform = Platform.read()
        self.manager = self.platform.package_manager(host.scratch)
        self.selection = DriverSelection(request, self.platform, self.facts, self.manager.installed())
        self.packages = DriverPackages(self.selection, self.manager, params)
        self.plan = Plan()
        self.plan.details.update(
            previous=self.selection.current,
            was_ready=sentinel.read(sentinel.PATH) == sentinel.READY,
            is_in_upgrade=_UPGRADE_RECORD.exists(),
        )

    def plan_installation(self) -> Plan:
        _refuse([*self._foreign_drivers(), *self.selection.refusal_reasons()])
        choice = self._choose()
        plan, driver = self.plan, self.facts["driver"]
        options = kernel.stored_options() if self.params.module_options is None else self.params.module_options
        is_stale = driver["loaded"] != choice.version or driver["loaded_modules"] not in (None, self.selection.flavour)
        reloads = bool(choice.replaces_modules or is_stale or OLD_MODULE or kernel.options_need_reload(options))

        mirrors = {"repository": self.params.repository, "epel_repository": self.params.epel_repository}
        repositories.plan_repositories(plan, self.manager, mirrors)
        stopped = self._plan_stop(choice.transaction, reloads=reloads)
        self._plan_module_files(options)
        self._plan_packages(choice)
        builds = choice.replaces_modules or not driver["on_disk"]
        if builds:
            plan.add(f"ensure that the modules are built for {self.platform.kernel}")
        # dracut copies the modules themselves into the initramfs.
        self._plan_initramfs(is_changed=choice.replaces_modules)
        loads = reloads or not all(map(kernel.is_loaded, kernel.MODULES))
        if loads:
            plan.add("load the kernel modules")
        self._plan_persistence(unit_changes=choice.replaces_modules)
        restarted = [*STOPPED_UNITS.items, *stopped]
        if restarted:
            plan.add(f"start {services.short_names(restarted)} again")
        if choice.note:
            plan.notes.append(f"A newer driver was skipped. {choice.note}")
        if not plan.steps:
            plan.status = verification.driver_status(self.facts)
        plan.details.update(version=choice.version, module_options=options, build=builds, load=loads)
        return plan

    def plan_removal(self) -> Plan:
        plan = self.plan
        names = sorted({package.name for package in self.selection.driver_packages} | set(self.selection.precompiled))
        has_container = sentinel.is_owned_by_container(sentinel.PATH)
        _refuse([] if has_container else list(self._foreign_drivers()))
        if names:
            self.packages.load_repositories()
        self._plan_stop(Transaction(), reloads=kernel.is_loaded("nvidia") and not has_container)
        self._plan_packages(Choice("", Transaction(remove=names)))
        plan.remove(*(systemd.AT_BOOT / name for name in _VENDOR_UNITS), *map(units.drop_in, _VENDOR_UNITS))
        had_module_files = plan.remove(kernel.OPTIONS, kernel.AT_BOOT, NVLSM_AT_BOOT)
        plan.remove(*self.manager.repository_paths(REPOSITORY), *self.manager.repository_paths(EPEL), _UPGRADE_RECORD)
        self._plan_initramfs(is_changed=had_module_files)
        plan.status = "No driver is installed."
        plan.details["version"] = ""
        return plan

    def _foreign_drivers(self) -> Iterator[str]:
        """Yield a message if the host has a driver that no package manager installed."""
        if sentinel.is_owned_by_container(sentinel.PATH):
            yield (
                "A driver container is mounted at /run/nvidia/driver, and a host can have only one driver. "
                "Leave this host out, or remove the driver pod from its node first."
            )
        elif which("nvidia-uninstall") or (self.facts["driver"]["library"] and not self.selection.driver_packages):
            yield "No package owns the driver, so it came from a runfile. Run nvidia-uninstall --silent first."

    def _choose(self) -> Choice:
        """Return the chosen driver. Raise HostError with every problem that blocks its installation."""
        problems = []
        try:
            choice = self.packages.choose()
        except HostError as error:
            choice = Choice("", Transaction(), replaces_modules=True)
            problems.append(str(error))
        if choice.replaces_modules or not self.facts["driver"]["on_disk"]:
            problems += kernel.secure_boot_problems()
        if in_use := [name for name in kernel.conflicting_modules(self.facts) if kernel.is_in_use(name)]:
            message = f"{truncate_list(in_use)} holds the GPUs and is in use, so loading the driver needs a reboot."
            self.plan.notes.append(message)
            if not self.params.allow_reboot:
                problems.append(f"{message} Set driver_allow_reboot=true.")
        _refuse(problems)
        return choice

    def _plan_stop(self, transaction: Transaction, *, reloads: bool) -> list[str]:
        """Plan what has to stop for the change, and return the names of the units among it."""
        plan, holders = self.plan, self.host.holders
        is_fabric_replaced = any(re.search("fabric|fmdrv|imex", package.name) for package in transaction.install)
        fabric_daemons = (systemd.FABRIC_MANAGER, systemd.IMEX) if is_fabric_replaced else ()
        candidates = services.DRIVER_DEPENDENT if reloads else fabric_daemons
        stopped = services.to_stop(candidates)
        names = [unit.name for unit in stopped]
        modules = [*kernel.conflicting_modules(self.facts), "nvidia"] if reloads else []
        loaded = list(filter(kernel.is_loaded, modules))
        if reloads and (loaded or holders):
            plan.add("free the GPUs", disruptions.of_unload(holders))
        if stopped:
            ends_jobs = not reloads and any(unit.is_running for unit in stopped)
            plan.add(f"stop {services.short_names(names)}", disruptions.of_restart(holders) if ends_jobs else None)
        if loaded:
            plan.add(f"unload {truncate_list(loaded)}")
        disrupts = reloads or bool(stopped)
        plan.details.update(disrupts=disrupts, services=list(candidates), unload=loaded, reloads=reloads)
        return names

    def _plan_module_files(self, options: dict[str, str]) -> None:
        # The role renders the file without options for its checksum, because it may not know them yet.
        rest = re.sub(rb"(?m)^options nvidia .*\n", b"", read_bytes(kernel.OPTIONS) or b"")
        if checksum(rest) != self.host.checksums.get(str(kernel.OPTIONS)) or options != kernel.stored_options():
            self.plan.write(kernel.OPTIONS, INITRAMFS)
        self.plan.write_if_outdated(self.host, kernel.AT_BOOT, INITRAMFS)

    def _plan_packages(self, choice: Choice) -> None:
        plan, manager, installed = self.plan, self.manager, self.selection.installed
        lock = Lock.at(choice.version, manager, installed)
        reference = choice.transaction.install[0] if choice.replaces_modules else lock.reference
        simulated = repositories.simulate(manager, choice.transaction, reference)
        transaction = Transaction(choice.transaction.install, simulated.remove)
        repositories.plan_transaction(plan, self.host, manager, transaction, reference, lock.managed_names)
        locks = bool(transaction) or not manager.is_locked(*lock)
        if locks:
            plan.add(f"lock the driver's packages at {choice.version}" if choice.version else "remove the lock")
        plan.details["lock"] = locks

    def _plan_initramfs(self, *, is_changed: bool) -> None:
        rebuilds = is_changed or bool(INITRAMFS) or INITRAMFS in self.plan.markers
        if rebuilds:
            self.plan.add("rebuild the initramfs")
            self.plan.markers.append(INITRAMFS)
        self.plan.details.update(initramfs=rebuilds, initramfs_command=kernel.initramfs_command())

    def _plan_persistence(self, *, unit_changes: bool) -> None:
        """Note whether persistenced needs work. The role plans that again once the packages have brought its unit."""
        steps: list[tuple[str, disruptions.Disruption | None]] = []
        if self.params.persistence_mode:
            steps = [("keep persistence mode on", None)] if unit_changes else persistenced.plan(self.host).steps
        self.plan.steps += steps
        self.plan.details["persistenced"] = bool(steps)


def _refuse(problems: list[str]) -> None:
    if problems:
        raise HostError("\n".join(problems))
