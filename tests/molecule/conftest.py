import pytest


@pytest.fixture
def role(tmp_path):
    """Return a function that writes a playbook which runs one role alone."""

    def playbook(name):
        path = tmp_path / f"{name}.yml"
        path.write_text(f"- {{hosts: all, become: true, gather_facts: false, roles: [gpufleet.nvidia.{name}]}}\n")
        return path

    return playbook
