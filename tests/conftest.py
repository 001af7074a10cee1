import shutil

import pytest

from .lab import ansible
from .lab.binaries import CACHE


@pytest.fixture(scope="session")
def collections(tmp_path_factory):
    path = ansible.install(tmp_path_factory.mktemp("installed"))
    yield path
    shutil.rmtree(CACHE / "bytecode" / path.parent.relative_to(path.anchor), ignore_errors=True)
