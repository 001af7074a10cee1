"""`make demo`: the shipped playbook against a lab, from an install to a previewed edit."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .ansible import environment
from .lab import running_lab
from .machines import add_node

_VALUES = """\
driver:
  version: "580.105.08"
daemonsets:
  labels:
    team: {team}
devicePlugin:
  version: {plugin}
"""


def _heading(text):
    print(f"\n{'=' * 100}\n{text}\n{'=' * 100}", flush=True)


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    _heading("Starting a real Kubernetes control plane. Its kubelets and GPUs are simulated.")
    with running_lab() as lab, tempfile.TemporaryDirectory() as directory:
        lab.add_gpu_nodes(3, discovered=False, start_seconds=1.5, stop_seconds=0.3)
        add_node(lab.api, "cpu-0", discovered=False, gpus=0)
        values = Path(directory, "values.yaml")
        env = environment(KUBECONFIG=lab.kubeconfig, ANSIBLE_CALLBACK_RESULT_FORMAT="yaml")

        def play(title, *flags):
            command = ["ansible-playbook", "gpufleet.nvidia.cluster", "-e", "operands_src=values.yaml", *flags]
            _heading(f"{title}\n$ {' '.join(command)}")
            with lab.audit() as requests:
                subprocess.run(command, cwd=directory, env=env, stdin=subprocess.DEVNULL, check=True)
            print(f"The API server saw {len(requests)} requests, {len(requests.writes)} of them writes.")

        values.write_text(_VALUES.format(team="research", plugin="v0.19.0"))
        play("1. Install")
        play("2. Run again")
        values.write_text(_VALUES.format(team="platform", plugin="v0.20.0"))
        play("3. Preview an edit: a new device plugin, and a new label on every pod", "--check", "--diff")
        before = lab.pods()
        play("4. Apply it")
        replaced = sorted(before.keys() - lab.pods().keys())
        print(f"{len(replaced)} of {len(before)} pods were replaced: {', '.join(replaced)}.")
    print("The lab is stopped.")


if __name__ == "__main__":
    main()
