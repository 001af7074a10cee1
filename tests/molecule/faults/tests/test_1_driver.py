"""These tests cover what can block a driver installation. They leave `pcie` with a working driver."""

import pytest

from ....lab.hosts.packages import DEFAULT, NEW, OLD
from ....lab.hosts.repositories import URL
from ....lab.hosts.systems import SYSTEMS
from ...support import LAB, Machine, play, play_failing, play_interrupted


@pytest.fixture
def pcie():
    return Machine("pcie")


def test_each_obstacle_is_refused_before_any_change_and_no_password_is_shown(role, host_vars):
    stub, container, old = map(Machine, ("h100", "b200", "gb200"))
    stub.run(f"rm {LAB}/secure_boot")
    container.run("mkdir -p /run/nvidia/driver; mount -t tmpfs tmpfs /run/nvidia/driver")
    old.write(f"{LAB}/osrelease", "6.1.0-9-cloud\n")
    variables = host_vars(
        h100={"driver_version": 570, "driver_source": "distribution"},
        pcie={"driver_repository": "http://me:s3cr%40t@127.0.0.1:9/cuda"},
    )
    output = play_failing(role("driver"), variables, "-vvv")
    stub.run(f"touch {LAB}/secure_boot")
    container.run("umount /run/nvidia/driver")
    old.write(f"{LAB}/osrelease", f"{SYSTEMS['debian'].kernel}\n")
    causes = {
        "h100": "branch 580",
        "a100": "driver_state=unmanaged",
        "b200": "/run/nvidia/driver",
        "gb200": "linux-headers-6.1.0-9-cloud",
        "pcie": "127.0.0.1:9/cuda/8793F200.pub",
    }
    assert {host: cause for host, cause in causes.items() if cause in output.error_of(host)} == causes
    assert (output.changed, "s3cr" in output) == (set(), False)


def test_nouveau_in_use_needs_a_reboot_and_consent_to_it(pcie, role):
    pcie.run(f"echo 1 >{LAB}/nouveau")
    pcie.reboot()
    # NVIDIA's keyring package leaves this entry. A second entry, with another key, would break apt.
    pcie.write("/etc/apt/sources.list.d/cuda.list", f"deb [signed-by=/srv/lab/key.asc] {URL}/nvidia/debian/ /\n")
    boot = pcie.boot_id
    assert play_failing(role("driver"), "--limit=pcie").matches("nouveau .*driver_allow_reboot=true")
    assert (pcie.boot_id, pcie.driver_packages) == (boot, {})

    play(role("driver"), "--limit=pcie", driver_allow_reboot=True, driver_kernel_modules="proprietary")
    assert (pcie.boot_id != boot, pcie.loaded_version) == (True, DEFAULT)
    assert "nvidia-kernel-dkms" in pcie.packages
    assert "nvidia-fabricmanager" not in pcie.packages
    assert not pcie.has("/etc/apt/sources.list.d/gpufleet-nvidia-driver.list")


def test_a_job_is_killed_only_with_consent(pcie, role):
    pid, variables = pcie.start_job(), {"driver_kernel_modules": "open", "driver_module_options": {"NVreg_Answer": 42}}
    # A run that starts after the preflight and its refusal still has both.
    output = play_failing("hosts", "--limit=pcie", "--start-at-task=Carry out the plan", **variables)
    assert (f"kills sleep (pid {pid}, job.service)" in output, output.changed) == (True, set())
    pcie.wait_for_sentinel("Ready")
    assert pcie.has_job

    play(role("driver"), "--limit=pcie", driver_allow_disruption=True, **variables)
    assert not pcie.has_job
    assert "Answer: 42" in pcie.run("cat /proc/driver/nvidia/params")
    assert "Open Kernel Module" in pcie.run("cat /proc/driver/nvidia/version")


def test_a_killed_run_is_finished_by_the_next_and_a_failed_build_fails_the_run(pcie, role):
    pcie.run(f"touch {LAB}/kills_the_run")
    play_interrupted(role("driver"), "--limit=pcie", driver_version=OLD)
    assert (pcie.loaded_version, pcie.sentinel) == ("", "NotReady\n")

    # The package's script ignores the failure.
    pcie.write(f"{LAB}/build_error", "nv.c: error")
    assert "make.log" in play_failing(role("driver"), "--limit=pcie", driver_version=OLD).error_of("pcie")
    assert (pcie.loaded_version, pcie.sentinel) == ("", "NotReady\n")

    pcie.run(f"rm {LAB}/build_error")
    play(role("driver"), "--limit=pcie", driver_version=OLD)
    pcie.wait_for_sentinel("Ready")
    assert set(pcie.driver_packages.values()) == {pcie.loaded_version} == {OLD}
    assert "Answer: 42" in pcie.run("cat /proc/driver/nvidia/params")
    assert set(pcie.run("apt-mark showhold").split()) == set(pcie.driver_packages)


def test_the_controller_is_never_rebooted(pcie, role):
    # Unmounting the host's own boot ID reveals that of the controller.
    pcie.run(f"umount /proc/sys/kernel/random/boot_id; touch {LAB}/stuck")
    output = play_failing(role("driver"), "--limit=pcie", driver_version=595, driver_allow_reboot=True)
    assert output.matches(r"reboot[^.]* pending")
    assert (pcie.loaded_version, pcie.sentinel) == (OLD, "NotReady\n")

    pcie.reboot()
    pcie.wait_for_sentinel("Ready")
    assert pcie.loaded_version == NEW
