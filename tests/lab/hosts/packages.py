"""This module defines packages with NVIDIA's names, versions and dependencies, and with fake content."""

from pathlib import Path
from typing import NamedTuple

from .roots import call
from .systems import SYSTEMS

PROGRAMS = Path(__file__).with_name("programs")
OLD, DEFAULT, NEW = "580.95.05", "580.105.08", "595.91.07"
# This driver version has no Fabric Manager of the same version in the repository.
INCOMPLETE, MISMATCHED_FABRIC_MANAGER = "590.48.01", "590.44.01"
TOOLKIT = "1.20.0"
_REFRESH = "if command -v dkms >/dev/null; then dkms autoinstall; fi"
_RELOAD = "systemctl daemon-reload"


class Package(NamedTuple):
    name: str
    # The version includes the revision.
    version: str
    # Each path maps to the file's text, or to a file to copy.
    files: dict = {}
    # Each dependency is a name, or a name with an exact version.
    depends: tuple = ()
    # This script runs after an installation and after a removal.
    script: str = ""
    conflicts: tuple = ()


def _program(name):
    return (PROGRAMS / name).read_text()


def _daemon(package, version, name, program, files=None, depends=()):
    unit = f"[Service]\nExecStart=/usr/bin/{program} start\n[Install]\nWantedBy=multi-user.target\n"
    files = {
        f"/usr/bin/{program}": _program("daemon"),
        f"/usr/lib/systemd/system/{name}.service": unit,
        **(files or {}),
    }
    return Package(package, version, files, depends, _RELOAD)


def _compiled(directory, name, *arguments, source=None):
    if not (directory / name).exists():
        call("cc", "-o", directory / name, *arguments, input=source)
    return directory / name


def _libraries(directory, version):
    def library(name):
        flags = ("-shared", "-fPIC", f"-Wl,-soname,{name}.so.1", f'-DVERSION="{version}"')
        return _compiled(directory, f"{name}.so.{version}", *flags, PROGRAMS.parents[1] / "nvml.c")

    return {f"/usr/lib/{path.name}": path for path in map(library, ("libnvidia-ml", "libcuda"))}


def _module(directory, version, licence):
    source = f'char info[] __attribute__((section(".modinfo"))) = "version={version}\\0license={licence}";'
    name = f"{version}-{licence[0]}.ko"
    return {"/usr/src/nvidia/nvidia.ko": _compiled(directory, name, "-c", "-xc", "-", source=source)}


def _driver(system, directory, version):
    branch, full = version.partition(".")[0], f"{version}-1"
    suffix, series = (f"-{branch}", "G06") if int(branch) < 590 else ("", "G07")
    names = {
        "ubuntu": (f"nvidia-dkms{suffix}-open", f"nvidia-dkms{suffix}", f"libnvidia-compute{suffix}", ""),
        "debian": ("nvidia-kernel-open-dkms", "nvidia-kernel-dkms", "libcuda1", "nvidia-driver-cuda"),
        "rocky": ("kmod-nvidia-open-dkms", "kmod-nvidia-latest-dkms", "nvidia-driver-cuda-libs", "nvidia-driver-cuda"),
        "sles": tuple(f"nvidia-{part}-{series}" for part in ("open-driver", "driver", "compute", "compute-utils")),
    }
    open_module, closed_module, library, tools = names[system]
    firmware = f"nvidia-firmware{suffix}" if system == "ubuntu" else "nvidia-firmware"
    modules = {open_module: "Dual MIT/GPL", closed_module: "NVIDIA"}
    for name, licence in modules.items():
        files, depends = _module(directory, version, licence), ("dkms", (firmware, full))
        yield Package(name, full, files, depends, _REFRESH, ("nvidia-kernel-module",))
    yield Package(firmware, full)
    # NVIDIA's dependency has no version either, so a package manager would install the newest one.
    depends = ("nvidia-persistenced",)
    yield Package(library, full, _libraries(directory, version), depends, "/sbin/ldconfig", ("nvidia-libraries",))
    if tools:
        yield Package(tools, full, depends=((library, full),))
    yield _daemon("nvidia-persistenced", full, "nvidia-persistenced", "nvidia-persistenced")
    yield Package("nvidia-modprobe", full, {"/usr/bin/nvidia-modprobe": "#!/bin/sh\n"})


def _companions(version):
    files = {
        "/usr/bin/nv-fabricmanager": _program("nv-fabricmanager").replace("@VERSION@", version),
        "/usr/share/nvidia/nvswitch/fabricmanager.cfg": "# How much to log\nLOG_LEVEL=4\nFABRIC_MODE=0\n",
    }
    yield _daemon("nvidia-fabricmanager", f"{version}-1", "nvidia-fabricmanager", "nv-fabricmanager", files)
    yield _daemon("nvidia-imex", f"{version}-1", "nvidia-imex", "nvidia-imex")
    yield Package("libnvidia-nscq", f"{version}-1")


def nvidia_packages(system, directory):
    """Yield the packages of NVIDIA's repository. Compiled files are written to `directory`."""
    for version in (OLD, DEFAULT, INCOMPLETE, NEW):
        yield from _driver(system, directory, version)
        yield from _companions(MISMATCHED_FABRIC_MANAGER if version == INCOMPLETE else version)
    yield Package("nvlsm", "2025.10.14-1")


def toolkit():
    full, runtime = f"{TOOLKIT}-1", '#!/bin/sh\nexec runc "$@"\n'
    files = {"/usr/bin/nvidia-ctk": _program("nvidia-ctk"), "/usr/bin/nvidia-container-runtime": runtime}
    parts = [Package(name, full) for name in ("libnvidia-container1", "libnvidia-container-tools")]
    parts.append(Package("nvidia-container-toolkit-base", full, files))
    return [*parts, Package("nvidia-container-toolkit", full, depends=tuple((part.name, full) for part in parts))]


def dkms():
    return Package("dkms", "3.2.2-1", {"/usr/sbin/dkms": _program("dkms")})


def distribution_packages(name):
    system = SYSTEMS[name]
    yield Package(*system.headers, {f"/usr/lib/modules/{system.kernel}/build/Makefile": ""})
    yield from (Package("bystander", version) for version in ("1.0-1", "2.0-1"))
    yield Package("infiniband-diags", "56.1-1")
    if name != "rocky":
        yield dkms()
