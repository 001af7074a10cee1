from ...lab.machines import add_node
from ..operators import NAME, holder
from ..support import SLIM, node_labels


def test_operator(lab, api, policy, follow):
    lab.add_gpu_nodes(1)
    policy(spec={**SLIM, "driver": {"version": "580.178.04"}}, wait=True)
    add_node(api, "gpu-1")
    guide = follow("docs/guides/operator.md", not_run=["podman", "operator_mode=systemd"])

    guide.run("operator_duration")
    assert (node_labels(api, "gpu-1")["nvidia.com/gpu.present"], holder(api)) == ("true", None)

    guide.run("kubectl get deployment")
    assert api.get("Deployment", NAME)["status"]["readyReplicas"] == 1

    guide.finish()
    assert (api.get("Deployment", NAME), api.get("ClusterRole", NAME)) == (None, None)
