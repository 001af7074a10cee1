from ....lab.hosts.packages import DEFAULT, NEW, OLD
from ...support import LAB, SENTINEL, Machine, play


def assert_working(machine, version):
    packages = machine.driver_packages
    assert {"nvidia-fabricmanager", "libnvidia-nscq", "nvidia-persistenced"} < set(packages)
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


def test_a_new_branch_replaces_the_old_one_and_reboots_only_where_it_must(machines):
    boots = [machine.boot_id for machine in machines]
    machines[0].run(f"touch {LAB}/stuck")
    play("hosts", "--tags=driver,sentinel", "--limit=!no-gpu", driver_version=595, hosts_allow_reboot=True)
    assert [machine.boot_id != boot for machine, boot in zip(machines, boots, strict=True)] == [True, False, False]
    for machine in machines:
        assert_working(machine, NEW)


def test_locked_downgrade_survives_system_upgrades(machines):
    play("hosts", "--tags=driver,sentinel", "--limit=!no-gpu", driver_version=OLD)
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
        assert_working(machine, OLD)
    machines[0].run("apt-get dist-upgrade -y")
    assert_working(machines[0], OLD)


def test_removal_leaves_nothing_of_ours(machines):
    # A survey sends an answer to each of its questions.
    play("hosts", driver_state="absent", sentinel_state="present", container_toolkit_state="")
    for machine in machines:
        files, packages = machine.files
        # apt drops a removed repository's lists at its next update, and the lab's RPMs do not own their directories.
        names = [name for name in [*packages, *files] if not name.startswith(("var/lib/apt", "usr/share", "usr/src"))]
        assert not [name for name in names if "nvidia" in name or "gpufleet" in name]
        assert (machine.loaded_version, machine.has(SENTINEL)) == ("", False)
        assert not machine.run("cat /etc/dnf/plugins/versionlock.list /etc/zypp/locks || true")
    assert not play("hosts", "--limit=zypper", driver_state="absent").changed
