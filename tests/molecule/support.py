"""What the scenarios' tests share."""

import json
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import testinfra

from ..lab import ansible
from ..lab.api import eventually
from ..lab.hosts.nspawn import Host

SENTINEL = "/run/nvidia/validations/.driver-daemons-status"
LAB = "/var/lib/lab"
# For what a test leaves running: it holds GPU 0 as a job does.
_JOB = f"echo $$ >{LAB}/nvml/gpu0/pid; exec sleep infinity 3</dev/nvidia0"


def _inventory():
    return str(Path(os.environ["MOLECULE_INVENTORY_FILE"]).parent)


class Machine:
    def __init__(self, name):
        self.name, self.lab = name, Host(name)
        self._host = testinfra.get_host(f"ansible://{name}", ansible_inventory=_inventory())

    def attempt(self, script):
        return self._host.run("sudo sh -ec %s", script)

    def run(self, script):
        done = self.attempt(script)
        assert done.rc == 0, f"{self.name}: {script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def has(self, path):
        return self.attempt(f"test -e {path}").rc == 0

    def write(self, path, text):
        self.run(f"mkdir -p {Path(path).parent}; printf %s {shlex.quote(text)} >{path}")

    def unit(self, name, key="ActiveState"):
        return self.run(f"systemctl show --value --property={key} {name}")

    def start_of(self, name):
        """Another after each restart."""
        return self.unit(name, "InvocationID")

    @property
    def loaded(self):
        return self.attempt("cat /sys/module/nvidia/version").stdout.strip()

    @property
    def sentinel(self):
        return self.attempt(f"cat {SENTINEL}").stdout

    def await_sentinel(self, content):
        eventually(lambda: self.sentinel == f"{content}\n", f"{content} on {self.name}")

    @property
    def boot(self):
        return self.run("cat /proc/sys/kernel/random/boot_id")

    def reboot(self):
        before = self.boot

        def is_back():
            # testinfra raises while ssh cannot connect.
            with suppress(RuntimeError):
                return self.attempt("cat /proc/sys/kernel/random/boot_id").stdout.strip() not in ("", before)

        with suppress(RuntimeError):
            self.attempt("systemctl reboot")
        eventually(is_back, f"{self.name} to reboot")

    @property
    def packages(self):
        """By name, without the revision."""
        listing = "rpm -qa --qf '%{NAME} %{VERSION} installed\\n'"
        otherwise = "dpkg-query -Wf '${Package} ${source:Upstream-Version} ${db:Status-Status}\\n'"
        rows = self.run(f"if command -v rpm >/dev/null; then {listing}; else {otherwise}; fi")
        return dict(re.findall(r"(?m)^(\S+) (\S+) installed$", rows))

    @property
    def driver_packages(self):
        return {name: one for name, one in self.packages.items() if re.fullmatch(r"[5-9]\d\d\.\d+\.\d+", one)}

    @property
    def files(self):
        """Each that this host has changed, with its checksum. Logs and caches are left out."""
        upper, places = self.lab.directory / "upper", ("etc", "usr", "var/lib/apt", "var/lib/dpkg")
        paths = (path for place in places for path in (upper / place).rglob("*"))
        return {
            str(path.relative_to(upper)): hash(path.is_file() and path.read_bytes()) for path in paths
        }, self.packages

    def start_job(self, *properties):
        options = " ".join(f"--property={shlex.quote(one)}" for one in properties)
        self.write("/usr/local/bin/job", f"#!/bin/sh\n{_JOB}\n")
        self.run(f"chmod +x /usr/local/bin/job; systemd-run --unit=job --collect --service-type=exec {options} job")
        return self.unit("job", "MainPID")

    @property
    def has_job(self):
        return self.unit("job") == "active"


class Played(str):
    """What ansible-playbook printed, with each run of spaces and line ends as one space."""

    status: int

    def count_of(self, kind):
        return {host: int(count) for host, count in re.findall(rf"(\S+) : (?=ok=).*?\b{kind}=(\d+)", self)}

    @property
    def changed(self):
        return {host for host, count in self.count_of("changed").items() if count}


def attempt(playbook, *options, kubeconfig="", **variables):
    name = playbook if isinstance(playbook, Path) else f"gpufleet.nvidia.{playbook}"
    done = ansible.run(
        *("ansible-playbook", "-i", _inventory(), name, *options, "-e", json.dumps(variables)),
        collections=os.environ["ANSIBLE_COLLECTIONS_PATH"],
        ANSIBLE_CONFIG=os.environ["ANSIBLE_CONFIG"],
        KUBECONFIG=kubeconfig or os.devnull,
    )
    print(done.stdout)
    played = Played(" ".join(done.stdout.split()))
    played.status = done.returncode
    assert "Traceback" not in played
    return played


def play(playbook, *options, **variables):
    played = attempt(playbook, *options, **variables)
    assert played.status == 0
    return played


def refusal(playbook, *options, **variables):
    played = attempt(playbook, *options, **variables)
    assert played.status == 2
    return played
