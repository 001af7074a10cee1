from ....lab.hosts.packages import INCOMPLETE, INCOMPLETES_MANAGER, USUAL
from ...support import LAB, play, refusal


def test_a_preview_names_the_packages_and_writes_nothing(machines):
    before = [one.files for one in machines]
    played = play("hosts", "--check", "--diff")
    assert played.count(f"nvidia-fabricmanager {USUAL}, libnvidia-nscq {USUAL}") == 3
    assert played.changed == {"apt", "dnf", "zypper"}
    assert [one.files for one in machines] == before


def test_all_that_is_in_the_way_is_named_before_anything_changes(machines):
    before = [one.files for one in machines]
    machines[0].run(f"touch {LAB}/secure_boot")
    played = refusal("hosts", driver_version=590)
    machines[0].run(f"rm {LAB}/secure_boot")
    assert played.count_of("failed") == {"apt": 1, "dnf": 1, "no-gpu": 0, "zypper": 1}
    assert played.count(f"nvidia-fabricmanager is not on offer at {INCOMPLETE}, only at {INCOMPLETES_MANAGER}.") >= 3
    assert "Secure Boot is on" in played
    assert [one.files for one in machines] == before
    assert [one.sentinel for one in machines] == [""] * 3
