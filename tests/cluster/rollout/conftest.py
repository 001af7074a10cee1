"""The tests of upgrades share these fixtures."""

import pytest

from plugins.module_utils._engine import waiter
from plugins.module_utils._rollout import state_machine

from .upgrades import OLD, spec


@pytest.fixture
def no_grace_periods(monkeypatch):
    monkeypatch.setattr(state_machine, "KUBELET_RETRY_SECONDS", 0)
    monkeypatch.setattr(waiter, "STALL_SECONDS", 0)


@pytest.fixture
def install(lab, policy):
    def install(node_count, make_spec=spec):
        lab.add_gpu_nodes(node_count)
        policy(spec=make_spec(OLD), wait=True)

    return install
