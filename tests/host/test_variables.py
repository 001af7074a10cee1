"""Variables as users give them. No host is contacted: the inventory's one cannot be reached."""

import pytest
import yaml

from plugins.action._host_role import _as_meant
from plugins.module_utils._host.roles.settings import Settings
from plugins.module_utils._host.roles.task import PLANNERS
from plugins.module_utils._host.roles.variables import KINDS

from ..lab import ansible


def load(role, name):
    return yaml.safe_load((ansible.ROOT / "roles" / role / name).read_text())


# The operator's variables serve three modes, of which only one is planned on a host.
@pytest.mark.parametrize("role", sorted(PLANNERS.keys() - {"operator"}))
def test_an_empty_value_is_the_roles_default_and_each_is_documented(role):
    kind, defaults = KINDS[role], load(role, "defaults/main.yml")
    plain = {name.removeprefix(f"{role}_"): value for name, value in defaults.items() if "{{" not in str(value)}
    assert kind.read(Settings(role, dict.fromkeys(kind._fields, ""))) == kind.read(Settings(role, plain))
    documented = load(role, "meta/argument_specs.yml")["argument_specs"]["main"]["options"]
    assert set(documented) == set(defaults) == {f"{role}_{key}" for key in kind._fields}
    assert set(load(role, "vars/main.yml")[f"__{role}_settings"]) == set(kind._fields)


def test_each_variable_of_the_operator_is_documented_and_those_of_its_unit_are_passed_on():
    passed = set(load("operator", "vars/main.yml")["__operator_variables"])
    documented = load("operator", "meta/argument_specs.yml")["argument_specs"]["main"]["options"]
    assert set(documented) == {f"operator_{key}" for key in (*passed, "mode", "wait")}
    assert set(KINDS["operator"]._fields) - passed == {"loop"}


@pytest.mark.parametrize(
    ("playbook", "options", "cause"),
    [
        ("hosts", "-e sentinel_timeout=soon", "sentinel_timeout must be a number of seconds"),
        ("hosts", "-e mig_config=all-1g.10g", "mig_config: there is no layout"),
        ("hosts", "-e driver_repository=https://me:secret@mirror/#", "'https://mirror/#' does not fit"),
        ("upgrade", "-e driver_version=595 -e upgrade_drain=ture", "upgrade_drain must be true or false"),
        ("upgrade", "-e driver_version=595 -e upgrade_serial=abc", "upgrade_serial must be a number"),
        ("upgrade", "-e driver_version=595 -e hosts_pattern=gpus", "no host is both chosen"),
        ("upgrade", "-e operands_src=values.yaml --limit gpu-0", "which --limit leaves out"),
    ],
)
def test_a_mistake_is_named_before_any_host_is_contacted(collections, playbook, options, cause):
    command = ("ansible-playbook", "-i", "gpu-0,", f"gpufleet.nvidia.{playbook}", *options.split())
    done = ansible.run(*command, collections=collections, ANSIBLE_SSH_EXECUTABLE="false", KUBECONFIG="/dev/null")
    assert (done.returncode, cause in done.stdout) == (2, True), done.stdout


@pytest.mark.parametrize(
    ("role", "key", "typed", "meant"),
    [
        ("fabric_manager", "config", "LOG_LEVEL: 3\r\nFABRIC_MODE: 0\r\n", {"LOG_LEVEL": "3", "FABRIC_MODE": "0"}),
        ("driver", "module_options", "A=1\nB=2\n", {"A": "1", "B": "2"}),
        ("fabric_manager", "imex_nodes", "10.0.0.1\n\n10.0.0.2,\n", ["10.0.0.1", "10.0.0.2"]),
        ("fabric_manager", "imex_nodes", "- a\n- b", ["a", "b"]),
        ("container_toolkit", "runtimes", '["docker"]', ["docker"]),
    ],
)
def test_a_surveys_text_area_is_read_as_it_was_meant(role, key, typed, meant):
    assert getattr(KINDS[role].read(Settings(role, _as_meant(role, {key: typed}))), key) == meant
