"""This module plans the driver role.

Every check runs before the first change, and no package changes while a module that could be unloaded is loaded.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import readiness, sentinel, systemd
from ..base import HostError, truncate_list
from ..commands import try_run, which
from ..files import File
from ..packages.base import Transaction
from . import kernel, repositories, services
from .driver_packages import EPEL, REPOSITORY, DriverPackages
from .fabric_manager import NVLSM_AT_BOOT
from .plan import Host, PendingMarker, Plan, Step, write_steps
from .platforms import Platform
from .selection import Choice, DriverRequest, DriverSelection
from .variables import Driver

# The upgrade playbook writes this file, and removes it once the host's upgrade has finished.
_UPGRADE_RECORD = Path("/var/lib/gpufleet-upgrade.json")
_REBOOT_REQUIRED = "The old module cannot be unloaded, so the host needs a reboot."
_INITRAMFS = PendingMarker("initramfs", cleared_by_reboot=False)
_REBUILD_INITRAMFS = _INITRAMFS.clear_after(Step("rebuild the initramfs", kernel.rebuild_initramfs))
_PERSISTENCE_OFF = " --no-persistence-mode"
_PERSISTENCED_CHANGED = PendingMarker("persistenced")


def plan(params: Driver, host: Host) -> Plan:
    planner = _Planner(params, host)
    try:
        return planner.plan_removal() if params.state == "absent" else planner.plan_installation()
    except HostError as error:
        raise HostError(f"{error}\nNothing was changed.") from error


class _Planner:
    def __init__(self, params: Driver, host: Host) -> None:
        request = DriverRequest(params.version, params.state == "latest", params.kernel_modules, params.source)
        self.options = kernel.stored_options() if params.module_options is None else params.module_options
        self.params, self.host, self.facts = params, host, host.facts
        self.platform = Platform.read()
        self.manager = self.platform.package_manager(host.scratch)
        self.selection = DriverSelection(request, self.platform, self.facts, self.manager.installed())
        self.packages = DriverPackages(self.selection, self.manager, params)
        self.plan = Plan(recover=self._recover)
        self.plan.results.update(
            previous=self.selection.current,
            was_ready=sentinel.read(sentinel.PATH) == sentinel.READY,
            is_in_upgrade=_UPGRADE_RECORD.exists(),
        )
        self.module_reload = kernel.ModuleReload(
            host, self.plan, may_reboot=params.allow_reboot, may_disrupt=params.allow_disruption
        )

    def plan_installation(self) -> Plan:
        _refuse([*self._foreign_drivers(), *self.selection.refusal_reasons()])
        choice, problems = self._preflight()
        _refuse(problems)
        plan, transaction, driver = self.plan, choice.transaction, self.facts["driver"]
        reference = transaction.install[0] if choice.replaces_modules else None
        download, change = repositories.transaction_steps(
            self.manager, transaction, self.host.daemon_reload_disruption, reference
        )
        is_stale = driver["loaded"] != choice.version or driver["loaded_modules"] not in (None, self.selection.flavour)
        reloads = bool(
            choice.replaces_modules or is_stale or kernel.OLD_MODULE or kernel.options_need_reload(self.options)
        )
        units, stop_steps = self._plan_stop(transaction, reloads=reloads)
        files = write_steps(kernel.config_files(self.options), _INITRAMFS)

        plan.steps += repositories.add_steps(self.manager) + download + stop_steps + files
        # dracut copies the modules themselves into the initramfs.
        plan.steps += map(_INITRAMFS.set_before, change) if choice.replaces_modules else change
        plan.steps += self.packages.lock_steps(choice.version, packages_change=bool(change))
        if choice.replaces_modules or not driver["on_disk"]:
            build = partial(kernel.build, self.platform.kernel, choice.version)
            plan.steps.append(Step(f"ensure that the modules are built for {self.platform.kernel}", build))
        if files or choice.replaces_modules or _INITRAMFS:
            plan.steps.append(_REBUILD_INITRAMFS)
        start_steps = []
        if reloads or not all(map(kernel.is_loaded, kernel.MODULES)):
            start_steps.append(self.module_reload.load_step(choice.version))
        if self.params.persistence_mode:
            start_steps += persistence_steps(self.host, unit_changes=choice.replaces_modules)
        plan.steps += map(plan.unless_rebooting, start_steps + services.restart_steps(units, plan))
        if choice.note:
            plan.notes.append(f"A newer driver was skipped. {choice.note}")
        plan.results.update(version=choice.version, disrupts=reloads or bool(units))
        plan.verify = self._verify
        return plan

    def plan_removal(self) -> Plan:
        plan, manager = self.plan, self.manager
        names = sorted({package.name for package in self.selection.driver_packages} | set(self.selection.precompiled))
        has_container = sentinel.is_owned_by_container(sentinel.PATH)
        _refuse([] if has_container else list(self._foreign_drivers()))
        unloads = kernel.is_loaded("nvidia") and not has_container
        if names:
            self.packages.load_repositories()
        _, change = repositories.transaction_steps(
            manager, Transaction(remove=names), self.host.daemon_reload_disruption
        )
        plan.steps += self._plan_stop(Transaction(), reloads=unloads)[1]
        plan.steps += services.reset_vendor_unit_steps(systemd.PERSISTENCED, systemd.FABRIC_MANAGER, systemd.IMEX)
        plan.steps += change + self.packages.lock_steps("", packages_change=bool(change))
        files = write_steps((File(path, None) for path in (kernel.OPTIONS, kernel.AT_BOOT, NVLSM_AT_BOOT)), _INITRAMFS)
        plan.steps += files + repositories.remove_steps(manager, REPOSITORY, EPEL)
        plan.steps += write_steps([File(_UPGRADE_RECORD, None)])
        if files or _INITRAMFS:
            plan.steps.append(_REBUILD_INITRAMFS)
        plan.results.update(version="", disrupts=unloads)
        plan.verify = self._verify_removal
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

    def _preflight(self) -> tuple[Choice, list[str]]:
        """Return the chosen driver, and every problem that blocks its installation."""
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
            if self.host.check_mode:
                self.plan.notes.append(message)
            if not self.params.allow_reboot:
                problems.append(f"{message} Set driver_allow_reboot=true.")
        return choice, problems

    def _plan_stop(self, transaction: Transaction, *, reloads: bool) -> tuple[list[systemd.Unit], list[Step]]:
        """Return the units that have to stop for the change, and the steps that stop them."""
        if reloads:
            units = kernel.units_to_restart(kernel.DRIVER_DEPENDENT_UNITS)
            return units, self.module_reload.unload_steps(units)
        is_replaced = any(re.search("fabric|fmdrv|imex", package.name) for package in transaction.install)
        units = kernel.units_to_restart((systemd.FABRIC_MANAGER, systemd.IMEX) if is_replaced else ())
        disruption = self.host.job_disruption if any(unit.is_running for unit in units) else None
        return units, [step._replace(disruption=disruption) for step in services.stop_steps(units)]

    def _recover(self) -> None:
        self.module_reload.recover()
        self.packages.lock_installed_version()

    def _verify(self) -> str:
        if self.plan.needs_reboot:
            return _REBOOT_REQUIRED
        facts = self.host.gather_facts() if self.plan.steps else self.facts
        readiness.wait_until_ready(partial(readiness.check_driver, facts), 0)
        driver = facts["driver"]
        return f"Driver {driver['loaded']} is loaded, with the {driver['loaded_modules']} modules."

    def _verify_removal(self) -> str:
        if self.plan.steps:
            self.module_reload.clear_markers()
        return _REBOOT_REQUIRED if self.plan.needs_reboot else "No driver is installed."


def _refuse(problems: list[str]) -> None:
    if problems:
        raise HostError("\n".join(problems))


def persistence_steps(host: Host, *, unit_changes: bool) -> list[Step]:
    """Return the steps that run nvidia-persistenced, which keeps the GPUs initialised between jobs.

    If an earlier step installs or replaces its unit, the steps can only be planned after that step.
    """

    def plan_and_run() -> None:
        for step in _plan_persistenced(host):
            host.run_step(step)

    return [Step("keep persistence mode on", plan_and_run)] if unit_changes else _plan_persistenced(host)


def _plan_persistenced(host: Host) -> list[Step]:
    unit = systemd.unit(systemd.PERSISTENCED)
    if not unit.exists or unit.is_masked:
        return []
    steps = write_steps([_persistenced_drop_in()], _PERSISTENCED_CHANGED)
    is_changed = bool(steps or _PERSISTENCED_CHANGED)
    if is_changed:
        steps.append(services.daemon_reload_step(host))
    if not unit.is_enabled and not (services.AT_BOOT / systemd.PERSISTENCED).is_symlink():
        steps.append(services.enable_step(systemd.PERSISTENCED, host))
    if is_changed or not unit.is_active:
        steps.append(_PERSISTENCED_CHANGED.clear_after(services.start_step(systemd.PERSISTENCED)))
    return steps


def _persistenced_drop_in() -> File:
    """Return our drop-in for nvidia-persistenced.

    Ubuntu's unit turns persistence mode off, and stops when no other unit needs it. A user's own override is kept.
    """
    parts = re.split(r"(?m)^# (/\S+)$", try_run("systemctl", "cat", systemd.PERSISTENCED).stdout)[1:]
    no_drop_in = services.drop_in(systemd.PERSISTENCED, None)
    other_files = "".join(text for path, text in zip(parts[::2], parts[1::2]) if path != str(no_drop_in.path))
    commands = re.findall(r"(?m)^ExecStart=(.*)$", other_files)
    command = commands[-1] if commands else ""
    if _PERSISTENCE_OFF not in command:
        return no_drop_in
    command = command.replace(_PERSISTENCE_OFF, " --persistence-mode")
    return services.drop_in(
        systemd.PERSISTENCED, f"[Unit]\nStopWhenUnneeded=false\n[Service]\nExecStart=\nExecStart={command}\n"
    )
