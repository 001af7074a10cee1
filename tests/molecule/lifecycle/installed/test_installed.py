import json

import pytest

from ....cluster.support import FEW_OPERANDS, Module, cordoned
from ....lab.hosts.packages import DEFAULT, NEW, OLD
from ....lab.lab import JOBS, running_lab
from ....lab.machines import add_node
from ...support import LAB, SENTINEL, Machine, play, play_failing


def assert_working(machine, version):
    packages = machine.driver_packages
    assert {"nvidia-fabricmanager", "libnvidia-nscq", "nvidia-persistenced"} < set(packages)
    assert (set(packages.values()), machine.loaded_version, machine.sentinel) == ({version}, version, "Ready\n"), (
        packages
    )
    assert machine.unit("gpufleet-cdi") == "active"
    assert f"libcuda.so.{version}" in machine.run("cat /var/run/cdi/nvidia.yaml")


@pytest.fixture(scope="module")
def cluster(machines):
    """Return a cluster with simulated kubelets, in which two nodes may be unavailable at a time."""
    with running_lab() as lab:
        for machine in machines:
            add_node(lab.api, machine.name)
        budget = {"enabled": False, "upgradePolicy": {"maxParallelUpgrades": 2, "maxUnavailable": "100%"}}
        Module("cluster_policy", lab)(spec={**FEW_OPERANDS, "driver": budget}, wait=True)
        yield lab


def test_an_hgx_has_one_version_throughout(machines):
    for machine in machines:
        assert_working(machine, DEFAULT)
        assert machine.run("cat /proc/driver/nvidia/version").count("Open Kernel Module") == 1
    idle = Machine("no-gpu")
    assert not [name for name in idle.files[0] if "gpufleet" in name]
    assert not idle.has(SENTINEL)


def test_node_that_cannot_be_drained_is_uncordoned_and_unchanged(machines, cluster):
    cluster.start_job("loner", "apt")
    consent = {"upgrade_rollback": True, "hosts_allow_disruption": True, "upgrade_drain": True}
    variables = {"driver_version": OLD, "driver_module_options": {"NVreg_Answer": 1}, "upgrade_wait_timeout": 1}
    start = machines[0].invocation_id("nvidia-fabricmanager")
    output = play_failing("upgrade", "--limit=apt", kubeconfig=cluster.kubeconfig, **consent, **variables)
    cluster.api.delete("Pod", "loner", JOBS, gracePeriodSeconds=0)
    assert output.matches(r"loner[^.]* controller")
    assert (machines[0].invocation_id("nvidia-fabricmanager"), cordoned(cluster.api)) == (start, set())


def test_an_upgrade_stops_at_its_first_failure_and_rolls_back(machines, cluster):
    canary = machines[1]
    canary.write(f"{LAB}/unloadable", f"{NEW}\n")
    options = {"upgrade_canary": "dnf", "upgrade_serial": 3, "upgrade_drain": True, "upgrade_rollback": True}
    with cluster.history() as history:
        output = play_failing(
            "upgrade", "--limit=apt,dnf", kubeconfig=cluster.kubeconfig, driver_version=595, **options
        )
    canary.run(f"rm {LAB}/unloadable")
    assert "could not insert" in output
    assert output.matches(rf"(?i)rolled back[^.]* {DEFAULT}")
    assert (history.cordons, cordoned(cluster.api)) == (["dnf"], set())
    for machine in machines:
        assert_working(machine, DEFAULT)


def test_an_upgrade_keeps_to_the_budget_and_reboots_only_where_it_must(machines, cluster):
    boots = [machine.boot_id for machine in machines]
    machines[0].run(f"touch {LAB}/stuck")
    options = {"upgrade_serial": 3, "upgrade_drain": True, "hosts_allow_reboot": True, "upgrade_order": "zypper"}
    with cluster.history() as history:
        play("upgrade", kubeconfig=cluster.kubeconfig, driver_version=595, **options)
    assert (history.cordons, history.most_at_once, cordoned(cluster.api)) == (["zypper", "apt", "dnf"], 2, set())
    assert [machine.boot_id != boot for machine, boot in zip(machines, boots, strict=True)] == [True, False, False]
    for machine in machines:
        assert_working(machine, NEW)


def test_stale_upgrade_record_does_not_uncordon_a_node_that_an_admin_drained(machines, cluster):
    node, record = Module("gpu_node", cluster), "/var/lib/gpufleet-upgrade.json"
    machines[1].write(record, json.dumps({"format": 1, "previous": DEFAULT}))
    node(name="dnf", state="drained")
    play("upgrade", "--limit=dnf", kubeconfig=cluster.kubeconfig, driver_version=595, upgrade_drain=True)
    assert (cordoned(cluster.api), machines[1].has(record)) == ({"dnf"}, False)
    node(name="dnf", state="serving")


def test_locked_downgrade_survives_system_upgrades(machines):
    play("hosts", "--tags=driver,sentinel", driver_version=OLD)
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
    assert not play("hosts", driver_state="absent").changed
