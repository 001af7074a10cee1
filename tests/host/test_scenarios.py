"""Runs the molecule scenarios, with the collection as it is installed."""

import os

import pytest

from ..lab import ansible
from ..lab.hosts.roots import obstacle

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=f"The scenarios on hosts cannot run: {obstacle()}")


@pytest.mark.parametrize("scenario", os.environ.get("SCENARIOS", "lifecycle faults kubelet").split())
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
