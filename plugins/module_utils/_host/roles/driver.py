"""This module plans the driver role. Every check runs here, before the first change."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .. import sentinel, systemd
from ..base import HostError, truncate_list
from ..commands import which
from ..files import read_bytes
from ..packages.base import Transaction, normalize_url
from ..rollout import progress
from . import (
    disruptions,
    fabric_manager,
    kernel,
    later_kernels,
    peermem,
    persistenced,
    prerequisites,
    repositories,
    services,
    units,
    verification,
)
from .advice import advise_on_driver
from .driver_packages import EPEL, REPOSITORY, DriverPackages
from .lock import Lock
from .markers import INITRAMFS, OLD_MODULE, STOPPED_UNITS, UNLOADED_MODULES
from .plan import Host, Plan, checksum
from .platforms import Platform
from .selection import AUTO, DKMS, Choice, DriverRequest, DriverSelection
from .unmanaged import UnmanagedSelection
from .variables import Driver

_VENDOR_UNITS = (systemd.PERSISTENCED, systemd.FABRIC_MANAGER, systemd.IMEX)
_FABRIC_REPOSITORY = "gpufleet-nvidia-fabric"
_REMOVAL_AFTER_RUNFILE = "After that, driver_state=absent removes what the roles have added."
_DRIVER_CONTAINER = (
    "A driver container is mounted at /run/nvidia/driver, and a host can have only one driver. Not even "
    "driver_state=unmanaged can use it. Leave this host out, or remove the driver pod from its node first."
)


def plan(params: Driver, host: Host) -> Plan:
    try:
        if params.state == "unmanaged":
            return _UnmanagedPlanner(params, host).plan_companions()
        planner = _ManagedPlanner(params, host)
        if params.state == "absent":
            return planner.plan_removal()
        if (blockers := planner.selection.blockers) and not (host.fails_if_blocked or planner.has_container):
            return Plan(notes=[blocker.explanation for blocker in blockers], advice=blockers, details={"version": ""})
        return planner.plan_installation()
    except HostError as error:
        raise HostError(f"{error}\nNothing was changed.") from error


class _Planner:
    """This class plans what happens around a change of packages, whoever manages the driver."""

    def __init__(self, params: Driver, host: Host) -> None:
        self.params, self.host, self.facts = params, host, host.facts
        self.platform = Platform.read()
        self.manager = self.platform.package_manager(host.scratch)
        self.installed = self.manager.installed()
        self.has_container = sentinel.is_owned_by_container(sentinel.PATH)
        self.plan = Plan(details={"build": False, "initramfs": False, "required_kernel": "", "dkms_settings": []})
        self.plan.details.update(
            kernel_guard=[],
            peermem={},
            was_ready=sentinel.read(sentinel.PATH) == sentinel.READY,
            is_in_upgrade=progress.UPGRADE_MARKER.exists(),
        )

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

    def _plan_start(self, version: str, stopped: list[str], *, reloads: bool, unit_changes: bool) -> Plan:
        """Plan the modules and the services that start after the change, and return the finished plan."""
        plan = self.plan
        loads = reloads or bool(UNLOADED_MODULES) or not all(map(kernel.is_loaded, kernel.MODULES))
        if loads:
            plan.add("load the kernel modules")
        # The role plans persistenced again, once the packages have brought its unit.
        persistence = persistenced.plan(self.host).steps if self.params.persistence_mode else []
        if self.params.persistence_mode and unit_changes:
            persistence = [("keep persistence mode on", None)]
        plan.steps += persistence
        if restarted := [*STOPPED_UNITS.items, *stopped]:
            plan.add(f"start {services.short_names(restarted)} again")
        peermem.plan(plan, self.host, is_wanted=self.params.peermem, reloads=reloads)
        if not plan.steps:
            plan.status = verification.driver_status(self.facts)
        plan.advice = advise_on_driver(
            self.facts,
            self.installed,
            self.host.today,
            version=version,
            previous=plan.details["previous"],
            kernel=self.platform.kernel,
            module_options=plan.details.get("module_options", {}),
            kernel_modules="" if self.params.kernel_modules == AUTO else self.params.kernel_modules,
        )
        plan.details.update(version=version, load=loads, persistenced=bool(persistence))
        return plan


class _ManagedPlanner(_Planner):
    def __init__(self, params: Driver, host: Host) -> None:
        super().__init__(params, host)
        is_latest = params.state == "latest"
        request = DriverRequest(params.version, is_latest, params.kernel_modules, params.source, params.build)
        self.secure_boot_problems = kernel.secure_boot_problems(is_ubuntu=self.platform.family == "ubuntu")
        rejects_dkms = bool(self.secure_boot_problems)
        self.selection = DriverSelection(request, self.platform, self.facts, self.installed, rejects_dkms)
        self.packages = DriverPackages(self.selection, self.manager, params)
        self.plan.details["previous"] = self.selection.current

    def plan_installation(self) -> Plan:
        plan, selection, driver = self.plan, self.selection, self.facts["driver"]
        _refuse([_DRIVER_CONTAINER] if self.has_container else [*self._runfile(), *selection.refusal_reasons()])
        choice = self._choose()
        options = kernel.stored_options() if self.params.module_options is None else self.params.module_options
        is_stale = driver["loaded"] != choice.version or driver["loaded_modules"] not in (None, selection.flavour)
        is_replaced = choice.replaces_modules or bool(choice.required_kernel or OLD_MODULE)
        reloads = is_replaced or is_stale or kernel.options_need_reload(options)

        mirrors = {"repository": self.params.repository, "epel_repository": self.params.epel_repository}
        repositories.plan_repositories(plan, self.manager, mirrors)
        stopped = self._plan_stop(choice.transaction, reloads=reloads)
        self._plan_module_files(options)
        if selection.build == DKMS and prerequisites.compiler_packages(self.platform):
            later_kernels.plan_compiler(plan, self.host)
        self._plan_packages(choice)
        signed = selection.signed_modules
        later_kernels.plan_guard(plan, self.host, signed.kernel_guard(choice.version) if signed else None)
        if self._needs_build(choice):
            plan.add(f"ensure that the modules are built for {self.platform.kernel}")
        # dracut copies the modules themselves into the initramfs.
        self._plan_initramfs(is_changed=choice.replaces_modules)
        if choice.note:
            plan.notes.append(f"A newer driver was skipped. {choice.note}")
        plan.warnings += choice.warnings
        plan.details.update(
            module_options=options, build=self._needs_build(choice), required_kernel=choice.required_kernel
        )
        return self._plan_start(choice.version, stopped, reloads=reloads, unit_changes=choice.replaces_modules)

    def plan_removal(self) -> Plan:
        plan = self.plan
        names = sorted({package.name for package in self.selection.driver_packages} | set(self.selection.precompiled))
        _refuse([] if self.has_container else [f"{problem} {_REMOVAL_AFTER_RUNFILE}" for problem in self._runfile()])
        if names:
            self.packages.load_repositories()
        self._plan_stop(Transaction(), reloads=kernel.is_loaded("nvidia") and not self.has_container)
        self._plan_packages(Choice("", Transaction(remove=names)))
        plan.remove(*(systemd.AT_BOOT / name for name in _VENDOR_UNITS), *map(units.drop_in, _VENDOR_UNITS))
        peermem.plan(plan, self.host, is_wanted=False)
        later_kernels.plan_guard(plan, self.host, None)
        later_kernels.plan_compiler_removal(plan)
        had_module_files = plan.remove(kernel.OPTIONS, kernel.AT_BOOT, fabric_manager.NVLSM_AT_BOOT)
        for name in (REPOSITORY, EPEL, _FABRIC_REPOSITORY):
            plan.remove(*self.manager.repository_paths(name))
        plan.remove(progress.UPGRADE_MARKER, *_finished_progress())
        self._plan_initramfs(is_changed=had_module_files)
        plan.status = "No driver is installed."
        plan.details["version"] = ""
        return plan

    def _runfile(self) -> Iterator[str]:
        if which("nvidia-uninstall") or (self.facts["driver"]["library"] and not self.selection.driver_packages):
            yield (
                "No package owns the driver, so it came from a runfile. "
                "Keep it with driver_state=unmanaged, or run nvidia-uninstall --silent first."
            )

    def _needs_build(self, choice: Choice) -> bool:
        return self.selection.build == DKMS and (choice.replaces_modules or not self.facts["driver"]["on_disk"])

    def _choose(self) -> Choice:
        """Return the chosen driver. Raise HostError with every problem that blocks its installation."""
        problems, reboot_reasons = [], []
        try:
            choice = self.packages.choose()
        except HostError as error:
            choice = Choice("", Transaction(), replaces_modules=True)
            problems.append(str(error))
        if self._needs_build(choice):
            problems += self.secure_boot_problems
        if in_use := [name for name in kernel.conflicting_modules(self.facts) if kernel.is_in_use(name)]:
            reboot_reasons.append(f"{truncate_list(in_use)} holds the GPUs and is in use")
        if choice.required_kernel:
            reboot_reasons.append(f"Only kernel {choice.required_kernel} has precompiled modules of {choice.version}")
        messages = [f"{reason}, so loading the driver needs a reboot." for reason in reboot_reasons]
        self.plan.notes += messages
        if not self.params.allow_reboot:
            problems += [f"{message} Set driver_allow_reboot=true." for message in messages]
        _refuse(problems)
        return choice

    def _plan_module_files(self, options: dict[str, str]) -> None:
        # The role renders the file without options for its checksum, because it may not know them yet.
        rest = re.sub(rb"(?m)^options nvidia .*\n", b"", read_bytes(kernel.OPTIONS) or b"")
        if checksum(rest) != self.host.checksums.get(str(kernel.OPTIONS)) or options != kernel.stored_options():
            self.plan.write(kernel.OPTIONS, INITRAMFS)
        self.plan.write_if_outdated(self.host, kernel.AT_BOOT, INITRAMFS)

    def _plan_packages(self, choice: Choice) -> None:
        plan, lock = self.plan, Lock.at(choice.version, self.manager, self.installed)
        reference = choice.transaction.install[0] if choice.replaces_modules else lock.reference
        transaction = self.packages.simulate(choice, reference)
        repositories.plan_transaction(plan, self.host, self.manager, transaction, reference, lock.managed_names)
        locks = bool(transaction) or not self.manager.is_locked(*lock)
        if locks:
            plan.add(f"lock the driver's packages at {choice.version}" if choice.version else "remove the lock")
        plan.details["lock"] = locks

    def _plan_initramfs(self, *, is_changed: bool) -> None:
        rebuilds = is_changed or bool(INITRAMFS) or INITRAMFS in self.plan.markers
        if rebuilds:
            self.plan.add("rebuild the initramfs")
            self.plan.markers.append(INITRAMFS)
        self.plan.details.update(initramfs=rebuilds, initramfs_command=kernel.initramfs_command())


class _UnmanagedPlanner(_Planner):
    def __init__(self, params: Driver, host: Host) -> None:
        super().__init__(params, host)
        self.selection = UnmanagedSelection(
            self.platform, self.facts, self.installed, fabric_manager.installed_version()
        )
        self.plan.details["previous"] = self.selection.version

    def plan_companions(self) -> Plan:
        plan, manager, selection = self.plan, self.manager, self.selection
        _refuse([_DRIVER_CONTAINER] if self.has_container else selection.refusal_reasons() or list(self._conflicts()))
        lock = Lock.of_companions(manager, self.installed)
        # A vendor that has packaged both the driver and the fabric upgrades them together, and a lock would break that.
        locked = manager.locked_names()
        keeps_lock = bool(lock.packages and (not selection.driver_names or lock.managed_names & locked))
        transaction = Transaction()
        if not selection.is_satisfied or (keeps_lock and manager.lock_tools()):
            transaction = self._choose(lock)
        repositories.plan_repositories(plan, manager, {"repository": self.params.repository})
        stopped = self._plan_stop(transaction, reloads=False)
        plan.write_if_outdated(self.host, kernel.AT_BOOT)
        repositories.plan_transaction(plan, self.host, manager, transaction, unlocked=lock.managed_names)
        plan.details["lock"] = bool(transaction or (keeps_lock and not manager.is_locked(*lock)))
        if plan.details["lock"]:
            plan.add(f"lock the fabric's packages at {selection.version}")
        repositories.plan_temporary_repository(plan, manager, _FABRIC_REPOSITORY)
        # A driver that is still locked, from when it was managed, needs its guard.
        if not selection.driver_names & locked:
            later_kernels.plan_guard(plan, self.host, None)
        return self._plan_start(selection.version, stopped, reloads=False, unit_changes=False)

    def _conflicts(self) -> Iterator[str]:
        """Yield a message for each variable that only a change of the driver could satisfy."""
        params, version, driver = self.params, self.selection.version, self.facts["driver"]
        flavour = driver["loaded_modules"] or driver["on_disk_modules"]
        conflicts = {
            "version": params.version not in ("", version, version.partition(".")[0]),
            "kernel_modules": params.kernel_modules not in (AUTO, flavour),
            "module_options": bool(params.module_options),
        }
        for option in filter(conflicts.get, conflicts):
            yield f"driver_state=unmanaged keeps driver {version} ({flavour}) as it is. Unset driver_{option}."

    def _choose(self, lock: Lock) -> Transaction:
        manager, selection, mirror = self.manager, self.selection, self.params.repository
        added = []
        if not selection.is_satisfied:
            key = self.params.repository_key
            added = repositories.nvidia_repository(manager, self.platform, _FABRIC_REPOSITORY, mirror, key)
        manager.load_repositories(added, lock.managed_names)
        available = manager.available_packages({*selection.package_names(), *manager.lock_tools()})
        origin = normalize_url(mirror or self.platform.nvidia_repository or "")
        try:
            wanted = selection.choose(available, lambda package: package.origin == origin)
            wanted = Transaction([*wanted.install, *repositories.lock_tools(manager, available)], wanted.remove)
            simulated = repositories.simulate(manager, wanted)
        except HostError as error:
            raise repositories.error_with_refresh_errors(manager, str(error)) from error
        _refuse(selection.transaction_refusals(simulated.install, simulated.remove))
        return Transaction(wanted.install, simulated.remove)


def _finished_progress() -> list[Path]:
    """Return the file with the rollouts' progress, unless a maintenance needs it or the host is still drained."""
    path = progress.progress_path()
    try:
        is_needed = (progress.read(path) or {}).get("node") or progress.find_unfinished_maintenance()
        return [] if is_needed else [path]
    except HostError:
        return []


def _refuse(problems: list[str]) -> None:
    if problems:
        raise HostError("\n".join(problems))
