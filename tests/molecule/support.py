"""This module holds the helpers that the scenarios' tests share."""

import json
import os
import re
import shlex
from contextlib import suppress
from functools import cache
from pathlib import Path

import testinfra

from ..lab import ansible
from ..lab.api import eventually
from ..lab.hosts.nspawn import Host
from ..lab.output import check_output

SENTINEL = "/run/nvidia/validations/.driver-daemons-status"
LAB = "/var/lib/lab"
# This script holds GPU 0 open, as a job does.
_JOB = f"echo $$ >{LAB}/nvml/gpu0/pid; exec sleep infinity 3</dev/nvidia0"


def inventory():
    return str(Path(os.environ["MOLECULE_INVENTORY_FILE"]).parent)


class Machine:
    def __init__(self, name):
        self.name, self.lab = name, Host(name)
        self._host = testinfra.get_host(f"ansible://{name}", ansible_inventory=inventory())

    def try_run(self, script):
        return self._host.run("sudo sh -ec %s", script)

    def run(self, script):
        result = self.try_run(script)
        assert result.rc == 0, f"{self.name}: {script}\n{result.stdout}{result.stderr}"
        return result.stdout.strip()

    def has(self, path):
        return self.try_run(f"test -e {path}").rc == 0

    def write(self, path, text):
        self.run(f"mkdir -p {Path(path).parent}; printf %s {shlex.quote(text)} >{path}")

    def unit(self, name, key="ActiveState"):
        return self.run(f"systemctl show --value --property={key} {name}")

    def invocation_id(self, name):
        """Return the unit's invocation ID, which changes with each restart."""
        return self.unit(name, "InvocationID")

    @property
    def loaded_version(self):
        return self.try_run("cat /sys/module/nvidia/version").stdout.strip()

    @property
    def sentinel(self):
        return self.try_run(f"cat {SENTINEL}").stdout

    def wait_for_sentinel(self, content):
        eventually(lambda: self.sentinel == f"{content}\n", f"{content} on {self.name}")

    @property
    def boot_id(self):
        return self.run("cat /proc/sys/kernel/random/boot_id")

    def reboot(self):
        before = self.boot_id

        def is_back():
            # testinfra raises while ssh cannot connect.
            with suppress(RuntimeError):
                return self.try_run("cat /proc/sys/kernel/random/boot_id").stdout.strip() not in ("", before)

        with suppress(RuntimeError):
            self.try_run("systemctl reboot")
        eventually(is_back, f"{self.name} to reboot")

    @property
    def packages(self):
        """Map each installed package to its version, without the revision."""
        rpm_listing = "rpm -qa --qf '%{NAME} %{VERSION} installed\\n'"
        deb_listing = "dpkg-query -Wf '${Package} ${source:Upstream-Version} ${db:Status-Status}\\n'"
        rows = self.run(f"if command -v rpm >/dev/null; then {rpm_listing}; else {deb_listing}; fi")
        return dict(re.findall(r"(?m)^(\S+) (\S+) installed$", rows))

    @property
    def driver_packages(self):
        return {
            name: version for name, version in self.packages.items() if re.fullmatch(r"[5-9]\d\d\.\d+\.\d+", version)
        }

    @property
    def files(self):
        """Return a checksum of each file that the host has changed, except logs and caches, and the host's packages."""
        upper, directories = self.lab.directory / "upper", ("etc", "usr", "var/lib/apt", "var/lib/dpkg")
        paths = (path for directory in directories for path in (upper / directory).rglob("*"))
        checksums = {str(path.relative_to(upper)): hash(path.read_bytes()) if path.is_file() else 0 for path in paths}
        return checksums, self.packages

    def start_job(self, *properties):
        options = " ".join(f"--property={shlex.quote(setting)}" for setting in properties)
        self.write("/usr/local/bin/job", f"#!/bin/sh\n{_JOB}\n")
        self.run(f"chmod +x /usr/local/bin/job; systemd-run --unit=job --collect --service-type=exec {options} job")
        return self.unit("job", "MainPID")

    @property
    def has_job(self):
        return self.unit("job") == "active"


def _unwrapped(printed):
    return " ".join(re.sub(r"(?m)^\[[a-z][\w-]*\] |\\n", " ", printed).split())


def check_host_output(printed):
    """Hold a run to the rules for output. A role that changes a host skips the steps that it does not need."""
    tasks, changes_hosts = printed.count("\nTASK ["), re.search(r"/(apply|remove)\.yml for ", printed)
    check_output(printed, max_skipped=max(tasks // 2, 40) if changes_hosts else max(tasks // 3, 10))
    assert printed.count("TASK [Print the summary]") <= 1
    failures = re.findall(r"(?m)^\w*[ F]\w*ailed on .*:\n((?:  .*\n)+)", printed)
    assert not [cause for cause in failures if printed.count(cause) > 2]


class PlaybookOutput(str):
    """This is the output of ansible-playbook on one line, so that a test can look for a phrase that is wrapped."""

    status: int
    printed: str

    @classmethod
    def of(cls, printed, status=0):
        output = cls(_unwrapped(printed))
        output.status, output.printed = status, printed
        assert not output.matches("Traceback|A decoy has run")
        return output

    def count_of(self, kind):
        return {host: int(count) for host, count in re.findall(rf"(\S+) : (?=ok=).*?\b{kind}=(\d+)", self)}

    def matches(self, pattern):
        return bool(re.search(pattern, self))

    def error_of(self, host):
        """Return what a role that runs alone has printed for the host, and the result of its last failed task."""
        result = re.findall(rf"(?ms)^fatal: \[{host}\]: (.*?}})$", self.printed)[-1]
        return _unwrapped("\n".join([*re.findall(rf"(?m)^\[{host}\] .*", self.printed), result]))

    @property
    def changed(self):
        return {host for host, count in self.count_of("changed").items() if count}


@cache
def plant_decoys(directory):
    """Give the directory a failing file for each task file of ours, which Ansible must not take for that one."""
    names = {
        path.name
        for pattern in ("playbooks/tasks/**/*.yml", "roles/*/tasks/*.yml")
        for path in ansible.ROOT.glob(pattern)
    }
    for folder in (directory, directory / "tasks", directory / "steps"):
        folder.mkdir(exist_ok=True)
        for name in names:
            (folder / name).write_text("- ansible.builtin.fail: {msg: A decoy has run.}\n")
    return directory


def _run_playbook(playbook, *options, kubeconfig="", **variables):
    name = playbook if isinstance(playbook, Path) else f"gpufleet.nvidia.{playbook}"
    result = ansible.run(
        *("ansible-playbook", "-i", inventory(), name, *options, "-e", json.dumps(variables)),
        cwd=plant_decoys(Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"], "decoys")),
        collections=os.environ["ANSIBLE_COLLECTIONS_PATH"],
        ANSIBLE_CONFIG=os.environ["ANSIBLE_CONFIG"],
        KUBECONFIG=kubeconfig or os.devnull,
    )
    print(result.stdout)
    if playbook in ("hosts", "upgrade", "maintain", "doctor", "quarantine"):
        check_host_output(result.stdout)
    return PlaybookOutput.of(result.stdout, result.returncode)


def play(playbook, *options, **variables):
    """Run the playbook, assert that it succeeds, and return its output."""
    output = _run_playbook(playbook, *options, **variables)
    assert output.status == 0
    return output


def play_interrupted(playbook, *options, **variables):
    """Run the playbook, and assert that it loses its connection, so that not even a rescue runs."""
    assert _run_playbook(playbook, *options, **variables).status == 4


def play_failing(playbook, *options, **variables):
    """Run the playbook, assert that it fails on a host, and return its output."""
    output = _run_playbook(playbook, *options, **variables)
    assert output.status == 2
    return output
