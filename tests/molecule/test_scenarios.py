"""These tests run the molecule scenarios against the built and installed collection."""

import os

import pytest

from ..lab import ansible
from ..lab.hosts.roots import obstacle

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif(bool(obstacle()), reason=f"The scenarios on hosts cannot run: {obstacle()}"),
]


@pytest.mark.parametrize("scenario", os.environ.get("SCENARIOS", "lifecycle faults kubelet rollouts").split())
def test_scenario(scenario, collections, tmp_path):
    done = ansible.run(
        *("molecule", "--base-config=molecule/base.yml", "test", f"--scenario-name={scenario}"),
        cwd=ansible.ROOT / "tests",
        collections=collections,
        MOLECULE_EPHEMERAL_DIRECTORY=tmp_path,
        NO_COLOR=1,
    )
    print(done.stdout)
    assert done.returncode == 0
    assert "no tests found" not in done.stdout
