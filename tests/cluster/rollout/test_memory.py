"""A planner runs with the garbage collector paused, so reference counting has to free each snapshot."""

import gc
from contextlib import nullcontext
from weakref import WeakSet

import pytest

from plugins.module_utils._common.garbage_collector import garbage_collector_paused
from plugins.module_utils._engine import reconcile
from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._engine.reader import Reader

from .upgrades import NEW, spec

pytestmark = pytest.mark.usefixtures("no_grace_periods")


def test_snapshots_do_not_pile_up_during_an_upgrade(install, lab, policy, upgrade, monkeypatch):
    install(2)
    lab.add_trainer("trainer", "gpu-1")
    alive, counts, take_snapshot = WeakSet(), [], Reader.snapshot

    def counted_snapshot(reader):
        counts.append(len(alive))
        snapshot = take_snapshot(reader)
        alive.add(snapshot)
        return snapshot

    monkeypatch.setattr(Reader, "snapshot", counted_snapshot)
    monkeypatch.setattr(reconcile, "garbage_collector_paused", nullcontext)
    with garbage_collector_paused():
        policy(spec=spec(NEW))
        upgrade()

    assert len(counts) > 10
    assert max(counts) <= 3


def test_the_garbage_collector_runs_again_after_a_planner_has_failed(upgrade):
    upgrade.fails(Reason.NOT_FOUND, canary=["missing"])

    assert gc.isenabled()
