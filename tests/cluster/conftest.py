import pytest

from ..lab.lab import running_lab
from .support import Module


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
    return Module("cluster_policy", lab)


@pytest.fixture
def pool(lab):
    return Module("nvidia_driver", lab)


@pytest.fixture
def upgrade(lab):
    return Module("driver_upgrade", lab)


@pytest.fixture
def node(lab):
    return Module("gpu_node", lab)


@pytest.fixture
def installed(lab, policy):
    """Two GPU nodes, with the default operands ready."""
    lab.add_gpu_nodes(2)
    policy(spec={}, wait=True)
