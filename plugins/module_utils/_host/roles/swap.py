"""Taking the loaded driver out, with all that holds it, and bringing it back."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from .. import systemd
from ..base import HostError, listed
from ..commands import attempt, output_of
from ..users import stop_users
from ..versions import driver_versions
from . import kernel, services
from .host import Host
from .plan import Due, Harm, Plan, Step

# Its path unit would load the old module again in mid-installation, and misses what changes while it is stopped.
_REFRESH = "nvidia-cdi-refresh"
AROUND_THE_DRIVER = (systemd.SENTINEL, f"{_REFRESH}.path", systemd.CDI, systemd.MIG, *systemd.DAEMONS)
# Due while a module is loaded that no longer matches its files.
OLD_MODULE = Due("old-module")
_DEPENDANTS = Due("modules")


def units_among(names: Sequence[str]) -> list[systemd.Unit]:
    """One that failed, or one of ours that found no driver, is started afterwards too."""
    units = systemd.units(*names) if names else []
    owed = [unit for unit in units if unit.state == "failed" or unit.name in (systemd.CDI, systemd.MIG)]
    return [unit for unit in units if unit.is_running or (unit.is_enabled and unit in owed)]


class Swap:
    def __init__(self, host: Host, plan: Plan, *, may_reboot: bool, may_disrupt: bool) -> None:
        self.host, self.plan, self.may_reboot, self.may_disrupt = host, plan, may_reboot, may_disrupt

    def unloading(self, units: Sequence[systemd.Unit]) -> list[Step]:
        """Jobs go first, so that they can save their work while the fabric is still up."""
        modules = [name for name in (*kernel.rivals(self.host.facts), "nvidia") if kernel.is_loaded(name)]
        freeing = Step("free the GPUs", self._free, Harm("kills", self.host.users))
        steps = [freeing] * bool(modules or freeing.hurts) + services.pausing(units)
        return steps + [Step(f"unload {listed(modules)}", partial(self._unload, modules))] * bool(modules)

    def loading(self, version: str) -> Step:
        def load() -> None:
            # Anything that calls NVML as root can have loaded the old module again.
            if driver_versions(Path("/"), output_of)["loaded"] not in (None, version):
                self._unload(["nvidia"])
            if not self.plan.needs_reboot:
                self._load()

        return Step("load the kernel modules", load)

    def recover(self) -> None:
        with suppress(HostError):
            self._load()
        services.resume(self.plan)

    def forget(self) -> None:
        """For a driver that is not to come back."""
        services.PAUSED.clear()
        _DEPENDANTS.clear()

    def _free(self) -> None:
        # Without consent, whoever has opened a GPU since the check is spared, and makes the unloading fail.
        if self.may_disrupt:
            stop_users(self.host.users())

    def _unload(self, modules: list[str]) -> None:
        _DEPENDANTS.add(*reversed(list(kernel.with_dependants("nvidia"))))
        try:
            for name in modules:
                kernel.unload(name)
            OLD_MODULE.clear()
        except HostError as error:
            if (users := self.host.users()) and not self.may_disrupt:
                raise HostError(f"{listed(users)} has just opened a GPU. Drain the host, and run again.") from error
            if not self.may_reboot:
                raise HostError(f"{error}\nThat takes a reboot: set driver_allow_reboot=true.") from error
            OLD_MODULE.add()
            self.plan.needs_reboot = True

    def _load(self) -> None:
        for name in kernel.MODULES:
            kernel.load(name)
        attempt("nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0")
        for name in _DEPENDANTS.items:
            try:
                kernel.load(name)
            except HostError as error:
                self.plan.warnings.append(str(error))
        _DEPENDANTS.clear()
        if f"{_REFRESH}.path" in services.PAUSED.items:
            services.PAUSED.add(f"{_REFRESH}.service")
