"""The names and the playbooks that release 0.1.0 documents still work."""

import json

from ...lab import ansible
from ..support import drivers, ours, with_driver
from .stored import FOLDER, documented_names, read_fixture


def test_every_documented_name_still_exists(collections):
    released = read_fixture("names")
    del released["playbook variables"]

    current = documented_names(ansible.ROOT, lambda name, kind: ansible.documentation(name, collections, kind))

    assert released.keys() <= current.keys()
    assert [
        f"{group}: {name}" for group, names in released.items() for name in names if name not in current[group]
    ] == []


def test_every_documented_variable_is_still_accepted(collections, tmp_path):
    """A playbook refuses an extra variable that has one of the collection's prefixes and that it does not know."""
    groups = (names for group, names in read_fixture("names").items() if group.endswith(" variables"))
    variables = {name: "" for names in groups for name in names if "=" not in name}
    (tmp_path / "values.yaml").write_text(json.dumps(with_driver("2")))
    options = "-e operands_src=values.yaml -e airgap_systems=ubuntu24.04,rhel9 -e airgap_images=images.txt"

    command = ("ansible-playbook", "gpufleet.nvidia.airgap", "-e", json.dumps(variables), *options.split())
    process = ansible.run(*command, collections=collections, cwd=tmp_path, **ansible.CHEAPER)

    assert process.returncode == 0, process.stdout
    assert "nvcr.io/nvidia/driver:2-rhel9" in (tmp_path / "images.txt").read_text()


def test_documented_commands_and_tasks_still_run(lab, api, policy, playbook, tmp_path):
    lab.add_gpu_nodes(1)
    lab.add_deployment("trainer")
    policy(spec=with_driver("1"), wait=True)
    (tmp_path / "values.yaml").write_text(json.dumps(with_driver("2")))
    hosts = {"training": {"login": {"context": "lab"}, "operands_src": "values.yaml"}}
    (tmp_path / "clusters.yml").write_text(json.dumps({"clusters": {"hosts": hosts}}))

    def run(names, options=""):
        """Run the named playbooks in one ansible-playbook command."""
        return playbook(*(f"gpufleet.nvidia.{name}" for name in names.split()), *options.split())

    run("cluster", "-e operands_src=values.yaml --check --diff")
    assert drivers(api) == {"gpu-0": "1-ubuntu24.04"}

    run("upgrade", "-e operands_src=values.yaml -e upgrade_canary=gpu-0 -e upgrade_rollback=true")
    assert drivers(api) == {"gpu-0": "2-ubuntu24.04"}

    playbook("-i", "clusters.yml", FOLDER / "documented_play.yml")
    assert api.get("ServiceAccount", "trainer", "team-a")

    run("doctor uninstall", "-e doctor_html=fleet.html")
    assert "gpu-0" in (tmp_path / "fleet.html").read_text()
    assert ours(api) == set()
