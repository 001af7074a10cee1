import ctypes
from contextlib import contextmanager
from importlib import metadata

import pytest

from plugins.module_utils._host import gpus, mig, nvml

from ..lab.hardware import Hardware, build_nvml

BINDING = str(metadata.distribution("nvidia-ml-py").locate_file("pynvml.py"))


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    branches = {"new": (), "535": ("-DBRANCH_535",)}
    return {name: build_nvml(tmp_path_factory.mktemp("nvml"), *flags) for name, flags in branches.items()}


@pytest.fixture
def branch():
    """Select the driver branch that the fake NVML library imitates."""
    return "new"


@pytest.fixture
def hardware(tmp_path, libraries, branch, monkeypatch):
    """Return simulated hardware.

    Only the isolated processes load the fake library. The binding then finds the loaded library by its name.
    """

    @contextmanager
    def session(*arguments):
        ctypes.CDLL(str(libraries[branch] / "libnvidia-ml.so.1"))
        with nvml.session(*arguments) as opened:
            yield opened

    for module in (gpus, mig):
        monkeypatch.setattr(module, "session", session)
    hardware = Hardware(tmp_path)
    monkeypatch.setenv("LAB_NVML", str(hardware.state))
    return hardware
