"""The real containerd and Docker of `pcie`, and its MIG layout."""

import json

import pytest

from ...support import LAB, Machine, play, refusal

CONFIG, DAEMON_JSON = "/etc/containerd/config.toml", "/etc/docker/daemon.json"
USERS_CONFIG = """\
# Ours, by hand
version = 2
imports = ["/etc/containerd/site/*.toml"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "registry.example/pause:1"
  [plugins."io.containerd.grpc.v1.cri".containerd]
    snapshotter = "native"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    options = {SystemdCgroup = true}
"""
# The host may not change its network.
USERS_DOCKER = {"bridge": "none", "iptables": False, "ip6tables": False, "ip-forward": False, "storage-driver": "vfs"}


@pytest.fixture(scope="module")
def pcie():
    machine = Machine("pcie")
    machine.write(CONFIG, USERS_CONFIG)
    machine.write(DAEMON_JSON, json.dumps(USERS_DOCKER))
    machine.run("systemctl reset-failed; systemctl restart containerd docker")
    return machine


def test_no_runtime_restarts_under_a_job_and_no_reload_cuts_one_off(pcie, role):
    pid, start = pcie.start_job("DeviceAllow=/dev/null rw"), pcie.start_of("containerd")
    played = refusal(role("container_toolkit"), "--limit=pcie")
    assert f"restart containerd.service. That can end sleep (pid {pid}, job.service)" in played
    assert f"takes the GPUs from the container of sleep (pid {pid}, job.service)" in played
    assert (pcie.start_of("containerd"), pcie.run(f"cat {CONFIG}")) == (start, USERS_CONFIG.strip())
    pcie.run("systemctl stop job")


def test_a_runtime_that_does_not_come_back_gets_its_old_configuration(pcie, role):
    fussy = "/etc/systemd/system/containerd.service.d/fussy.conf"
    pcie.write(fussy, f"[Service]\nExecStartPre=sh -c '! grep nvidia {CONFIG}'\n")
    pcie.run("systemctl daemon-reload")
    assert "Its old configuration is back, and it runs." in refusal(role("container_toolkit"), "--limit=pcie")
    assert (pcie.unit("containerd"), pcie.run(f"cat {CONFIG}")) == ("active", USERS_CONFIG.strip())
    assert not pcie.run("find /etc/containerd -name '*nvidia*'")
    pcie.run(f"rm {fussy}; systemctl daemon-reload")


def test_the_users_settings_stay_and_a_second_run_restarts_nothing(pcie, role):
    play(role("container_toolkit"), "--limit=pcie", container_toolkit_set_as_default=True)
    in_force, written = pcie.run("containerd config dump"), pcie.run(f"cat {CONFIG}")
    for line in ("registry.example/pause:1", 'default_runtime_name = "nvidia"', "enable_cdi = true"):
        assert line in in_force
    assert in_force.count("SystemdCgroup = true") == 2
    assert written == USERS_CONFIG.strip().replace('*.toml"]', '*.toml", "/etc/containerd/conf.d/99-nvidia*.toml"]')
    assert pcie.run("docker info --format '{{.DefaultRuntime}} {{.Driver}}'") == "nvidia vfs"
    assert pcie.has("/dev/char/195:0")

    starts = [pcie.start_of(name) for name in ("containerd", "docker")]
    assert not play(role("container_toolkit"), "--limit=pcie", container_toolkit_set_as_default=True).changed
    assert [pcie.start_of(name) for name in ("containerd", "docker")] == starts


def test_a_mig_layout_outlasts_reboots_and_only_running_monitors_restart(pcie, role):
    def instances():
        return len(pcie.run(f"find {LAB}/nvml -name 'compute.*'").split())

    for name in ("nvidia-dcgm", "dcgm-exporter"):
        pcie.write(f"/etc/systemd/system/{name}.service", "[Service]\nExecStart=sleep infinity\n")
    pcie.run("systemctl start nvidia-dcgm")
    start = pcie.start_of("nvidia-dcgm")
    play(role("mig"), "--limit=pcie", mig_config="all-3g.40gb")
    assert (instances(), pcie.unit("nvidia-dcgm"), pcie.unit("dcgm-exporter")) == (4, "active", "inactive")
    assert pcie.start_of("nvidia-dcgm") != start

    pcie.reboot()
    pcie.await_sentinel("Ready")
    assert instances() == 4
    assert not play(role("mig"), "--limit=pcie", mig_config="all-3g.40gb").changed

    # As in a virtual machine, where only a reboot resets the GPU.
    pcie.run(f"for gpu in {LAB}/nvml/gpu*; do echo 16 >$gpu/mig_activation; done")
    assert "set mig_allow_reboot=true" in refusal(role("mig"), "--limit=pcie", mig_config="all-disabled")
    assert "MIG off" in play(role("mig"), "--limit=pcie", mig_config="all-disabled", mig_allow_reboot=True)
    assert pcie.run(f"cat {LAB}/nvml/gpu*/mig") == "00"


def test_removal_takes_the_runtime_out_again(pcie, role):
    play(role("container_toolkit"), "--limit=pcie", container_toolkit_state="absent")
    assert "nvidia-container-runtime" not in pcie.run("containerd config dump")
    assert json.loads(pcie.run(f"cat {DAEMON_JSON}")).items() >= USERS_DOCKER.items()
    assert pcie.run("docker info --format '{{.DefaultRuntime}}'") == "runc"
