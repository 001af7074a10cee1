"""These tests check which pods an upgrade evicts, and in what order."""

from ...lab.api import eventually
from ...lab.lab import JOBS
from ..support import DRIVER_ONLY, condition_of, cordoned, drivers, jobs, with_driver


def containers_requesting(resource):
    return [{"name": "main", "image": "x", "resources": {"limits": {resource: "1"}}}]


def test_exceeded_disruption_budget_is_named_and_no_other_job_is_evicted(lab, api, policy, upgrade):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    trainer = lab.add_trainer("trainer", "gpu-0")
    lab.add_deployment("server", replicas=2, containers=containers_requesting("nvidia.com/gpu"))
    lab.protect("server")
    eventually(lambda: api.get("PodDisruptionBudget", "server", JOBS)["status"]["disruptionsAllowed"] == 1)

    def protected_pods():
        conditions = upgrade(wait=False)["conditions"]
        # While the budget still allows a disruption, its condition names no pod.
        return {condition["pod"] for condition in conditions if condition["reason"] == "PodDisruptionBudget"} - {""}

    preview = policy(spec=with_driver("2"), check=True)
    policy(spec=with_driver("2"))
    protected = eventually(protected_pods)

    assert len(preview["blockers"]) == 1
    assert "PodDisruptionBudget team-a/server" in condition_of(preview, "PodDisruptionBudget", "gpu-0")["message"]
    assert trainer in jobs(api)
    assert len(jobs(api)) == 2
    assert jobs(api) - {trainer} <= protected
    api.patch("PodDisruptionBudget", "server", {"spec": {"minAvailable": 0}}, JOBS)
    with lab.audit() as requests:
        upgrade()
    written = (event["objectRef"] for event in requests.writes)
    evicted = [target["name"] for target in written if target.get("subresource") == "eviction"]
    assert [name.partition("-")[0] for name in evicted] == ["server", "trainer"]
    assert (drivers(api), cordoned(api)) == ({"gpu-0": "2-ubuntu24.04"}, set())


def test_gpus_under_other_names_are_found_by_name_and_by_device_class(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=DRIVER_ONLY | with_driver("1"), wait=True)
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
        lab.start_job(name, "gpu-0", containers=containers_requesting(resource))

    def evictions(**overrides):
        driver = {"version": "2", "upgradePolicy": {"gpuResources": overrides}}
        return policy(spec={**DRIVER_ONLY, "driver": driver}, check=True)["impact"]["evictions"]

    assert evictions() == ["team-a/by-class", "team-a/shared"]
    assert evictions(include=[resources["custom"]], exclude=[resources["shared"]]) == [
        "team-a/by-class",
        "team-a/custom",
    ]


def test_each_pool_has_its_own_gpu_resources(lab, policy, pool):
    lab.add_gpu_nodes(2)
    policy(spec={**DRIVER_ONLY, "driver": {"useNvidiaDriverCRD": True}})
    for index, include in enumerate((["example.com/slice"], [])):
        rules = {"upgradePolicy": {"gpuResources": {"include": include}}}
        pool(name=f"p{index}", spec={"nodeSelector": {"kubernetes.io/hostname": f"gpu-{index}"}, **rules}, wait=True)
        lab.start_job(f"job-{index}", f"gpu-{index}", containers=containers_requesting("example.com/slice"))

    message = policy.fails("GpusInUse", state="absent")["msg"]

    assert "team-a/job-0" in message
    assert "team-a/job-1" not in message


def test_preview_waits_for_the_pods_that_wait_for_completion_selects(lab, policy, upgrade):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    lab.start_job("batch", "gpu-0", {"labels": {"kind": "batch"}})
    trainer = lab.add_trainer("trainer", "gpu-0")

    def spec(seconds):
        rules = {"waitForCompletion": {"podSelector": "kind=batch", "timeoutSeconds": seconds}}
        return with_driver("2", upgradePolicy=rules)

    with_timeout = policy(spec=spec(60), check=True)
    policy(spec=spec(0))
    without_timeout = upgrade(check=True)

    assert without_timeout["waits_for"] == with_timeout["waits_for"] == ["team-a/batch"]
    assert (without_timeout["impact"]["evictions"], without_timeout["blockers"]) == ([trainer], [])
    assert any("team-a/batch" in line and "waitForCompletion" in line for line in without_timeout["summary"])
    assert with_timeout["impact"]["evictions"] == ["team-a/batch", trainer]
