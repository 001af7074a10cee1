from ..takeover.gpu_operator import RELEASE, driver_and_job_pods, nodes_that_it_would_drain
from ..takeover.small_install import V25_3, small_install


def test_switching(lab, api, follow, install_gpu_operator):
    helm = install_gpu_operator(small_install(V25_3, nodes=2))
    lab.start_job("trainer", "gpu-0")
    pods = driver_and_job_pods(api)
    guide = follow("docs/guides/switching.md")

    with lab.audit() as requests:
        guide.run("--check")
    assert requests.writes == []

    with lab.history() as history:
        guide.run("operands_takeover=true")
        assert (api.get("Deployment", "gpu-operator")["spec"]["replicas"], RELEASE in helm("list")) == (0, False)
        assert "kubectl scale deployment gpu-operator" in guide.run("operands_state=released")
        guide.finish()

    assert (driver_and_job_pods(api), history.cordons, nodes_that_it_would_drain(api)) == (pods, [], set())
    assert (api.get("Deployment", "gpu-operator")["spec"]["replicas"], RELEASE in helm("list")) == (1, True)
    assert api.get("ClusterPolicy", "cluster-policy")["spec"]["driver"]["upgradePolicy"]["autoUpgrade"]
