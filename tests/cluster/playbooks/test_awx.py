"""These tests do what AWX does with the directory awx: build the environment, load the templates and run them."""

import json
import os
import shutil
import sys

import pytest
import yaml

from plugins.module_utils._fleet.quarantine import quarantine_of
from plugins.module_utils._k8s.views import Node

from ...lab import ansible
from ...lab.api import eventually
from ...lab.awx import stand_in
from ...lab.lab import JOBS
from ...lab.output import check_output
from ..support import SLIM, drivers, ours, reasons_of

AWX = ansible.ROOT / "awx"
DEFINED = yaml.safe_load((AWX / "vars" / "templates.yml").read_text())
TEMPLATES = {template["name"]: template for template in DEFINED["gpufleet_awx_templates"]}
PEERS = ansible.ROOT / ".venv" / "peers"
# An unanswered text question in a user's own survey sets its variable to an empty string.
UNANSWERED = "operands_state operands_strict operands_wait operands_name upgrade_order operator_mode operator_state"


def defaults_of(template):
    survey = template["survey"] if isinstance(template["survey"], list) else DEFINED["gpufleet_awx_upgrade_survey"]
    return {name: DEFINED["gpufleet_awx_questions"][name]["default"] for name in survey}


@pytest.fixture
def launch(lab, collections, tmp_path):
    """Return a function that runs a template with its survey's defaults and a credential, and returns its artifacts."""
    shutil.copytree(AWX, tmp_path / "project" / "awx")
    (tmp_path / "env").mkdir()
    token = lab.plane.tokens["gpufleet"]
    credential = {"HOST": lab.plane.host, "API_KEY": token, "VERIFY_SSL": "True", "SSL_CA_CERT": lab.plane.ca_file}
    variables = {f"K8S_AUTH_{name}": value for name, value in credential.items()}

    def launch(name, *, fails=False, options="", **answers):
        template = TEMPLATES[name]
        given = {**dict.fromkeys(UNANSWERED.split(), ""), **defaults_of(template), "awx_project_revision": "a1"}
        (tmp_path / "env" / "extravars").write_text(json.dumps(given | answers))
        if not options and template.get("job_type") == "check":
            options = "--check --diff"
        (tmp_path / "env" / "cmdline").write_text(options)
        command = ("ansible-runner", "run", tmp_path, "--json", "-p", f"awx/playbooks/{template['playbook']}.yml")
        process = ansible.run(*command, collections=collections, **ansible.CHEAPER, **variables)
        events = [json.loads(line) for line in process.stdout.splitlines() if line.startswith("{")]
        printed = "\n".join(event.get("stdout", "") for event in events)
        assert bool(process.returncode) == fails, printed or process.stdout
        assert (token in process.stdout, "DEPRECATION" in printed) == (False, False), printed
        # The workflow's playbook has two conditional tasks of its own.
        check_output(printed, max_skipped=7)
        launch.launched.add(name)
        return events[-1]["event_data"]["artifact_data"]

    launch.launched = set()
    return launch


def test_every_template_runs_and_publishes_its_outcome(lab, api, launch, tmp_path):
    def write_values(version):
        driver = {"version": version, "upgradePolicy": {"autoUpgrade": False}}
        (tmp_path / "project" / "values.yaml").write_text(json.dumps({**SLIM, "driver": driver}))

    lab.add_gpu_nodes(1)
    write_values("1")
    listed = launch("GPU air-gap list", airgap_systems="ubuntu24.04\r\nrhel9\r\n")["gpufleet_airgap"]
    assert "nvcr.io/nvidia/driver:1-rhel9" in [image["source"] for image in listed["images"]]

    installed = launch("GPU operands", upgrade_rollback="false")["gpufleet_cluster"]
    assert [installed[key] for key in ("changed", "ready", "failed", "reasons")] == [True, True, False, []]
    again = launch("GPU operands")["gpufleet_cluster"]
    assert (again.keys(), again["changed"], len(again["summary"])) == (installed.keys(), False, 1)

    trainer = lab.add_trainer("trainer", "gpu-0")
    write_values("2")
    artifacts = launch("GPU upgrade preview")
    preview = artifacts["gpufleet_upgrade"]
    assert (preview["preview"], preview["impact"]["upgrades"], preview["impact"]["evictions"]) == (
        True,
        ["gpu-0"],
        [trainer],
    )
    assert not launch("GPU upgrade state")["gpufleet_upgrade"]["changed"]
    launch("GPU upgrade", **artifacts, awx_project_revision="b2", fails=True)
    assert drivers(api) == {"gpu-0": "1-ubuntu24.04"}

    upgraded = launch("GPU upgrade", **artifacts)["gpufleet_upgrade"]
    assert api.list("GPURollout")[0]["spec"]["approvedPlan"]["jobs"] == preview["plan"]["jobs"][0]["ids"]
    assert (upgraded["preview"], upgraded["ready"], upgraded["impact"]["evictions"]) == (False, True, [trainer])
    assert launch("GPU doctor", gpufleet_upgrade=upgraded)["gpufleet_doctor"]["versions"] == {"2": 1}
    operators = launch("GPU operator", operator_duration=4, operator_listen_port="0")["gpufleet_operator"]
    assert operators["localhost"]["ready"]

    # Any other host would need a login. The roles need root, so without it the job fails.
    host = "-i here, -c local -e ansible_become=false -e ansible_python_interpreter=python3 --check"
    is_root = os.geteuid() == 0
    assert launch("GPU hosts", options=host, fails=not is_root)["gpufleet_hosts"]["here"]["failed"] != is_root

    (tmp_path / "project" / "note.yml").write_text(f"- ansible.builtin.file: {{path: {tmp_path}/done, state: touch}}")
    node = f"-i gpu-0, -c local -e ansible_python_interpreter={sys.executable} -e upgrade_scheduler=kubernetes"
    maintained = launch("GPU maintenance", options=node, maintain_tasks="note.yml", upgrade_node_name="gpu-0")
    assert (maintained["gpufleet_maintain"]["impact"]["upgrades"], (tmp_path / "done").exists()) == (["gpu-0"], True)

    reason = 'it\'s {{ "Xid" }} 79'
    sick = {"quarantine_nodes": "gpu-0", "quarantine_reason": reason, "awx_user_name": "alice"}
    assert reasons_of(launch("GPU quarantine", **sick)["gpufleet_quarantine"]) == {"Quarantined"}
    quarantine = quarantine_of(Node(api.get("Node", "gpu-0")))
    assert (quarantine.by, quarantine.reason) == ("alice", reason)
    assert launch("GPU quarantine", **sick, quarantine_state="released")["gpufleet_quarantine"]["ready"]

    eventually(lambda: any(pod["spec"].get("nodeName") for pod in api.list("Pod", JOBS)), "the job to come back")
    refused = launch("GPU uninstall", fails=True)["gpufleet_uninstall"]
    assert (refused["failed"], reasons_of(refused), bool(refused["reasons"])) == (True, {"GpusInUse"}, True)
    launch("GPU uninstall", options="--diff", operands_force="true", operands_state="present")
    assert (ours(api), launch.launched) == (set(), set(TEMPLATES))


def test_there_is_a_template_for_each_playbook():
    shipped, wrapped = ({path.stem for path in (root / "playbooks").glob("*.yml")} for root in (ansible.ROOT, AWX))
    assert shipped == wrapped == {template["playbook"] for template in TEMPLATES.values()}


def test_ansible_builder_accepts_the_environment_and_finds_our_packages(collections, tmp_path):
    shutil.copytree(AWX, tmp_path / "awx")
    (tmp_path / "build").mkdir()
    shutil.copy(*collections.parent.glob("*.tar.gz"), tmp_path / "build")
    definition = "awx/execution-environment.yml"

    created = ansible.run("ansible-builder", "create", "--file", definition, cwd=tmp_path)
    introspected = ansible.run("ansible-builder", "introspect", collections)

    assert created.returncode == 0, created.stdout
    (collection,) = yaml.safe_load((tmp_path / definition).read_text())["dependencies"]["galaxy"]["collections"]
    assert (tmp_path / "context" / "_build" / collection["name"]).is_file()
    required = (ansible.ROOT / "meta" / "requirements.txt").read_text().split()
    # ansible-builder leaves PyYAML out, because ansible-core requires it.
    assert [line for line in required if line not in introspected.stdout] == ["PyYAML>=6"]


@pytest.mark.thorough
def test_the_modules_of_awx_take_the_templates_and_the_workflow(tmp_path):
    with stand_in() as (awx, url):
        for kind, name in (
            ("organizations", "Default"),
            ("projects", "p"),
            ("credentials", "k"),
            ("credentials", "ssh"),
        ):
            awx.add(kind, {"name": name})
        given = {"project": "p", "cluster_credential": "k", "machine_credential": "ssh", "image": "example/ee"}
        process = ansible.run(
            *("ansible-playbook", AWX / "configure.yml"),
            *(f"-egpufleet_awx_{name}={value}" for name, value in given.items()),
            collections=str(PEERS),
            CONTROLLER_HOST=url,
            CONTROLLER_OAUTH_TOKEN="token",
        )

    assert process.returncode == 0, process.stdout
    for name, template in TEMPLATES.items():
        stored = awx.named("job_templates", name)
        assert (ansible.ROOT / stored["playbook"]).is_file()
        assert len(awx.parts[stored["id"], "credentials"]) == 1 + template.get("on_hosts", 0)
        questions = awx.parts[stored["id"], "survey_spec"][0]["spec"]
        assert {question["variable"]: question["default"] for question in questions} == defaults_of(template)
        # AWX enforces these rules for a question.
        assert all(question.keys() >= {"type", "question_name", "variable", "required"} for question in questions)
        assert all(
            isinstance(question["default"], int if question["type"] == "integer" else str) for question in questions
        )
    nodes = [
        awx.named("workflow_job_template_nodes", name)["id"] for name in ("preview", "approve", "upgrade", "doctor")
    ]
    assert [awx.parts[node, "success_nodes"] for node in nodes] == [*([{"id": node}] for node in nodes[1:]), []]
    assert awx.parts[nodes[1], "create_approval_template"][0]["timeout"] == 86400
