"""This test takes older images through the API server. The unit tests say what each of them needs."""

from ...unit.operands.test_older_images import chart

POLICY = ("ClusterPolicy", "cluster-policy")
MADE_UP = {"repository": "nvcr.io/nvidia/cloud-native", "image": "gpu-operator-validator", "version": "v26.7.0"}


def images(api):
    pod_specs = [daemon_set["spec"]["template"]["spec"] for daemon_set in api.list("DaemonSet", "")]
    return {container["image"] for pod_spec in pod_specs for container in pod_spec["containers"]}


def test_older_chart_is_installed_and_what_the_first_release_stored_is_healed_or_removed(lab, api, policy):
    lab.add_gpu_nodes(1)
    spec = chart("v24.9.2", cdi={"enabled": False})
    spec["nfd"]["enabled"] = True
    assert policy(spec=spec, wait=True)["ready"]
    assert "nvcr.io/nvidia/cloud-native/gpu-operator-validator:v24.9.2" in images(api)
    assert not policy(spec=spec)["changed"]

    api.patch(*POLICY, {"spec": {"validator": MADE_UP}})
    policy(state="reconciled")
    assert {image for image in images(api) if "gpu-operator" in image} == {"nvcr.io/nvidia/gpu-operator:v26.7.0"}

    api.patch(*POLICY, {"spec": {"toolkit": {"version": "v1.11.0-ubuntu20.04"}}})
    # The first release kept no last valid spec.
    api.delete("ConfigMap", "gpufleet-clusterpolicy-cluster-policy")
    api.delete("Service", "nvidia-dcgm-exporter")
    assert "toolkit.version" in policy.fails("InvalidStoredSpec", state="reconciled")["msg"]
    assert api.get("Service", "nvidia-dcgm-exporter")
    policy(state="absent", wait=True)
    assert images(api) == set()
