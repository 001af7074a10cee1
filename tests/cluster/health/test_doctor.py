"""These tests set up each cause of the table in docs/doctor.md on a node, and check that the doctor finds it.

Wherever readiness names the node too, they check that it does so once, and with the same condition.
"""

import json
import re
import shlex
from html.parser import HTMLParser

import pytest

from plugins.module_utils._health.doctor.page import render_page
from plugins.module_utils._host.conditions import Condition, Reason

from ...lab.api import NAMESPACE, eventually
from ...lab.machines import NFD, add_node, change_machine
from ..support import DRIVER, PLUGIN, SLIM, Module, condition_of, with_driver
from .diagnoses import MANUAL, Diagnosis, await_agreement, await_diagnoses, by_name
from .faults import (
    AFTER_2_HOURS,
    AFTER_5_MINUTES,
    AFTER_20_MINUTES,
    AT_ONCE,
    DEPLOY,
    IN_OWN_WORDS,
    MACHINES,
    PAUSED_FOR_MIG,
    QUARANTINE,
    UNKNOWN_TO_READINESS,
    WITH_HOSTS_AND_A_NEW_NODE,
    XID_79,
    mig_labels,
)

# Each row of the table has a link, and a phrase of the message in italics.
TABLE = re.findall(r"(?m)^\| `(\w+)` \| [^*|]*\*([^*]+)\*", MANUAL)
SPEC = {section: {"enabled": False} for section in ("gfd", "migManager", "nfd")}
MARKUP = '<script>alert("{{ 1 + 1 }}")</script>'
GPU_LOST = Condition(Reason.GPU_UNUSABLE, "GPU 3 cannot be used: GPU is lost.", "Look for its Xid in dmesg.")
NO_NVML_LIBRARY = Condition(
    Reason.NVML_UNAVAILABLE,
    "The kernel module is loaded, but the host has no NVML library, as is usual under a driver container.",
)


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


def set_condition(api, node, **condition):
    api.patch("Node", f"{node}/status", {"status": {"conditions": [condition]}}, strategic=True)


def reboot_after_xid(api, node):
    before, after = "2020-01-01T00:00:00Z", "2020-01-01T00:05:00Z"
    set_condition(api, node, **XID_79, lastHeartbeatTime=before)
    set_condition(api, node, type="Ready", status="True", lastTransitionTime=after)
    message = f"Node {node} has been rebooted, boot id: {api.get('Node', node)['status']['nodeInfo']['bootID']}"
    about = {"involvedObject": {"kind": "Node", "name": node}, "firstTimestamp": after}
    api.create("Event", node, namespace="default", type="Warning", reason="Rebooted", message=message, **about)


def command_in(node):
    """Return the words of the command that ends the node's next step."""
    return shlex.split(re.search(r"(kubectl|ansible-playbook) [^:]*(:[^ ][^:]*)*$", node["next_step"])[0])


IN_AN_UPGRADE = {
    "blocked": Diagnosis("broken", "upgrade", "PodWithoutController", "it cannot be drained"),
    "failed": Diagnosis("broken", "driver", "UpgradeFailed", "its driver has failed"),
    "repair": Diagnosis("off", "upgrade", "UnderMaintenance", "it is drained for maintenance"),
    "slow": Diagnosis("upgrading", "upgrade", "UpgradeInProgress", "it is in mid-upgrade"),
}
NO_POLICY = {"gpu-0": Diagnosis("broken", "labels", "NoPolicy", "no ClusterPolicy or GPUCluster is stored")}
CONFLICTING_POOLS = {"gpu-0": Diagnosis("broken", "labels", "ConflictingNodeSelector", "select it")}
PLUGIN_DELETED = {"gpu-0": Diagnosis("broken", "allocatable", "DaemonSetMissing", "its DaemonSet is missing")}
PLUGIN_EXCLUDED = {"gpu-0": Diagnosis("broken", "allocatable", "NoDevicePlugin", "no plugin is meant to run on it")}
REFUSED = {"gpu-0": Diagnosis("broken", "driver", "PodCreationFailed", "FailedCreate")}
NEVER_STOPS = {"gpu-0": Diagnosis("broken", "upgrade", "PodTerminating", "It has the finalizer")}
MODULE_IN_USE = {"gpu-0": Diagnosis("broken", "driver", "KernelModuleInUse", "NVIDIA's driver manager keeps failing")}


def test_the_table_has_exactly_the_causes_that_are_tested():
    over_time = (AT_ONCE, AFTER_5_MINUTES, AFTER_20_MINUTES, AFTER_2_HOURS, WITH_HOSTS_AND_A_NEW_NODE)
    others = (IN_AN_UPGRADE, NO_POLICY, CONFLICTING_POOLS, PLUGIN_DELETED, PLUGIN_EXCLUDED, REFUSED, MODULE_IN_USE)
    diagnoses = (diagnosis for group in (*over_time, *others, NEVER_STOPS) for diagnosis in group.values())
    tested = {(diagnosis.link, diagnosis.documented_phrase) for diagnosis in diagnoses if diagnosis.state != "starting"}
    assert sorted(TABLE) == sorted(tested)


def test_job_that_holds_the_old_module_is_the_cause(lab, api, policy, upgrade, doctor):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    trainer = lab.add_trainer("trainer", "gpu-0")
    policy(spec=with_driver("2"))

    api.delete_all("Pod", labels=f"app={DRIVER}")

    (node,) = await_diagnoses(doctor, MODULE_IN_USE)["nodes"]
    assert (trainer in node["cause"], node["container"]) == (True, "k8s-driver-manager")
    await_agreement(doctor, policy, own_words=["gpu-0"])
    # A paused rollout holds the node, which must not hide that it is broken.
    upgrade(state="paused")
    result = policy()
    assert (result["ready"], condition_of(result, "KernelModuleInUse")["nodes"]) == (False, ["gpu-0"])


def set_up_faults(api, policy):
    for name in {*MACHINES, *AT_ONCE, *WITH_HOSTS_AND_A_NEW_NODE} - {"new"}:
        machine = dict(MACHINES.get(name, {}))
        # The exporter matters on few of the nodes, and each pod makes the test slower.
        if name not in ("well", "cpu", "unseen", "hidden", "tainted", "crashes", "toolkit", "unmetered"):
            machine["labels"] = {DEPLOY + "dcgm-exporter": "false", **machine.get("labels", {})}
        add_node(api, name, **machine)
    policy(spec=SPEC)
    for name in ("down", "isolated"):
        set_condition(api, name, type="Ready", status="False")
    for name in ("off-bus", "sentinel"):
        set_condition(api, name, **XID_79)
    reboot_after_xid(api, "rebooted")
    for name in ("empty", "mig-empty"):
        set_allocatable(api, name, 0)
    marks = {
        "labels": {"gpufleet.nvidia/quarantined": "true"},
        "annotations": {"gpufleet.nvidia/quarantine": json.dumps(QUARANTINE)},
    }
    api.patch("Node", "isolated", {"metadata": marks})
    for name in ("cordoned", "isolated", "sentinel"):
        api.patch("Node", name, {"spec": {"unschedulable": True}})
    api.label("gone", {f"{NFD}pci-10de.present": None})
    api.label("abandoned", {"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"})
    eventually(lambda: "nvidia.com/gpu" in api.get("Node", "undead")["status"]["allocatable"])
    api.delete("Pod", pod_on(api, "undead", PLUGIN)["metadata"]["name"])


def check_next_steps(api, nodes):
    driver = pod_on(api, "crashes", DRIVER)["metadata"]["name"]
    read_log = ["kubectl", "logs", "-n", NAMESPACE, driver, "-c", "nvidia-driver-ctr", "--previous"]
    assert command_in(nodes["crashes"]) == read_log
    assert sorted(command_in(nodes["mig-paused"])[5:]) == sorted(f"{key}=true" for key in PAUSED_FOR_MIG)
    assert "quarantine_state=released" in command_in(nodes["isolated"])
    assert "quarantine_nodes=down" in command_in(nodes["down"])
    assert "CONTAINERD_CONFIG" in nodes["wrong-path"]["next_step"]
    assert "tolerat" not in nodes["scaled-in"]["next_step"]
    assert "eboot" in nodes["off-bus"]["next_step"]
    assert [name for name, node in nodes.items() if re.search("describe|again", node["next_step"])] == []
    assert [nodes[name]["container"] for name in ("validating", "builds", "undead")] == [
        *("driver-validation", "nvidia-driver-ctr", "nvidia-device-plugin")
    ]
    evidence = {
        "mig-paused": ["all-1g.5gb"],
        "mig-empty": ["all-1g.5gb"],
        "paused": ["MIG manager", "field manager"],
        "bare-host": [DEPLOY + "driver is false"],
        "wrong-path": ["FailedCreatePodSandBox", 'no runtime for "nvidia"'],
        "no-image": ["not found"],
        "empty": ["None of the 8"],
        "isolated": ["alice", "fan noise", "2027-01-01", "NotReady"],
        "sentinel": ["draining", "Xid 79"],
    }
    assert [name for name, words in evidence.items() if not all(word in nodes[name]["cause"] for word in words)] == []


def test_each_fault_is_traced_to_its_root_cause(lab, api, policy, doctor, set_clock):
    set_up_faults(api, policy)

    expected = {}
    for minutes, changes in ((0, AT_ONCE), (5, AFTER_5_MINUTES), (20, AFTER_20_MINUTES), (120, AFTER_2_HOURS)):
        set_clock(minutes, "builds", "probed", "no-handler", "wrong-path", "no-volume", "undead")
        expected |= changes
        nodes = by_name(await_diagnoses(doctor, expected))
        result = await_agreement(doctor, policy, UNKNOWN_TO_READINESS, IN_OWN_WORDS)

    stored = api.get("ClusterPolicy", "cluster-policy")["status"]["details"]
    assert [(detail["reason"], detail["message"]) for detail in stored] == [
        (condition["reason"], condition["message"]) for condition in result["conditions"][: len(stored)]
    ]
    check_next_steps(api, nodes)
    # Only a recent Event is quoted, and the kubelet repeats it a moment after the clock has jumped.
    eventually(lambda: "FailedKillPod" in by_name(doctor())["undead"]["cause"])
    # However overdue a pod is, a run keeps waiting for it.
    assert all(condition["retryable"] for condition in result["conditions"] if condition["reason"] == "PodStuck")

    # The build ends at last, and the pods that have waited for it are judged from now on.
    change_machine(api, "builds", stuck="driver-validation")
    expected["builds"] = AT_ONCE["validating"]
    add_node(api, "new")
    hosts = {
        "hidden": host_facts(),
        "skewed": host_facts(loaded="580.105.08"),
        "lost": host_facts(GPU_LOST),
        "well": host_facts(NO_NVML_LIBRARY, state="no_library"),
    }

    with lab.audit() as requests:
        await_diagnoses(doctor, expected | WITH_HOSTS_AND_A_NEW_NODE, hosts=hosts)
        result = doctor(hosts=hosts | {"elsewhere": host_facts(), "asleep": None})

    assert {event["verb"] for event in requests} <= {"get", "list"}
    assert (result["changed"], result["healthy"], result["versions"]) == (False, False, {"595.91.07": 1})
    assert "cpu" not in {node["name"] for node in result["nodes"]}
    unread, unmatched = result["warnings"]
    assert "asleep" in unread
    assert "elsewhere" in unmatched
    assert unread in Page(render_page(result)).text
    serving_line, healthy_line = result["summary"][:2]
    assert re.findall(r"\d+", serving_line) == ["8", "47"]
    assert re.findall(r"\d+(?:\.\d+)*", healthy_line) == ["1", "595.91.07"]
    assert len(result["summary"]) == 24 + len(result["advice"]) == 25
    assert [node["name"] for node in doctor(node_selector="kubernetes.io/hostname in (mig)")["nodes"]] == ["mig"]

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

    nodes = by_name(await_diagnoses(doctor, IN_AN_UPGRADE))
    for run in (upgrade, policy):
        failure = condition_of(run.attempt(wait=False), "UpgradeFailed")
        assert (failure["nodes"], failure["message"].endswith(nodes["failed"]["cause"])) == (["failed"], True)
    assert re.search(r"driver\.version\D+1\b", nodes["failed"]["next_step"])
    assert "team-a/bare" in nodes["blocked"]["cause"]
    assert (nodes["waits"]["needs_upgrade"], nodes["waits"]["driver"], nodes["slow"]["driver"]) == (True, "1", "2")


def test_evicted_pod_that_never_stops_is_named_with_its_finalizer(lab, api, policy, upgrade, doctor):
    lab.add_gpu_nodes(1, unkillable="trainer")
    rules = {"maxUnavailable": "100%", "podDeletion": {"timeoutSeconds": 1}}
    policy(spec=with_driver("1", upgradePolicy=rules), wait=True)
    trainer = lab.add_trainer("trainer", "gpu-0", terminationGracePeriodSeconds=1)
    namespace, name = trainer.split("/")
    api.patch("Pod", name, {"metadata": {"finalizers": ["example.com/checkpoint"]}}, namespace)
    policy(spec=with_driver("2", upgradePolicy=rules))

    eventually(lambda: upgrade(wait=False) and doctor()["nodes"][0]["upgrade_state"] == "upgrade-failed")

    (node,) = await_diagnoses(doctor, NEVER_STOPS)["nodes"]
    assert (node["pod"], node["container"], "example.com/checkpoint" in node["cause"]) == (trainer, "main", True)
    assert condition_of(upgrade(wait=False), "PodTerminating")["nodes"] == ["gpu-0"]
    *_, patch = command = command_in(node)
    assert command[:6] == ["kubectl", "patch", "pod", "-n", namespace, name]
    assert "finalizers" not in api.patch("Pod", name, json.loads(patch), namespace)["metadata"]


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


def test_what_refuses_the_pods_is_named_with_the_setting_that_helps(lab, api, policy, doctor):
    lab.add_gpu_nodes(1)
    lab.add_namespace(NAMESPACE)
    api.patch("Namespace", NAMESPACE, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}})
    policy(spec=SLIM)

    (node,) = await_diagnoses(doctor, REFUSED)["nodes"]
    assert ("violates PodSecurity" in node["cause"], "psa.enabled" in node["next_step"]) == (True, True)
    await_agreement(doctor, policy)
    assert policy(spec={**SLIM, "psa": {"enabled": True}}, wait=True)["ready"]


def test_run_passes_over_dead_nodes_that_are_quarantined_or_being_removed(lab, api, policy, pool, doctor):
    for name in ("serves", "set-aside", "removed", "dead"):
        add_node(api, name)
    policy(spec={**SLIM, "driver": {"useNvidiaDriverCRD": True}})
    pool(name="all", spec={})
    policy(wait=True)
    api.label("set-aside", {"gpufleet.nvidia/quarantined": "true"})
    with lab.audit() as requests:
        policy()
    assert [event["requestURI"] for event in requests if event["objectRef"]["resource"] == "pods"] == []

    api.patch("Node", "removed", {"spec": {"taints": MACHINES["scaled-in"]["taints"]}})
    for name in ("set-aside", "removed", "dead"):
        set_condition(api, name, type="Ready", status="False")

    # The pool and the policy both lack these nodes, and each is named only once.
    await_agreement(doctor, policy, own_words=["set-aside", "dead"])
    api.delete("Node", "dead")
    result = policy(wait=True)
    held = {(condition["reason"], *condition["nodes"]) for condition in result["conditions"]}
    assert (result["ready"], held) == (True, {("Quarantined", "set-aside"), ("NodePassedOver", "removed")})
    assert pool(name="all", wait=True)["ready"]


def test_lost_gpu_is_named_with_its_xid_until_the_plugin_restarts(lab, api, policy, node):
    for name in ("reset", "reboot"):
        add_node(api, name)
    policy(spec=SLIM, wait=True)
    doctor = Module("fleet_info", lab)

    change_machine(api, "reset", xid=119)
    change_machine(api, "reboot", xid=79)
    faults = {
        name: Diagnosis("degraded", "allocatable", "GpuFault", f"Xid {xid}")
        for name, xid in (("reset", 119), ("reboot", 79))
    }
    assert [(row["gpus"], row["allocatable"]) for row in await_diagnoses(doctor, faults)["nodes"]] == [(8, 7)] * 2

    node(name="reset", state="quarantined", reason="GSP; $(id)", drain=True)
    isolated = Diagnosis("off", "node", "Quarantined", "GSP; $(id). Its present fault")
    assert "Xid 119" in by_name(await_diagnoses(doctor, faults | {"reset": isolated}))["reset"]["cause"]
    await_agreement(doctor, policy, silent=["reboot"], own_words=["reset"])

    api.delete_all("Pod", labels=f"app={PLUGIN}")
    eventually(lambda: [(row["gpus"], row["allocatable"]) for row in doctor()["nodes"]] == [(7, 7), (8, 8)])


def test_nfd_that_cannot_start_is_the_cause_and_its_deployments_name_no_node(lab, api, policy, doctor):
    lab.add_gpu_nodes(1, discovered=False, unpullable="node-feature-discovery")
    policy(spec={**SLIM, "nfd": {"enabled": True}})

    await_diagnoses(doctor, {"gpu-0": Diagnosis("unknown", "discovery", "ImagePullFailed", "NFD has not labelled it")})
    conditions = await_agreement(doctor, policy)["conditions"]

    assert sorted(condition["nodes"] for condition in conditions) == [[], [], ["gpu-0"]]


def test_pending_layout_is_left_to_a_working_mig_manager(lab, api, policy, doctor):
    labels = mig_labels("pending") | PAUSED_FOR_MIG | {"nvidia.com/mig.capable": "true"}
    add_node(api, "works", labels=labels, mig_state="pending")
    add_node(api, "fails", labels=labels, mig_state="failed")
    add_node(api, "no-manager", labels=labels, crashing="mig-manager")
    add_node(api, "no-driver", labels=labels, crashing="/driver:")
    policy(spec={**SLIM, "migManager": {"enabled": True}})

    crashing = Diagnosis("broken", "mig", "ContainerFailed", "mig-manager: CrashLoopBackOff")
    expected = {"works": AT_ONCE["mig-slow"], "fails": AT_ONCE["mig-paused"], "no-manager": crashing}
    expected["no-driver"] = AT_ONCE["crashes"]
    failed = by_name(await_diagnoses(doctor, expected))["fails"]

    assert pod_on(api, "fails", "nvidia-mig-manager")["metadata"]["name"] in failed["next_step"]
    await_agreement(doctor, policy)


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
    assert report["nodes"][0]["cause"].endswith(f'Failed: "{MARKUP} [2J more".')
    assert (tmp_path / "fleet.html").read_text() == render_page(report)
    page = Page(render_page(report))
    assert MARKUP in page.text
    assert "Driver 595.91.07" in page.text
    assert not page.tags & {"script", "link", "img"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))


@pytest.mark.parametrize(("option", "value"), [("node_selector", "a b"), ("hosts", {"a": {}})])
def test_bad_input_is_refused(lab, option, value):
    assert option in Module("fleet_info", lab).fails("InvalidInput", **{option: value})["msg"]
