import pytest

from ..lab.lab import running_lab
from .support import modules


@pytest.fixture(scope="session")
def shared_lab():
    with running_lab() as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    shared_lab.reset()
    return shared_lab


@pytest.fixture
def api(lab):
    return lab.api


@pytest.fixture
def policy(lab):
    return modules(lab)[0]


@pytest.fixture
def installed(lab, policy):
    """Two GPU nodes, with the default operands ready."""
    lab.add_gpu_nodes(2)
    policy(spec={}, wait=True)
