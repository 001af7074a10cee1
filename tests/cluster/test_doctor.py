"""Each cause in the troubleshooting table is planted on a node, and has to be found there."""

import json
import re
from html.parser import HTMLParser

import pytest
import yaml

from plugins.module_utils._health.doctor.page import page_of

from ..lab import ansible
from ..lab.api import NAMESPACE, eventually
from ..lab.machines import NFD, add_node, change_machine
from .support import DRIVER, PLUGIN, Module, with_driver

DEPLOY = "nvidia.com/gpu.deploy."
MANUAL = (ansible.ROOT / "docs" / "doctor.md").read_text()
# The link, and the words of the cause.
TABLE = re.findall(r"(?m)^\| `(\w+)` \| [^*|]*\*([^*]+)\*", MANUAL)
RULES = yaml.safe_load(re.search(r"(?ms)^rules:.*?(?=^```)", MANUAL)[0])["rules"]
SPEC = {section: {"enabled": False} for section in ("gfd", "migManager", "nfd")}
MARKUP = '<script>alert("{{ 1 + 1 }}")</script>'


@pytest.fixture
def doctor(lab):
    """It has only the rights that the manual asks for."""
    marks, reference = {"labels": {"lab": "doctor"}}, {"kind": "ClusterRole", "name": "doctor"}
    lab.api.create("ClusterRole", "doctor", metadata=marks, rules=RULES)
    subjects = [{"kind": "User", "name": "limited"}]
    lab.api.create("ClusterRoleBinding", "doctor", metadata=marks, roleRef=reference, subjects=subjects)
    module, kubeconfig = Module("fleet_info", lab), str(lab.plane.kubeconfig("limited"))
    eventually(lambda: not module.attempt(kubeconfig=kubeconfig).get("failed"), "the doctor's rights")
    return lambda **params: module(kubeconfig=kubeconfig, **params)


def host(*problems, loaded="595.91.07", state="ok"):
    driver = {"loaded": loaded, "on_disk": None, "library": None, "mismatch": False}
    facts = {"has_gpu": True, "problems": list(problems), "driver": driver, "nvml": {"state": state}}
    return facts | {"pci": {"gpus": [{}] * 8}, "gpus": []}


def pod_on(api, node, app):
    def find():
        return next((one for one in api.list("Pod", labels=f"app={app}") if one["spec"].get("nodeName") == node), None)

    return eventually(find, f"{app} on {node}")


def warn(api, pod, message, reason="Failed"):
    about = {"kind": "Pod", "namespace": NAMESPACE, **{key: pod["metadata"][key] for key in ("name", "uid")}}
    api.create("Event", pod["metadata"]["name"], involvedObject=about, type="Warning", reason=reason, message=message)


def allocate(api, node, count):
    eventually(lambda: "nvidia.com/gpu" in api.get("Node", node)["status"]["allocatable"], f"the GPUs of {node}")
    api.patch("Node", f"{node}/status", {"status": {"allocatable": {"nvidia.com/gpu": str(count)}}})


def await_findings(doctor, planted, **params):
    """`planted` has each node's state, link and words of the table. Pods take a moment to get there."""

    def differences():
        nodes = {one["name"]: one for one in doctor(**params)["nodes"]}
        return {
            name: [nodes.get(name, {}).get(key) for key in ("state", "link", "cause", "next_step")]
            for name in nodes.keys() | planted.keys()
            for state, link, words in [planted.get(name, ("healthy", "", ""))]
            for node in [nodes.get(name, {})]
            if (node.get("state"), node.get("link")) != (state, link)
            or words not in node["cause"]
            or bool(node["next_step"]) != bool(link)
        }

    try:
        eventually(lambda: not differences())
    except AssertionError:
        assert differences() == {}


ON_THE_WAY_UP = {
    "down": ("broken", "node", "the node is NotReady"),
    "cordoned": ("off", "node", "somebody has cordoned it"),
    "unseen": ("unknown", "discovery", "NFD has not labelled it"),
    "hidden": ("broken", "discovery", "the host has GPUs, and NFD reports none"),
    "no-os": ("broken", "discovery", "NFD has not reported its system"),
    "gone": ("broken", "discovery", "NFD no longer finds an NVIDIA device"),
    "new": ("broken", "labels", "it lacks the label"),
    "opted-out": ("off", "labels", "it is labelled nvidia.com/gpu.deploy.operands=false"),
    "no-plugin": ("off", "labels", "so no plugin offers its GPUs"),
    "paused": ("starting", "labels", "is paused-for-"),
    "tainted": ("broken", "taints", "keeps its pod away"),
    "no-image": ("broken", "image", "ImagePullBackOff"),
    "crashes": ("broken", "driver", "driver: CrashLoopBackOff"),
    "builds": ("starting", "driver", "is running, but not ready yet"),
    "bare-host": ("broken", "driver", "the host has no working driver"),
    "gated": ("broken", "sentinel", "have not said Ready"),
    "probed": ("starting", "sentinel", "have not said Ready"),
    "toolkit": ("broken", "toolkit", "toolkit: CrashLoopBackOff"),
    "bare-runtime": ("broken", "toolkit", "the host's runtime gives containers no GPU"),
    "no-handler": ("broken", "toolkit", "the host's runtime gives containers no GPU"),
    "left-paused": ("broken", "driver", "driver: CrashLoopBackOff"),
    "given-up": ("broken", "upgrade", "its upgrade has failed"),
    "invalid": ("broken", "validator", "validator: CrashLoopBackOff"),
    "empty": ("broken", "allocatable", "the node offers no GPU"),
    "xid": ("degraded", "allocatable", "GPUs are allocatable"),
    "mig": ("degraded", "allocatable", "could not be applied"),
    "unmetered": ("degraded", "operands", "dcgm-exporter: CrashLoopBackOff"),
    "skewed": ("degraded", "host", "and the driver pod installs"),
    "lost": ("degraded", "host", "cannot be used"),
}
IN_AN_UPGRADE = {
    "blocked": ("broken", "upgrade", "it cannot be emptied"),
    "failed": ("broken", "driver", "It is in state upgrade-failed"),
    "repair": ("off", "upgrade", "it is drained for maintenance"),
    "slow": ("upgrading", "upgrade", "it is in mid-upgrade"),
}
NO_POLICY = {"gpu-0": ("broken", "labels", "no ClusterPolicy or GPUCluster is stored")}
RIVALS = {"gpu-0": ("broken", "labels", "select it")}
DELETED = {"gpu-0": ("broken", "allocatable", "its DaemonSet is missing")}
EXCLUDED = {"gpu-0": ("broken", "allocatable", "no plugin is meant to run on it")}
MODULE_IN_USE = {"gpu-0": ("broken", "driver", "NVIDIA's driver manager keeps failing")}


def test_the_table_has_exactly_the_causes_that_are_planted():
    groups = (ON_THE_WAY_UP, IN_AN_UPGRADE, NO_POLICY, RIVALS, DELETED, EXCLUDED, MODULE_IN_USE)
    assert sorted(TABLE) == sorted({(link, words) for group in groups for _, link, words in group.values()})


def test_job_that_holds_the_old_module_is_the_cause(lab, api, policy, doctor):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    lab.add_trainer("trainer", "gpu-0")
    policy(spec=with_driver("2"))

    api.delete_all("Pod", labels=f"app={DRIVER}")

    await_findings(doctor, MODULE_IN_USE)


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
    for name in ("well", "cpu", *ON_THE_WAY_UP.keys() - {"new"}):
        add_node(api, name, **machines.get(name, {}))
    policy(spec=SPEC)
    add_node(api, "new")
    api.patch("Node", "down/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    api.patch("Node", "cordoned", {"spec": {"unschedulable": True}})
    api.label("gone", {f"{NFD}pci-10de.present": None})
    warn(api, pod_on(api, "probed", DRIVER), "Startup probe failed: The driver's daemons say: NotReady")
    for app in (PLUGIN, "nvidia-operator-validator"):
        warn(api, pod_on(api, "no-handler", app), 'no runtime for "nvidia" is configured', "FailedCreatePodSandBox")
    allocate(api, "empty", 0)
    allocate(api, "xid", 7)
    hosts = {
        "hidden": host(),
        "skewed": host(loaded="580.105.08"),
        "lost": host("GPU 3 cannot be used: GPU is lost. Look for its Xid in dmesg."),
        "well": host(
            "The kernel module is loaded, but the host has no NVML library, as is usual under a driver container.",
            state="no_library",
        ),
    }

    with lab.audit() as requests:
        await_findings(doctor, ON_THE_WAY_UP, hosts=hosts)
        result = doctor(hosts=hosts | {"elsewhere": host(), "asleep": None})

    assert {event["verb"] for event in requests} <= {"get", "list"}
    assert (result["changed"], result["healthy"], result["versions"]) == (False, False, {"595.91.07": 1})
    assert "cpu" not in {node["name"] for node in result["nodes"]}
    assert [line.split()[2] for line in result["warnings"]] == ["asleep.", "elsewhere."]
    assert result["warnings"][0] in Page(page_of(result)).text
    assert result["summary"][:2] == ["Serving: 6 of 30 nodes.", "Healthy: 1 on driver 595.91.07."]
    assert len(result["summary"]) == 24
    assert [node["name"] for node in doctor(node_selector="kubernetes.io/hostname in (xid)")["nodes"]] == ["xid"]


def test_upgrades_are_told_from_faults(lab, api, policy, upgrade, node, doctor):
    for name in (*IN_AN_UPGRADE, "waits"):
        add_node(api, name)
    rules = {"maxParallelUpgrades": 4, "maxUnavailable": "100%"}
    policy(spec={**SPEC, "driver": {"version": "1", "upgradePolicy": rules}}, wait=True)
    lab.start_job("bare", "blocked")
    node(name="repair", state="drained")
    change_machine(api, "failed", crashing=":2-")
    change_machine(api, "slow", stuck="nvidia-driver-ctr")
    policy(spec={**SPEC, "driver": {"version": "2", "upgradePolicy": rules}})

    def states():
        upgrade.attempt(wait=False, node_selector="kubernetes.io/hostname != waits")
        return {one["name"]: one["upgrade_state"] for one in doctor()["nodes"]}

    eventually(lambda: states()["failed"] == "upgrade-failed")

    await_findings(doctor, IN_AN_UPGRADE)
    nodes = {one["name"]: one for one in doctor()["nodes"]}
    assert "set driver.version to 1" in nodes["failed"]["next_step"]
    assert "team-a/bare has no controller" in nodes["blocked"]["cause"]
    assert (nodes["waits"]["needs_upgrade"], nodes["waits"]["driver"], nodes["slow"]["driver"]) == (True, "1", "2")


def test_what_is_missing_from_the_cluster_is_named(lab, api, policy, pool, doctor):
    lab.add_gpu_nodes(1)
    await_findings(doctor, NO_POLICY)

    policy(spec={**SPEC, "devicePlugin": {"nodeSelector": {"team": "a"}}})
    await_findings(doctor, EXCLUDED)

    api.delete("DaemonSet", PLUGIN)
    api.delete("DaemonSet", "nvidia-device-plugin-mps-control-daemon")
    await_findings(doctor, DELETED)

    policy(state="absent", wait=True)
    policy(spec={**SPEC, "driver": {"useNvidiaDriverCRD": True}})
    for name in "ab":
        api.create("NVIDIADriver", name, spec={})
    await_findings(doctor, RIVALS)


def test_a_dra_node_is_judged_by_the_devices_that_it_publishes(lab, api, dra, doctor):
    add_node(api, "gpu-0", gpus=4)
    add_node(api, "gpu-1", crashing="dra-driver")
    dra(spec={"nfd": {"enabled": False}, "draDriver": {"computeDomains": {"enabled": False}}})

    await_findings(doctor, {"gpu-1": ("broken", "allocatable", "dra-driver: CrashLoopBackOff")})

    facts = doctor()["nodes"][0]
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


def test_the_playbook_groups_causes_and_writes_text_as_text(lab, api, policy, doctor, playbook, tmp_path):
    add_node(api, "gpu-0", uncreated="all")
    add_node(api, "gpu-1")
    policy(spec=SPEC)
    for index in range(2, 23):
        add_node(api, f"gpu-{index}")
    warn(api, pod_on(api, "gpu-0", DRIVER), f"{MARKUP}\x1b[2J\nmore")
    eventually(lambda: [one["serving"] or MARKUP in one["cause"] for one in doctor()["nodes"][:2]] == [True, True])

    options = ("-e", "doctor_html=fleet.html doctor_json=fleet.json doctor_fail_if_broken=true")
    printed = playbook("gpufleet.nvidia.doctor", *options, fails=True)

    assert re.search(r"21: gpu-2, gpu-3 and 19 more +broken +labels +it lacks the label", printed)
    assert "Broken: 21." in printed
    report = json.loads((tmp_path / "fleet.json").read_text())
    assert report["nodes"][0]["cause"] == f"driver: Failed. {MARKUP} [2J more"
    assert (tmp_path / "fleet.html").read_text() == page_of(report)
    page = Page(page_of(report))
    assert MARKUP in page.text
    assert "Driver 595.91.07" in page.text
    assert not page.tags & {"script", "link", "img"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))


@pytest.mark.parametrize(
    ("params", "message"),
    [({"node_selector": "a b"}, "is not a label selector"), ({"hosts": {"a": {}}}, "not the fact nvidia")],
)
def test_bad_input_is_refused(lab, params, message):
    assert message in Module("fleet_info", lab).refusal(**params)
