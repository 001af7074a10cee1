"""These tests run the operator as a systemd unit and as a Deployment, with leader election between the two."""

import json
import os
import shutil
from pathlib import Path

from ....cluster.operators import NAME, holder
from ....lab.api import eventually
from ....lab.hosts import images
from ....lab.hosts.node import load_images
from ...support import Machine, play, play_failing
from .test_nodes import VALIDATOR, pod_of, ready_container

UNIT = f"{NAME}.service"
COLLECTION = Path(os.environ["ANSIBLE_COLLECTIONS_PATH"], "ansible_collections/gpufleet/nvidia")
ON_HOST = {"operator_mode": "systemd", "operator_hosts": "on-host"}
SPECIAL_CHARACTERS = """a "b" $HOME `c` \\ %h 'd'"""


def repairs_drift(api):
    api.delete("ServiceAccount", VALIDATOR)
    return eventually(lambda: api.get("ServiceAccount", VALIDATOR), "the repair")


def test_a_unit_keeps_the_cluster_converged_and_comes_back_from_a_kill(lab):
    host, api = Machine("on-host"), lab.api
    assert "/home/admin/.ansible/collections" in play_failing("operator", **ON_HOST)
    for part in ("meta", "playbooks/operator.yml", "plugins", "roles"):
        target = host.lab.root / "usr/share/ansible/collections/ansible_collections/gpufleet/nvidia" / part
        target.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (COLLECTION / part).is_dir() else shutil.copy)(COLLECTION / part, target)
    host.run("install -D -o admin -m 600 /etc/kubernetes/kubeconfig /home/admin/.kube/config")
    variables = {**ON_HOST, "operator_environment": {"ODD": SPECIAL_CHARACTERS}, "operator_lease_duration": 10}

    assert f"{UNIT} runs as admin" in play("operator", **variables)
    assert repairs_drift(api)
    first, main = holder(api), host.unit(UNIT, "MainPID")
    assert first.startswith("on-host_")
    assert f"ODD={SPECIAL_CHARACTERS}" in host.run(f"cat /proc/{main}/environ").split("\0")
    eventually(lambda: "create ServiceAccount" in host.run(f"journalctl --unit={UNIT}"), "the repair in the journal")
    assert (play("operator", **variables).changed, host.unit(UNIT, "MainPID")) == (set(), main)

    host.run(f"kill -KILL {main}")
    eventually(lambda: holder(api) not in (None, first), "the restarted unit to lead")


def test_a_deployment_takes_over_when_the_unit_is_removed(lab):
    host, node, api = Machine("on-host"), Machine("in-pod"), lab.api
    load_images(node, images.operator_image(COLLECTION))
    play(
        "operator",
        kubeconfig=lab.kubeconfig,
        operator_mode="deployment",
        operator_image=images.OPERATOR,
        operator_lease_duration=10,
        # The lab's pods have no network, and so no Service leads to the API server.
        operator_pod_template={"spec": {"hostNetwork": True, "nodeSelector": {"kubernetes.io/hostname": "in-pod"}}},
        operator_environment={"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(lab.plane.port)},
    )
    log = f"cat /var/log/pods/*{NAME}*/operator/*"
    eventually(lambda: "standing by: on-host_" in node.run(log), "the pod to stand by")
    container = ready_container(pod_of(lab, NAME, "in-pod"))["containerID"].removeprefix("containerd://")
    spec = json.loads(node.run(f"ctr -n k8s.io containers info {container}"))["Spec"]
    assert (spec["process"]["user"]["uid"], spec["root"]["readonly"]) == (65532, True)

    play("operator", **ON_HOST, operator_state="absent")
    assert (host.has(f"/etc/systemd/system/{UNIT}"), host.has("/etc/gpufleet/operator.env")) == (False, False)
    assert host.try_run("pgrep -u admin -f 'ansible playboo[k]'").stdout == ""
    assert repairs_drift(api)
    assert (holder(api).startswith("in-pod_"), "failed" in node.run(log)) == (True, False)

    # The Lease is deleted only if the pod has released it.
    play("operator", kubeconfig=lab.kubeconfig, operator_mode="deployment", operator_state="absent")
    assert api.get("Lease", NAME, "kube-system") is None
    eventually(lambda: not api.list("Pod", labels=f"app={NAME}"), "the pod to go")
