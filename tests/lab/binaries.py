"""Installs the lab's pinned Kubernetes and etcd from conda-forge into the user's cache, once."""

import asyncio
import fcntl
import os
import platform
import subprocess
import sys
from pathlib import Path

PACKAGES = ("kubernetes-server ==1.34.3", "kubernetes-client ==1.34.3", "etcd ==3.4.16")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpufleet"
PREFIX = CACHE / "-".join(spec.partition("==")[2] for spec in PACKAGES)
_COMPLETE = PREFIX / ".complete"


def binary(name):
    if not _COMPLETE.exists():
        # The installer's threads do not survive a fork, and the lab forks.
        subprocess.run([sys.executable, __file__], check=True)
    return str(PREFIX / "bin" / name)


async def _download():
    import rattler

    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, PREFIX, cache_dir=CACHE / "packages", show_progress=False)


def install():
    if platform.system() != "Linux":
        sys.exit("The lab runs on Linux only, because Kubernetes' control plane does.")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _COMPLETE.exists():
            print(f"Installing {', '.join(PACKAGES)} into {PREFIX}", flush=True)
            asyncio.run(_download())
            _COMPLETE.touch()


if __name__ == "__main__":
    install()
    # The installer's threads can crash the interpreter while it shuts down.
    os._exit(0)
