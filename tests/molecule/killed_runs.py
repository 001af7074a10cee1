"""This module runs a playbook that a test kills in mid-way."""

import json
import os
from contextlib import contextmanager, suppress
from pathlib import Path
from signal import SIGKILL

from ..lab import ansible


@contextmanager
def killed_playbook(playbook, *options, log, kubeconfig="", **variables):
    """Start the playbook, and kill it with its workers when the block ends."""
    inventory = Path(os.environ["MOLECULE_INVENTORY_FILE"]).parent
    process = ansible.start(
        *("ansible-playbook", "-i", inventory, f"gpufleet.nvidia.{playbook}", *options, "-e", json.dumps(variables)),
        log=log,
        collections=os.environ["ANSIBLE_COLLECTIONS_PATH"],
        ANSIBLE_CONFIG=os.environ["ANSIBLE_CONFIG"],
        KUBECONFIG=kubeconfig or os.devnull,
    )
    try:
        yield process
    finally:
        for pid in [process.pid, *ansible.workers_of(process)]:
            with suppress(ProcessLookupError):
                os.kill(pid, SIGKILL)
        process.wait()
        print(log.read_text())
