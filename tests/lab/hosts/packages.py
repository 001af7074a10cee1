"""This module defines packages with NVIDIA's names, versions and dependencies, and with fake content."""

from pathlib import Path
from typing import NamedTuple

from .roots import call

PROGRAMS = Path(__file__).with_name("programs")
OLD, DEFAULT, NEW = "580.95.05", "580.105.08", "595.91.07"
# This driver version has no Fabric Manager of the same version in the repository.
INCOMPLETE, MISMATCHED_FABRIC_MANAGER = "590.48.01", "590.44.01"
# Only Ubuntu and Rocky have this version. Its packages do not depend on all that they need.
LEGACY = "550.163.01"
TOOLKIT = "1.20.0"
OLD_DCGM, DCGM = "4.3.1", "4.4.1"
OPEN_LICENCE = "Dual MIT/GPL"
# As the real scripts do, this one ignores a failed build.
BUILD = "if command -v dkms >/dev/null; then dkms autoinstall || true; fi"
LDCONFIG = "/sbin/ldconfig"
CFG_LIBRARY = {"/usr/lib/libnvidia-cfg.so.1": ""}
_RELOAD = "systemctl daemon-reload"
_UBUNTU_REVISIONS = {NEW: "1ubuntu1", INCOMPLETE: "2ubuntu1"}


class Package(NamedTuple):
    name: str
    # The version includes the revision.
    version: str
    # Each path maps to the file's text, or to a file to copy.
    files: dict = {}
    # Each dependency is text for the package manager, or a name with an exact version.
    depends: tuple = ()
    # This script runs after an installation and after a removal.
    script: str = ""
    # The package provides these names, and conflicts with every other package that does.
    conflicts: tuple = ()
    provides: tuple = ()
    # An RPM provides and obsoletes these names.
    replaces: tuple = ()


def program(name):
    return (PROGRAMS / name).read_text()


def _daemon(package, version, name, executable, files=None, depends=()):
    unit = f"[Service]\nExecStart=/usr/bin/{executable} start\n[Install]\nWantedBy=multi-user.target\n"
    files = {
        f"/usr/bin/{executable}": program("daemon"),
        f"/usr/lib/systemd/system/{name}.service": unit,
        **(files or {}),
    }
    return Package(package, version, files, depends, _RELOAD)


def persistenced(name, version, depends=()):
    return _daemon(name, version, "nvidia-persistenced", "nvidia-persistenced", depends=depends)


def _compiled(directory, name, *arguments, source=None):
    if not (directory / name).exists():
        call("cc", "-o", directory / name, *arguments, input=source)
    return directory / name


def libraries(directory, version, names=("libnvidia-ml", "libcuda")):
    flags = ("-c", "-fPIC", f'-DVERSION="{version}"')
    code = _compiled(directory, f"nvml-{version}.o", *flags, PROGRAMS.parents[1] / "nvml.c")
    paths = (
        _compiled(directory, f"{name}.so.{version}", "-shared", f"-Wl,-soname,{name}.so.1", code) for name in names
    )
    return {f"/usr/lib/{path.name}": path for path in paths}


def kernel_module(directory, **fields):
    """Return a file in which modinfo finds the fields."""
    info = "\\0".join(f"{key}={value}" for key, value in fields.items())
    source = f'char info[] __attribute__((section(".modinfo"))) = "{info}";'
    return _compiled(directory, "-".join(fields.values()).replace("/", "") + ".ko", "-c", "-xc", "-", source=source)


def driver_modules(directory, target, version, licence=OPEN_LICENCE, **fields):
    module = kernel_module(directory, version=version, license=licence, **fields)
    return {f"{target}/{name}.ko": module for name in ("nvidia", "nvidia-peermem")}


def _driver(system, directory, version):
    branch = version.partition(".")[0]
    full = f"{version}-{_UBUNTU_REVISIONS.get(version, '0ubuntu1') if system == 'ubuntu' else 1}"
    suffix, series = (f"-{branch}", "G06") if int(branch) < 590 else ("", "G07")
    names = {
        "ubuntu": (f"nvidia-dkms{suffix}-open", f"nvidia-dkms{suffix}", f"libnvidia-compute{suffix}", ""),
        "debian": ("nvidia-kernel-open-dkms", "nvidia-kernel-dkms", "libcuda1", "nvidia-driver-cuda"),
        "rocky": ("kmod-nvidia-open-dkms", "kmod-nvidia-latest-dkms", "nvidia-driver-cuda-libs", "nvidia-driver-cuda"),
        "sles": tuple(f"nvidia-{part}-{series}" for part in ("open-driver", "driver", "compute", "compute-utils")),
    }
    open_module, closed_module, library, tools = names[system]
    common = {"ubuntu": f"nvidia-firmware{suffix}", "rocky": "nvidia-kmod-common"}.get(system, "nvidia-firmware")
    is_legacy_rpm = (system, version) == ("rocky", LEGACY)
    for name, licence in {open_module: OPEN_LICENCE, closed_module: "NVIDIA"}.items():
        files = driver_modules(directory, "/usr/src/nvidia", version, licence)
        if is_legacy_rpm and name == open_module:
            files["/usr/src/nvidia/displayport.cpp"] = ""
        yield Package(name, full, files, ("dkms", (common, full)), BUILD, ("nvidia-kernel-module",))
    loads_drm = {"/usr/lib/modprobe.d/nvidia.conf": "softdep nvidia post: nvidia-drm\n"}
    needs_graphics = (("nvidia-driver", full),) if is_legacy_rpm else ()
    yield Package(common, full, loads_drm if system in ("rocky", "sles") else {}, needs_graphics)

    files = libraries(directory, version) | ({} if system == "ubuntu" else CFG_LIBRARY)
    if is_legacy_rpm:
        nvml = libraries(directory, version, ["libnvidia-ml"])
        files = {path: content for path, content in files.items() if path not in nvml}
        yield Package("nvidia-driver-NVML", full, nvml, script=LDCONFIG)
        yield Package("nvidia-driver", full)
    # NVIDIA's dependency has no version either, so a package manager would install the newest one.
    depends = () if (system, version) == ("ubuntu", LEGACY) else ("nvidia-persistenced",)
    replaces = ("nvidia-driver-NVML",) if system == "rocky" and not is_legacy_rpm else ()
    yield Package(library, full, files, depends, LDCONFIG, ("nvidia-libraries",), replaces=replaces)
    if tools:
        yield Package(tools, full, depends=((library, full),))
    yield Package("nvidia-modprobe", full, {"/usr/bin/nvidia-modprobe": "#!/bin/sh\n"})

    if system != "ubuntu":
        yield persistenced("nvidia-persistenced", full)
        return
    cfg = Package(f"libnvidia-cfg1{suffix}", full, CFG_LIBRARY, conflicts=("libnvidia-cfg1-any",))
    yield cfg
    if version == LEGACY:
        yield persistenced(f"nvidia-compute-utils{suffix}", full)._replace(conflicts=("nvidia-persistenced",))
    else:
        yield persistenced("nvidia-persistenced", full, ((cfg.name, full),))


def companions(version, revision="1", suffix="", fabric_manager="", depends=()):
    full = f"{version}-{revision}"
    files = {
        "/usr/bin/nv-fabricmanager": program("nv-fabricmanager").replace("@VERSION@", version),
        "/usr/share/nvidia/nvswitch/fabricmanager.cfg": "# How much to log\nLOG_LEVEL=4\nFABRIC_MODE=0\n",
    }
    name = fabric_manager or f"nvidia-fabricmanager{suffix}"
    manager = _daemon(name, full, "nvidia-fabricmanager", "nv-fabricmanager", files, depends)
    yield manager._replace(conflicts=("nvidia-fabricmanager-any",))
    imex = _daemon(f"nvidia-imex{suffix}", full, "nvidia-imex", "nvidia-imex", depends=depends)
    yield imex._replace(conflicts=("nvidia-imex-any",))
    yield Package(f"libnvidia-nscq{suffix}", full, depends=depends)


def _dcgm(version, *, is_rpm):
    full, prefix = f"{'' if is_rpm else '1:'}{version}-1", "datacenter-gpu-manager-4"
    files = {"/usr/bin/dcgmi": program("dcgmi").replace("@VERSION@", version)}
    yield _daemon(f"{prefix}-core", full, "nvidia-dcgm", "nv-hostengine", files)
    for part in ("cuda12", "cuda13", "proprietary", "proprietary-cuda12", "proprietary-cuda13"):
        yield Package(f"{prefix}-{part}", full, depends=((f"{prefix}-core", full),))


def nvidia_packages(system, directory):
    """Yield the packages of NVIDIA's repository. Compiled files are written to `directory`."""
    for version in (OLD, DEFAULT, INCOMPLETE, NEW):
        yield from _driver(system, directory, version)
        yield from companions(MISMATCHED_FABRIC_MANAGER if version == INCOMPLETE else version)
    if system in ("ubuntu", "rocky"):
        yield from _driver(system, directory, LEGACY)
        yield from companions(
            LEGACY, suffix="-550", fabric_manager="nvidia-fabric-manager" if system == "rocky" else ""
        )
    for version in (OLD_DCGM, DCGM):
        yield from _dcgm(version, is_rpm=system in ("rocky", "sles"))
    yield Package("nvlsm", "2025.10.14-1")


def runfile(directory):
    """Return the files that NVIDIA's runfile leaves. It installs no unit, and the image loads only the main module."""
    files = {
        **libraries(directory, OLD),
        **driver_modules(directory, "/usr/src/nvidia", OLD),
        **CFG_LIBRARY,
        "/usr/bin/nvidia-persistenced": program("daemon"),
        "/usr/bin/nvidia-modprobe": "#!/bin/sh\n",
        "/usr/bin/nvidia-uninstall": "#!/bin/sh\n",
        "/etc/modules-load.d/nvidia.conf": "nvidia\n",
    }
    return Package("runfile", OLD, files)


def toolkit():
    full, runtime = f"{TOOLKIT}-1", '#!/bin/sh\nexec runc "$@"\n'
    files = {"/usr/bin/nvidia-ctk": program("nvidia-ctk"), "/usr/bin/nvidia-container-runtime": runtime}
    parts = [Package(name, full) for name in ("libnvidia-container1", "libnvidia-container-tools")]
    parts.append(Package("nvidia-container-toolkit-base", full, files))
    return [*parts, Package("nvidia-container-toolkit", full, depends=tuple((part.name, full) for part in parts))]
