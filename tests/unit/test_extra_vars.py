import re

import pytest

from plugins.plugin_utils._extra_vars import known_variables, refusal_message

from ..lab.ansible import ROOT, run

# With its aliases expanded, this YAML has a billion values.
ALIASES = "a0: &a0 x, " + ", ".join(f"a{level + 1}: &a{level + 1} [{f'*a{level},' * 10}]" for level in range(9))


@pytest.mark.parametrize(
    ("name", "intended_name"),
    [
        ("operand_src", "operands_src"),
        ("operands-src", "operands_src"),
        ("operandsSrc", "operands_src"),
        ("upgrade_nodeselector", "upgrade_node_selector"),
        ("upgarde_canary", "upgrade_canary"),
        ("host_pattern", "hosts_pattern"),
        ("upgrade_everything", "upgrade_order"),
        ("operand_ctx", "operands_context"),
        ("rollback", "upgrade_rollback"),
        ("maintain_task", "maintain_tasks"),
        ("operator_context", "operands_context"),
    ],
)
def test_mistake_is_refused_with_the_right_name(name, intended_name):
    assert intended_name in refusal_message({name: "x"}, "upgrade")


@pytest.mark.parametrize(
    ("playbook", "is_refused"), [("cluster", True), ("operator", True), ("uninstall", True), ("doctor", False)]
)
def test_upgrade_limit_that_a_playbook_would_ignore_is_refused(playbook, is_refused):
    assert bool(refusal_message({"upgrade_canary": "a"}, playbook)) == is_refused
    assert refusal_message({"upgrade_canary": "", "upgrade_order": [], "upgrade_rollback": "false"}, playbook) == ""


def test_variable_for_host_upgrades_is_refused_without_hosts():
    assert refusal_message({"upgrade_drain": False}, "upgrade", has_hosts=False)
    assert not refusal_message({"upgrade_drain": False}, "upgrade", has_hosts=True)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ('upgrade_canary: "{{ inventory_hostname }}"', "upgrade_canary would be ignored here"),
        (f"operands_spec: {{{ALIASES}}}", "with aliases written out"),
    ],
    ids=["upgrade limit", "oversized spec"],
)
def test_cluster_playbook_refuses_an_inventory_variable_before_the_role_is_validated(tmp_path, variables, message):
    (tmp_path / "hosts").write_text("localhost")
    (tmp_path / "host_vars").mkdir()
    (tmp_path / "host_vars" / "localhost.yml").write_text(variables)

    command = ("ansible-playbook", "-i", tmp_path / "hosts", "gpufleet.nvidia.cluster")
    process = run(*command, KUBECONFIG="/dev/null", ANSIBLE_SHOW_CUSTOM_STATS=True)

    tasks, _, published = process.stdout.partition("CUSTOM STATS")
    assert process.returncode == 2
    assert message in published
    assert "Validating arguments" not in tasks


@pytest.mark.parametrize("playbook", ["cluster", "upgrade"])
def test_a_values_file_that_is_passed_as_extra_variables_is_refused(tmp_path, playbook):
    (tmp_path / "values.yaml").write_text("driver: {version: '1'}")

    process = run(
        "ansible-playbook", f"gpufleet.nvidia.{playbook}", f"-e@{tmp_path}/values.yaml", KUBECONFIG="/dev/null"
    )

    assert process.returncode == 2
    assert "operands_src=FILE" in process.stdout


def test_known_and_unrelated_variables_pass():
    unrelated = """awx_job_id tower_user_name ansible_user gpufleet_upgrade env version context cuda_version my_config
        nvidia_driver_version operation_mode"""
    assert refusal_message(dict.fromkeys([*unrelated.split(), *known_variables()], ""), "operator") == ""


def test_every_variable_that_the_docs_or_awx_pass_is_known():
    texts = [path.read_text() for pattern in ("*.md", "docs/**/*.md", "playbooks/*.yml") for path in ROOT.glob(pattern)]
    passed = {name for text in texts for name in re.findall(r"-e \"?(\w+)=", text)}
    passed |= set(re.findall(r"(?m)^  (\w+):\n    question_name", (ROOT / "awx/vars/templates.yml").read_text()))
    defaulted = (
        re.findall(r"\b([a-z]\w+) \| default", path.read_text()) for path in ROOT.glob("playbooks/[tv]*/*.yml")
    )
    read = {name for names in defaulted for name in names if not name.endswith("_result")}

    assert len(passed) > 20
    assert refusal_message(dict.fromkeys(passed | read, ""), "operator") == ""


def test_every_playbook_checks_its_variables():
    unchecked = [path.stem for path in ROOT.glob("playbooks/*.yml") if f"playbook: {path.stem}" not in path.read_text()]
    assert unchecked == []
