"""This module builds the test hosts' file systems: one Debian root, and an overlay layer for each extra package set."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from ..ansible import ROOT
from ..binaries import CACHE

HOME = CACHE / "hosts"
_TOOLS = """apt-utils createrepo-c debian-archive-keyring gcc gnupg iproute2 libc6-dev mmdebstrap netcat-openbsd
    openssh-client rpm systemd-container"""
_SUITE = "trixie"
_BASE = """systemd systemd-sysv dbus kmod openssh-server sudo procps python3 unattended-upgrades containerd runc
    busybox-static"""
_INSTALL = "apt-get install --yes --no-install-recommends"
PYTHON = "3.13"
PIP_PACKAGES = f"usr/local/lib/python{PYTHON}/dist-packages"
_LAYERS = {
    # pip does not compile for another Python version. The generated models of `kubernetes` are never imported.
    "ansible": f"python3 -m compileall -q -j 2 -x kubernetes/.*/models/ /{PIP_PACKAGES}",
    "dnf": f"{_INSTALL} dnf dnf-plugins-core rpm",
    "zypper": f"{_INSTALL} zypper rpm gpg gpg-agent",
    "slurm": f"{_INSTALL} slurmctld slurmd slurm-client",
    "docker": f"{_INSTALL} docker.io docker-cli",
    # A running host has no network, so the packages that the role will install are left in apt's cache.
    "debian-driver": f"{_INSTALL} --download-only nvidia-kernel-dkms nvidia-smi libcuda1 nvidia-persistenced "
    "linux-headers-amd64",
}
_NONINTERACTIVE = {"DEBIAN_FRONTEND": "noninteractive", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}


def call(*command, **options):
    result = subprocess.run(
        [str(argument) for argument in command], capture_output=True, text=True, check=False, **options
    )
    if result.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{result.stdout[-3000:]}{result.stderr[-3000:]}")
    return result.stdout


def obstacle():
    """Return why this machine cannot run test hosts, or an empty string if it can."""
    if os.geteuid():
        return "it needs root"
    return "" if Path("/etc/debian_version").exists() else "it needs a Debian-family machine"


def install_tools():
    with _locked("tools"):
        states = subprocess.run(["dpkg-query", "-Wf=${db:Status-Status} ", *_TOOLS.split()], capture_output=True)
        if states.returncode or set(states.stdout.split()) != {b"installed"}:
            print("Installing the test hosts' tools with apt-get", file=sys.stderr)
            call("apt-get", "update")
            call(*_INSTALL.split(), *_TOOLS.split(), env=os.environ | _NONINTERACTIVE)


def cached(name, recipe, build):
    """Return a directory that `build` has filled. It is built once for each `recipe`."""
    directory = HOME / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    complete = directory.with_suffix(".complete")
    with _locked(name):
        if not complete.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            directory.chmod(0o755)
            build(directory)
            complete.touch()
    return directory


def base():
    def build(directory):
        mirrors = call("apt-get", "indextargets", "--format=$(REPO_URI)", "Origin: Debian", "Label: Debian").split()
        call(
            *("mmdebstrap", "--mode=root", "--variant=apt", "--components=main,contrib,non-free,non-free-firmware"),
            *('--aptopt=Acquire::Check-Valid-Until "false"', '--aptopt=Acquire::Languages "none"'),
            *("--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/locale/*"),
            *("--skip=cleanup/apt/lists", f"--include={','.join(_BASE.split())}", _SUITE, directory, *mirrors[:1]),
        )

    return cached("base", _SUITE + _BASE, build)


def layer(name):
    lower, pins = base(), ROOT / "requirements-lab.txt"
    requirements = [*(ROOT / "meta/requirements.txt").read_text().split(), "ansible-core"] if name == "ansible" else []

    def build(directory):
        script = """mount -t overlay overlay -o "lowerdir=$0,upperdir=$1/files,workdir=$1/work" "$1/root" &&
            mount -t proc proc "$1/root/proc" && cp /etc/resolv.conf /etc/hosts "$1/root/etc" &&
            chroot "$1/root" sh -c "$2" """
        for part in ("files", "work", "root"):
            (directory / part).mkdir(0o755)
        if requirements:
            options = (f"--python-version={PYTHON}", "--only-binary=:all:", "--no-compile", f"--constraint={pins}")
            call(
                sys.executable,
                "-m",
                "pip",
                "install",
                *options,
                "--target",
                directory / "files" / PIP_PACKAGES,
                *requirements,
            )
        command = ("unshare", "--mount", "--pid", "--fork", "sh", "-c", script, lower, directory, _LAYERS[name])
        call(*command, env=os.environ | _NONINTERACTIVE)

    return (
        cached(name, lower.name + _LAYERS[name] + (f"{requirements}{pins.read_text()}" if requirements else ""), build)
        / "files"
    )


@contextmanager
def _locked(name):
    HOME.mkdir(parents=True, exist_ok=True)
    with open(HOME / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
