"""This module is `make demo`. It runs the shipped playbooks against a lab with GPU jobs and a simulated driver manager.

The demo fails unless the fleet ends ready, and every job that was interrupted had been named by a preview.
"""

import json
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .ansible import environment
from .api import eventually
from .binaries import binary
from .kubelet import is_ready
from .lab import JOBS, running_lab
from .machines import add_node, change_machine, reboot
from .output import check_output

_VALUES = """\
driver:
  version: "{driver}"
  upgradePolicy:
    maxUnavailable: 2
daemonsets:
  labels:
    team: {team}
devicePlugin:
  version: {plugin}
"""
_MAINTENANCE = """\
- hosts: localhost
  gather_facts: false
  tasks:
    - name: Set gpu-1 to {state}
      gpufleet.nvidia.gpu_node: {{name: gpu-1, state: {state}}}
      register: result
    - name: Summarise
      ansible.builtin.debug: {{msg: "{{{{ result.summary | join('; ') }}}}"}}
"""


def _heading(text):
    print(f"\n{'=' * 100}\n{text}\n{'=' * 100}", flush=True)


class Demo:
    def __init__(self, lab, directory):
        self.lab, self.directory = lab, Path(directory)
        self.env = environment(KUBECONFIG=lab.kubeconfig)
        # These hold the output of all previews, and the jobs that have lost their pod.
        self.previews, self.interrupted = "", set()

    def write_values(self, **values):
        (self.directory / "values.yaml").write_text(_VALUES.format(**values))

    def play(self, title, name="cluster", *flags, fails=False):
        values = ("-e", "operands_src=values.yaml") if name in ("cluster", "upgrade") else ()
        return self._run(title, f"gpufleet.nvidia.{name}", *values, *flags, fails=fails)

    def show_rollouts(self):
        print("$ kubectl get gpurollouts", flush=True)
        command = [binary("kubectl"), "--cache-dir", self.directory / "kubectl", "get", "gpurollouts"]
        subprocess.run(command, env=self.env, check=True)

    def maintain(self, title, state, *flags):
        (self.directory / f"{state}.yml").write_text(_MAINTENANCE.format(state=state))
        self._run(title, f"{state}.yml", *flags)

    def _run(self, title, *arguments, fails=False):
        """Run ansible-playbook, and return the number of its writes to the API server."""
        command, jobs = ["ansible-playbook", *arguments], self._jobs()
        _heading(f"{title}\n$ {shlex.join(command)}")
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with (
            self.lab.audit() as requests,
            subprocess.Popen(command, cwd=self.directory, env=self.env, **streams) as run,
        ):
            printed = ""
            for line in run.stdout:
                print(line, end="", flush=True)
                printed += line
        if "--check" in command:
            self.previews += printed
        check_output(printed)
        _require(
            bool(run.returncode) == fails, "The playbook should have failed." if fails else "The playbook has failed."
        )
        print(f"The API server saw {len(requests)} requests, {len(requests.writes)} of them writes.")
        lost = jobs - self._jobs()
        _require(all(job in self.previews for job in lost), f"No preview named all of {sorted(lost)}.")
        self.interrupted |= lost
        return len(requests.writes)

    def _jobs(self):
        pods = (pod for pod in self.lab.api.list("Pod", JOBS) if "deletionTimestamp" not in pod["metadata"])
        return {f"{JOBS}/{pod['metadata']['name']}" for pod in pods if pod["spec"].get("nodeName")}

    def await_jobs(self):
        eventually(lambda: all(job["status"].get("readyReplicas") for job in self.lab.api.list("Deployment", JOBS)))

    def operands_on(self, node):
        pods = self.lab.api.list("Pod")
        return {pod["spec"]["containers"][0]["name"]: pod for pod in pods if pod["spec"].get("nodeName") == node}


def _require(condition, message):
    if not condition:
        sys.exit(f"The demo has failed. {message}")


def _install_and_edit(demo):
    demo.write_values(driver="580.105.08", team="research", plugin="v0.19.0")
    demo.play("1. Install")
    for name, node in (("trainer", "gpu-0"), ("inference", "gpu-1")):
        demo.lab.add_trainer(name, node)
    _require(demo.play("2. Start two GPU jobs, and run again") == 0, "The second run has changed something.")

    demo.write_values(driver="580.105.08", team="platform", plugin="v0.20.0")
    demo.play("3. Preview an edit: a new device plugin, and a new label on every pod", "cluster", "--check", "--diff")
    before = demo.lab.pods()
    demo.play("4. Apply it")
    replaced = sorted(before.keys() - demo.lab.pods().keys())
    print(f"{len(replaced)} of {len(before)} pods were replaced: {', '.join(replaced)}.")


def _upgrade(demo):
    demo.lab.protect("inference")
    not_idle = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["gpu-2"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [not_idle]}}}
    shape = {"completionMode": "Indexed", "completions": 2, "parallelism": 2}
    demo.lab.add_batch_job("pretrain", {"affinity": affinity}, gpus=6, **shape)
    demo.write_values(driver="595.91.07", team="platform", plugin="v0.20.0")
    with demo.lab.history() as history:
        preview = ("--check", "-e", "upgrade_plan_out=plan.json")
        demo.play("5. Plan a driver upgrade. One job has two nodes, and a budget protects another", "upgrade", *preview)
        demo.lab.api.patch("PodDisruptionBudget", "inference", {"spec": {"minAvailable": 0}}, JOBS)
        demo.play("6. Relax that budget, and upgrade by the plan", "upgrade", "-e", "upgrade_plan=plan.json")
    lost_pods = demo.lab.await_batch_job("pretrain")["status"]["failed"]
    _require(lost_pods == 2, f"The job on two nodes has lost {lost_pods} pods.")
    demo.lab.api.delete("Job", "pretrain", JOBS, propagationPolicy="Foreground")
    eventually(lambda: not demo.lab.api.get("Job", "pretrain", JOBS), "the job to go")
    print(f"Drivers restarted on {', '.join(history.restarts)}. Most nodes cordoned at once: {history.most_at_once}.")
    _require(not history.victims, f"A driver was stopped under {history.victims}.")
    demo.await_jobs()


def _bad_driver(demo):
    for node in ("gpu-0", "gpu-1", "gpu-2"):
        change_machine(demo.lab.api, node, crashing="610.12.03")
    demo.write_values(driver="610.12.03", team="platform", plugin="v0.20.0")
    with demo.lab.history() as history:
        demo.play("7. Apply a driver that crashes. It stops at one node, the idle one", fails=True)
        demo.show_rollouts()
        demo.play("8. Roll it back", "upgrade", "-e", "upgrade_rollback=true", fails=True)
        demo.show_rollouts()
    _require(history.restarts == ["gpu-2", "gpu-2"], f"Drivers restarted on {history.restarts}.")
    print("Only gpu-2 ever had the bad driver, and no job was interrupted.")
    demo.write_values(driver="595.91.07", team="platform", plugin="v0.20.0")


def _reboot(demo):
    demo.maintain("9. Preview the drain of gpu-1", "drained", "--check")
    demo.maintain("10. Drain it", "drained")
    before = demo.operands_on("gpu-1").keys()
    _heading("11. Reboot it. NVIDIA's driver manager runs again")
    reboot(demo.lab.api, "gpu-1")
    eventually(lambda: is_ready(demo.operands_on("gpu-1")["nvidia-driver-ctr"]), "the driver to start again")
    is_cordoned = demo.lab.api.get("Node", "gpu-1")["spec"].get("unschedulable")
    _require(is_cordoned and demo.operands_on("gpu-1").keys() == before, "The reboot has undone the drain.")
    print("Its driver is back. It is still cordoned, and its operands are still paused.")
    demo.maintain("12. Return it to service", "serving")
    demo.await_jobs()


def _sick_node(demo):
    api, on_the_node = demo.lab.api, ("-e", "quarantine_nodes=gpu-1")
    change_machine(api, "gpu-1", xid=79)
    eventually(lambda: api.get("Node", "gpu-1")["status"]["allocatable"]["nvidia.com/gpu"] == "7", "the GPU to go")
    demo.play("13. gpu-1 loses a GPU. Ask the doctor", "doctor", "-e", "doctor_json=doctor.json")
    causes = json.loads((demo.directory / "doctor.json").read_text())["causes"]
    _require([cause["nodes"] for cause in causes] == [["gpu-1"]], f"The doctor has found {causes}.")

    quarantine = ("quarantine", *on_the_node, "-e", "quarantine_reason=xid-79", "-e", "quarantine_drain=true")
    demo.play("14. Preview its quarantine", *quarantine, "--check")
    demo.play("15. Quarantine it", *quarantine)
    demo.write_values(driver="595.99.02", team="platform", plugin="v0.20.0")
    with demo.lab.history() as history:
        demo.play("16. Plan the next driver", "upgrade", "--check")
        demo.play("17. Upgrade. The rollout goes round gpu-1", "upgrade")
    _require(sorted(history.restarts) == ["gpu-0", "gpu-2"], f"Drivers restarted on {history.restarts}.")
    _require(api.get("Node", "gpu-1")["spec"].get("unschedulable"), "The upgrade has returned the sick node.")
    demo.show_rollouts()

    reboot(api, "gpu-1")
    demo.play(
        "18. A reboot has brought its GPU back. Release it",
        "quarantine",
        *on_the_node,
        "-e",
        "quarantine_state=released",
    )
    demo.await_jobs()


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    _heading("Starting a real Kubernetes control plane. Its kubelets, its GPUs and NVIDIA's programs are simulated.")
    with running_lab() as lab, tempfile.TemporaryDirectory() as directory:
        lab.add_gpu_nodes(3, discovered=False, start_seconds=1.5, stop_seconds=0.3)
        add_node(lab.api, "cpu-0", discovered=False, gpus=0)
        demo = Demo(lab, directory)
        _install_and_edit(demo)
        _upgrade(demo)
        _bad_driver(demo)
        _reboot(demo)
        _sick_node(demo)
        demo.play("19. Run once more, and wait until all is ready")
        demo.play("20. Ask the doctor", "doctor", "-e", "doctor_fail_if_broken=true")
        state = lab.api.get("ClusterPolicy", "cluster-policy")["status"]["state"]
        _require(state == "ready", f"The ClusterPolicy is {state}.")
        print(f"The fleet is ready. Interrupted, each as a preview had said: {', '.join(sorted(demo.interrupted))}.")
    print("The lab is stopped.")


if __name__ == "__main__":
    main()
