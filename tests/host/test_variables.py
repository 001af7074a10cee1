"""Variables as users give them. No host is contacted: the inventory's one cannot be reached."""

import pytest
import yaml

from plugins.module_utils._host.roles.settings import Settings
from plugins.module_utils._host.roles.task import PLANNERS
from plugins.module_utils._host.roles.variables import KINDS

from ..lab import ansible


@pytest.mark.parametrize("role", PLANNERS)
def test_an_empty_value_is_the_roles_default_and_each_is_documented(role):
    def load(name):
        return yaml.safe_load((ansible.ROOT / "roles" / role / name).read_text())

    kind, defaults = KINDS[role], load("defaults/main.yml")
    plain = {name.removeprefix(f"{role}_"): value for name, value in defaults.items() if "{{" not in str(value)}
    assert kind.read(Settings(role, dict.fromkeys(kind._fields, ""))) == kind.read(Settings(role, plain))
    documented = load("meta/argument_specs.yml")["argument_specs"]["main"]["options"]
    assert set(documented) == set(defaults) == {f"{role}_{key}" for key in kind._fields}
    assert set(load("vars/main.yml")[f"__{role}_settings"]) == set(kind._fields)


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
