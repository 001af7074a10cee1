"""This module installs the lab's pinned programs from conda-forge, and promtool, into the user's cache, once."""

import asyncio
import fcntl
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

KUBERNETES = ("kubernetes-server ==1.34.3", "kubernetes-client ==1.34.3", "etcd ==3.4.16")
HELMS = [("kubernetes-helm ==3.19.0",), ("kubernetes-helm ==4.2.0",)]
PROMETHEUS = ("prometheus ==2.34.0",)
# This is the oldest Python that a host may have.
OLDEST_PYTHON = ("python ==3.9.23",)
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpufleet"


def _prefix(packages):
    return CACHE / "-".join(spec.partition("==")[2] for spec in packages)


def binary(name, packages=KUBERNETES):
    if not (_prefix(packages) / ".complete").exists():
        # The installer's threads do not survive a fork, and the lab forks.
        subprocess.run([sys.executable, __file__, *packages], check=True)
    return str(_prefix(packages) / "bin" / name)


def promtool():
    """Return promtool's path, or None if it is neither installed nor to be had from apt. conda-forge lacks it."""
    cached = CACHE / "promtool"
    if (installed := shutil.which("promtool")) or not shutil.which("apt-get"):
        return installed
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "promtool.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not cached.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as directory:
                _unpack_promtool(Path(directory)).rename(cached)
    return str(cached)


def _unpack_promtool(directory):
    """The package is only unpacked, with package lists of its own. That needs no root, and starts no server."""

    def run(*command, check=True):
        return subprocess.run(command, cwd=directory, check=check, capture_output=not check)

    (directory / "lists/partial").mkdir(parents=True)
    apt_get = ("apt-get", "-qq", f"-oDir::State::Lists={directory}/lists", f"-oDir::Cache={directory}")
    run(*apt_get, "update")
    # Newer releases of Debian have a package for promtool alone.
    if run(*apt_get, "download", "promtool", check=False).returncode:
        run(*apt_get, "download", "prometheus")
    run("dpkg-deb", "--extract", *directory.glob("*.deb"), "root")
    return directory / "root/usr/bin/promtool"


async def _download(packages):
    import rattler

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, _prefix(packages), cache_dir=CACHE / "packages", show_progress=False)


def install(packages):
    if platform.system() != "Linux":
        sys.exit("The lab runs on Linux only, because Kubernetes' control plane does.")
    CACHE.mkdir(parents=True, exist_ok=True)
    complete = _prefix(packages) / ".complete"
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Installing {', '.join(packages)} into {_prefix(packages)}", file=sys.stderr)
            asyncio.run(_download(packages))
            complete.touch()


if __name__ == "__main__":
    install(sys.argv[1:] or KUBERNETES)
    # The installer's threads can crash the interpreter while it shuts down.
    os._exit(0)
