"""Run playbooks and measure their time, CPU and memory."""

import json
import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..lab import ansible


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float
    printed: str


def _megabytes(process, file, kind):
    texts = (Path(f"/proc/{pid}/{file}").read_text() for pid in (process.pid, *ansible.workers_of(process)))
    return [int(match[1]) * 1024 / 1e6 for text in texts if (match := re.search(rf"(?m)^{kind}:\s+(\d+)", text))]


def allocated_by(process):
    """Return the MB that the process and its workers have allocated. A shared page counts once."""
    return sum(_megabytes(process, "smaps_rollup", "Pss_Anon"))


def memory_of(process):
    """Return the allocated MB plus the mapped files of Python and its libraries, which the kernel may evict."""
    return allocated_by(process) + max(_megabytes(process, "status", "RssFile"), default=0)


def peak_memory_of(process):
    """Return the present MB, or more if the kernel has recorded a higher peak for one of the processes."""
    return max(memory_of(process), *_megabytes(process, "status", "VmHWM"), 0)


def cpu_of(process):
    """Return the user and system seconds of the process and its workers, including those that have ended."""
    stats = (Path(f"/proc/{pid}/stat").read_text() for pid in (process.pid, *ansible.workers_of(process)))
    return sum(int(ticks) for stat in stats for ticks in stat.split()[13:17]) / os.sysconf("SC_CLK_TCK")


class Playbook:
    def __init__(self, directory, **variables):
        self.directory, self._variables = directory, variables

    def on(self, lab):
        return Playbook(self.directory, **self._variables | {"KUBECONFIG": lab.kubeconfig})

    def of_tasks(self, name, *tasks):
        path = self.directory / f"{name}.yml"
        path.write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
        return path

    def start(self, *arguments, log, **variables):
        return ansible.start("ansible-playbook", *arguments, log=log, **self._variables | variables)

    def __call__(self, *arguments, fails=False, sample_memory=False):
        """Run a playbook and return its cost.

        With `sample_memory`, memory is read ten times a second. The kernel records each process's own peak in between.
        """
        log, began, peak = self.directory / "playbook.log", time.monotonic(), 0
        process = self.start(*arguments, log=log)
        while not (ended := os.wait4(process.pid, os.WNOHANG if sample_memory else 0))[0]:
            with suppress(OSError):
                peak = max(peak, peak_memory_of(process))
            time.sleep(0.1)
        _, process.returncode, usage = ended
        if bool(process.returncode) != fails:
            sys.exit(log.read_text())
        return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, peak, log.read_text())
