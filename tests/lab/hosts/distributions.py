"""This module defines the packages of the distributions: kernels, compilers, DKMS, and Ubuntu's own driver."""

from . import packages
from .packages import DEFAULT, OLD, Package, program
from .systems import SYSTEMS

# Ubuntu's archive has the first kernel and the driver OLD. Each of its updates is a repository of its own.
UBUNTU_KERNELS = {"6.8.0-51.52": OLD, "6.8.0-52.53": OLD, "6.8.0-53.55": DEFAULT}
FIRST_KERNEL, KERNEL_UPDATE, DRIVER_UPDATE = UBUNTU_KERNELS
# The packages of this version only depend on those of branch 580.
RETIRED = "570.211.01"
_REVISION = "0ubuntu0.24.04.1"


def kernel_release(version):
    return f"{version.rpartition('.')[0]}-generic"


def dkms(version="3.2.2", depends=()):
    return Package("dkms", f"{version}-1", {"/usr/sbin/dkms": program("dkms").replace("@VERSION@", version)}, depends)


def _compiler(name, major, *programs):
    return Package(name, f"{major}.3.0-1", {f"/usr/bin/{path}": f"#!/bin/sh\necho {major}\n" for path in programs})


def _headers(name, version, kernel, config=""):
    return Package(name, version, {f"/usr/lib/modules/{kernel}/build/.config": config})


def _depmod(kernel):
    return f"[ ! -d /lib/modules/{kernel} ] || /usr/sbin/depmod {kernel} 2>/dev/null"


def distribution_packages(name, directory):
    system = SYSTEMS[name]
    config = f'CONFIG_CC_VERSION_TEXT="{system.compiler}"\n'
    yield from (Package("bystander", version) for version in ("1.0-1", "2.0-1"))
    yield Package("infiniband-diags", "56.1-1")
    if name == "ubuntu":
        yield from ubuntu_update(FIRST_KERNEL, directory)
        yield from _stubs()
    else:
        needs_gcc_12 = "CONFIG_INIT_STACK_ALL_ZERO=y\n" if name == "ubuntu22" else ""
        yield _headers(*system.headers, system.kernel, config + needs_gcc_12)
    if system.is_rpm:
        yield _compiler("gcc-c++", 11, "g++")
    elif name != "debian":
        major = 12 if name == "ubuntu22" else 13
        for compiler in (f"gcc-{major}", f"g++-{major}"):
            yield _compiler(compiler, major, compiler, f"x86_64-linux-gnu-{compiler}")
    if name == "ubuntu22":
        yield _compiler("gcc", 11, "gcc")
        yield dkms("2.8.7", ("gcc",))
    elif name != "rocky":
        yield dkms()


def ubuntu_update(version, directory):
    """Yield a kernel of Ubuntu's archive, with its signed modules and the driver that they were built for."""
    kernel, driver = kernel_release(version), UBUNTU_KERNELS[version]
    image, extra, headers = (f"linux-{part}-{kernel}" for part in ("image", "modules-extra", "headers"))
    umad = {f"/usr/lib/modules/{kernel}/kernel/ib_umad.ko": packages.kernel_module(directory, license="GPL")}
    yield Package(image, version, {f"/boot/vmlinuz-{kernel}": ""})
    yield Package(extra, version, umad, (image,), _depmod(kernel))
    yield _headers(headers, version, kernel, f'CONFIG_CC_VERSION_TEXT="{SYSTEMS["ubuntu"].compiler}"\n')
    yield Package("linux-image-generic", version, depends=(image, extra))
    yield Package("linux-headers-generic", version, depends=(headers,))
    yield Package(
        "linux-generic", version, depends=(("linux-image-generic", version), ("linux-headers-generic", version))
    )

    name, signatures = "linux-modules-nvidia-580-server-open", f"linux-signatures-nvidia-{kernel}"
    target = f"/usr/lib/modules/{kernel}/kernel/nvidia-580srv-open"
    files = packages.driver_modules(directory, target, driver, signer="Canonical")
    yield Package(signatures, version)
    yield Package(f"{name}-{kernel}", version, files, (image, (signatures, version), *_needs(driver)), _depmod(kernel))
    provides = (f"nvidia-dkms-580-server-open (= {driver}-{_REVISION})",)
    yield Package(f"{name}-generic", version, {}, ((f"{name}-{kernel}", version), *_needs(driver)), provides=provides)
    if version != KERNEL_UPDATE:
        yield from _server_driver(driver, directory)


def _needs(driver):
    return f"nvidia-kernel-common-580-server (<= {driver}-1)", f"nvidia-kernel-common-580-server (>= {driver})"


def _server_driver(version, directory):
    full, common = f"{version}-{_REVISION}", (f"nvidia-kernel-common-580-server-{version}",)
    firmware = Package(f"nvidia-firmware-580-server-{version}", full)
    files = packages.libraries(directory, version)
    tools = packages.persistenced("nvidia-compute-utils-580-server", full, ("libnvidia-compute-580-server",))
    parts = [
        Package("nvidia-kernel-source-580-server-open", full),
        Package("libnvidia-compute-580-server", full, files, common, packages.LDCONFIG, ("nvidia-libraries",)),
        Package("libnvidia-cfg1-580-server", full, packages.CFG_LIBRARY, common, conflicts=("libnvidia-cfg1-any",)),
        tools._replace(conflicts=("nvidia-persistenced",)),
    ]
    no_dkms = Package(
        "nvidia-headless-no-dkms-580-server-open", full, {}, (*_needs(version), *((part.name, full) for part in parts))
    )
    sources = packages.driver_modules(directory, "/usr/src/nvidia", version)
    depends = ("dkms", *_needs(version))
    modules = Package("nvidia-dkms-580-server-open", full, sources, depends, packages.BUILD, ("nvidia-kernel-module",))
    yield from (firmware, *parts, no_dkms, modules)
    yield Package("nvidia-kernel-common-580-server", full, depends=(firmware.name,), provides=common)
    yield Package("nvidia-headless-580-server-open", full, depends=(no_dkms.name, modules.name))
    yield Package("nvidia-utils-580-server", full, depends=common)
    yield from packages.companions(version, _REVISION, "-580", depends=common)


def _stubs():
    names = ("nvidia-headless-{}-server-open", "nvidia-dkms-{}-server-open", "nvidia-utils-{}-server")
    for name in (*names, "nvidia-fabricmanager-{}", "libnvidia-nscq-{}"):
        yield Package(name.format(570), f"{RETIRED}-{_REVISION}", depends=(name.format(580),))
