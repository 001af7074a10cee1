import gc
import inspect

import pytest

from .lab import ansible
from .shared import shared


def _reads_shared(function):
    """Return True if `function` calls `shared`, directly or through another function of its module."""
    used = [function.__globals__.get(name) for name in function.__code__.co_names]
    helpers = [obj for obj in used if inspect.isfunction(obj) and obj.__module__ == function.__module__]
    return any(obj is shared for obj in used) or any(_reads_shared(obj) for obj in helpers if obj is not function)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that would be skipped without ../shared or without root, so that `make test` leaves them out."""
    for item in items:
        if _reads_shared(item.function):
            item.add_marker("upstream")
        if any("root" in mark.kwargs.get("reason", "") for mark in item.iter_markers("skipif")):
            item.add_marker("hosts")


def pytest_collection_finish():
    # The garbage collector would otherwise scan everything that has been imported, again and again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def collections(tmp_path_factory):
    return ansible.install(tmp_path_factory.mktemp("installed"))
