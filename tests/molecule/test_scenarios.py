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
def test_scenario(scenario, collections, tmp_path, tmp_path_factory):
    # Each worker has a directory of its own, inside that of the whole run.
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    done = ansible.run(
        *("molecule", "--base-config=molecule/base.yml", "test", f"--scenario-name={scenario}"),
        cwd=ansible.ROOT / "tests",
        collections=collections,
        MOLECULE_EPHEMERAL_DIRECTORY=tmp_path,
        LAB_SHARED=shared,
        NO_COLOR=1,
    )
    print(done.stdout)
    assert done.returncode == 0
    assert "no tests found" not in done.stdout
