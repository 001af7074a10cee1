"""These tests check which deploy labels a node gets, and that an uninstall removes only ours."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.module_utils._api.cluster_policy import DEFAULTS
from plugins.module_utils._controllers.common.nodes import without_our_labels
from plugins.module_utils._fleet.node_labels import with_deploy_labels
from plugins.module_utils._k8s.views import Node

NFD = "feature.node.kubernetes.io/"
DEPLOY = "nvidia.com/gpu.deploy."
GPU_NODE_LABELS = {
    f"{NFD}pci-10de.present": "true",
    f"{NFD}system-os_release.ID": "rhel",
    f"{NFD}system-os_release.VERSION_ID": "9.4",
}


def node(labels):
    return Node(kind="Node", metadata={"name": "n", "labels": labels})


def reconciled_labels(labels, later_edit=None):
    """Label a node, apply someone else's edit, label it again, and return its labels."""
    labelled = with_deploy_labels(node(labels), DEFAULTS)
    return with_deploy_labels(labelled.with_metadata(labels=later_edit or {}), DEFAULTS).labels


@pytest.mark.parametrize("device", ["10de", "0302_10de", "0300_10de"])
def test_each_form_of_the_nfd_pci_label_marks_a_gpu_node(device):
    assert reconciled_labels({f"{NFD}pci-{device}.present": "true"})[DEPLOY + "driver"] == "true"


@pytest.mark.parametrize("value", ["false", "paused-for-driver-upgrade", "x_paused-for-mig-change", "pre-installed"])
def test_deploy_label_that_someone_else_set_is_kept(value):
    assert reconciled_labels(GPU_NODE_LABELS, {DEPLOY + "driver": value})[DEPLOY + "driver"] == value


def test_empty_deploy_label_is_set_to_true():
    assert reconciled_labels(GPU_NODE_LABELS, {DEPLOY + "dcgm": ""})[DEPLOY + "dcgm"] == "true"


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
def test_only_mig_capable_nodes_get_the_mig_labels(labels, capable):
    result = reconciled_labels(GPU_NODE_LABELS | labels)
    assert (DEPLOY + "mig-manager" in result, "nvidia.com/mig.config" in result) == (capable, capable)


@pytest.mark.parametrize(
    ("nfd_labels", "keeps_driver"),
    [
        ({}, True),
        ({f"{NFD}pci-0302.present": "true"}, True),
        ({f"{NFD}pci-0302_10de_2330.present": "true"}, True),
        ({f"{NFD}pci-15b3.present": "true"}, True),
        ({f"{NFD}pci-10de.present": "false"}, False),
    ],
)
def test_only_evidence_that_the_gpu_is_gone_removes_the_driver(nfd_labels, keeps_driver):
    result = reconciled_labels(GPU_NODE_LABELS, {f"{NFD}pci-10de.present": None, **nfd_labels})
    assert (DEPLOY + "driver" in result, result["nvidia.com/gpu.present"] == "true") == (keeps_driver, keeps_driver)


def test_uninstall_keeps_what_a_user_has_changed_since():
    user_labels = {DEPLOY + "dcgm": "false", "nvidia.com/mig.config": "all-balanced"}
    original_labels = GPU_NODE_LABELS | {"nvidia.com/mig.capable": "true"}
    edited = with_deploy_labels(node(original_labels), DEFAULTS).with_metadata(
        labels=user_labels | {DEPLOY + "driver": "pre-installed"}
    )
    assert without_our_labels(edited) == node(original_labels | user_labels)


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
    labelled = with_deploy_labels(node(GPU_NODE_LABELS | labels), DEFAULTS)
    assert with_deploy_labels(labelled, DEFAULTS) == labelled
    assert without_our_labels(labelled) == node(GPU_NODE_LABELS | labels)
