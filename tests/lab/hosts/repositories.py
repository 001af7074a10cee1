"""This module builds signed repositories of the lab's packages. Every test host has them under /srv/lab."""

import platform
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import distributions, packages
from .roots import cached, call
from .systems import SYSTEMS

URL = "file:///srv/lab"


def _unpack(package, directory):
    for name, content in package.files.items():
        path = directory / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.read_bytes() if isinstance(content, Path) else content.encode())
        path.chmod(0o755 if "bin/" in name else 0o644)


def _dependencies(package, template):
    return ", ".join(
        dependency if isinstance(dependency, str) else template.format(*dependency) for dependency in package.depends
    )


def _deb(package, work, target):
    _unpack(package, work)
    (work / "DEBIAN").mkdir(0o755)
    fields = {
        "Package": package.name,
        "Version": package.version,
        "Architecture": "all",
        "Maintainer": "lab",
        "Description": "A stand-in",
        "Depends": _dependencies(package, "{} (= {})"),
        "Provides": ", ".join((*package.conflicts, *package.provides)),
        **dict.fromkeys(("Conflicts", "Replaces"), ", ".join(package.conflicts)),
    }
    (work / "DEBIAN/control").write_text("".join(f"{key}: {value}\n" for key, value in fields.items() if value))
    for name in ("postinst", "postrm") if package.script else ():
        (work / "DEBIAN" / name).write_text(f"#!/bin/sh\n{package.script}\n")
        (work / "DEBIAN" / name).chmod(0o755)
    call("dpkg-deb", "--build", "-Znone", "--root-owner-group", work, target)


def _rpm(package, work, target):
    _unpack(package, work / "files")
    version, _, release = package.version.partition("-")
    fields = {
        "Name": package.name,
        "Version": version,
        "Release": release,
        "Summary": "A stand-in",
        "License": "none",
        "BuildArch": "noarch",
        "AutoReqProv": "no",
        "Requires": _dependencies(package, "{} = {}"),
        "Provides": ", ".join([*package.conflicts, *(f"{name} = {version}" for name in package.replaces)]),
        "Conflicts": ", ".join(package.conflicts),
        "Obsoletes": ", ".join(f"{name} < {version}" for name in package.replaces),
    }
    lines = [f"{key}: {value}" for key, value in fields.items() if value]
    lines += ["%description", "%install", f"cp -a {work}/files/. %{{buildroot}}" if package.files else ""]
    # The scripts are in Lua, because a host's RPM database starts empty and so provides no shell.
    script = f"os.execute([[export PATH=/usr/sbin:/usr/bin; {package.script}]])"
    lines += [line for name in ("posttrans", "postun") for line in (f"%{name} -p <lua>", script) if package.script]
    (work / "spec").write_text("\n".join([*lines, "%files", *package.files, ""]))
    macros = {"_topdir": work, "_rpmdir": target, "_dbpath": work, "__os_install_post": "%{nil}"}
    macros |= {"_binaries_in_noarch_packages_terminate_build": 0, "_build_id_links": "none"}
    call("rpmbuild", "-bb", *(f"--define={key} {value}" for key, value in macros.items()), work / "spec")


class _Publisher:
    def __init__(self, work):
        self.work, self.gpg = work, ("gpg", "--homedir", work, "--batch", "--passphrase=")
        call(*self.gpg, "--quick-generate-key", "lab", "rsa2048", "sign", "never")
        self.key = call(*self.gpg, "--armor", "--export")
        # Many packages are in several repositories, and each is built only once.
        self.built = {}

    def publish(self, target, contents, *, is_rpm, signs_packages=True):
        def build(package):
            key = (repr(package), is_rpm)
            if key not in self.built:
                work, self.built[key] = (Path(tempfile.mkdtemp(dir=self.work)) for _ in range(2))
                work.chmod(0o755)
                (_rpm if is_rpm else _deb)(package, work, self.built[key])
            shutil.copytree(self.built[key], target, dirs_exist_ok=True)

        target.mkdir(parents=True)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(build, contents))
        if is_rpm:
            macros = (
                f"--define=_gpg_path {self.work}",
                "--define=_gpg_name lab",
                f"--define=__gpg {shutil.which('gpg')}",
            )
            if signs_packages:
                call("rpmsign", *macros, "--addsign", *target.glob("*/*.rpm"))
            call("createrepo_c", "--no-database", target)
            call(*self.gpg, "--armor", "--detach-sign", target / "repodata/repomd.xml")
        else:
            (target / "Packages").write_text(call("apt-ftparchive", "packages", ".", cwd=target))
            release = call("apt-ftparchive", "-oAPT::FTPArchive::Release::Origin=lab", "release", ".", cwd=target)
            (target / "InRelease").write_text(call(*self.gpg, "--clearsign", input=release))


def _build(directory):
    machine, deb_architecture = platform.machine(), call("dpkg", "--print-architecture").strip()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        publisher = _Publisher(work)
        try:
            for key, system in SYSTEMS.items():
                contents = packages.nvidia_packages("ubuntu" if key == "ubuntu22" else key, work)
                publisher.publish(directory / "nvidia" / key, contents, is_rpm=system.is_rpm)
                (directory / "nvidia" / key / system.key).write_text(publisher.key)
                contents = distributions.distribution_packages(key, work)
                publisher.publish(directory / "system" / key, contents, is_rpm=system.is_rpm)
            for key, kernel in (("kernel", distributions.KERNEL_UPDATE), ("driver", distributions.DRIVER_UPDATE)):
                publisher.publish(directory / "updates" / key, distributions.ubuntu_update(kernel, work), is_rpm=False)
            _unpack(packages.runfile(work), directory / "runfile")
            publisher.publish(directory / "toolkit/stable/deb" / deb_architecture, packages.toolkit(), is_rpm=False)
            publisher.publish(
                directory / "toolkit/stable/rpm" / machine, packages.toolkit(), is_rpm=True, signs_packages=False
            )
            publisher.publish(directory / "epel/9/Everything" / machine, [distributions.dkms()], is_rpm=True)
        finally:
            call("gpgconf", "--homedir", name, "--kill", "all")
    for path in ("key.asc", "toolkit/gpgkey", "epel/RPM-GPG-KEY-EPEL-9"):
        (directory / path).write_text(publisher.key)
    call("chmod", "-R", "a+rX", directory)


def repositories():
    here = Path(__file__)
    sources = [
        here,
        *map(here.with_name, ("packages.py", "distributions.py", "systems.py")),
        here.parents[1] / "nvml.c",
    ]
    return cached(
        "repositories", "".join(path.read_text() for path in sources + sorted(packages.PROGRAMS.iterdir())), _build
    )
