from ....cluster.support import DRIVER, FEW_OPERANDS, cordoned
from ....lab.api import eventually
from ....lab.hosts.images import BOX
from ....lab.hosts.packages import NEW
from ....lab.lab import JOBS
from ...support import SENTINEL, Machine, play, refusal

VALIDATOR = "nvidia-operator-validator"
_BOX = {"repository": "localhost", "image": "box", "version": "1"}
_PROBE = {"initialDelaySeconds": 1, "periodSeconds": 1, "failureThreshold": 60}


def spec(version):
    driver = {"repository": "localhost", "image": "driver", "version": version, "manager": _BOX, "startupProbe": _PROBE}
    # The validator's shell is its pod's first process, and so ignores SIGTERM.
    validator = {**_BOX, "args": ["trap exit TERM; sleep 999999 & wait"]}
    return {**FEW_OPERANDS, "dcgmExporter": {"enabled": False}, "driver": driver, "validator": validator}


def pod_of(lab, app, node, namespace="gpu-operator"):
    pods = [pod for pod in lab.api.list("Pod", namespace, f"app={app}") if pod["spec"].get("nodeName") == node]
    return pods[0] if len(pods) == 1 else {"status": {}}


def running(pod):
    """Its first container's status, if that is ready."""
    return next((one for one in pod["status"].get("containerStatuses", []) if one["ready"]), None)


def test_operands_wait_for_a_hosts_sentinel(lab, role):
    host = Machine("on-host")
    play("hosts", hosts_pattern="on-host")
    play(role("container_toolkit"), "--limit=in-pod")
    host.run("systemctl stop nvidia-fabricmanager")
    host.await_sentinel("NotReady")

    play("cluster", kubeconfig=lab.kubeconfig, operands_spec=spec("1"), operands_wait=False)
    eventually(lambda: running(pod_of(lab, DRIVER, "in-pod")), "the driver pod")
    eventually(lambda: running(pod_of(lab, VALIDATOR, "in-pod")), "the other node's validator")
    eventually(lambda: "which say: NotReady" in host.run("cat /var/log/pods/*/gpufleet-await-daemons/* || true"))
    assert not running(pod_of(lab, VALIDATOR, "on-host"))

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
    wish = {"kubeconfig": lab.kubeconfig, "hosts_pattern": "on-host", "driver_version": NEW}
    assert "It has to free the GPUs" in refusal("hosts", **wish)
    assert "The real run would be refused" in refusal("hosts", "--check", **wish)
    assert "The real run would be refused" in refusal("upgrade", "--check", upgrade_drain=False, **wish)
    assert f"would evict {trainer}" in play("upgrade", "--check", **wish)

    play("upgrade", **wish)
    assert (host.loaded, host.sentinel, cordoned(lab.api)) == (NEW, "Ready\n", set())
    eventually(lambda: running(pod_of(lab, "trainer", "on-host", JOBS)), "the trainer to come back")
    assert trainer != f"{JOBS}/{pod_of(lab, 'trainer', 'on-host', JOBS)['metadata']['name']}"


def test_a_crashing_driver_pod_is_rolled_back_past_its_stale_not_ready(lab):
    played = refusal("upgrade", kubeconfig=lab.kubeconfig, operands_spec=spec("2"), upgrade_rollback=True)
    assert "Rolled back" in played
    assert "not finished" not in played
    node = Machine("in-pod")
    assert (node.loaded, node.has(SENTINEL), cordoned(lab.api)) == ("silent", False, set())


def test_a_driver_pod_comes_back_from_a_crash(lab):
    node = Machine("in-pod")
    play("upgrade", kubeconfig=lab.kubeconfig, operands_spec=spec("3"))
    assert (node.loaded, node.sentinel) == ("good", "Ready\n")

    container = running(pod_of(lab, DRIVER, "in-pod"))["containerID"].removeprefix("containerd://")
    node.run(f"echo NotReady >{SENTINEL}; ctr -n k8s.io tasks kill --signal=KILL --all {container}")
    eventually(lambda: (running(pod_of(lab, DRIVER, "in-pod")) or {}).get("restartCount"), "the restarted driver")
    assert node.sentinel == "Ready\n"
