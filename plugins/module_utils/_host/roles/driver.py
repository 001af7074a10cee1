"""The driver role: everything is checked first, and no package changes under a module that could be unloaded."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from .. import readiness, sentinel, systemd
from ..base import HostError, listed
from ..commands import attempt, find, output_of
from ..files import File
from ..packages.base import Transaction
from ..users import stop_users
from ..versions import driver_versions
from . import kernel, persistence, repositories, services
from .catalogue import DISTRIBUTION, NVIDIA, OPEN, PROPRIETARY
from .driver_packages import EPEL, REPOSITORY, DriverPackages
from .fabric_manager import NVLSM_AT_BOOT
from .plan import Due, Harm, Host, Plan, Step, writing
from .platforms import Platform
from .selection import AUTO, Choice, Request, Selection
from .settings import Settings

# The path unit would load the old module again in mid-installation.
_AROUND_THE_DRIVER = (systemd.SENTINEL, "nvidia-cdi-refresh.path", systemd.CDI, systemd.MIG, *systemd.DAEMONS)
_OLD_MODULE, _INITRAMFS, _DEPENDANTS = Due("old-module"), Due("initramfs"), Due("modules")


def plan(settings: Settings, host: Host) -> Plan:
    driver = _Driver(settings, host)
    try:
        return driver.removal() if driver.is_leaving else driver.installation()
    except HostError as error:
        raise HostError(f"{error}\nNothing was changed.") from error


class _Driver:
    def __init__(self, settings: Settings, host: Host) -> None:
        state = settings.choice("state", "present", "latest", "absent")
        request = Request(
            settings.text("version", r"[1-9]\d\d(\.\d+){0,2}", "a branch, as 580, or a version, as 580.105.08"),
            state == "latest",
            settings.choice("kernel_modules", AUTO, OPEN, PROPRIETARY),
            settings.choice("source", AUTO, NVIDIA, DISTRIBUTION),
        )
        self.options = settings.assignments("module_options", r"[\w=;:,./+-]+", "values without spaces or quotes")
        self.may_reboot, self.persists = settings.flag("allow_reboot"), settings.flag("persistence_mode")
        self.host, self.facts, self.is_leaving = host, host.facts, state == "absent"
        self.platform = Platform.read()
        self.manager = self.platform.manager(host.scratch)
        self.selection = Selection(request, self.platform, self.facts, self.manager.installed())
        self.packages = DriverPackages(self.selection, self.manager, settings)
        self.plan = Plan(recover=self._recover)
        self.plan.results.update(previous=self.selection.current, reboot_required=False, disrupts=False)

    def installation(self) -> Plan:
        _refuse([*self._foreign_drivers(), *self.selection.objections()])
        choice, problems = self._preflight()
        _refuse(problems)
        plan, transaction, driver = self.plan, choice.transaction, self.facts["driver"]
        leader = transaction.install[0] if choice.replaces_modules else None
        download, change = repositories.transacting(self.manager, transaction, self.host.by_a_reload, leader)
        is_stale = driver["loaded"] != choice.version or driver["loaded_modules"] not in (None, self.selection.flavour)
        reloads = bool(choice.replaces_modules or is_stale or _OLD_MODULE or kernel.options_take_a_reload(self.options))
        units = self._units_in_the_way(transaction, reloads=reloads)
        files = writing(kernel.files(self.options), _INITRAMFS)

        plan.steps += repositories.storing(self.manager) + download + self._making_way(units, reloads=reloads) + files
        plan.steps += change + self.packages.locking(choice.version, is_due=bool(change))
        if choice.replaces_modules or not driver["on_disk"]:
            plan.steps.append(
                Step(f"see that the modules are built for {self.platform.kernel}", partial(self._build, choice))
            )
        if files or _INITRAMFS:
            plan.steps.append(_INITRAMFS.settled_by(Step("rebuild the initramfs", kernel.rebuild_initramfs)))
        starting = []
        if reloads or not all(map(kernel.is_loaded, kernel.MODULES)):
            starting.append(Step("load the kernel modules", partial(self._load, choice)))
        starting += persistence.steps(self.host, is_wanted=self.persists, is_unknown=choice.replaces_modules)
        for step in starting + services.resuming(units, plan):
            plan.steps.append(step._replace(do=partial(self._unless_rebooting, step)))
        plan.notes += [f"passed over a newer driver. {choice.note}"] * bool(choice.note)
        plan.results.update(version=choice.version, disrupts=reloads or bool(units))
        plan.verify = self._verify
        return plan

    def removal(self) -> Plan:
        plan, manager = self.plan, self.manager
        names = sorted(package.name for package in self.selection.parts)
        has_container = sentinel.is_a_containers(sentinel.PATH)
        _refuse([] if has_container else list(self._foreign_drivers()))
        unloads = kernel.is_loaded("nvidia") and not has_container
        if names:
            self.packages.open()
        _, change = repositories.transacting(manager, Transaction(remove=names), self.host.by_a_reload)
        if unloads:
            plan.steps += self._making_way(self._units_in_the_way(Transaction(), reloads=True), reloads=True)
        plan.steps += services.releasing(systemd.PERSISTENCED, systemd.FABRIC_MANAGER, systemd.IMEX)
        plan.steps += change + self.packages.locking("", is_due=bool(change))
        files = writing((File(path, None) for path in (kernel.OPTIONS, kernel.AT_BOOT, NVLSM_AT_BOOT)), _INITRAMFS)
        plan.steps += files + repositories.forgetting(manager, REPOSITORY, EPEL)
        if files or _INITRAMFS:
            plan.steps.append(_INITRAMFS.settled_by(Step("rebuild the initramfs", kernel.rebuild_initramfs)))
        plan.results.update(version="", disrupts=unloads)
        plan.verify = self._forget if plan.steps else None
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
            problems += [] if self.may_reboot else [f"{finding} Set driver_allow_reboot=true."]
        return choice, problems

    def _units_in_the_way(self, transaction: Transaction, *, reloads: bool) -> list[systemd.Unit]:
        """One that failed, or one of ours that found no driver, is started afterwards too."""
        is_replaced = any(re.search("fabric|fmdrv|imex", package.name) for package in transaction.install)
        names = _AROUND_THE_DRIVER if reloads else (systemd.FABRIC_MANAGER, systemd.IMEX) if is_replaced else ()
        units = systemd.units(*names) if names else []
        owed = [unit for unit in units if unit.state == "failed" or unit.name in (systemd.CDI, systemd.MIG)]
        return [unit for unit in units if unit.is_running or (unit.is_enabled and unit in owed)]

    def _making_way(self, units: list[systemd.Unit], *, reloads: bool) -> list[Step]:
        steps = services.pausing(units)
        if not reloads:
            harm = self.host.to_jobs("can end the GPU work of") if any(unit.is_running for unit in units) else None
            return [step._replace(harm=harm) for step in steps]
        modules = [name for name in (*kernel.rivals(self.facts), "nvidia") if kernel.is_loaded(name)]
        if users := self.host.users:
            steps.append(Step("free the GPUs", partial(stop_users, users), Harm("kills", users)))
        if modules:
            steps.append(Step(f"unload {listed(modules)}", partial(self._unload, modules)))
        return steps

    def _unload(self, modules: list[str]) -> None:
        _DEPENDANTS.add(*reversed(list(kernel.with_dependants("nvidia"))))
        try:
            for name in modules:
                kernel.unload(name)
            _OLD_MODULE.clear()
        except HostError as error:
            if not self.may_reboot:
                way = "The driver was left as it is. Changing it takes a reboot: set driver_allow_reboot=true."
                raise HostError(f"{error}\n{way}") from error
            _OLD_MODULE.add()
            self.plan.results["reboot_required"] = True

    def _build(self, choice: Choice) -> None:
        """A package can install well and build nothing."""

        def is_built() -> bool:
            return bool(driver_versions(Path("/"), output_of)["on_disk"] == choice.version)

        if not is_built():
            done = attempt("dkms", "autoinstall", "--kernelver", self.platform.kernel)
            if not is_built():
                where = "Read make.log under /var/lib/dkms."
                raise HostError(
                    f"There is no module of driver {choice.version} for it. {where} dkms says:{done.complaint}"
                )

    def _load(self, choice: Choice) -> None:
        # Anything that calls NVML as root can have loaded the old module again.
        if driver_versions(Path("/"), output_of)["loaded"] not in (None, choice.version):
            self._unload(["nvidia"])
        if not self.plan.results["reboot_required"]:
            self._load_modules()

    def _load_modules(self) -> None:
        for name in kernel.MODULES:
            kernel.load(name)
        attempt("nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0")
        for name in _DEPENDANTS.items:
            try:
                kernel.load(name)
            except HostError as error:
                self.plan.warnings.append(str(error))
        _DEPENDANTS.clear()

    def _unless_rebooting(self, step: Step) -> None:
        if not self.plan.results["reboot_required"]:
            step.do()

    def _recover(self) -> None:
        with suppress(HostError):
            self._load_modules()
        services.resume(self.plan)

    def _verify(self) -> str:
        if self.plan.results["reboot_required"]:
            return "The old module cannot be unloaded, so a reboot is due."
        facts = self.host.look() if self.plan.steps else self.facts
        readiness.await_none(partial(readiness.of_driver, facts), 0)
        driver = facts["driver"]
        return f"Driver {driver['loaded']} is loaded, with the {driver['loaded_modules']} modules."

    def _forget(self) -> str:
        for due in (services.PAUSED, _DEPENDANTS):
            due.clear()
        return "The driver is removed."


def _refuse(problems: list[str]) -> None:
    if problems:
        raise HostError("\n".join(problems))
