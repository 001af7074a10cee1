"""This module starts and stops a lab in the background, for `make lab` and `make lab-stop`."""

import fcntl
import os
import shlex
import signal
import subprocess
import sys

from .ansible import CHECKOUT, ROOT
from .api import eventually
from .binaries import binary
from .lab import running_lab
from .machines import add_node

_STATE = ROOT / "build" / "lab"
_LOCK, _KUBECONFIG, _LOG = (_STATE / name for name in ("pid", "kubeconfig", "log"))


def _running_pid():
    """Return the lab's pid, or None. The lab locks its pid file, so a reused pid is never mistaken for it."""
    with open(_LOCK, "a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(_LOCK.read_text())
    return None


def serve():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    _LOCK.write_text(str(os.getpid()))
    with open(_LOCK) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with running_lab() as lab:
            lab.add_gpu_nodes(3, discovered=False, start_seconds=1, stop_seconds=0.5)
            add_node(lab.api, "cpu-0", discovered=False, gpus=0)
            _KUBECONFIG.symlink_to(lab.kubeconfig)
            try:
                signal.pause()
            finally:
                _KUBECONFIG.unlink()


def start():
    tools = os.path.dirname(binary("kubectl"))
    if not _running_pid():
        _KUBECONFIG.unlink(missing_ok=True)
        with open(_LOG, "w") as log:
            command = [sys.executable, "-m", "tests.lab", "serve"]
            server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        eventually(lambda: _KUBECONFIG.exists() or server.poll() is not None, "the lab", timeout=400)
        if not _KUBECONFIG.exists():
            sys.exit(_LOG.read_text())
    print("# The lab is running, with three GPU nodes and one without. `make lab-stop` ends it.")
    print(f"export KUBECONFIG={shlex.quote(str(_KUBECONFIG))}")
    print(f"export ANSIBLE_COLLECTIONS_PATH={shlex.quote(str(CHECKOUT))}")
    print(f'export PATH={shlex.quote(f"{os.path.dirname(sys.executable)}:{tools}")}:"$PATH"')


def stop():
    if pid := _running_pid():
        os.kill(pid, signal.SIGTERM)
        eventually(lambda: not _running_pid(), "the lab to stop")
    print("The lab is stopped.")


if __name__ == "__main__":
    _STATE.mkdir(parents=True, exist_ok=True)
    {"start": start, "serve": serve, "stop": stop}[sys.argv[1]]()
