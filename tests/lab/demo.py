"""`make demo`: the shipped playbooks against a lab, from an install to a driver upgrade and the doctor."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .ansible import environment
from .lab import JOBS, running_lab
from .machines import add_node

_VALUES = """\
driver:
  version: "{driver}"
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

        def play(title, *flags, name="cluster"):
            command = ["ansible-playbook", f"gpufleet.nvidia.{name}", "-e", "operands_src=values.yaml", *flags]
            _heading(f"{title}\n$ {' '.join(command)}")
            with lab.audit() as requests:
                subprocess.run(command, cwd=directory, env=env, stdin=subprocess.DEVNULL, check=True)
            print(f"The API server saw {len(requests)} requests, {len(requests.writes)} of them writes.")

        values.write_text(_VALUES.format(driver="580.105.08", team="research", plugin="v0.19.0"))
        play("1. Install")
        play("2. Run again")
        values.write_text(_VALUES.format(driver="580.105.08", team="platform", plugin="v0.20.0"))
        play("3. Preview an edit: a new device plugin, and a new label on every pod", "--check", "--diff")
        before = lab.pods()
        play("4. Apply it")
        replaced = sorted(before.keys() - lab.pods().keys())
        print(f"{len(replaced)} of {len(before)} pods were replaced: {', '.join(replaced)}.")

        for name, node in (("trainer", "gpu-0"), ("inference", "gpu-1")):
            lab.add_trainer(name, node)
        lab.protect("inference")
        values.write_text(_VALUES.format(driver="595.91.07", team="platform", plugin="v0.20.0"))
        play("5. Preview a driver upgrade, with two GPU jobs running", "--check", name="upgrade")
        lab.api.patch("PodDisruptionBudget", "inference", {"spec": {"minAvailable": 0}}, JOBS)
        with lab.history() as history:
            play("6. Relax that budget, and upgrade", "-e", "upgrade_canary=gpu-2", name="upgrade")
        print(
            f"Drivers restarted on {', '.join(history.restarts)}. Most nodes cordoned at once: {history.most_at_once}."
        )
        add_node(lab.api, "gpu-3", taints=[{"key": "team", "value": "vision", "effect": "NoSchedule"}])
        play("7. Add a node with a taint, and do not wait for it", "-e", "operands_wait=false")
        play("8. Ask the doctor", name="doctor")
    print("The lab is stopped.")


if __name__ == "__main__":
    main()
