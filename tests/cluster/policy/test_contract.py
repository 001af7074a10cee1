"""These tests compare our objects with recordings of the GPU Operator's, which NVIDIA's images are made for."""

import json

import pytest
import yaml

from ...lab.machines import add_node
from ...shared import contract_differences, shared
from ..support import OWNED_KINDS, Module
from ..takeover.recorded_install import VARIANTS, recording

pytestmark = pytest.mark.upstream


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_shows_no_difference(lab, api, variant):
    policy = Module("gpu_cluster" if variant == "dra" else "cluster_policy", lab)
    contract = recording(variant)
    for name, node in contract["nodes"].items():
        add_node(api, name, discovered=False, labels=node["given"])

    result = policy(src=str(shared(f"contract/{variant}.input.yaml")), wait=True)

    objects = [obj for kind in (*OWNED_KINDS, "Node") for obj in api.list(kind)]
    assert contract_differences(contract, objects) == []
    # The recorded specs have the ServiceMonitor on, and the lab has no Prometheus.
    # One variant's MIG file is a stand-in without layouts, and RDMA has a known issue.
    expected = ("serviceMonitor", "mig-configs", "FORCE_REINSTALL")
    assert [warning for warning in result["warnings"] if not any(term in warning for term in expected)] == []
    with lab.audit() as requests:
        policy(state="reconciled")
    assert [event["requestURI"] for event in requests if event["verb"] not in ("get", "list")] == []


def test_the_charts_own_values_install(lab, policy):
    lab.add_gpu_nodes(1, discovered=False)
    assert policy(src=str(shared("upstream/gpu-operator-values.yaml")), wait=True)["ready"]


def test_replacing_nvidias_crd_prunes_nothing(lab, api, policy):
    nvidia_crd = yaml.safe_load(shared("upstream/nvidia.com_clusterpolicies.yaml").read_text())
    spec = yaml.safe_load(shared("wild/openshift-clusterpolicy.yaml").read_text())["spec"]
    policy(spec={})
    lab.reset()
    api.patch("CustomResourceDefinition", nvidia_crd["metadata"]["name"], {"spec": nvidia_crd["spec"]})
    before = api.create("ClusterPolicy", "cluster-policy", spec=spec)["spec"]

    result = policy(state="reconciled")

    after = api.get("ClusterPolicy", "cluster-policy")["spec"]
    assert result["changes"][0]["kind"] == "CustomResourceDefinition"
    assert _leaves(before) <= _leaves(after)


def _leaves(value, path=()):
    if isinstance(value, dict):
        return {leaf for key, item in value.items() for leaf in _leaves(item, (*path, key))}
    return {(path, json.dumps(value))}
