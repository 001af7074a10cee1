import pytest

from ....lab.api import eventually
from ....lab.control_plane import ControlPlane
from ....lab.hosts.node import join
from ....lab.lab import Lab
from ....lab.machines import Machine as SimulatedMachine
from ...support import Machine


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("plane"))
    try:
        plane.start()
        lab = Lab(plane, None)
        for name in ("on-host", "in-pod"):
            join(Machine(name), plane)
            eventually(lambda name=name: lab.api.get("Node", name), f"the node {name}")
            lab.api.label(name, SimulatedMachine(os_id="debian", os_version="13").nfd_labels)
        lab.api.label("on-host", {"nvidia.com/gpu.deploy.driver": "false"})
        yield lab
    finally:
        plane.stop()
