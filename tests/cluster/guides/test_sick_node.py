from plugins.module_utils._fleet.quarantine import quarantine_of
from plugins.module_utils._k8s.views import Node

from ...lab.api import eventually
from ...lab.machines import change_machine, reboot
from ..support import SLIM, cordoned, jobs


def test_sick_node(lab, api, policy, follow):
    def await_gpus(count):
        eventually(lambda: api.get("Node", "gpu-1")["status"]["allocatable"]["nvidia.com/gpu"] == count, "the GPUs")

    lab.add_gpu_nodes(2)
    policy(spec={**SLIM, "driver": {"version": "580.178.04"}}, wait=True)
    trainer = lab.add_trainer("trainer", "gpu-1")
    change_machine(api, "gpu-1", xid=79)
    await_gpus("7")
    guide = follow("docs/guides/sick-node.md", not_run=["gpufleet.nvidia.maintain"])

    assert "Xid 79" in guide.run("nvidia.doctor")
    assert trainer in guide.run("quarantine_drain")
    assert (cordoned(api), jobs(api)) == ({"gpu-1"}, set())
    assert quarantine_of(Node(api.get("Node", "gpu-1"))).reason == "Xid 79, ticket 4711"
    guide.run("kubectl get nodes")

    reboot(api, "gpu-1")
    await_gpus("8")
    guide.finish()
    assert (cordoned(api), quarantine_of(Node(api.get("Node", "gpu-1")))) == (set(), None)
