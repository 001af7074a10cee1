"""These tests cover the checks of versions, and how a cluster's nodes and specs are read for them."""

import re
from dataclasses import replace
from datetime import UTC, date, datetime

import pytest

from plugins.module_utils._engine import conditions
from plugins.module_utils._fleet.advice import Advisor
from plugins.module_utils._fleet.fleet import Fleet
from plugins.module_utils._fleet.node_gpus import gpus_from_nfd
from plugins.module_utils._fleet.node_labels import NFD_PREFIX, with_deploy_labels
from plugins.module_utils._fleet.pools import SpecEdit, read_policy
from plugins.module_utils._k8s.kinds import CLUSTER_POLICY
from plugins.module_utils._k8s.objects import Manifest
from plugins.module_utils._k8s.snapshot import EmptySnapshot
from plugins.module_utils._k8s.views import Node, manifest
from plugins.module_utils._versions import data
from plugins.module_utils._versions.checks import advise
from plugins.module_utils._versions.gpus import Gpu
from plugins.module_utils._versions.known_issues import KNOWN_ISSUES
from plugins.module_utils._versions.model import Reason, Setup

from ..lab.machines import Machine
from .rollout_helpers import cordoned, fleet, status
from .upgrade_runs import operator, reconcile, settle

TODAY = date(2026, 12, 1)
V100, K80, B200, GH200 = ((Gpu.named(product=name),) for name in ("Tesla V100", "Tesla K80", "B200", "GH200 480GB"))
RTX = (Gpu.named(product="NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"),)
PRODUCT = "nvidia.com/gpu.product"


def reasons(today=TODAY, **setup):
    return [advice.reason.value for advice in advise(Setup(**setup), today)]


def hopper(vbios):
    return (Gpu("hopper", "H100", vbios),)


def test_every_reason_is_one_of_the_engines():
    assert {reason.value for reason in Reason} <= set(conditions.Reason)


@pytest.mark.parametrize(
    ("architecture", "product", "family"),
    [
        ("ada-lovelace", "", "ada"),
        ("Ada Lovelace", "", "ada"),
        ("undefined", "Tesla-V100S-PCIE-32GB-SHARED", "volta"),
        ("", "GRID-V100DX-16Q", "volta"),
        ("", "nvidia-tesla-p4", "pascal"),
        ("", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", "ampere"),
        ("", "NVIDIA-PG506-232", ""),
        ("", "", ""),
    ],
)
def test_a_gpu_is_recognised_by_any_of_its_names(architecture, product, family):
    assert Gpu.named(architecture, product).family == family


@pytest.mark.parametrize(
    ("gpus", "driver", "modules", "expected"),
    [
        (V100, "595.91.07", "", [True]),
        (V100, "595", "", [True]),
        (K80 + V100, "595.91.07", "", [True]),
        (K80 + V100, "580.178.04", "", [True]),
        ((Gpu.with_pci_id(0x1DB5), Gpu.with_pci_id(0x20B0)), "595.91.07", "", [True]),
        (V100 + B200, "580.178.04", "open", [False]),
        ((Gpu.with_pci_id(0x128B), Gpu.with_pci_id(0x2330)), "595.91.07", "", [False]),
        ((Gpu.with_pci_id(0x3041),), "595.91.07", "proprietary", [False]),
        (V100, "625.10.01", "", [True]),
        (K80, "525.147.05", "", [True]),
        (V100, "2", "", []),
        (V100, "580.178.04", "open", [True]),
        (GH200, "580.178.04", "proprietary", [True]),
        (V100, "580.178.04", "proprietary", []),
        ((Gpu(),), "595.91.07", "open", []),
        (V100, "latest", "", []),
        (V100, "sha256:595", "", []),
        (V100, "9" * 5000, "", []),
        # It is not certain which CUDA a branch has.
        (B200, "550.163.01", "", [False]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_only_a_confirmed_mismatch_blocks(gpus, driver, modules, expected):
    mismatches = (Reason.DRIVER_UNSUPPORTED, Reason.KERNEL_MODULES_UNSUPPORTED)
    found = advise(Setup(gpus, driver, modules), TODAY)
    assert [advice.blocks for advice in found if advice.reason in mismatches] == expected
    assert not any(advice.blocks for advice in found if advice.reason not in mismatches)


@pytest.mark.parametrize(
    ("driver", "today", "expected"),
    [
        ("595", date(2026, 12, 30), []),
        ("595", date(2026, 12, 31), ["EndOfLifeNear"]),
        ("595", date(2027, 3, 31), ["EndOfLifeNear"]),
        ("595", date(2027, 4, 1), ["EndOfLife"]),
        ("590", TODAY, ["EndOfLife"]),
        ("525", TODAY, ["EndOfLife"]),
        ("615", date(2040, 1, 1), []),
        ("700", date(2040, 1, 1), []),
    ],
)
def test_the_end_of_life_is_announced(driver, today, expected):
    assert reasons(today, driver=driver) == expected


def test_the_way_out_is_a_branch_that_lasts_and_runs_on_the_gpus():
    def branches(gpus, today):
        (advice,) = advise(Setup(gpus, "535"), today)
        return {branch for branch in data.END_OF_LIFE if f"{branch} (" in advice.remediation}

    assert [branches((), date(2027, 2, 1)), branches(V100, TODAY), branches((), date(2040, 1, 1))] == [
        {620, 580},
        {580},
        set(),
    ]


@pytest.mark.parametrize(
    ("component", "affected", "fixed"),
    [
        ("driver", "580.126.20", "580.178.04"),
        ("driver", "595.71.05", "595.91.07"),
        ("toolkit", "v1.17.7-ubuntu20.04", "1.19.1"),
        ("dcgm", "4.5.2-1-ubuntu22.04", "4.5.3"),
        ("exporter", "4.8.2", "4.8.3"),
    ],
)
def test_a_version_below_a_security_floor_is_told_the_highest_one(component, affected, fixed):
    (advice,) = advise(Setup(**{component: affected}), TODAY)
    assert (advice.reason, fixed in advice.remediation) == (Reason.BELOW_SECURITY_FLOOR, True)
    assert reasons(**{component: fixed}) == []


def test_a_toolkit_is_told_one_version_to_move_to():
    advice = advise(Setup(toolkit="1.18.0", runtime="containerd"), TODAY)
    assert [re.findall(r"1\.1\d\.\d", entry.remediation) for entry in advice] == [["1.19.1"], ["1.19.1"]]


@pytest.mark.parametrize(
    ("device", "family"),
    [(0x1091, ""), (0x06D1, ""), (0x102D, "kepler"), (0x128B, "kepler"), (0x172F, "pascal"), (0x17FD, "maxwell")],
)
def test_a_pci_id_names_the_generation(device, family):
    assert Gpu.with_pci_id(device).family == family


def test_unknown_gpus_are_warned_of_only_where_the_new_driver_drops_some():
    assert reasons(driver="595", previous_driver="580") == ["DriverUnsupported"]
    assert reasons(driver="620", previous_driver="595") == reasons(driver="595", previous_driver="580", gpus=B200) == []


@pytest.mark.parametrize(("count", "requests"), [(2, 2), (50, 1)])
def test_the_node_features_of_many_nodes_take_one_request(count, requests):
    devices = {"elements": [{"attributes": {"class": "0302", "vendor": "10de", "device": "1db5"}}]}
    spec, queries = {"features": {"instances": {"pci.device": devices}}}, []

    class Features(EmptySnapshot):
        def list(self, query):
            queries.append(query)
            return [Manifest(metadata={"name": name}, spec=spec) for name in ("n0", "other")]

    found = gpus_from_nfd(Features(), {f"n{index}" for index in range(count)})

    assert (found, len(queries)) == ({"n0": (Gpu("volta", "Tesla"),)}, requests)


def test_a_downgrade_names_both_versions_of_cuda():
    (advice,) = advise(Setup(driver="580", previous_driver="595.91.07"), TODAY)
    assert (advice.reason, "13.2" in advice.message, "13.0" in advice.message) == (Reason.CUDA_DOWNGRADE, True, True)
    assert reasons(driver="620", previous_driver="595") == reasons(driver="580", previous_driver="580.196.07") == []


CONTAINER = {"has_driver_container": True}
# Each known issue has a setup that it applies to, and a change with which it does not.
ISSUES = {
    "hopper-vbios": ({"driver": "580", "gpus": hopper("96.00.5E.00.01")}, {"gpus": hopper("96.00.9f.00.01")}),
    "hopper-vbios-after-580": ({"driver": "595", "gpus": hopper("96.00.30.00.01")}, {"gpus": hopper("")}),
    "old-dcgm": ({"driver": "580", "exporters_dcgm": "4.2.3"}, {"dcgm": "4.3.1"}),
    "doca-ofed-kernel": ({"has_doca_ofed": True, "kernel": "6.12.0-55.29.1.el10_0.x86_64"}, {"has_doca_ofed": False}),
    "cdmm-gdrcopy": ({"asks_for_cdmm": True, "gdrcopy": "v2.5"}, {"gdrcopy": "v2.5.1"}),
    "exporter-metrics": ({"exporter": "4.9.0-distroless"}, {"has_own_counters": True}),
    "exporter-dcgm": ({"exporter": "4.9.0", "dcgm": "4.6.0-1", "has_own_counters": True}, {"dcgm": "4.7.0"}),
    "mig-beside-whole-gpus": ({"driver": "570.148.08", "has_mig": True, "has_whole_gpus": True}, {"has_mig": False}),
    "cdmm-mig-gds": ({"driver": "580.65.06", "gpus": GH200, "has_gds": True, **CONTAINER}, {"gpus": B200}),
    "b200": ({"driver": "570.124.06", "gpus": B200, **CONTAINER}, {"driver": "570.133.20"}),
    "rtx-pro-6000": ({"driver": "570.211.01", "gpus": RTX}, {"driver": "575.57.08"}),
    "rtx-pro-6000-mig": ({"driver": "575.57.08", "gpus": RTX, "has_mig": True}, {"driver": "580"}),
    "toolkit-imports": ({"toolkit": "v1.18.0", "runtime": "containerd"}, {"runtime": "cri-o"}),
    "toolkit-k3s": ({"toolkit": "v1.17.0-ubi8", "kubelet": "v1.31.1+rke2r1"}, {"kubelet": "v1.31.1"}),
    "plugin-ibverbs": ({"device_plugin": "v0.19.2"}, {"device_plugin": "v0.19.3"}),
    "plugin-ibverbs-before-0.19.2": ({"device_plugin": "v0.19.0"}, {"device_plugin": "v0.18.1"}),
    "mig-manager-rhel8": ({"mig_manager": "v0.13.1", "os": "rhel8.10"}, CONTAINER),
    "gfd-selinux": ({"lacks_gfd_labels_under_selinux": True}, {"lacks_gfd_labels_under_selinux": False}),
    "peermem-restart": ({"keeps_modules_with_rdma": True}, {"keeps_modules_with_rdma": False}),
    "user-namespace": ({"has_gpu_pod_in_user_namespace": True}, {"has_gpu_pod_in_user_namespace": False}),
    "dra-kubernetes": ({"has_dra": True, "kubelet": "v1.34.1-eks-1"}, {"kubelet": "v1.34.2"}),
    "dra-driver": ({"has_dra": True, "driver": "570.211.01"}, {"driver": "580"}),
}


@pytest.mark.parametrize("issue", KNOWN_ISSUES, ids=lambda issue: issue.name)
def test_a_known_issue_warns_only_where_it_applies(issue):
    setup, way_out = ISSUES[issue.name]
    assert [other for other in KNOWN_ISSUES if other.applies(Setup(**setup))] == [issue]
    assert (reasons(**setup).count("KnownIssue"), reasons(**setup | way_out).count("KnownIssue")) == (1, 0)


def fleet_advice(spec, *labels_of_nodes, today=TODAY):
    now = datetime.combine(today, datetime.min.time(), UTC)
    policy = read_policy(EmptySnapshot(), now, manifest(CLUSTER_POLICY, "a"), "", SpecEdit(spec), strict=True)
    nodes = [
        Node(metadata={"name": f"n{index}", "labels": Machine().nfd_labels | labels}, spec={}, status={})
        for index, labels in enumerate(labels_of_nodes)
    ]
    advice = Advisor(Fleet(policy, [])).advise([with_deploy_labels(node, policy.spec) for node in nodes], {})
    return [(entry.condition.reason.value, entry.blocks, *entry.condition.nodes) for entry in advice]


def test_the_default_spec_gets_at_most_one_line_for_a_whole_fleet():
    nodes = [{PRODUCT: "NVIDIA-L40S"}, {PRODUCT: "NVIDIA-H100-80GB-HBM3"}, {}]
    assert fleet_advice({}, *nodes) == []
    assert fleet_advice({}, *nodes, today=date(2027, 4, 1)) == [("EndOfLife", False, "n0", "n1", "n2")]


def test_a_spec_gets_advice_before_any_gpu_node_is_found():
    assert fleet_advice({"driver": {"image": "example.com/driver:580.95.05"}}) == [("BelowSecurityFloor", False)]


@pytest.mark.parametrize(
    ("labels", "is_blocked"),
    [
        ({"nvidia.com/gpu.family": "pascal"}, True),
        ({"cloud.google.com/gke-accelerator": "nvidia-tesla-v100"}, True),
        ({f"{NFD_PREFIX}pci-0302_10de_1db5_10de_1249.present": "true"}, True),
        # This is an NVSwitch.
        ({f"{NFD_PREFIX}pci-0680_10de_1af1.present": "true"}, False),
        ({PRODUCT: "Tesla-V100", "nvidia.com/gpu.deploy.driver": "pre-installed"}, False),
    ],
)
def test_a_nodes_labels_show_whether_it_is_blocked(labels, is_blocked):
    assert fleet_advice({}, labels) == ([("DriverUnsupported", True, "n0")] if is_blocked else [])


def test_a_node_that_turns_out_to_be_blocked_returns_to_service_and_proves_nothing():
    world = fleet(2)
    settle(world, until=lambda: cordoned(world))
    (started,) = cordoned(world)
    blocker = conditions.Condition.stalled(conditions.Reason.DRIVER_UNSUPPORTED, "", "It cannot run there.")

    def planner(reading):
        nodes = [replace(node, incompatibility=blocker) if node.name == started else node for node in reading.nodes]
        return operator(reading._replace(nodes=nodes))

    for _ in range(4):
        reconcile(world, planner)

    assert (cordoned(world), status(world).get("upgraded", 0)) == (world.nodes.keys() - {started}, 0)
    assert started not in world.restarts


MIXED = {"nvidia.com/mig.strategy": "mixed", "nvidia.com/mig-1g.5gb.count": "7", "nvidia.com/gpu.replicas": "1"}
RHEL_8 = {f"{NFD_PREFIX}system-os_release.ID": "rhel", f"{NFD_PREFIX}system-os_release.VERSION_ID": "8.10"}
SELINUX = {f"{NFD_PREFIX}selinux.enabled": "true"}
FORCED = {"env": [{"name": "FORCE_REINSTALL", "value": "true"}]}


@pytest.mark.parametrize(
    ("spec", "labels", "count"),
    [
        ({"driver": {"version": "570.148.08"}}, MIXED, 1),
        ({"driver": {"version": "570.148.08"}}, MIXED | {"nvidia.com/gpu.replicas": "0"}, 0),
        ({"driver": {"enabled": False}}, MIXED | {"nvidia.com/cuda.driver-version.full": "570.148.08"}, 1),
        ({"driver": {"enabled": False}}, RHEL_8 | {"nvidia.com/mig.capable": "true"}, 1),
        ({"driver": {"enabled": False}}, RHEL_8, 0),
        ({"dcgmExporter": {"version": "4.2.3-4.1.3-ubuntu22.04"}}, {}, 1),
        ({"dcgmExporter": {"version": "4.7.0-4.9.0-distroless"}, "dcgm": {"enabled": True}}, {}, 2),
        ({"dcgmExporter": {"version": "4.9.0", "enabled": False}}, {}, 0),
        ({"gfd": {"version": "v0.18.1"}}, SELINUX, 1),
        ({}, SELINUX, 0),
        ({"driver": {"rdma": {"enabled": True}}}, {}, 1),
        ({"driver": {"rdma": {"enabled": True}, "manager": FORCED}}, {}, 0),
    ],
)
def test_known_issues_are_found_in_a_spec_and_its_nodes(spec, labels, count):
    assert fleet_advice(spec, labels).count(("KnownIssue", False, "n0")) == count
