"""These tests run the host modules as users do, on a Python 3.9 that has no packages installed."""

import importlib
import json
import os
import re
import shutil

import pytest
import yaml

from plugins.module_utils._host.roles.preflight import PLAN_OPTIONS
from plugins.modules import gpu_facts, mig, sentinel

from ..lab import ansible
from ..lab.binaries import OLDEST_PYTHON, binary
from ..lab.hardware import Hardware

# The modules that run on hosts are those that import host code.
MODULES = sorted(path.stem for path in (ansible.ROOT / "plugins/modules").glob("*.py") if "._host." in path.read_text())


@pytest.fixture
def play(collections, tmp_path):
    def play(tasks, *arguments, environment=None):
        variables = {"ansible_python_interpreter": binary("python3.9", OLDEST_PYTHON)}
        content = {"hosts": "localhost", "gather_facts": False, "vars": variables, "environment": environment or {}}
        (tmp_path / "play.yml").write_text(json.dumps([{**content, "tasks": tasks}]))
        result = ansible.run(
            "ansible-playbook",
            "play.yml",
            *arguments,
            cwd=tmp_path,
            collections=collections,
            ANSIBLE_REMOTE_TMP=tmp_path / "tmp",
        )
        assert result.returncode == 0, result.stdout
        assert "Traceback" not in result.stdout
        assert not list((tmp_path / "tmp").glob("*"))
        return result.stdout

    return play


@pytest.mark.parametrize("name", MODULES)
def test_documentation_matches_the_options(collections, name):
    documented = ansible.documentation(f"gpufleet.nvidia.{name}", collections)["doc"]["options"]
    module = importlib.import_module(f"plugins.modules.{name}")
    options = getattr(module, "OPTIONS", None) or getattr(module, "ARGUMENT_SPEC", {})
    shared = PLAN_OPTIONS if name.endswith("_plan_info") else {}
    assert ansible.traits(documented) == ansible.traits(options | shared)


def test_examples_run_and_the_facts_show_what_they_did(play, libraries, tmp_path):
    hardware = Hardware(tmp_path)
    hardware.add_gpus(2)
    path = str(tmp_path / "run" / "status")
    tasks = [
        *yaml.safe_load(mig.EXAMPLES),
        {"gpufleet.nvidia.mig": {"config": "all-1g.11gb"}, "ignore_errors": True},
        {"gpufleet.nvidia.sentinel": {"path": path, "state": "ready"}},
        {"gpufleet.nvidia.sentinel": yaml.safe_load(sentinel.EXAMPLES)[0]["gpufleet.nvidia.sentinel"] | {"path": path}},
        *yaml.safe_load(gpu_facts.EXAMPLES),
        {"assert": {"that": "ansible_facts.nvidia.gpus | map(attribute='mig.instances') == [{'3g.40gb': 2}, {}]"}},
    ]

    output = play(
        tasks, "--diff", environment={"LD_LIBRARY_PATH": str(libraries["new"]), "LAB_NVML": str(hardware.state)}
    )

    assert "+GPU 1: 7 x 1g.10gb" in output
    assert re.search(r"all-1g\.11gb.*all-1g\.\d+gb", output), "The error names the unknown layout and a similar one."
    assert "changed=3" in output


def test_library_that_cannot_be_loaded_is_a_fact_in_check_mode_too(play, tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library")
    tasks = [{"gpufleet.nvidia.gpu_facts": {}}, {"assert": {"that": "ansible_facts.nvidia.nvml.state == 'no_library'"}}]
    assert "ok=2" in play(tasks, "--check", environment={"LD_LIBRARY_PATH": str(tmp_path)})


@pytest.mark.hosts
@pytest.mark.skipif(os.geteuid() != 0, reason="The roles need root.")
def test_the_roles_examples_are_accepted(play, collections):
    """The examples run only in check mode, because the host is the test machine. The scenarios run the roles fully."""
    names = ("driver", "fabric_manager", "mig", "container_toolkit", "sentinel")
    pages = (ansible.documentation(f"gpufleet.nvidia.{name}", collections, "role") for name in names)
    tasks = [task for page in pages for task in yaml.safe_load(page["entry_points"]["main"]["examples"])]

    output = play([task | {"become": False} for task in tasks], "--check")

    assert all(f"gpufleet.nvidia.{name} : Record the result" in output for name in names)


def test_nvml_library_of_a_driver_container_is_used(play, libraries, tmp_path):
    hardware = Hardware(tmp_path)
    hardware.add_gpus(2)
    shutil.copytree(libraries["new"], tmp_path / "driver" / "usr" / "lib64", symlinks=True)
    tasks = [
        {"gpufleet.nvidia.gpu_facts": {"driver_root": str(tmp_path / "driver")}},
        {"assert": {"that": "ansible_facts.nvidia.gpus | map(attribute='state') == ['ok', 'ok']"}},
    ]
    assert "ok=2" in play(tasks, environment={"LAB_NVML": str(hardware.state)})
