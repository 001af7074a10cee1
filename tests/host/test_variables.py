"""These tests give variables as users do. They contact no host, and the inventory's host is unreachable."""

import re

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from plugins.module_utils._host.roles.variables import VARIABLES_BY_PREFIX
from plugins.plugin_utils._role_variables import collect, parse

from ..lab import ansible
from ..lab.output import check_output


def load(role, name):
    return yaml.safe_load((ansible.ROOT / "roles" / role / name).read_text())


# The operator is left out because its variables serve three modes, and only one of them runs on a host.
@pytest.mark.parametrize("role", sorted(VARIABLES_BY_PREFIX.keys() - {"operator", "hosts"}))
def test_an_empty_value_is_the_roles_default_and_each_is_documented(role):
    fields, defaults = VARIABLES_BY_PREFIX[role]._fields, load(role, "defaults/main.yml")
    literal_defaults = {name: value for name, value in defaults.items() if "{{" not in str(value)}
    assert parse(role, dict.fromkeys(fields, "")) == parse(role, collect(role, literal_defaults.get))
    documented = load(role, "meta/argument_specs.yml")["argument_specs"]["main"]["options"]
    assert set(documented) == set(defaults) == {f"{role}_{key}" for key in fields}
    for answer in ("", "- a: 1\n- b"):
        free_form = {name: answer for name, spec in documented.items() if not (answer and "choices" in spec)}
        assert ArgumentSpecValidator(documented).validate(free_form).error_messages == []


def test_an_override_wins_and_an_empty_consent_is_that_of_all_roles():
    variables = {"driver_version": "580", "__driver_version_override": "570.1", "hosts_allow_reboot": "yes"}
    variables |= {"driver_allow_reboot": "", "driver_allow_disruption": False, "hosts_allow_disruption": True}
    settings = parse("driver", collect("driver", variables.get))
    assert [settings[key] for key in ("version", "allow_reboot", "allow_disruption")] == ["570.1", True, False]


def test_each_variable_of_the_operator_is_documented_and_those_of_its_unit_are_passed_on():
    passed = set(load("operator", "vars/main.yml")["__operator_variables"])
    documented = load("operator", "meta/argument_specs.yml")["argument_specs"]["main"]["options"]
    assert set(documented) == {f"operator_{key}" for key in (*passed, "mode", "wait")}
    assert set(VARIABLES_BY_PREFIX["operator"]._fields) - passed == {"loop"}


@pytest.mark.parametrize(
    ("playbook", "options", "cause"),
    [
        ("hosts", "-e sentinel_timeout=soon", "sentinel_timeout .*'soon'"),
        ("hosts", "-e mig_config=all-1g.10g", r"mig_config.*all-1g\.10g"),
        ("hosts", "-e driver_repository=https://me:secret@mirror/#", "driver_repository .*'https://mirror/#'"),
        ("upgrade", "-e driver_version=595 -e hosts_pattern=gpus", "hosts_pattern .*no host"),
        ("upgrade", "-e operands_src=values.yaml --limit gpu-0", "localhost.*--limit"),
    ],
)
def test_invalid_variable_is_named_before_any_host_is_contacted(collections, playbook, options, cause):
    command = ("ansible-playbook", "-i", "gpu-0,", f"gpufleet.nvidia.{playbook}", *options.split())
    result = ansible.run(*command, collections=collections, ANSIBLE_SSH_EXECUTABLE="false", KUBECONFIG="/dev/null")
    assert result.returncode == 2, result.stdout
    assert re.search(cause, result.stdout), result.stdout


@pytest.mark.parametrize(
    ("role", "key", "text", "expected"),
    [
        ("fabric_manager", "config", "LOG_LEVEL: 3\r\nFABRIC_MODE: 0\r\n", {"LOG_LEVEL": "3", "FABRIC_MODE": "0"}),
        ("driver", "module_options", "A=1\nB=2\n", {"A": "1", "B": "2"}),
        ("fabric_manager", "imex_nodes", "10.0.0.1\n\n10.0.0.2,\n", ["10.0.0.1", "10.0.0.2"]),
        ("fabric_manager", "imex_nodes", "- a\n- b", ["a", "b"]),
        ("container_toolkit", "runtimes", '["docker"]', ["docker"]),
    ],
)
def test_survey_text_area_is_parsed_as_a_list_or_mapping(role, key, text, expected):
    assert parse(role, {key: text})[key] == expected


def test_each_role_has_its_name_as_its_tag(collections):
    command = ("ansible-playbook", "-i", "gpu-0,", "gpufleet.nvidia.hosts", "--list-tags")
    (tags,) = re.findall(r"TASK TAGS: \[(.*)\]", ansible.run(*command, collections=collections).stdout)
    assert set(tags.split(", ")) == VARIABLES_BY_PREFIX.keys() - {"operator", "hosts"} | {"always"}


def test_hosts_share_the_lines_of_a_failure_and_each_has_it_in_its_artifact(collections):
    hosts = "".join(f"gpu-{number}," for number in range(12))
    command = ("ansible-playbook", "-i", hosts, "gpufleet.nvidia.hosts", "-e", "sentinel_timeout=soon")
    result = ansible.run(*command, collections=collections, ANSIBLE_SHOW_CUSTOM_STATS="true")
    printed, _, stats = result.stdout.partition("CUSTOM STATS")
    check_output(printed)
    assert (result.returncode, printed.count("'soon'"), printed.count("failed=1"), stats.count("'soon'")) == (
        2,
        2,
        12,
        12,
    )
