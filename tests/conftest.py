import pytest

from .lab import ansible


@pytest.fixture(scope="session")
def collections(tmp_path_factory):
    return ansible.install(tmp_path_factory.mktemp("installed"))
