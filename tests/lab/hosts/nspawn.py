"""This module runs a test host with systemd-nspawn, on a temporary overlay and with only a loopback device."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ..api import eventually
from ..binaries import OLDEST_PYTHON, binary
from . import roots
from .provisioning import USER, provision
from .repositories import repositories
from .roots import call
from .systems import SYSTEMS

RUNNING = roots.HOME / "running"
OLD_PYTHON = "/opt/python"
_REBOOT_EXIT_CODE = 133


class Host:
    def __init__(self, name):
        self.name, self.label, self.directory = name, f"gpufleet-{name}", RUNNING / name
        self.root, self.network = self.directory / "root", Path("/run/netns", self.label)

    @property
    def connection(self):
        """Return the inventory variables by which Ansible reaches the host."""
        options = (
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
            "LogLevel=ERROR",
            f"ProxyCommand='nsenter --net={self.network} nc 127.0.0.1 22'",
            # nc does not pass on that a reboot has ended the connection. It notices when it next has to write.
            "ServerAliveInterval=1",
            "ServerAliveCountMax=30",
        )
        return {
            "ansible_connection": "ssh",
            "ansible_user": USER,
            "ansible_ssh_private_key_file": str(self.directory / "key"),
            "ansible_ssh_common_args": " ".join(f"-o {option}" for option in options),
        }

    @property
    def boots(self):
        return len((self.directory / "boots").read_text())

    def start(self, platform):
        self.stop()
        system = SYSTEMS[platform["system"]]
        manager_layers = [system.manager] if system.is_rpm else []
        layers = [roots.layer(name) for name in manager_layers + platform.get("layers", [])]
        for part in ("upper", "work", "root"):
            (self.directory / part).mkdir(0o755, parents=True)
        lower = ":".join(map(str, [*layers, roots.base()]))
        options = f"lowerdir={lower},upperdir={self.directory}/upper,workdir={self.directory}/work"
        call("mount", "-t", "overlay", "overlay", "-o", options, self.root)
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.directory / "key")
        provision(self.root, platform, (self.directory / "key.pub").read_text())
        call("ip", "netns", "add", self.label)
        call("ip", "-n", self.label, "link", "set", "lo", "up")
        shared = [f"{repositories()}:/srv/lab"]
        if platform.get("oldest_python"):
            shared.append(f"{Path(binary('python', OLDEST_PYTHON)).parents[1]}:{OLD_PYTHON}")
        with open(self.directory / "console.log", "wb") as log:
            command = [sys.executable, "-m", __package__, "run", self.name, *shared]
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        self.wait_for_boot()

    def wait_for_boot(self):
        def is_listening():
            probe = ("nsenter", f"--net={self.network}", "nc", "-z", "127.0.0.1", "22")
            return subprocess.run(probe, check=False).returncode == 0

        eventually(is_listening, f"sshd on {self.name}; see {self.directory}/console.log", 90)

    def run(self, shared):
        """Run the host until it powers off. The cgroups are created here, because the machine may have no systemd."""
        for group in self._cgroups():
            group.mkdir(exist_ok=True)
            (group / "cgroup.procs").write_text(str(os.getpid()))
        command = [
            *("systemd-nspawn", "--boot", f"--directory={self.root}", f"--machine={self.label}", "--register=no"),
            *("--keep-unit", f"--network-namespace-path={self.network}", "--resolv-conf=off", "--link-journal=no"),
            *("--console=read-only", "--system-call-filter=bpf @keyring", *(f"--bind-ro={mount}" for mount in shared)),
        ]
        status = _REBOOT_EXIT_CODE
        while status == _REBOOT_EXIT_CODE:
            with open(self.directory / "boots", "a") as boots:
                boots.write("x")
            status = subprocess.call(command, env={"PATH": os.defpath, "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"})

    def stop(self):
        """Kill the host without a clean shutdown, because its disk is discarded anyway."""

        def kill_remaining():
            lists = [path for group in self._cgroups() for path in group.glob("**/cgroup.procs")]
            pids = set()
            for path in lists:
                with suppress(OSError):
                    pids |= set(map(int, path.read_text().split())) - {0}
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        eventually(kill_remaining, f"{self.name} to stop")
        for group in filter(Path.exists, self._cgroups()):
            for directory, _, _ in os.walk(group, topdown=False):
                os.rmdir(directory)
        if self.network.exists():
            call("ip", "netns", "delete", self.label)
        if os.path.ismount(self.root):
            call("umount", "--lazy", self.root)
        for leftover in (self.directory, Path("/run/systemd/nspawn/propagate", self.label)):
            shutil.rmtree(leftover, ignore_errors=True)

    def _cgroups(self):
        top = Path("/sys/fs/cgroup")
        hierarchies = [top] if (top / "cgroup.controllers").exists() else [top / "systemd", top / "unified"]
        return [hierarchy / self.label for hierarchy in hierarchies if hierarchy.exists()]
