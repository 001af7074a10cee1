"""Which pods an upgrade evicts, and in what order."""

from ..lab.api import eventually
from ..lab.lab import JOBS
from .support import SLIM, cordoned, drivers, jobs, with_driver


def asking_for(resource):
    return [{"name": "main", "image": "x", "resources": {"limits": {resource: "1"}}}]


def test_budget_that_a_nodes_pods_exceed_is_named_and_costs_no_other_job(lab, api, policy, upgrade):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    trainer = lab.add_trainer("trainer", "gpu-0")
    lab.add_deployment("server", replicas=2, containers=asking_for("nvidia.com/gpu"))
    lab.protect("server")
    eventually(lambda: api.get("PodDisruptionBudget", "server", JOBS)["status"]["disruptionsAllowed"] == 1)

    (blocker,) = policy(spec=with_driver("2"), check=True)["blockers"]
    policy(spec=with_driver("2"))
    upgrade.until("allows no disruption", wait=False)

    assert "PodDisruptionBudget team-a/server" in blocker
    assert (trainer in jobs(api), len(jobs(api))) == (True, 2)
    api.patch("PodDisruptionBudget", "server", {"spec": {"minAvailable": 0}}, JOBS)
    with lab.audit() as requests:
        upgrade()
    evicted = [event["objectRef"]["name"] for event in requests.writes if event["objectRef"].get("subresource")]
    assert [name.partition("-")[0] for name in evicted] == ["server", "trainer"]
    assert (drivers(api), cordoned(api)) == ({"gpu-0": "2-ubuntu24.04"}, set())


def test_gpus_under_other_names_are_found_by_name_and_by_device_class(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    for name, driver in (("accelerator", "gpu.nvidia.com"), ("fabric", "dra.net")):
        selector = {"cel": {"expression": f"device.driver == '{driver}'"}}
        api.create("DeviceClass", name, spec={"selectors": [selector]})
    resources = {
        "shared": "volcano.sh/vgpu-number",
        "by-class": "deviceclass.resource.kubernetes.io/accelerator",
        "other-class": "deviceclass.resource.kubernetes.io/fabric",
        "network": "rdma/hca_shared_devices_a",
        "custom": "example.com/slice",
    }
    for name, resource in resources.items():
        lab.start_job(name, "gpu-0", containers=asking_for(resource))

    def evictions(**overrides):
        driver = {"version": "2", "upgradePolicy": {"gpuResources": overrides}}
        return policy(spec={**SLIM, "driver": driver}, check=True)["impact"]["evictions"]

    assert evictions() == ["team-a/by-class", "team-a/shared"]
    assert evictions(include=[resources["custom"]], exclude=[resources["shared"]]) == [
        "team-a/by-class",
        "team-a/custom",
    ]


def test_each_pool_has_its_own_gpu_resources(lab, policy, pool):
    lab.add_gpu_nodes(2)
    policy(spec={**SLIM, "driver": {"useNvidiaDriverCRD": True}})
    for index, include in enumerate((["example.com/slice"], [])):
        rules = {"upgradePolicy": {"gpuResources": {"include": include}}}
        pool(name=f"p{index}", spec={"nodeSelector": {"kubernetes.io/hostname": f"gpu-{index}"}, **rules}, wait=True)
        lab.start_job(f"job-{index}", f"gpu-{index}", containers=asking_for("example.com/slice"))

    refusal = policy.refusal(state="absent")

    assert ("team-a/job-0" in refusal, "team-a/job-1" in refusal) == (True, False)


def test_preview_waits_for_the_pods_that_wait_for_completion_selects(lab, policy, upgrade):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    lab.start_job("batch", "gpu-0", {"labels": {"kind": "batch"}})
    trainer = lab.add_trainer("trainer", "gpu-0")

    def spec(seconds):
        rules = {"waitForCompletion": {"podSelector": "kind=batch", "timeoutSeconds": seconds}}
        return with_driver("2", upgradePolicy=rules)

    limited = policy(spec=spec(60), check=True)
    policy(spec=spec(0))
    patient = upgrade(check=True)

    assert (patient["waits_for"], patient["impact"]["evictions"], patient["blockers"]) == (
        ["team-a/batch"],
        [trainer],
        [],
    )
    assert any(line.startswith("would wait for team-a/batch") for line in patient["summary"])
    assert (limited["waits_for"], limited["impact"]["evictions"]) == (["team-a/batch"], ["team-a/batch", trainer])
