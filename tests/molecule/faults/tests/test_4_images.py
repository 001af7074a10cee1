"""These tests cover the runfile driver of `a100`, and the signed modules that `h100` has got under Secure Boot."""

import pytest

from ....lab.hosts.distributions import DRIVER_UPDATE, KERNEL_UPDATE, kernel_release
from ....lab.hosts.packages import DEFAULT, OLD
from ....lab.hosts.repositories import URL
from ...support import LAB, Machine, play, play_failing

_LAYOUT = [{"devices": "all", "mig-enabled": True, "mig-devices": {"3g.40gb": 2}}]


@pytest.fixture
def h100():
    return Machine("h100")


def upgrade_system(machine, update):
    """Publish one of the updates of Ubuntu's archive, upgrade as an administrator does, and return the next kernel."""
    machine.write(
        f"/etc/apt/sources.list.d/{update}.list", f"deb [signed-by=/srv/lab/key.asc] {URL}/updates/{update} /"
    )
    machine.run("apt-get update; apt-get dist-upgrade -y")
    return machine.run("ls /boot/vmlinuz-* | sort -V | tail -n 1").removeprefix("/boot/vmlinuz-")


def test_an_unmanaged_driver_stays_and_gets_everything_else():
    a100 = Machine("a100")
    a100.run("modprobe nvidia-drm")
    loaded_at = a100.run("stat -c %y /sys/module/nvidia/version")
    variables = {"driver_state": "unmanaged", "mig_config": _LAYOUT, "hosts_dcgm": True}
    play("hosts", "--limit=a100", **variables)

    assert a100.driver_packages == {"nvidia-fabricmanager": OLD, "libnvidia-nscq": OLD}
    assert (a100.run("stat -c %y /sys/module/nvidia/version"), a100.sentinel) == (loaded_at, "Ready\n")
    assert f"nvidia-fabricmanager-0:{OLD}" in a100.run("cat /etc/dnf/plugins/versionlock.list")
    assert not a100.run(f"grep -rl {URL}/nvidia /etc/yum.repos.d || true")
    assert [a100.unit(name) for name in ("gpufleet-cdi", "nvidia-dcgm")] == ["active", "active"]
    # With nvidia_drm loaded, the new MIG mode would have needed a reboot.
    assert (a100.run(f"cat {LAB}/nvml/gpu*/mig"), a100.has("/sys/module/nvidia_drm")) == ("11", True)
    assert not play("hosts", "--limit=a100", "--tags=driver,dcgm", **variables).changed


def test_signed_modules_follow_each_kernel_that_has_them_for_the_locked_driver(h100, role):
    assert (h100.run("modinfo -F signer nvidia"), h100.loaded_version) == ("Canonical", OLD)
    assert not [name for name in h100.packages if name == "dkms" or name.startswith("nvidia-dkms")]
    assert upgrade_system(h100, "kernel") == kernel_release(KERNEL_UPDATE)
    assert upgrade_system(h100, "driver") == kernel_release(KERNEL_UPDATE)
    h100.reboot()
    h100.wait_for_sentinel("Ready")
    assert (h100.run("cat /proc/sys/kernel/osrelease"), h100.loaded_version) == (kernel_release(KERNEL_UPDATE), OLD)
    assert not play(role("driver"), "--limit=h100").changed


def test_signed_modules_of_a_newer_driver_bring_their_kernel_only_with_consent_to_a_reboot(h100, role):
    output = play_failing(role("driver"), "--limit=h100", driver_state="latest")
    assert ("driver_allow_reboot=true" in output.error_of("h100"), output.changed) == (True, set())

    play(role("driver"), "--limit=h100", driver_state="latest", driver_allow_reboot=True)
    h100.wait_for_sentinel("Ready")
    assert (h100.run("cat /proc/sys/kernel/osrelease"), h100.loaded_version) == (kernel_release(DRIVER_UPDATE), DEFAULT)
    assert h100.packages["nvidia-fabricmanager-580"] == DEFAULT
    assert "nvidia-fabricmanager-580" in h100.run("apt-mark showhold").split()
