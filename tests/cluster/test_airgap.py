"""The list of images against what is really deployed, and the mirror."""

import json

import pytest

from ..lab.machines import add_node
from .support import DRIVER, DRIVER_ONLY, Module, drivers, pod_spec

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


def deployed(api):
    """Also those that an operand is told of, to start further pods."""
    specs = [one["spec"]["template"]["spec"] for kind in ("DaemonSet", "Deployment") for one in api.list(kind)]
    containers = [one for spec in specs for one in (*spec.get("initContainers", []), *spec["containers"])]
    named = (one for container in containers for one in container.get("env", []))
    return {one["image"] for one in containers} | {
        one["value"] for one in named if one["name"] in ("VALIDATOR_IMAGE", "IMAGE_NAME")
    }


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
    assert {one["mirror"] for one in listed["images"]} == deployed(api)
    assert all(image.startswith(f"{MIRROR}/") for image in deployed(api))
    assert not any(MIRROR in one["source"] for one in listed["images"])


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


def test_a_mirror_mends_a_driver_that_cannot_be_pulled_and_restarts_no_other(lab, api, policy, upgrade):
    add_node(api, "connected")
    add_node(api, "cut-off", unpullable="nvcr.io")
    policy.until("ImagePullBackOff", spec=DRIVER_ONLY)
    policy(spec={**DRIVER_ONLY, "imageMirror": MIRROR})

    assert upgrade()["impact"]["upgrades"] == ["cut-off"]
    assert policy(wait=True)["ready"]
