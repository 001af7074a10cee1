import gc

import pytest

from .lab import ansible


def pytest_collection_finish():
    # The garbage collector would otherwise scan everything that has been imported, again and again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def collections(tmp_path_factory):
    return ansible.install(tmp_path_factory.mktemp("installed"))
