"""These tests compare the air-gap image list with what is deployed, and cover the image mirror."""

import json

import pytest

from ...lab.api import eventually
from ...lab.machines import add_node
from ..support import DRIVER, DRIVER_ONLY, Module, drivers, pod_spec

MIRROR = "mirror.example.com:5000/gpu"
ON = {"enabled": True}
SIDECAR = {"podPatch": {"containers": [{"name": "beside", "image": "busybox:1"}]}}
POLICY = {
    **dict.fromkeys(("gds", "gdrcopy", "dcgm", "nodeStatusExporter", "sandboxWorkloads", "nfd"), ON),
    "dcgmExporter": SIDECAR,
}
POOL = {"version": "580", "usePrecompiled": True}
GPU_CLUSTER = [
    {"apiVersion": "nvidia.com/v1alpha1", "kind": "GPUCluster", "spec": {"imageMirror": MIRROR, "nfd": ON}},
    {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": "all"}, "spec": POOL},
]


def deployed_images(api):
    """Return the images of all workloads, including those that an operand is given to start further pods."""
    workloads = [*api.list("DaemonSet"), *api.list("Deployment")]
    specs = [workload["spec"]["template"]["spec"] for workload in workloads]
    containers = [container for spec in specs for container in (*spec.get("initContainers", []), *spec["containers"])]
    variables = (variable for container in containers for variable in container.get("env", []))
    passed_on = {variable["value"] for variable in variables if variable["name"] in ("VALIDATOR_IMAGE", "IMAGE_NAME")}
    return {container["image"] for container in containers} | passed_on


@pytest.mark.parametrize(
    ("module", "documents"), [("cluster_policy", [{**POLICY, "imageMirror": MIRROR}]), ("gpu_cluster", GPU_CLUSTER)]
)
def test_the_list_is_what_gets_deployed_and_all_of_it_is_on_the_mirror(lab, api, tmp_path, module, documents):
    (file := tmp_path / "values.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    add_node(api, "gpu-0")
    add_node(api, "gpu-1", os_id="rhel", os_version="9.6", kernel="5.14.0-570.el9")

    with lab.audit() as requests:
        listed = Module("airgap_info", lab)(
            src=str(file), systems="ubuntu24.04/6.8.0-45-generic,rhel9.6/5.14.0-570.el9"
        )
    Module(module, lab)(src=str(file))

    assert (requests, listed["warnings"]) == ([], [])
    assert {image["mirror"] for image in listed["images"]} == deployed_images(api)
    assert all(image.startswith(f"{MIRROR}/") for image in deployed_images(api))
    assert not any(MIRROR in image["source"] for image in listed["images"])


def test_a_mirror_comes_and_goes_without_a_driver_upgrade(lab, api, policy, upgrade):
    lab.add_gpu_nodes(1)
    policy(spec={**DRIVER_ONLY, "driver": {"version": "1"}}, wait=True)
    before = lab.pods(DRIVER)

    moved = policy(spec={**DRIVER_ONLY, "driver": {"version": "1"}, "imageMirror": MIRROR}, wait=True)

    assert (moved["impact"]["upgrades"], upgrade()["changed"], lab.pods(DRIVER)) == ([], False, before)
    assert pod_spec(api, DRIVER)["containers"][0]["image"] == f"{MIRROR}/nvidia/driver:1-ubuntu24.04"
    policy(spec={**DRIVER_ONLY, "driver": {"version": "2"}, "imageMirror": MIRROR})
    assert upgrade()["impact"]["upgrades"] == ["gpu-0"]
    assert policy(spec={**DRIVER_ONLY, "driver": {"version": "2"}}, wait=True)["impact"]["upgrades"] == []
    assert drivers(api) == {"gpu-0": "2-ubuntu24.04"}


def test_a_mirror_fixes_a_driver_that_cannot_be_pulled_and_restarts_no_other(lab, api, policy, upgrade):
    add_node(api, "connected")
    add_node(api, "cut-off", unpullable="nvcr.io")

    def driver_pull_failures():
        conditions = policy.until_reason("ImagePullFailed", spec=DRIVER_ONLY)["conditions"]
        of_driver = (condition for condition in conditions if condition["subject"] == "driver")
        return [condition["nodes"] for condition in of_driver if condition["reason"] == "ImagePullFailed"]

    assert eventually(driver_pull_failures) == [["cut-off"]]
    policy(spec={**DRIVER_ONLY, "imageMirror": MIRROR})

    assert upgrade()["impact"]["upgrades"] == ["cut-off"]
    assert policy(wait=True)["ready"]
