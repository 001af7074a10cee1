"""These tests cover the real containerd and Docker of `pcie`, and its MIG layout."""

import json
import re

import pytest

from ...support import LAB, Machine, play, play_failing

CONFIG, DAEMON_JSON = "/etc/containerd/config.toml", "/etc/docker/daemon.json"
USER_CONFIG = """\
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
# The test host may not change its network configuration.
USER_DOCKER_CONFIG = {
    "bridge": "none",
    "iptables": False,
    "ip6tables": False,
    "ip-forward": False,
    "storage-driver": "vfs",
}


@pytest.fixture(scope="module")
def pcie():
    machine = Machine("pcie")
    machine.write(CONFIG, USER_CONFIG)
    machine.write(DAEMON_JSON, json.dumps(USER_DOCKER_CONFIG))
    machine.run("systemctl reset-failed; systemctl restart containerd docker")
    return machine


def test_runtime_restart_and_daemon_reload_are_refused_under_a_job(pcie, role):
    pid, start = pcie.start_job("DeviceAllow=/dev/null rw"), pcie.invocation_id("containerd")
    output = play_failing(role("container_toolkit"), "--limit=pcie")
    job = re.escape(f"sleep (pid {pid}, job.service)")
    assert output.matches(rf"restart containerd\.service\. [^.]*{job}")
    assert output.matches(rf"reloads systemd[^.]*{job}")
    assert (pcie.invocation_id("containerd"), pcie.run(f"cat {CONFIG}")) == (start, USER_CONFIG.strip())
    pcie.run("systemctl stop job")


def test_runtime_that_fails_to_restart_is_rolled_back(pcie, role):
    failing_drop_in = "/etc/systemd/system/containerd.service.d/fussy.conf"
    pcie.write(failing_drop_in, f"[Service]\nExecStartPre=sh -c '! grep nvidia {CONFIG}'\n")
    pcie.run("systemctl daemon-reload")
    assert play_failing(role("container_toolkit"), "--limit=pcie").matches(
        r"containerd\.service .*rolled back, and it runs"
    )
    assert (pcie.unit("containerd"), pcie.run(f"cat {CONFIG}")) == ("active", USER_CONFIG.strip())
    assert not pcie.run("find /etc/containerd -name '*nvidia*'")
    pcie.run(f"rm {failing_drop_in}; systemctl daemon-reload")


def test_the_users_settings_stay_and_a_second_run_restarts_nothing(pcie, role):
    play(role("container_toolkit"), "--limit=pcie", container_toolkit_set_as_default=True)
    effective, written = pcie.run("containerd config dump"), pcie.run(f"cat {CONFIG}")
    for line in ("registry.example/pause:1", 'default_runtime_name = "nvidia"', "enable_cdi = true"):
        assert line in effective
    assert effective.count("SystemdCgroup = true") == 2
    assert written == USER_CONFIG.strip().replace('*.toml"]', '*.toml", "/etc/containerd/conf.d/99-nvidia*.toml"]')
    assert pcie.run("docker info --format '{{.DefaultRuntime}} {{.Driver}}'") == "nvidia vfs"
    assert pcie.has("/dev/char/195:0")

    starts = [pcie.invocation_id(name) for name in ("containerd", "docker")]
    assert not play(role("container_toolkit"), "--limit=pcie", container_toolkit_set_as_default=True).changed
    assert [pcie.invocation_id(name) for name in ("containerd", "docker")] == starts


def test_mig_layout_survives_reboots_and_only_running_monitors_restart(pcie, role):
    def instances():
        return len(pcie.run(f"find {LAB}/nvml -name 'compute.*'").split())

    for name in ("nvidia-dcgm", "dcgm-exporter"):
        pcie.write(f"/etc/systemd/system/{name}.service", "[Service]\nExecStart=sleep infinity\n")
    pcie.run("systemctl start nvidia-dcgm")
    start = pcie.invocation_id("nvidia-dcgm")
    play(role("mig"), "--limit=pcie", mig_config="all-3g.40gb")
    assert (instances(), pcie.unit("nvidia-dcgm"), pcie.unit("dcgm-exporter")) == (4, "active", "inactive")
    assert pcie.invocation_id("nvidia-dcgm") != start

    pcie.reboot()
    pcie.wait_for_sentinel("Ready")
    assert instances() == 4
    assert not play(role("mig"), "--limit=pcie", mig_config="all-3g.40gb").changed

    # Imitate a virtual machine, in which only a reboot resets the GPU.
    pcie.run(f"for gpu in {LAB}/nvml/gpu*; do echo 16 >$gpu/mig_activation; done")
    pcie.start_job()
    one_gpu = [{"devices": [1], "mig-enabled": False}]
    assert "mig_allow_disruption" in play_failing(
        role("mig"), "--limit=pcie", mig_config=one_gpu, mig_allow_reboot=True
    )
    assert pcie.has_job
    pcie.run("systemctl stop job")
    assert "mig_allow_reboot=true" in play_failing(role("mig"), "--limit=pcie", mig_config="all-disabled")
    assert "MIG off" in play(role("mig"), "--limit=pcie", mig_config="all-disabled", mig_allow_reboot=True)
    assert pcie.run(f"cat {LAB}/nvml/gpu*/mig") == "00"


def test_removal_unregisters_the_nvidia_runtime(pcie, role):
    play(role("container_toolkit"), "--limit=pcie", container_toolkit_state="absent")
    assert "nvidia-container-runtime" not in pcie.run("containerd config dump")
    assert json.loads(pcie.run(f"cat {DAEMON_JSON}")).items() >= USER_DOCKER_CONFIG.items()
    assert pcie.run("docker info --format '{{.DefaultRuntime}}'") == "runc"
