from ....lab.hosts.packages import DEFAULT, INCOMPLETE, MISMATCHED_FABRIC_MANAGER
from ...support import LAB, play, play_failing


def test_check_mode_names_the_packages_and_writes_nothing(machines):
    before = [machine.files for machine in machines]
    output = play("hosts", "--check", "--diff")
    assert output.count(f"nvidia-fabricmanager {DEFAULT}, libnvidia-nscq {DEFAULT}") == 3
    assert (len(output.printed.splitlines()) <= 300, "+blacklist nouveau" in output) == (True, False)
    assert output.matches(r"would install [^:]*gcc-12 .*would load nvidia_peermem")
    assert output.changed == {"apt", "dnf", "zypper"}
    assert "+blacklist nouveau" in play("hosts", "--check", "--diff", "-v", "--limit=zypper", "--tags=driver")
    assert [machine.files for machine in machines] == before


def test_every_blocker_is_named_before_anything_changes(machines):
    before = [machine.files for machine in machines]
    machines[1].run(f"touch {LAB}/secure_boot")
    output = play_failing("hosts", "--tags=driver", driver_version=590)
    machines[1].run(f"rm {LAB}/secure_boot")
    assert output.count_of("failed") == {"apt": 1, "dnf": 1, "no-gpu": 0, "zypper": 1}
    assert output.matches(rf"nvidia-fabricmanager \D*{INCOMPLETE}\D*{MISMATCHED_FABRIC_MANAGER}")
    assert "Secure Boot" in output
    assert [machine.files for machine in machines] == before
    assert [machine.sentinel for machine in machines] == [""] * 3
