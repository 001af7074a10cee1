"""The pages of ansible-doc list the cluster modules' real options, and their examples run."""

import pytest
import yaml

from ...lab import ansible
from .. import domains
from ..support import MODULES, SLIM

# The examples of these modules can follow each other on one installed cluster, which saves installs and playbook runs.
SHARING_A_CLUSTER = ("airgap_info", "fleet_info", "service_account", "gpu_node", "driver_upgrade", "rollout_info")
GROUPS = [SHARING_A_CLUSTER, *((name,) for name in MODULES if name not in SHARING_A_CLUSTER and name[0] != "_")]


def examples(collections, name, kind="module"):
    page = ansible.documentation(f"gpufleet.nvidia.{name}", collections, kind)
    return yaml.safe_load((page["entry_points"]["main"] if kind == "role" else page)["examples"])


@pytest.mark.parametrize("name", MODULES)
def test_documentation_matches_the_options(collections, name):
    page = ansible.documentation(f"gpufleet.nvidia.{name}", collections)
    assert ansible.traits(page["doc"]["options"]) == ansible.traits(MODULES[name][1]["argument_spec"])


@pytest.mark.parametrize("names", GROUPS, ids="+".join)
def test_the_modules_examples_run(lab, policy, dra, collections, play, tmp_path, names):
    lab.add_gpu_nodes(1)
    if names == SHARING_A_CLUSTER:
        lab.add_deployment("trainer", replicas=0)
        policy(spec=SLIM, wait=True)
    if "compute_domain" in names:
        lab.add_namespace("team-a")
        dra(spec=domains.SLIM, wait=True)
    (tmp_path / "values.yaml").write_text("{}")
    tasks = [task for name in names for task in examples(collections, name)]
    writing_tasks = [
        task["name"]
        for name in names
        for task in examples(collections, name)
        if "reconciled" not in str(task) and not name.endswith("_info")
    ]

    outputs = play(tasks).split("TASK [")

    assert [output.partition("] *")[0] for output in outputs if "\nchanged: " in output] == writing_tasks


def test_the_examples_of_the_roles_and_the_filter_run(lab, collections, play, tmp_path):
    lab.add_gpu_nodes(1)
    roles = [task for name in ("operands", "operator") for task in examples(collections, name, "role")]

    printed = play([*roles, *examples(collections, "fleet_page", "filter")])

    assert "stopped after" in printed
    assert "1 of 1 GPU node serving" in (tmp_path / "fleet.html").read_text()
