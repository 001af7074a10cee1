from ....cluster.rollout.upgrades import phases
from ....cluster.support import DRIVER, FEW_OPERANDS, cordoned
from ....lab.api import eventually
from ....lab.hosts.images import BOX
from ....lab.hosts.packages import NEW
from ....lab.lab import JOBS
from ...killed_runs import killed_playbook
from ...support import SENTINEL, Machine, play, play_failing

VALIDATOR = "nvidia-operator-validator"
_BOX = {"repository": "localhost", "image": "box", "version": "1"}
_WOULD_BE_REFUSED = r"kills .*refused\. .*driver_allow_disruption=true"
_PROBE = {"initialDelaySeconds": 1, "periodSeconds": 1, "failureThreshold": 60}


def spec(version):
    driver = {"repository": "localhost", "image": "driver", "version": version, "manager": _BOX, "startupProbe": _PROBE}
    # The validator's shell is its pod's first process, and so ignores SIGTERM.
    validator = {**_BOX, "args": ["trap exit TERM; sleep 999999 & wait"]}
    return {**FEW_OPERANDS, "dcgmExporter": {"enabled": False}, "driver": driver, "validator": validator}


def pod_of(lab, app, node, namespace="gpu-operator"):
    pods = [pod for pod in lab.api.list("Pod", namespace, f"app={app}") if pod["spec"].get("nodeName") == node]
    return pods[0] if len(pods) == 1 else {"status": {}}


def ready_container(pod):
    """Return the status of the pod's first ready container, or None."""
    return next((status for status in pod["status"].get("containerStatuses", []) if status["ready"]), None)


def test_operands_wait_for_a_hosts_sentinel(lab, role):
    host = Machine("on-host")
    play("hosts", hosts_pattern="on-host")
    play(role("container_toolkit"), "--limit=in-pod")
    host.run("systemctl stop nvidia-fabricmanager")
    host.wait_for_sentinel("NotReady")

    play("cluster", kubeconfig=lab.kubeconfig, operands_spec=spec("1"), operands_wait=False)
    eventually(lambda: ready_container(pod_of(lab, DRIVER, "in-pod")), "the driver pod")
    eventually(lambda: ready_container(pod_of(lab, VALIDATOR, "in-pod")), "the other node's validator")
    eventually(lambda: "which say: NotReady" in host.run("cat /var/log/pods/*/gpufleet-await-daemons/* || true"))
    assert not ready_container(pod_of(lab, VALIDATOR, "on-host"))

    host.run("systemctl start nvidia-fabricmanager")
    play("cluster", kubeconfig=lab.kubeconfig)


def test_a_host_is_drained_for_its_upgrade(lab):
    host, gpus = Machine("on-host"), {"nvidia.com/gpu": "1"}
    path = f"{lab.api.path('Node', 'on-host')}/status"
    lab.api.request("PATCH", path, {"status": {"capacity": gpus}}, "application/merge-patch+json")
    main = {
        "name": "main",
        "image": BOX,
        "command": ["sh", "-c", "exec 3</dev/nvidia0; trap exit TERM; sleep 999999 & wait"],
        "resources": {"limits": gpus},
        "volumeMounts": [{"name": "gpu", "mountPath": "/dev/nvidia0"}],
    }
    volumes = [{"name": "gpu", "hostPath": {"path": "/dev/nvidia0"}}]
    trainer = lab.add_trainer("trainer", "on-host", containers=[main], volumes=volumes, runtimeClassName="nvidia")
    variables = {"kubeconfig": lab.kubeconfig, "hosts_pattern": "on-host", "driver_version": NEW}
    assert play_failing("hosts", "--check", **variables).matches(_WOULD_BE_REFUSED)
    assert play_failing("upgrade", "--check", upgrade_drain=False, **variables).matches(_WOULD_BE_REFUSED)
    assert f"would evict {trainer}" in play("upgrade", "--check", **variables)

    play("upgrade", **variables)
    assert (host.loaded_version, host.sentinel, cordoned(lab.api)) == (NEW, "Ready\n", set())
    eventually(lambda: ready_container(pod_of(lab, "trainer", "on-host", JOBS)), "the trainer to come back")
    assert trainer != f"{JOBS}/{pod_of(lab, 'trainer', 'on-host', JOBS)['metadata']['name']}"


def test_crashing_driver_pod_is_rolled_back_despite_its_stale_sentinel(lab):
    output = play_failing("upgrade", kubeconfig=lab.kubeconfig, operands_spec=spec("2"), upgrade_rollback=True)
    assert "Rolled back" in output
    assert "not finished" not in output
    node = Machine("in-pod")
    assert (node.loaded_version, node.has(SENTINEL), cordoned(lab.api)) == ("silent", False, set())


def test_a_driver_pod_comes_back_from_a_crash(lab):
    node = Machine("in-pod")
    play("upgrade", kubeconfig=lab.kubeconfig, operands_spec=spec("3"))
    assert (node.loaded_version, node.sentinel) == ("good", "Ready\n")

    container = ready_container(pod_of(lab, DRIVER, "in-pod"))["containerID"].removeprefix("containerd://")
    node.run(f"echo NotReady >{SENTINEL}; ctr -n k8s.io tasks kill --signal=KILL --all {container}")
    eventually(
        lambda: (ready_container(pod_of(lab, DRIVER, "in-pod")) or {}).get("restartCount"), "the restarted driver"
    )
    assert node.sentinel == "Ready\n"


def test_maintain_reboots_a_node_whose_driver_is_a_pod_once_although_its_run_is_killed(lab, tmp_path):
    node, tasks = Machine("in-pod"), tmp_path / "firmware.yml"
    tasks.write_text("- ansible.builtin.shell: id -un >>flashed\n")
    variables = {"kubeconfig": lab.kubeconfig, "maintain_tasks": str(tasks), "maintain_reboot": True}
    boots = [node.boot_id]
    with killed_playbook("maintain", "--limit=in-pod", log=tmp_path / "log", **variables):
        eventually(lambda: node.lab.boots == 2, "the reboot", 180)
    assert cordoned(lab.api) == {"in-pod"}

    play("maintain", "--limit=in-pod", **variables)
    boots.append(lab.api.get("Node", "in-pod")["status"]["nodeInfo"]["bootID"])
    assert (node.lab.boots, boots[1], cordoned(lab.api)) == (2, node.boot_id, set())
    assert boots[0] != boots[1]
    assert (node.run("cat /home/admin/flashed"), node.has("/var/lib/gpufleet-rollouts.json")) == ("admin", False)
    assert ready_container(pod_of(lab, VALIDATOR, "in-pod"))
    assert phases(lab.api)["maintenance-1"] == "Complete"
