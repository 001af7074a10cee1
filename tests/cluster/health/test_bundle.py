"""These tests plant secrets in a cluster with sick nodes, and search its support bundle for them."""

import json
import re
import tarfile
from base64 import b64encode

import pytest
import yaml

from plugins.module_utils._ansible import argument_specs
from plugins.module_utils._ansible.entry import run_task
from plugins.module_utils._common.context import TaskContext
from plugins.modules import cluster_policy

from ...lab.api import NAMESPACE, eventually
from ...lab.check_programs import LogServer
from ...lab.machines import add_node
from ..support import DRIVER, SLIM, Module
from .diagnoses import MANUAL

CONTAINER = "nvidia-driver-ctr"
SECRETS = {
    name: f"planted-{name}.4f9c"
    for name in ("env", "arg", "proxy", "annotation", "secret", "repo", "vault", "job", "shape")
}
SPEC = SLIM | {
    "daemonsets": {"annotations": {"example.com/note": SECRETS["annotation"]}},
    "driver": {
        "repository": f"{SECRETS['vault']}/nvidia",
        "secretEnv": "pro",
        "repoConfig": {"configMapName": "repos"},
        "env": [
            {"name": "SITE", "value": SECRETS["env"]},
            {"name": "HTTPS_PROXY", "value": f"http://me:{SECRETS['proxy']}@proxy:3128"},
        ],
    },
    "devicePlugin": {"args": [f"--site={SECRETS['arg']}"]},
}
ECHO = " ".join(value for name, value in SECRETS.items() if name not in ("job", "shape"))
TRACE = f"+ echo {ECHO}\n+ export NGC_API_KEY={SECRETS['shape']}\nCould not resolve Linux kernel version"


def documented_rules():
    """Return the doctor's RBAC rules, and those that the bundle adds."""
    blocks = re.findall(r"(?ms)^rules:.*?(?=^```)", MANUAL)
    return [rule for block in blocks for rule in yaml.safe_load(block)["rules"]]


def files_in(path):
    with tarfile.open(path) as archive:
        return {member.name.partition("/")[2]: archive.extractfile(member).read().decode() for member in archive}


def leaks(files):
    return {(path, name) for path, text in files.items() for name, value in SECRETS.items() if value in text}


def gaps(files):
    return {entry["path"]: entry["gap"] for entry in json.loads(files["index.json"])["gaps"]}


@pytest.fixture
def log_server(lab):
    server = LogServer(lab.plane.ca_file)
    yield server
    server.shutdown()
    server.server_close()


def crashed_driver_pod(api):
    for pod in api.list("Pod", labels=f"app={DRIVER}"):
        statuses = pod["status"].get("containerStatuses", [])
        if pod["spec"].get("nodeName") == "gpu-1" and any(status["restartCount"] for status in statuses):
            return pod["metadata"]
    return None


def test_a_bundle_has_the_sick_nodes_logs_and_no_secret(lab, api, playbook, log_server, tmp_path):
    lab.add_namespace(NAMESPACE)
    api.create("Secret", "pro", data={"SUBSCRIPTION": b64encode(SECRETS["secret"].encode()).decode()})
    api.create(
        "ConfigMap", "repos", data={"site.repo": f"[site]\nbaseurl=https://repo/el9\npassword={SECRETS['repo']}"}
    )
    add_node(api, "gpu-0")
    add_node(api, "gpu-1", crashed="/driver:")
    params = {"kubeconfig": lab.kubeconfig, "spec": SPEC, "wait": False}
    params = argument_specs.validate_arguments(argument_specs.RESOURCE_ARGS, params, "cluster_policy")
    installed = run_task(cluster_policy.load_task, params, TaskContext(vaulted={SPEC["driver"]["repository"]}))
    assert not installed.get("failed"), installed
    main = {"name": "main", "image": SECRETS["job"], "resources": {"limits": {"nvidia.com/gpu": "2"}}}
    job = lab.start_job("train", "gpu-1", containers=[main])["metadata"]
    pod = eventually(lambda: crashed_driver_pod(api), "the driver to crash")
    eventually(lambda: Module("fleet_info", lab)()["states"]["healthy"], "a healthy node")
    api.patch("Node", "gpu-1/status", {"status": log_server.node_status})
    log_server.logs[NAMESPACE, pod["name"], CONTAINER] = "Starting"
    log_server.logs[NAMESPACE, pod["name"], CONTAINER, "previous"] = TRACE
    about = {"kind": "Pod", "namespace": NAMESPACE, "name": pod["name"], "uid": pod["uid"]}
    api.create("Event", "probe", involvedObject=about, type="Warning", reason="Unhealthy", message=f"Failed: {ECHO}")
    previous_log = f"nodes/gpu-1/logs/{pod['name']}/{CONTAINER}.previous.log"

    printed = playbook("gpufleet.nvidia.doctor", "-e", "doctor_bundle=case.tar.gz")

    files = files_in(tmp_path / "case.tar.gz")
    assert f"{tmp_path}/case.tar.gz has " in printed
    assert leaks(files) == set()
    assert "Could not resolve Linux kernel version" in files[previous_log]
    assert {path.split("/")[1] for path in files if path.startswith("nodes/")} == {"gpu-1"}
    assert files.keys() >= {
        "report.json",
        "versions.json",
        "resources.json",
        "daemon-sets.json",
        "nodes/gpu-1/node.json",
    }
    assert "Unhealthy" in {event["reason"] for event in json.loads(files["nodes/gpu-1/events.json"])}
    assert json.loads(files["nodes/gpu-1/jobs.json"]) == [
        {"pod": f"{job['namespace']}/train", "gpu_requests": [{"nvidia.com/gpu": "2"}]}
    ]

    # Without the Secret its value cannot be masked, so the log that may have it stays out.
    rules = documented_rules()
    metadata, role = {"labels": {"lab": "bundle"}}, {"kind": "ClusterRole", "name": "bundle"}
    api.create("ClusterRole", "bundle", metadata=metadata, rules=[r for r in rules if r["resources"] != ["secrets"]])
    subjects = [{"kind": "User", "name": "limited"}]
    api.create("ClusterRoleBinding", "bundle", metadata=metadata, roleRef=role, subjects=subjects)
    options = {"kubeconfig": str(lab.plane.kubeconfig("limited")), "dest": str(tmp_path / "limited.tar.gz")}
    with lab.audit() as requests:
        eventually(lambda: not Module("_support_bundle", lab).attempt(**options).get("failed"), "the permissions")

    files = files_in(tmp_path / "limited.tar.gz")
    assert (leaks(files), requests.writes) == (set(), [])
    assert gaps(files)[previous_log] == "left out"
    assert {path for path, gap in gaps(files).items() if gap == "unreadable" and "/logs/" not in path} == set()
