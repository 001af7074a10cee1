import re

import pytest

from plugins.plugin_utils._extra_vars import known_variables, refusal_of

from ..lab.ansible import ROOT


@pytest.mark.parametrize(
    ("name", "meant"),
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
        ("operator_context", "operands_context"),
    ],
)
def test_mistake_is_refused_with_the_right_name(name, meant):
    assert meant in refusal_of({name: "x"}, "upgrade")


def test_limit_that_a_playbook_would_ignore_is_refused():
    assert [bool(refusal_of({"upgrade_canary": "a"}, name)) for name in ("operator", "uninstall", "doctor")] == [
        True,
        True,
        False,
    ]
    assert [bool(refusal_of({"upgrade_drain": False}, "upgrade", has_hosts=has)) for has in (False, True)] == [
        True,
        False,
    ]


def test_our_own_and_unrelated_variables_pass():
    unrelated = """awx_job_id tower_user_name ansible_user gpufleet_upgrade env version context cuda_version my_config
        nvidia_driver_version operation_mode"""
    assert refusal_of(dict.fromkeys([*unrelated.split(), *known_variables()], ""), "operator") == ""


def test_every_variable_that_the_docs_or_awx_pass_is_known():
    texts = [path.read_text() for pattern in ("*.md", "docs/*.md", "playbooks/*.yml") for path in ROOT.glob(pattern)]
    passed = {name for text in texts for name in re.findall(r"-e \"?(\w+)=", text)}
    passed |= set(re.findall(r"(?m)^  (\w+):\n    question_name", (ROOT / "awx/vars/templates.yml").read_text()))
    defaulted = (
        re.findall(r"\b([a-z]\w+) \| default", path.read_text()) for path in ROOT.glob("playbooks/[tv]*/*.yml")
    )
    read = {name for names in defaulted for name in names if not name.endswith("_result")}

    assert len(passed) > 20
    assert refusal_of(dict.fromkeys(passed | read, ""), "operator") == ""


def test_every_playbook_checks_its_variables():
    unchecked = [path.stem for path in ROOT.glob("playbooks/*.yml") if f"playbook: {path.stem}" not in path.read_text()]
    # Its first task does that itself.
    assert unchecked == ["cluster"]
