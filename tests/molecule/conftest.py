import json

import pytest

from .support import plant_decoys


@pytest.fixture
def role(tmp_path):
    """Return a function that writes a playbook which runs one role alone."""

    def playbook(name, **keywords):
        path = plant_decoys(tmp_path) / f"only-{name}.yml"
        roles = [{"role": f"gpufleet.nvidia.{name}", **keywords}]
        path.write_text(json.dumps([{"hosts": "all", "become": True, "gather_facts": False, "roles": roles}]))
        return path

    return playbook


@pytest.fixture
def host_vars(tmp_path):
    """Return a function that gives each named host variables of its own, as an option for ansible-playbook."""

    def option(**hosts):
        path = tmp_path / "host_vars.json"
        path.write_text(json.dumps({"all": {"hosts": hosts}}))
        return f"--inventory={path}"

    return option
