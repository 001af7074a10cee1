"""The driver role: everything is checked first, and no package changes under a module that could be unloaded."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import readiness, sentinel, systemd
from ..base import HostError, listed
from ..commands import find
from ..files import File
from ..packages.base import Transaction
from . import kernel, persistence, repositories, services
from .driver_packages import EPEL, REPOSITORY, DriverPackages
from .fabric_manager import NVLSM_AT_BOOT
from .host import Host
from .plan import Due, Plan, Step, writing
from .platforms import Platform
from .selection import Choice, Request, Selection
from .swap import AROUND_THE_DRIVER, OLD_MODULE, Swap, units_among
from .variables import Driver

# The upgrade playbook keeps it.
_UPGRADE_NOTE = Path("/var/lib/gpufleet-upgrade.json")
_REBOOT_IS_DUE = "The old module cannot be unloaded, so a reboot is due."
_INITRAMFS = Due("initramfs", is_done_by_a_reboot=False)
_REBUILD = _INITRAMFS.settled_by(Step("rebuild the initramfs", kernel.rebuild_initramfs))


def plan(wishes: Driver, host: Host) -> Plan:
    driver = _Planner(wishes, host)
    try:
        return driver.removal() if wishes.state == "absent" else driver.installation()
    except HostError as error:
        raise HostError(f"{error}\nNothing was changed.") from error


class _Planner:
    def __init__(self, wishes: Driver, host: Host) -> None:
        request = Request(wishes.version, wishes.state == "latest", wishes.kernel_modules, wishes.source)
        self.options = kernel.stored_options() if wishes.module_options is None else wishes.module_options
        self.wishes, self.host, self.facts = wishes, host, host.facts
        self.platform = Platform.read()
        self.manager = self.platform.manager(host.scratch)
        self.selection = Selection(request, self.platform, self.facts, self.manager.installed())
        self.packages = DriverPackages(self.selection, self.manager, wishes)
        self.plan = Plan(recover=self._recover)
        self.plan.results.update(
            previous=self.selection.current,
            was_ready=sentinel.read(sentinel.PATH) == sentinel.READY,
            is_in_upgrade=_UPGRADE_NOTE.exists(),
        )
        self.swap = Swap(host, self.plan, may_reboot=wishes.allow_reboot, may_disrupt=wishes.allow_disruption)

    def installation(self) -> Plan:
        _refuse([*self._foreign_drivers(), *self.selection.objections()])
        choice, problems = self._preflight()
        _refuse(problems)
        plan, transaction, driver = self.plan, choice.transaction, self.facts["driver"]
        leader = transaction.install[0] if choice.replaces_modules else None
        download, change = repositories.transacting(self.manager, transaction, self.host.by_a_reload, leader)
        is_stale = driver["loaded"] != choice.version or driver["loaded_modules"] not in (None, self.selection.flavour)
        reloads = bool(choice.replaces_modules or is_stale or OLD_MODULE or kernel.options_take_a_reload(self.options))
        units, making_way = self._making_way(transaction, reloads=reloads)
        files = writing(kernel.files(self.options), _INITRAMFS)

        plan.steps += repositories.storing(self.manager) + download + making_way + files
        # dracut copies the modules themselves into the initramfs.
        plan.steps += map(_INITRAMFS.caused_by, change) if choice.replaces_modules else change
        plan.steps += self.packages.locking(choice.version, is_due=bool(change))
        if choice.replaces_modules or not driver["on_disk"]:
            build = partial(kernel.build, self.platform.kernel, choice.version)
            plan.steps.append(Step(f"see that the modules are built for {self.platform.kernel}", build))
        plan.steps += [_REBUILD] * bool(files or choice.replaces_modules or _INITRAMFS)
        starting = [self.swap.loading(choice.version)] * (reloads or not all(map(kernel.is_loaded, kernel.MODULES)))
        starting += persistence.steps(
            self.host, is_wanted=self.wishes.persistence_mode, is_unknown=choice.replaces_modules
        )
        plan.steps += map(plan.unless_rebooting, starting + services.resuming(units, plan))
        plan.notes += [f"passed over a newer driver. {choice.note}"] * bool(choice.note)
        plan.results.update(version=choice.version, disrupts=reloads or bool(units))
        plan.verify = self._verify
        return plan

    def removal(self) -> Plan:
        plan, manager = self.plan, self.manager
        names = sorted({package.name for package in self.selection.parts} | set(self.selection.precompiled))
        has_container = sentinel.is_a_containers(sentinel.PATH)
        _refuse([] if has_container else list(self._foreign_drivers()))
        unloads = kernel.is_loaded("nvidia") and not has_container
        if names:
            self.packages.open()
        _, change = repositories.transacting(manager, Transaction(remove=names), self.host.by_a_reload)
        plan.steps += self._making_way(Transaction(), reloads=unloads)[1]
        plan.steps += services.releasing(systemd.PERSISTENCED, systemd.FABRIC_MANAGER, systemd.IMEX)
        plan.steps += change + self.packages.locking("", is_due=bool(change))
        files = writing((File(path, None) for path in (kernel.OPTIONS, kernel.AT_BOOT, NVLSM_AT_BOOT)), _INITRAMFS)
        plan.steps += files + repositories.forgetting(manager, REPOSITORY, EPEL) + writing([File(_UPGRADE_NOTE, None)])
        plan.steps += [_REBUILD] * bool(files or _INITRAMFS)
        plan.results.update(version="", disrupts=unloads)
        plan.verify = self._verify_removal
        return plan

    def _foreign_drivers(self) -> Iterator[str]:
        if sentinel.is_a_containers(sentinel.PATH):
            yield (
                "A driver container runs here, at /run/nvidia/driver. A host has one driver or the other: "
                "leave this host out, or take the container off its node first."
            )
        elif find("nvidia-uninstall") or (self.facts["driver"]["library"] and not self.selection.parts):
            yield "No package owns the driver here, so it came from a runfile. Run nvidia-uninstall --silent first."

    def _preflight(self) -> tuple[Choice, list[str]]:
        """All that stands in the way, at once."""
        problems = []
        try:
            choice = self.packages.choose()
        except HostError as error:
            choice = Choice("", Transaction(), replaces_modules=True)
            problems.append(str(error))
        if choice.replaces_modules or not self.facts["driver"]["on_disk"]:
            problems += kernel.secure_boot_objections()
        if stuck := [name for name in kernel.rivals(self.facts) if kernel.is_in_use(name)]:
            finding = f"{listed(stuck)} holds the GPUs and is in use, so the driver can start only after a reboot."
            self.plan.notes += [finding] * self.host.is_preview
            problems += [] if self.wishes.allow_reboot else [f"{finding} Set driver_allow_reboot=true."]
        return choice, problems

    def _making_way(self, transaction: Transaction, *, reloads: bool) -> tuple[list[systemd.Unit], list[Step]]:
        """The units that have to stop, and the steps."""
        if reloads:
            units = units_among(AROUND_THE_DRIVER)
            return units, self.swap.unloading(units)
        is_replaced = any(re.search("fabric|fmdrv|imex", package.name) for package in transaction.install)
        units = units_among((systemd.FABRIC_MANAGER, systemd.IMEX) if is_replaced else ())
        harm = self.host.to_jobs if any(unit.is_running for unit in units) else None
        return units, [step._replace(harm=harm) for step in services.pausing(units)]

    def _recover(self) -> None:
        self.swap.recover()
        self.packages.lock_what_is_there()

    def _verify(self) -> str:
        if self.plan.needs_reboot:
            return _REBOOT_IS_DUE
        facts = self.host.look() if self.plan.steps else self.facts
        readiness.await_none(partial(readiness.of_driver, facts), 0)
        driver = facts["driver"]
        return f"Driver {driver['loaded']} is loaded, with the {driver['loaded_modules']} modules."

    def _verify_removal(self) -> str:
        if self.plan.steps:
            self.swap.forget()
        return _REBOOT_IS_DUE if self.plan.needs_reboot else "No driver is installed."


def _refuse(problems: list[str]) -> None:
    if problems:
        raise HostError("\n".join(problems))
