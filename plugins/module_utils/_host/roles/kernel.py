"""The driver's kernel modules: what keeps them from being built or loaded, and loading and unloading them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..base import HostError, Json, read_text
from ..commands import attempt, find, output_of, run
from ..facts import OTHER_DRIVERS
from ..files import HEADER, File
from ..versions import driver_versions

OPTIONS = Path("/etc/modprobe.d/gpufleet-nvidia.conf")
AT_BOOT = Path("/etc/modules-load.d/gpufleet-nvidia.conf")
MODULES = ("nvidia", "nvidia_uvm")

_LOADED = Path("/sys/module")
_SECURE_BOOT = Path("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
# Ubuntu's, and DKMS's own.
_CERTIFICATES = ("/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub")


def is_loaded(name: str) -> bool:
    return (_LOADED / name).exists()


def has_headers(kernel: str) -> bool:
    return Path("/lib/modules", kernel, "build").exists()


def files(options: Mapping[str, str]) -> list[File]:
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


def options_take_a_reload(wanted: Mapping[str, str]) -> bool:
    """Only a change in our own file counts, since the driver does not show every option as it was given."""
    stored = stored_options()
    live = dict(re.findall(r'(?m)^(\w+): "?(.*?)"?$', read_text(Path("/proc/driver/nvidia/params")) or ""))
    changed = {name for name in {*stored, *wanted} if stored.get(name) != wanted.get(name)}
    return any(name not in wanted or live.get(name.removeprefix("NVreg_")) != wanted[name] for name in changed)


def build(kernel: str, version: str) -> None:
    """A package can install well and build nothing."""

    def is_built() -> bool:
        return bool(driver_versions(Path("/"), output_of)["on_disk"] == version)

    if not is_built():
        done = attempt("dkms", "autoinstall", "--kernelver", kernel)
        if not is_built():
            where = "Read make.log under /var/lib/dkms."
            raise HostError(f"There is no module of driver {version} for it. {where} dkms says:{done.complaint}")


def rebuild_initramfs() -> None:
    """It has its own copy of the blacklist and the options."""
    if find("update-initramfs"):
        run("update-initramfs", "-u")
    elif find("dracut"):
        run("dracut", "--force")


def rivals(facts: Json) -> list[str]:
    return sorted({OTHER_DRIVERS[gpu["driver"]] for gpu in facts["pci"]["gpus"] if gpu["driver"] in OTHER_DRIVERS})


def is_in_use(name: str) -> bool:
    return int(read_text(_LOADED / name / "refcnt") or 0) > len(list((_LOADED / name / "holders").glob("*")))


def with_dependants(name: str) -> Iterator[str]:
    """In the order in which they can be removed."""
    for holder in sorted((_LOADED / name / "holders").glob("*")):
        yield from with_dependants(holder.name)
    if is_loaded(name):
        yield name


def unload(name: str) -> None:
    for module in dict.fromkeys(with_dependants(name)):
        run("rmmod", module)


def load(name: str) -> None:
    done = attempt("modprobe", name.replace("_", "-"))
    if done.status or not is_loaded(name):
        is_rejected = "Key was rejected" in done.err
        advice = (
            "Secure Boot does not trust its key. See mokutil --import." if is_rejected else "Read dmesg for the cause."
        )
        raise HostError(f"The module {name} does not load:{done.complaint}\n{advice}")


def secure_boot_objections() -> list[str]:
    """Enrolling a key has to be confirmed at the console, so no run can finish it."""
    state = attempt("mokutil", "--sb-state").out
    variable = File.as_it_is(_SECURE_BOOT).data or b""
    is_on = "SecureBoot enabled" in state and "disabled" not in state if state else variable.endswith(b"\x01")
    if not is_on:
        return []
    settings = "\n".join(read_text(path) or "" for path in Path("/etc/dkms").glob("**/*.conf"))
    chosen = re.findall(r"""(?m)^mok_certificate=["']?([^"'\s]+)""", settings)
    certificates = [path for path in chosen[-1:] or _CERTIFICATES if Path(path).exists()]
    answers = (attempt("mokutil", "--test-key", path).out for path in certificates)
    if any(re.search(r"is already (enrolled|in db|in the built-in)", answer) for answer in answers):
        return []
    first = "" if certificates else "Install dkms and mokutil, and run dkms generate_mok. "
    return [
        f"Secure Boot is on, and the key that DKMS signs with is not enrolled, so the kernel would reject the driver. "
        f"{first}Run mokutil --import {(certificates or _CERTIFICATES[1:])[0]}, reboot, and confirm at the console."
    ]
