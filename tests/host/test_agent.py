"""These tests cover when the sentinel's unit asks the GPUs again."""

from types import SimpleNamespace

import pytest

from plugins.module_utils._host import agent, systemd
from plugins.module_utils._host.kernel_log import XidCounter


def xid(number):
    return f"4,812,90,-;NVRM: Xid (PCI:0000:19:00): {number}, pid=7, name=python\n"


def test_only_new_xids_of_the_hardware_are_counted(tmp_path):
    log = tmp_path / "kmsg"
    log.write_text(xid(79))
    counter = XidCounter(log)
    with log.open("a") as file:
        file.write(xid(13) + xid(48) + xid(31) + xid(154))
    assert (counter.count(), counter.count(), XidCounter(tmp_path / "missing").count()) == (2, 2, 0)


@pytest.mark.parametrize(("xid_seconds", "check_seconds"), [((), [0]), ((5, 6), [0, 8]), (range(1, 12), [0, 4, 8, 12])])
def test_healthy_gpus_are_asked_again_only_after_an_xid_and_a_burst_is_checked_once(
    monkeypatch, xid_seconds, check_seconds
):
    clock, checks = SimpleNamespace(now=0), []

    def sleep(seconds):
        clock.now += seconds
        if clock.now > 60:
            raise TimeoutError

    counter = SimpleNamespace(count=lambda: sum(second <= clock.now for second in xid_seconds))
    monkeypatch.setattr(agent, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    monkeypatch.setattr(agent, "XidCounter", lambda: counter)
    monkeypatch.setattr(agent, "_fingerprint", lambda _: "unchanged")
    monkeypatch.setattr(agent, "_find_problems", lambda: checks.append(clock.now) or [])
    monkeypatch.setattr(agent, "_set_sentinel", lambda _: None)
    monkeypatch.setattr(systemd, "units", lambda *_: [])
    with pytest.raises(TimeoutError):
        agent.watch()
    assert checks == check_seconds
