"""This module configures, builds, loads and unloads the driver's kernel modules."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from .. import systemd
from ..base import HostError, read_text, truncate_list
from ..commands import output_of, run, try_run, which
from ..facts import OTHER_DRIVERS, HostFacts, driver_versions
from ..files import HEADER, File
from ..processes import stop_gpu_processes
from . import services
from .plan import Disruption, Host, PendingMarker, Plan, Step

OPTIONS = Path("/etc/modprobe.d/gpufleet-nvidia.conf")
AT_BOOT = Path("/etc/modules-load.d/gpufleet-nvidia.conf")
MODULES = ("nvidia", "nvidia_uvm")

_SYS_MODULE = Path("/sys/module")
_SECURE_BOOT = Path("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
# The first signing certificate is Ubuntu's, and the second is DKMS's own.
_CERTIFICATES = ("/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub")
# NVIDIA's path unit is stopped because it would load the old module again in mid-installation. It misses changes while
# stopped, so its service is started afterwards.
_CDI_REFRESH = "nvidia-cdi-refresh"
DRIVER_DEPENDENT_UNITS = (systemd.SENTINEL, f"{_CDI_REFRESH}.path", systemd.CDI, systemd.MIG, *systemd.DAEMONS)
# This marker exists while the loaded module no longer matches the files on disk.
OLD_MODULE = PendingMarker("old-module")
_DEPENDENT_MODULES = PendingMarker("modules")


def is_loaded(name: str) -> bool:
    return (_SYS_MODULE / name).exists()


def has_headers(kernel: str) -> bool:
    return Path("/lib/modules", kernel, "build").exists()


def config_files(options: Mapping[str, str]) -> list[File]:
    """Return the files that blacklist other drivers, set the module options and load the modules at boot."""
    lines = [*(f"blacklist {name}" for name in sorted(set(OTHER_DRIVERS.values()))), "options nouveau modeset=0"]
    quoted = {name: value if value.isalnum() else f'"{value}"' for name, value in options.items()}
    lines += [f"options nvidia {name}={value}" for name, value in quoted.items()]
    names = [name.replace("_", "-") for name in MODULES]
    return [
        File(path, HEADER + "".join(f"{line}\n" for line in body))
        for path, body in ((OPTIONS, lines), (AT_BOOT, names))
    ]


def stored_options() -> dict[str, str]:
    return dict(re.findall(r'(?m)^options nvidia (\w+)="?(.*?)"?$', read_text(OPTIONS) or ""))


def options_need_reload(wanted: Mapping[str, str]) -> bool:
    """Return whether the options need the module to be reloaded.

    Only a change to our own file counts, because the driver does not show every option as it was given.
    """
    stored = stored_options()
    loaded = dict(re.findall(r'(?m)^(\w+): "?(.*?)"?$', read_text(Path("/proc/driver/nvidia/params")) or ""))
    changed = {name for name in {*stored, *wanted} if stored.get(name) != wanted.get(name)}
    return any(name not in wanted or loaded.get(name.removeprefix("NVreg_")) != wanted[name] for name in changed)


def build(kernel: str, version: str) -> None:
    """Build the modules unless they exist. A package can install successfully and still build nothing."""

    def is_built() -> bool:
        return driver_versions(Path("/"), output_of)["on_disk"] == version

    if not is_built():
        result = try_run("dkms", "autoinstall", "--kernelver", kernel)
        if not is_built():
            raise HostError(
                f"DKMS built no module of driver {version} for kernel {kernel}. "
                f"Read make.log under /var/lib/dkms. dkms says:{result.output_tail}"
            )


def rebuild_initramfs() -> None:
    """Rebuild the initramfs, which has its own copy of the blacklist and the options."""
    if which("update-initramfs"):
        run("update-initramfs", "-u")
    elif which("dracut"):
        run("dracut", "--force")


def conflicting_modules(facts: HostFacts) -> list[str]:
    """Return the modules of the other drivers, such as nouveau, that hold a GPU."""
    return sorted({OTHER_DRIVERS[gpu["driver"]] for gpu in facts["pci"]["gpus"] if gpu["driver"] in OTHER_DRIVERS})


def is_in_use(name: str) -> bool:
    return int(read_text(_SYS_MODULE / name / "refcnt") or 0) > len(list((_SYS_MODULE / name / "holders").glob("*")))


def with_dependents(name: str) -> Iterator[str]:
    """Yield the module and the modules that depend on it, in the order in which they can be unloaded."""
    for holder in sorted((_SYS_MODULE / name / "holders").glob("*")):
        yield from with_dependents(holder.name)
    if is_loaded(name):
        yield name


def unload(name: str) -> None:
    for module in dict.fromkeys(with_dependents(name)):
        run("rmmod", module)


def load(name: str) -> None:
    result = try_run("modprobe", name.replace("_", "-"))
    if result.returncode or not is_loaded(name):
        is_rejected = "Key was rejected" in result.stderr
        remediation = (
            "Secure Boot does not trust its key. See mokutil --import." if is_rejected else "Read dmesg for the cause."
        )
        raise HostError(f"The module {name} does not load:{result.output_tail}\n{remediation}")


def secure_boot_problems() -> list[str]:
    """Return a message if Secure Boot would reject the modules.

    Enrolling a key has to be confirmed at the console, so the role cannot do it.
    """
    state = try_run("mokutil", "--sb-state").stdout
    variable = File.snapshot(_SECURE_BOOT).data or b""
    mokutil_says_on = "SecureBoot enabled" in state and "disabled" not in state
    is_on = mokutil_says_on if state else variable.endswith(b"\x01")
    if not is_on:
        return []
    settings = "\n".join(read_text(path) or "" for path in Path("/etc/dkms").glob("**/*.conf"))
    configured = re.findall(r"""(?m)^mok_certificate=["']?([^"'\s]+)""", settings)
    certificates = [path for path in configured[-1:] or _CERTIFICATES if Path(path).exists()]
    answers = (try_run("mokutil", "--test-key", path).stdout for path in certificates)
    if any(re.search(r"is already (enrolled|in db|in the built-in)", answer) for answer in answers):
        return []
    certificate = certificates[0] if certificates else _CERTIFICATES[1]
    preparation = "" if certificates else "Install dkms and mokutil, and run dkms generate_mok. "
    return [
        "Secure Boot is on, and the key that DKMS signs with is not enrolled, so the kernel would reject the driver. "
        f"{preparation}Run mokutil --import {certificate}, reboot, and confirm at the console."
    ]


def units_to_restart(names: Sequence[str]) -> list[systemd.Unit]:
    """Return the named units that must stop for a change and start after it.

    Besides the running units, these are the enabled ones that have failed, and ours that may have found no driver.
    """
    units = systemd.units(*names) if names else []
    should_run = [unit for unit in units if unit.state == "failed" or unit.name in (systemd.CDI, systemd.MIG)]
    return [unit for unit in units if unit.is_running or (unit.is_enabled and unit in should_run)]


class ModuleReload:
    """This class plans the steps that unload the driver, with everything that holds it, and that load it again."""

    def __init__(self, host: Host, plan: Plan, *, may_reboot: bool, may_disrupt: bool) -> None:
        self.host, self.plan, self.may_reboot, self.may_disrupt = host, plan, may_reboot, may_disrupt

    def unload_steps(self, units: Sequence[systemd.Unit]) -> list[Step]:
        """Return the steps that stop the GPU processes, stop the units and unload the modules.

        Processes are stopped first, so that jobs can save their work while the fabric is still up.
        """
        modules = [name for name in (*conflicting_modules(self.host.facts), "nvidia") if is_loaded(name)]
        free_gpus = Step("free the GPUs", self._stop_gpu_processes, Disruption("kills", self.host.gpu_processes))
        steps = [free_gpus] if modules or free_gpus.is_disruptive else []
        steps += services.stop_steps(units)
        if modules:
            steps.append(Step(f"unload {truncate_list(modules)}", partial(self._unload, modules)))
        return steps

    def load_step(self, version: str) -> Step:
        def action() -> None:
            # Anything that calls NVML as root can have loaded the old module again.
            if driver_versions(Path("/"), output_of)["loaded"] not in (None, version):
                self._unload(["nvidia"])
            if not self.plan.needs_reboot:
                self._load()

        return Step("load the kernel modules", action)

    def recover(self) -> None:
        with suppress(HostError):
            self._load()
        services.restart_stopped_units(self.plan)

    def clear_markers(self) -> None:
        """Clear the markers of stopped units and unloaded modules, because a removed driver does not come back."""
        services.STOPPED_UNITS.clear()
        _DEPENDENT_MODULES.clear()

    def _stop_gpu_processes(self) -> None:
        # Without consent, a process that has opened a GPU since the check is left running, and makes the unload fail.
        if self.may_disrupt:
            stop_gpu_processes(self.host.gpu_processes())

    def _unload(self, modules: list[str]) -> None:
        _DEPENDENT_MODULES.add(*reversed(list(with_dependents("nvidia"))))
        try:
            for name in modules:
                unload(name)
            OLD_MODULE.clear()
        except HostError as error:
            if (processes := self.host.gpu_processes()) and not self.may_disrupt:
                raise HostError(
                    f"{truncate_list(processes)} has just opened a GPU. Drain the host, and run again."
                ) from error
            if not self.may_reboot:
                raise HostError(
                    f"{error}\nUnloading the module needs a reboot. Set driver_allow_reboot=true."
                ) from error
            OLD_MODULE.add()
            self.plan.needs_reboot = True

    def _load(self) -> None:
        for name in MODULES:
            load(name)
        try_run("nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0")
        for name in _DEPENDENT_MODULES.items:
            try:
                load(name)
            except HostError as error:
                self.plan.warnings.append(str(error))
        _DEPENDENT_MODULES.clear()
        if f"{_CDI_REFRESH}.path" in services.STOPPED_UNITS.items:
            services.STOPPED_UNITS.add(f"{_CDI_REFRESH}.service")
