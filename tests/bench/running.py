"""Run a playbook that lasts, such as the operator, and measure it meanwhile."""

import os
import signal
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from ..cluster.operators import Operators, metrics_at
from ..lab import ansible
from ..lab.api import eventually
from ..lab.control_plane import reserve_port
from .fleet import TIMEOUT_SECONDS
from .playbook import allocated_by, cpu_of, memory_of, peak_memory_of

_CALLBACKS = Path(__file__).parent / "callbacks"


class RunningPlaybook:
    def __init__(self, playbook, name, *arguments, **variables):
        self.name, self.log, self.peak_megabytes = name, playbook.directory / f"{name}.log", 0
        self._profiles = os.environ.get("BENCH_PROFILES")
        if self._profiles:
            variables["ANSIBLE_CALLBACK_PLUGINS"] = _CALLBACKS
        self._process = playbook.start(f"gpufleet.nvidia.{name}", *arguments, log=self.log, **variables)
        threading.Thread(target=self._sample_memory, daemon=True).start()

    @property
    def allocated(self):
        return allocated_by(self._process)

    @property
    def megabytes(self):
        return memory_of(self._process)

    @property
    def cpu_seconds(self):
        return cpu_of(self._process)

    def wait_for(self, condition, what):
        """Return as soon as the condition holds, and fail if the playbook ends first."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            is_hopeless = self._process.poll() is not None or time.monotonic() > deadline
            assert not is_hopeless, f"gave up waiting for {what}:\n{self.log.read_text()[-5000:]}"
            time.sleep(0.02)

    @contextmanager
    def profiled(self, title):
        """With BENCH_PROFILES set to a folder, write a cProfile of what the worker does during the block."""
        if not self._profiles:
            yield
            return
        worker, folder = ansible.workers_of(self._process)[-1], Path(self._profiles)
        os.kill(worker, signal.SIGUSR1)
        yield
        os.kill(worker, signal.SIGUSR2)
        eventually((folder / "last.prof").exists, "the profile")
        (folder / "last.prof").rename(folder / f"{self.name}-{title}.prof")

    def stop(self):
        if self._process.poll() is None:
            workers = ansible.workers_of(self._process)
            self._process.terminate()
            self._process.wait()
            eventually(lambda: not any(map(ansible.is_running, workers)), f"the {self.name} playbook to end")

    def _sample_memory(self):
        while self._process.returncode is None:
            with suppress(OSError):
                self.peak_megabytes = max(self.peak_megabytes, peak_memory_of(self._process))
            time.sleep(0.5)


class RunningOperator(RunningPlaybook):
    def __init__(self, playbook, kubeconfig):
        self._port = reserve_port()
        super().__init__(playbook, "operator", "-e", f"operator_listen_port={self._port}", KUBECONFIG=kubeconfig)

    @property
    def reconciles(self):
        return int(metrics_at(self._port)["reconciliation_total"])

    def await_quiet(self, seconds):
        """Wait until the operator has not reconciled for so many seconds."""
        while True:
            before = self.reconciles
            time.sleep(seconds)
            if self.reconciles == before:
                return


@contextmanager
def running_operator(lab, playbook):
    """Run the operator's playbook with its ServiceAccount's token, and wait until it calls the cluster ready."""
    with Operators(lab, lab.plane.directory) as operators:
        operator = RunningOperator(playbook, operators.kubeconfig)
        try:
            operator.wait_for(lambda: "Z ready" in operator.log.read_text(), "the operator")
            yield operator
        finally:
            operator.stop()
