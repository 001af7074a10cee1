import pytest

from ..support import Machine


@pytest.fixture(scope="session")
def machines():
    return [Machine(name) for name in ("apt", "dnf", "zypper")]
