"""ansible-doc's pages for the cluster: their options are the real ones, and their examples run."""

import pytest
import yaml

from ..lab import ansible
from . import domains
from .support import MODULES, SLIM

PUBLIC = [name for name in MODULES if not name.startswith("_")]


def examples(collections, name, kind="module"):
    page = ansible.documentation(f"gpufleet.nvidia.{name}", collections, kind)
    return yaml.safe_load((page["entry_points"]["main"] if kind == "role" else page)["examples"])


@pytest.mark.parametrize("name", MODULES)
def test_documentation_matches_the_options(collections, name):
    page = ansible.documentation(f"gpufleet.nvidia.{name}", collections)
    assert ansible.traits(page["doc"]["options"]) == ansible.traits(MODULES[name][1]["argument_spec"])


@pytest.mark.parametrize("name", PUBLIC)
def test_a_modules_examples_run(lab, policy, dra, collections, play, tmp_path, name):
    lab.add_gpu_nodes(1)
    lab.add_deployment("trainer", replicas=0)
    if name in ("driver_upgrade", "gpu_node", "fleet_info"):
        policy(spec=SLIM, wait=True)
    if name == "compute_domain":
        dra(spec=domains.SLIM, wait=True)
    (tmp_path / "values.yaml").write_text("{}")
    tasks = examples(collections, name)
    writing = [task for task in tasks if "reconciled" not in str(task) and not name.endswith("_info")]

    printed = play(tasks)

    assert f"changed={len(writing)}" in printed


def test_the_examples_of_the_roles_and_the_filter_run(lab, collections, play, tmp_path):
    lab.add_gpu_nodes(1)
    roles = [task for name in ("operands", "operator") for task in examples(collections, name, "role")]

    printed = play([*roles, *examples(collections, "fleet_page", "filter")])

    assert "stopped after" in printed
    assert "1 of 1 GPU node serving" in (tmp_path / "fleet.html").read_text()
