import re
import shutil
from pathlib import Path

from ....lab.hosts.packages import DEFAULT, LEGACY, NEW, OLD
from ...support import LAB, SENTINEL, Machine, play, play_failing

# These are the files that release 0.1.0 writes on an HGX with Ubuntu and a MIG layout.
_RELEASED_HOST = Path(__file__).parents[1] / "released_host"
_ROLLOUTS = "/var/lib/gpufleet-rollouts.json"


def assert_working(machine, version):
    packages = machine.driver_packages
    fabric = (
        {"nvidia-fabric-manager", "libnvidia-nscq-550"}
        if version == LEGACY
        else {"nvidia-fabricmanager", "libnvidia-nscq"}
    )
    assert {*fabric, "nvidia-persistenced"} < set(packages)
    assert (set(packages.values()), machine.loaded_version, machine.sentinel) == ({version}, version, "Ready\n"), (
        packages
    )
    assert machine.unit("gpufleet-cdi") == "active"
    assert f"libcuda.so.{version}" in machine.run("cat /var/run/cdi/nvidia.yaml")


def test_an_hgx_has_one_version_throughout(machines):
    for machine in machines:
        assert_working(machine, DEFAULT)
        assert machine.run("cat /proc/driver/nvidia/version").count("Open Kernel Module") == 1
    idle = Machine("no-gpu")
    assert not [name for name in idle.files[0] if "gpufleet" in name]
    assert not idle.has(SENTINEL)


def test_only_dkms_uses_the_compiler_of_ubuntu_2204s_kernel(machines):
    """The stand-in for DKMS fails with gcc 11, as the real build does."""
    assert machines[0].run("gcc -dumpversion; gcc-12 -dumpversion").split() == ["11", "12"]
    assert "installed" in machines[0].run("dkms status")


def test_peermem_is_loaded_only_with_an_rdma_adapter_and_dcgm_runs_only_where_it_is_wanted(machines):
    assert [machine.has("/sys/module/nvidia_peermem") for machine in machines] == [True, False, False]
    assert [machine.unit("nvidia-dcgm") for machine in machines] == ["active", "inactive", "inactive"]
    parts = {name.removeprefix("datacenter-gpu-manager-4-") for name in machines[0].packages if "gpu-manager" in name}
    assert parts == {"core", "cuda13", "proprietary", "proprietary-cuda13"}


def test_a_host_of_the_last_release_is_taken_on_without_a_reload_or_a_reboot(machines):
    host = machines[0]
    shutil.copytree(_RELEASED_HOST, host.lab.root, dirs_exist_ok=True)
    host.run(
        "rm /etc/dkms/nvidia*.conf; echo older >>/usr/local/lib/gpufleet/agent.pyz; systemctl enable --now gpufleet-mig"
    )
    host.wait_for_sentinel("Ready")
    # A reload of systemd would take the GPU from this job.
    host.start_job("DeviceAllow=/dev/null rw")
    units = "job nvidia-persistenced nvidia-fabricmanager gpufleet-mig gpufleet-cdi"
    traces = (
        f"systemctl show -p InvocationID {units}; stat -c %y /sys/module/nvidia; journalctl _PID=1 | grep Reloading"
    )
    before, sentinel_start = host.run(traces), host.invocation_id("gpufleet-sentinel")

    play("hosts", "--limit=apt", "--skip-tags=dcgm", mig_config="all-3g.40gb")

    assert (host.run(traces), host.sentinel, host.has("/etc/dkms/nvidia.conf")) == (before, "Ready\n", True)
    assert host.invocation_id("gpufleet-sentinel") != sentinel_start


def test_a_refusal_holds_under_ignore_errors(machines, role):
    host = machines[0]
    play_failing(role("driver", ignore_errors=True), "--limit=apt", driver_version=NEW)
    assert (host.has_job, host.unit("nvidia-fabricmanager"), host.sentinel) == (True, "active", "Ready\n")
    host.run("systemctl stop job")


def test_locked_downgrade_survives_system_upgrades(machines):
    # Branch 550 has an RPM whose name a later one takes over, which the next test's upgrade has to survive.
    versions = {"apt": OLD, "dnf": LEGACY, "zypper": OLD}
    wanted = {"versions": versions, "driver_version": "{{ versions[inventory_hostname] }}"}
    play("hosts", "--tags=driver,sentinel", "--limit=!no-gpu", **wanted)
    origins = 'Unattended-Upgrade::Origins-Pattern { "origin=lab"; };'
    machines[0].write("/etc/apt/apt.conf.d/99lab", origins)
    commands = [
        "apt-get update; apt-get install -y bystander=1.0-1; unattended-upgrade",
        "dnf install -y bystander-1.0; dnf upgrade -y --nobest",
        "zypper -n install bystander=1.0; zypper -n update",
    ]
    for machine, command in zip(machines, commands, strict=True):
        machine.run(command)
        assert machine.packages["bystander"] == "2.0"
        assert_working(machine, versions[machine.name])
    machines[0].run("apt-get dist-upgrade -y")
    assert_working(machines[0], OLD)
    assert (machines[0].has("/sys/module/nvidia_peermem"), machines[0].unit("nvidia-dcgm")) == (True, "active")


def test_a_new_branch_replaces_the_old_one_and_reboots_only_where_it_must(machines):
    boots = [machine.boot_id for machine in machines]
    machines[0].run(f"touch {LAB}/stuck")
    play("hosts", "--tags=driver,sentinel", "--limit=!no-gpu", driver_version=595, hosts_allow_reboot=True)
    assert [machine.boot_id != boot for machine, boot in zip(machines, boots, strict=True)] == [True, False, False]
    for machine in machines:
        assert_working(machine, NEW)
    assert machines[0].has("/sys/module/nvidia_peermem")


def test_removal_leaves_nothing_of_ours(machines):
    for machine, node in zip(machines, ("null", '{"labels": {}}'), strict=False):
        machine.write(_ROLLOUTS, f'{{"format": 1, "node": {node}, "rollouts": []}}')
    # A survey sends an answer to each of its questions.
    play("hosts", "--limit=!no-gpu", driver_state="absent", sentinel_state="present", container_toolkit_state="")
    for machine in machines:
        files, packages = machine.files
        # apt drops a removed repository's lists at its next update, and the lab's RPMs do not own their directories.
        names = [name for name in [*packages, *files] if not name.startswith(("var/lib/apt", "usr/share", "usr/src"))]
        assert not [name for name in names if re.search("nvidia|gpufleet|gpu-manager", name)]
        assert (machine.loaded_version, machine.has(SENTINEL)) == ("", False)
        assert not machine.run("cat /etc/dnf/plugins/versionlock.list /etc/zypp/locks || true")
    # A rollout has started the second host, and has yet to return it to service.
    assert [machine.has(_ROLLOUTS) for machine in machines] == [False, True, False]
    assert not play("hosts", "--limit=zypper", driver_state="absent").changed
