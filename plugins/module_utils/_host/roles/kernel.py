"""This module builds, loads and unloads the driver's kernel modules."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..base import HostError, read_text
from ..commands import output_of, run, try_run, which
from ..facts import OTHER_DRIVERS, HostFacts, driver_versions
from ..files import File
from .markers import UNLOADED_MODULES

OPTIONS = Path("/etc/modprobe.d/gpufleet-nvidia.conf")
AT_BOOT = Path("/etc/modules-load.d/gpufleet-nvidia.conf")
MODULES = ("nvidia", "nvidia_uvm")

_SYS_MODULE = Path("/sys/module")
_SECURE_BOOT = Path("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
# The first signing certificate is Ubuntu's, and the second is DKMS's own.
_CERTIFICATES = ("/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub")


def is_loaded(name: str) -> bool:
    return (_SYS_MODULE / name).exists()


def has_headers(kernel: str) -> bool:
    return Path("/lib/modules", kernel, "build").exists()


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


def is_built(version: str) -> bool:
    """Return whether the running kernel has the modules of this driver."""
    return driver_versions(Path("/"), output_of)["on_disk"] == version


def build(kernel: str, version: str) -> None:
    result = try_run("dkms", "autoinstall", "--kernelver", kernel)
    if not is_built(version):
        raise HostError(
            f"DKMS built no module of driver {version} for kernel {kernel}. "
            f"Read make.log under /var/lib/dkms. dkms says:{result.output_tail}"
        )


def initramfs_command() -> list[str]:
    """Return the command that rebuilds the initramfs, which has its own copy of the blacklist and the options."""
    for program, option in (("update-initramfs", "-u"), ("dracut", "--force")):
        if path := which(program):
            return [path, option]
    return []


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


def unload(names: Sequence[str]) -> None:
    """Unload the modules with their dependents, and record NVIDIA's so that they are loaded again."""
    modules = list(dict.fromkeys(module for name in names for module in with_dependents(name)))
    UNLOADED_MODULES.add(*(module for module in reversed(modules) if module in with_dependents("nvidia")))
    for module in modules:
        run("rmmod", module)


def load_unloaded() -> list[str]:
    """Load the recorded modules again, and return the errors. One such as gdrdrv may not fit the new driver."""
    errors = []
    for name in UNLOADED_MODULES.items:
        try:
            load(name)
        except HostError as error:
            errors.append(str(error))
    UNLOADED_MODULES.clear()
    return errors


def load(name: str) -> None:
    result = try_run("modprobe", name.replace("_", "-"))
    if result.returncode or not is_loaded(name):
        is_rejected = "Key was rejected" in result.stderr
        remediation = (
            "Secure Boot does not trust its key. See mokutil --import." if is_rejected else "Read dmesg for the cause."
        )
        raise HostError(f"The module {name} does not load:{result.output_tail}\n{remediation}")


def secure_boot_problems(*, is_ubuntu: bool) -> list[str]:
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
    return [secure_boot_refusal(certificates[0] if certificates else "", is_ubuntu=is_ubuntu)]


def secure_boot_refusal(certificate: str, *, is_ubuntu: bool) -> str:
    """Return the ways to a driver that Secure Boot accepts. `certificate` is empty if DKMS has no key yet."""
    sentences = [
        "Secure Boot is on, and the key that DKMS signs with is not enrolled, so the kernel would reject the driver."
    ]
    if is_ubuntu:
        sentences.append("Ubuntu's signed modules need no key: set driver_build=precompiled, and unset driver_source.")
    sentences.append("For DKMS:")
    if not certificate and is_ubuntu:
        certificate = _CERTIFICATES[0]
        sentences.append("Install dkms and shim-signed, and run update-secureboot-policy --new-key.")
    elif not certificate:
        certificate = _CERTIFICATES[1]
        sentences.append(
            "Install dkms and mokutil, and run dkms generate_mok. Before DKMS 3.1.0, run instead: openssl req -new "
            f"-x509 -nodes -days 36500 -subj /CN=DKMS -keyout /var/lib/dkms/mok.key -outform DER -out {certificate}."
        )
    return " ".join([*sentences, f"Run mokutil --import {certificate}, reboot, and confirm at the console."])
