import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.module_utils._api.cluster_policy import DEFAULTS
from plugins.module_utils._controllers.common.nodes import without_our_labels
from plugins.module_utils._fleet.node_labels import with_deploy_labels
from plugins.module_utils._k8s.views import Node

NFD, DEPLOY = "feature.node.kubernetes.io/", "nvidia.com/gpu.deploy."
GPU = {
    f"{NFD}pci-10de.present": "true",
    f"{NFD}system-os_release.ID": "rhel",
    f"{NFD}system-os_release.VERSION_ID": "9.4",
}


def node(labels):
    return Node(kind="Node", metadata={"name": "n", "labels": labels})


def after(labels, then=None):
    first = with_deploy_labels(node(labels), DEFAULTS)
    return with_deploy_labels(first.with_metadata(labels=then or {}), DEFAULTS).labels


@pytest.mark.parametrize("device", ["10de", "0302_10de", "0300_10de"])
def test_gpu_is_found_in_each_of_nfds_spellings(device):
    assert after({f"{NFD}pci-{device}.present": "true"})[DEPLOY + "driver"] == "true"


@pytest.mark.parametrize("value", ["false", "paused-for-driver-upgrade", "x_paused-for-mig-change", "pre-installed"])
def test_chosen_value_stays(value):
    assert after(GPU, {DEPLOY + "driver": value})[DEPLOY + "driver"] == value


def test_empty_value_is_filled():
    assert after(GPU, {DEPLOY + "dcgm": ""})[DEPLOY + "dcgm"] == "true"


@pytest.mark.parametrize(
    ("labels", "capable"),
    [
        ({"nvidia.com/mig.capable": "true"}, True),
        ({"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}, True),
        ({"nvidia.com/gpu.product": "NVIDIA-A100", "nvidia.com/mig.capable": "false"}, False),
        ({"nvidia.com/mig.capable": "true", "nvidia.com/vgpu.host-driver-version": "1"}, False),
        ({}, False),
    ],
)
def test_mig_manager_goes_to_capable_nodes(labels, capable):
    result = after(GPU | labels)
    assert (DEPLOY + "mig-manager" in result, "nvidia.com/mig.config" in result) == (capable, capable)


@pytest.mark.parametrize(
    ("report", "keeps_driver"),
    [
        ({}, True),
        ({f"{NFD}pci-0302.present": "true"}, True),
        ({f"{NFD}pci-0302_10de_2330.present": "true"}, True),
        ({f"{NFD}pci-15b3.present": "true"}, True),
        ({f"{NFD}pci-10de.present": "false"}, False),
    ],
)
def test_only_evidence_that_the_gpu_is_gone_removes_the_driver(report, keeps_driver):
    result = after(GPU, {f"{NFD}pci-10de.present": None, **report})
    assert (DEPLOY + "driver" in result, result["nvidia.com/gpu.present"] == "true") == (keeps_driver, keeps_driver)


def test_uninstall_keeps_what_a_user_has_changed_since():
    chosen = {DEPLOY + "dcgm": "false", "nvidia.com/mig.config": "all-balanced"}
    start = GPU | {"nvidia.com/mig.capable": "true"}
    edited = with_deploy_labels(node(start), DEFAULTS).with_metadata(
        labels=chosen | {DEPLOY + "driver": "pre-installed"}
    )
    assert without_our_labels(edited) == node(start | chosen)


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from(
            [DEPLOY + "driver", DEPLOY + "mig-manager", "nvidia.com/mig.capable", "nvidia.com/mig.config", "x"]
        ),
        st.sampled_from(["true", "false", "all-disabled", "paused-for-mig-change"]),
    )
)
def test_labelling_is_done_in_one_write_and_undone_exactly(labels):
    once = with_deploy_labels(node(GPU | labels), DEFAULTS)
    assert with_deploy_labels(once, DEFAULTS) == once
    assert without_our_labels(once) == node(GPU | labels)
