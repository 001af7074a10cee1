"""These tests set up each cause of the table in docs/doctor.md on a node, and check that the doctor finds it."""

import json
import re
from html.parser import HTMLParser
from typing import NamedTuple

import pytest
import yaml

from plugins.module_utils._health.doctor.page import render_page
from plugins.module_utils._host.conditions import Condition, Reason

from ...lab import ansible
from ...lab.api import NAMESPACE, eventually
from ...lab.machines import NFD, add_node, change_machine
from ..support import DRIVER, PLUGIN, SLIM, Module, with_driver

DEPLOY = "nvidia.com/gpu.deploy."
MANUAL = (ansible.ROOT / "docs" / "doctor.md").read_text()
# Each row of the table has a link, and a phrase of the message in italics.
TABLE = re.findall(r"(?m)^\| `(\w+)` \| [^*|]*\*([^*]+)\*", MANUAL)
RULES = yaml.safe_load(re.search(r"(?ms)^rules:.*?(?=^```)", MANUAL)[0])["rules"]
SPEC = {section: {"enabled": False} for section in ("gfd", "migManager", "nfd")}
MARKUP = '<script>alert("{{ 1 + 1 }}")</script>'
GPU_LOST = Condition(Reason.GPU_UNUSABLE, "GPU 3 cannot be used: GPU is lost.", "Look for its Xid in dmesg.")
NO_NVML_LIBRARY = Condition(
    Reason.NVML_UNAVAILABLE,
    "The kernel module is loaded, but the host has no NVML library, as is usual under a driver container.",
)


@pytest.fixture
def doctor(lab):
    """Run fleet_info with only the permissions that the manual asks for."""
    metadata, role_ref = {"labels": {"lab": "doctor"}}, {"kind": "ClusterRole", "name": "doctor"}
    lab.api.create("ClusterRole", "doctor", metadata=metadata, rules=RULES)
    subjects = [{"kind": "User", "name": "limited"}]
    lab.api.create("ClusterRoleBinding", "doctor", metadata=metadata, roleRef=role_ref, subjects=subjects)
    module, kubeconfig = Module("fleet_info", lab), str(lab.plane.kubeconfig("limited"))
    eventually(lambda: not module.attempt(kubeconfig=kubeconfig).get("failed"), "the doctor's permissions")
    return lambda **params: module(kubeconfig=kubeconfig, **params)


def host_facts(*conditions, loaded="595.91.07", state="ok"):
    driver = {"loaded": loaded, "on_disk": None, "library": None, "mismatch": False}
    return {
        "has_gpu": True,
        "working_gpus": 0 if state == "ok" else None,
        "conditions": [condition.as_dict() for condition in conditions],
        "problems": [condition.explanation for condition in conditions],
        "driver": driver,
        "nvml": {"state": state},
        "pci": {"gpus": [{}] * 8},
        "gpus": [],
    }


def pod_on(api, node, app):
    def find():
        return next((pod for pod in api.list("Pod", labels=f"app={app}") if pod["spec"].get("nodeName") == node), None)

    return eventually(find, f"{app} on {node}")


def add_warning_event(api, pod, message, reason="Failed"):
    pod_ref = {"kind": "Pod", "namespace": NAMESPACE, **{key: pod["metadata"][key] for key in ("name", "uid")}}
    api.create("Event", pod["metadata"]["name"], involvedObject=pod_ref, type="Warning", reason=reason, message=message)


def set_allocatable(api, node, count):
    eventually(lambda: "nvidia.com/gpu" in api.get("Node", node)["status"]["allocatable"], f"the GPUs of {node}")
    api.patch("Node", f"{node}/status", {"status": {"allocatable": {"nvidia.com/gpu": str(count)}}})


class Diagnosis(NamedTuple):
    state: str
    link: str
    reason: str
    # The table in docs/doctor.md quotes this part of the message, so that users can search for it.
    documented_phrase: str

    def matches(self, node):
        if (node["state"], node["link"], node["reason"]) != (self.state, self.link, self.reason):
            return False
        return self.documented_phrase in node["cause"] and bool(node["next_step"]) == bool(self.link)


def await_diagnoses(doctor, expected, **params):
    """Return the first report in which each node has its expected diagnosis, and all other nodes are healthy."""
    mismatches = {}

    def matching_report():
        report = doctor(**params)
        nodes = {node["name"]: node for node in report["nodes"]}
        mismatches.clear()
        mismatches.update(dict.fromkeys(expected.keys() - nodes.keys(), "not in the report"))
        for name, node in nodes.items():
            if not expected.get(name, HEALTHY).matches(node):
                mismatches[name] = [node[key] for key in ("state", "link", "reason", "cause", "next_step")]
        return None if mismatches else report

    try:
        return eventually(matching_report)
    except AssertionError as error:
        error.add_note(f"These nodes differ: {mismatches}")
        raise


HEALTHY = Diagnosis("healthy", "", "", "")
OUTSIDE_AN_UPGRADE = {
    "down": Diagnosis("broken", "node", "NodeNotReady", "the node is NotReady"),
    "cordoned": Diagnosis("off", "node", "NodeCordoned", "somebody has cordoned it"),
    "unseen": Diagnosis("unknown", "discovery", "NotDiscovered", "NFD has not labelled it"),
    "hidden": Diagnosis("broken", "discovery", "GpuNotDetected", "the host has GPUs, and NFD reports none"),
    "no-os": Diagnosis("broken", "discovery", "OsUnknown", "NFD has not reported its system"),
    "gone": Diagnosis("broken", "discovery", "GpuNotDetected", "NFD no longer finds an NVIDIA device"),
    "new": Diagnosis("broken", "labels", "LabelMissing", "it lacks the label"),
    "opted-out": Diagnosis("off", "labels", "DisabledByLabel", "it is labelled nvidia.com/gpu.deploy.operands=false"),
    "no-plugin": Diagnosis("off", "labels", "DisabledByLabel", "so no plugin offers its GPUs"),
    "paused": Diagnosis("starting", "labels", "OperandPaused", "is paused-for-"),
    "tainted": Diagnosis("broken", "taints", "UntoleratedTaint", "keeps its pod away"),
    "no-image": Diagnosis("broken", "image", "ImagePullFailed", "ImagePullBackOff"),
    "crashes": Diagnosis("broken", "driver", "ContainerFailed", "driver: CrashLoopBackOff"),
    "v100": Diagnosis("broken", "driver", "DriverUnsupported", "cannot run on"),
    "builds": Diagnosis("starting", "driver", "PodStarting", "is running, but not ready yet"),
    "bare-host": Diagnosis("broken", "driver", "MissingOnHost", "the host has no working driver"),
    "gated": Diagnosis("broken", "sentinel", "DriverDaemonsNotReady", "have not said Ready"),
    "probed": Diagnosis("starting", "sentinel", "DriverDaemonsNotReady", "have not said Ready"),
    "toolkit": Diagnosis("broken", "toolkit", "ContainerFailed", "toolkit: CrashLoopBackOff"),
    "bare-runtime": Diagnosis("broken", "toolkit", "MissingOnHost", "the host's runtime gives containers no GPU"),
    "no-handler": Diagnosis("broken", "toolkit", "MissingOnHost", "the host's runtime gives containers no GPU"),
    "left-paused": Diagnosis("broken", "driver", "ContainerFailed", "driver: CrashLoopBackOff"),
    "given-up": Diagnosis("broken", "upgrade", "UpgradeFailed", "its upgrade has failed"),
    "invalid": Diagnosis("broken", "validator", "ContainerFailed", "validator: CrashLoopBackOff"),
    "empty": Diagnosis("broken", "allocatable", "NoGpuAllocatable", "the node offers no GPU"),
    "xid": Diagnosis("degraded", "allocatable", "SomeGpusUnallocatable", "GPUs are allocatable"),
    "mig": Diagnosis("degraded", "allocatable", "MigConfigFailed", "could not be applied"),
    "unmetered": Diagnosis("degraded", "operands", "OperandDegraded", "dcgm-exporter: CrashLoopBackOff"),
    "skewed": Diagnosis("degraded", "host", "HostFault", "and the driver pod installs"),
    "lost": Diagnosis("degraded", "host", "HostFault", "cannot be used"),
}
IN_AN_UPGRADE = {
    "blocked": Diagnosis("broken", "upgrade", "PodWithoutController", "it cannot be drained"),
    "failed": Diagnosis("broken", "driver", "ContainerFailed", "It is in state upgrade-failed"),
    "repair": Diagnosis("off", "upgrade", "UnderMaintenance", "it is drained for maintenance"),
    "slow": Diagnosis("upgrading", "upgrade", "UpgradeInProgress", "it is in mid-upgrade"),
}
NO_POLICY = {"gpu-0": Diagnosis("broken", "labels", "NoPolicy", "no ClusterPolicy or GPUCluster is stored")}
CONFLICTING_POOLS = {"gpu-0": Diagnosis("broken", "labels", "ConflictingNodeSelector", "select it")}
PLUGIN_DELETED = {"gpu-0": Diagnosis("broken", "allocatable", "DaemonSetMissing", "its DaemonSet is missing")}
PLUGIN_EXCLUDED = {"gpu-0": Diagnosis("broken", "allocatable", "NoDevicePlugin", "no plugin is meant to run on it")}
MODULE_IN_USE = {"gpu-0": Diagnosis("broken", "driver", "KernelModuleInUse", "NVIDIA's driver manager keeps failing")}


def test_the_table_has_exactly_the_causes_that_are_tested():
    groups = (
        OUTSIDE_AN_UPGRADE,
        IN_AN_UPGRADE,
        NO_POLICY,
        CONFLICTING_POOLS,
        PLUGIN_DELETED,
        PLUGIN_EXCLUDED,
        MODULE_IN_USE,
    )
    tested = {(diagnosis.link, diagnosis.documented_phrase) for group in groups for diagnosis in group.values()}
    assert sorted(TABLE) == sorted(tested)


def test_job_that_holds_the_old_module_is_the_cause(lab, api, policy, doctor):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    lab.add_trainer("trainer", "gpu-0")
    policy(spec=with_driver("2"))

    api.delete_all("Pod", labels=f"app={DRIVER}")

    await_diagnoses(doctor, MODULE_IN_USE)


def test_each_fault_is_traced_to_its_first_broken_link(lab, api, policy, doctor):
    machines = {
        "unseen": {"discovered": False},
        "cpu": {"gpus": 0},
        "hidden": {"gpus": 0},
        "no-os": {"os_id": ""},
        "gone": {"crashing": "/driver:"},
        "opted-out": {"labels": {DEPLOY + "operands": "false"}},
        "no-plugin": {"labels": {DEPLOY + "device-plugin": "false"}},
        "paused": {"labels": {DEPLOY + "device-plugin": "paused-for-mig-change"}},
        "tainted": {"taints": [{"key": "team", "value": "a", "effect": "NoSchedule"}]},
        "no-image": {"unpullable": "container-toolkit"},
        "crashes": {"crashing": "/driver:"},
        "v100": {"labels": {"nvidia.com/gpu.family": "volta"}},
        "builds": {"stuck": "nvidia-driver-ctr"},
        "bare-host": {"labels": {DEPLOY + "driver": "false"}, "stuck": "driver-validation"},
        "gated": {"labels": {DEPLOY + "driver": "pre-installed"}, "stuck": "gpufleet-await-daemons"},
        "probed": {"stuck": "nvidia-driver-ctr"},
        "toolkit": {"crashing": "container-toolkit"},
        "bare-runtime": {"labels": {DEPLOY + "container-toolkit": "false"}, "stuck": "toolkit-validation"},
        "no-handler": {"labels": {DEPLOY + "container-toolkit": "false"}, "uncreated": "RuntimeClass"},
        "left-paused": {"labels": {DEPLOY + "device-plugin": "paused-for-driver-upgrade"}, "crashing": "manager"},
        "given-up": {"labels": {"nvidia.com/gpu-driver-upgrade-state": "upgrade-failed"}},
        "invalid": {"crashing": "cuda-validation"},
        "mig": {"labels": {"nvidia.com/mig.config.state": "failed"}},
        "unmetered": {"crashing": "dcgm-exporter"},
    }
    for name in ("well", "cpu", *OUTSIDE_AN_UPGRADE.keys() - {"new"}):
        machine = machines.get(name, {})
        # The exporter matters on few of the nodes, and each pod makes the test slower.
        if name not in ("well", "cpu", "unseen", "hidden", "tainted", "crashes", "toolkit", "unmetered"):
            machine["labels"] = {**machine.get("labels", {}), DEPLOY + "dcgm-exporter": "false"}
        add_node(api, name, **machine)
    policy(spec=SPEC)
    add_node(api, "new")
    api.patch("Node", "down/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    api.patch("Node", "cordoned", {"spec": {"unschedulable": True}})
    api.label("gone", {f"{NFD}pci-10de.present": None})
    add_warning_event(api, pod_on(api, "probed", DRIVER), "Startup probe failed: The driver's daemons say: NotReady")
    for app in (PLUGIN, "nvidia-operator-validator"):
        add_warning_event(
            api, pod_on(api, "no-handler", app), 'no runtime for "nvidia" is configured', "FailedCreatePodSandBox"
        )
    set_allocatable(api, "empty", 0)
    set_allocatable(api, "xid", 7)
    hosts = {
        "hidden": host_facts(),
        "skewed": host_facts(loaded="580.105.08"),
        "lost": host_facts(GPU_LOST),
        "well": host_facts(NO_NVML_LIBRARY, state="no_library"),
    }

    with lab.audit() as requests:
        await_diagnoses(doctor, OUTSIDE_AN_UPGRADE, hosts=hosts)
        result = doctor(hosts=hosts | {"elsewhere": host_facts(), "asleep": None})

    assert {event["verb"] for event in requests} <= {"get", "list"}
    assert (result["changed"], result["healthy"], result["versions"]) == (False, False, {"595.91.07": 1})
    assert "cpu" not in {node["name"] for node in result["nodes"]}
    unread, unmatched = result["warnings"]
    assert "asleep" in unread
    assert "elsewhere" in unmatched
    assert unread in Page(render_page(result)).text
    serving_line, healthy_line = result["summary"][:2]
    assert re.findall(r"\d+", serving_line) == ["6", "31"]
    assert re.findall(r"\d+(?:\.\d+)*", healthy_line) == ["1", "595.91.07"]
    assert len(result["summary"]) == 24 + len(result["advice"]) == 25
    assert [node["name"] for node in doctor(node_selector="kubernetes.io/hostname in (xid)")["nodes"]] == ["xid"]

    # Ansible's fact cache can hold the facts of an earlier release, which have no conditions.
    for facts in hosts.values():
        del facts["conditions"]
    assert "gpu_facts" in Module("fleet_info", lab).fails("InvalidInput", hosts=hosts)["msg"]


def test_upgrades_are_told_from_faults(lab, api, policy, upgrade, node, doctor):
    for name in (*IN_AN_UPGRADE, "first", "waits"):
        add_node(api, name)
    rules = {"maxParallelUpgrades": 4, "maxUnavailable": "100%"}
    policy(spec={**SLIM, "driver": {"version": "1", "upgradePolicy": rules}}, wait=True)
    lab.start_job("bare", "blocked")
    node(name="repair", state="drained")
    change_machine(api, "failed", crashing=":2-")
    change_machine(api, "slow", stuck="nvidia-driver-ctr")
    policy(spec={**SLIM, "driver": {"version": "2", "upgradePolicy": rules}})

    def advance_upgrade():
        upgrade.attempt(wait=False, canary=["first"], node_selector="kubernetes.io/hostname != waits")
        return {report["name"]: report["upgrade_state"] for report in doctor()["nodes"]}

    eventually(lambda: advance_upgrade()["failed"] == "upgrade-failed")

    nodes = {report["name"]: report for report in await_diagnoses(doctor, IN_AN_UPGRADE)["nodes"]}
    assert re.search(r"driver\.version\D+1\b", nodes["failed"]["next_step"])
    assert "team-a/bare" in nodes["blocked"]["cause"]
    assert (nodes["waits"]["needs_upgrade"], nodes["waits"]["driver"], nodes["slow"]["driver"]) == (True, "1", "2")


def test_what_is_missing_from_the_cluster_is_named(lab, api, policy, pool, doctor):
    lab.add_gpu_nodes(1)
    await_diagnoses(doctor, NO_POLICY)

    policy(spec={**SLIM, "devicePlugin": {"nodeSelector": {"team": "a"}}})
    await_diagnoses(doctor, PLUGIN_EXCLUDED)

    api.delete("DaemonSet", PLUGIN)
    api.delete("DaemonSet", "nvidia-device-plugin-mps-control-daemon")
    await_diagnoses(doctor, PLUGIN_DELETED)

    policy(state="absent", wait=True)
    policy(spec={**SLIM, "driver": {"useNvidiaDriverCRD": True}})
    for name in "ab":
        api.create("NVIDIADriver", name, spec={})
    await_diagnoses(doctor, CONFLICTING_POOLS)


def test_a_dra_node_is_judged_by_the_devices_that_it_publishes(lab, api, dra, doctor):
    add_node(api, "gpu-0", gpus=4)
    add_node(api, "gpu-1", crashing="dra-driver")
    dra(spec={"nfd": {"enabled": False}, "draDriver": {"computeDomains": {"enabled": False}}})

    crashing = Diagnosis("broken", "allocatable", "ContainerFailed", "dra-driver: CrashLoopBackOff")
    facts = await_diagnoses(doctor, {"gpu-1": crashing})["nodes"][0]

    assert (facts["allocatable"], facts["product"], facts["driver"]) == (4, "NVIDIA-L40S", "580.105.08")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_wording_of_the_playbook_groups_causes_and_the_page_escapes_markup(
    lab, api, policy, doctor, playbook, tmp_path
):
    add_node(api, "gpu-0", uncreated="all")
    add_node(api, "gpu-1")
    policy(spec=SLIM)
    for index in range(2, 23):
        add_node(api, f"gpu-{index}")
    add_warning_event(api, pod_on(api, "gpu-0", DRIVER), f"{MARKUP}\x1b[2J\nmore")
    eventually(lambda: all(node["serving"] or MARKUP in node["cause"] for node in doctor()["nodes"][:2]))

    options = ("-e", "doctor_html=fleet.html doctor_json=fleet.json doctor_fail_if_broken=true")
    printed = playbook("gpufleet.nvidia.doctor", *options, fails=True)

    assert re.search(r"21: gpu-2, gpu-3 and 19 more +broken +labels +it lacks the label", printed)
    assert "Broken: 21." in printed
    report = json.loads((tmp_path / "fleet.json").read_text())
    assert report["nodes"][0]["cause"] == f"driver: Failed. {MARKUP} [2J more"
    assert (tmp_path / "fleet.html").read_text() == render_page(report)
    page = Page(render_page(report))
    assert MARKUP in page.text
    assert "Driver 595.91.07" in page.text
    assert not page.tags & {"script", "link", "img"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))


@pytest.mark.parametrize(("option", "value"), [("node_selector", "a b"), ("hosts", {"a": {}})])
def test_bad_input_is_refused(lab, option, value):
    assert option in Module("fleet_info", lab).fails("InvalidInput", **{option: value})["msg"]
