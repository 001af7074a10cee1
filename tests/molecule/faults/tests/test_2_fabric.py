"""Fabric Manager, IMEX and the sentinel, on each kind of machine that has a fabric."""

import pytest

from ....lab.hosts.packages import NEW, USUAL
from ...support import LAB, SENTINEL, Machine, play, refusal

MANAGER = "nvidia-fabricmanager"


@pytest.fixture
def h100():
    return Machine("h100")


def test_only_a_host_whose_fabric_is_up_is_called_ready(h100):
    a100, b200, gb200 = map(Machine, ("a100", "b200", "gb200"))
    h100.write(f"{LAB}/fabric_error", "request to query NVSwitch device information failed: NV_WARN_NOTHING_TO_DO")
    for slow in (a100, b200):
        slow.write(f"{LAB}/fabric_seconds", "3")
    peers = {"fabric_manager_imex_nodes": ["10.0.0.1", "10.0.0.2"], "hosts_container_toolkit": False}
    played = refusal("hosts", hosts_pattern="all:!pcie", **peers)

    assert played.count_of("failed") == {"a100": 0, "b200": 0, "gb200": 0, "h100": 1}
    assert "NV_WARN_NOTHING_TO_DO It sees no NVSwitch." in played
    assert [one.sentinel for one in (h100, a100, b200, gb200)] == ["NotReady\n", *["Ready\n"] * 3]
    assert "nvlsm" in b200.packages
    assert b200.has("/sys/module/ib_umad")
    assert MANAGER not in gb200.packages
    assert gb200.run("cat /etc/nvidia-imex/nodes_config.cfg") == "10.0.0.1\n10.0.0.2"
    assert gb200.unit("nvidia-imex") == "active"


def test_a_fabric_that_is_too_slow_is_named_with_its_error(h100, role):
    h100.run(f"rm {LAB}/fabric_error; echo 600 >{LAB}/fabric_seconds")
    played = refusal(role("fabric_manager"), "--limit=h100", fabric_manager_timeout=1)
    assert "GPU 0, 1 have not joined the NVLink fabric (in progress), so CUDA fails with error 802" in played
    assert h100.sentinel == "NotReady\n"


def test_the_sentinel_follows_the_truth_by_itself(h100):
    h100.run(f"rm {LAB}/fabric_seconds; systemctl restart {MANAGER}")
    h100.await_sentinel("Ready")
    h100.run(f"systemctl kill --signal=KILL {MANAGER}")
    h100.await_sentinel("NotReady")
    h100.run(f"echo Ready >{SENTINEL}")
    h100.await_sentinel("NotReady")

    h100.write(f"{LAB}/fabric_error", "no links")
    h100.reboot()
    h100.await_sentinel("NotReady")
    h100.run(f"rm {LAB}/fabric_error")
    h100.reboot()
    h100.await_sentinel("Ready")


def test_cuda_has_the_last_word(h100, role):
    h100.write(f"{LAB}/nvml/cuda_error", "802")
    assert "CUDA fails with error 802" in refusal(role("sentinel"), "--limit=h100", sentinel_timeout=0)
    assert h100.sentinel == "NotReady\n"
    h100.run(f"rm {LAB}/nvml/cuda_error")


def test_fabric_manager_restarts_under_a_job_only_with_consent(h100, role):
    pid, start, wish = h100.start_job(), h100.start_of(MANAGER), {"fabric_manager_config": {"LOG_LEVEL": 2}}
    assert f"can end the GPU work of sleep (pid {pid}, job.service)" in refusal(
        role("fabric_manager"), "--limit=h100", **wish
    )
    assert "Not without consent: it kills sleep" in refusal("upgrade", "--limit=h100,a100", driver_version=NEW)
    assert (h100.start_of(MANAGER), Machine("a100").loaded) == (start, USUAL)

    # An empty answer for the role leaves the general consent in force.
    consent = {"hosts_allow_disruption": True, "fabric_manager_allow_disruption": ""}
    play(role("fabric_manager"), "--limit=h100,gb200", fabric_manager_imex="masked", **consent, **wish)
    assert h100.start_of(MANAGER) != start
    assert (
        h100.run("cat /usr/share/nvidia/nvswitch/fabricmanager.cfg") == "# How much to log\nLOG_LEVEL=2\nFABRIC_MODE=0"
    )
    assert [Machine("gb200").unit("nvidia-imex", key) for key in ("LoadState", "ActiveState")] == ["masked", "inactive"]
    h100.run("systemctl stop job")


def test_without_kubernetes_a_failed_upgrade_stops_and_the_next_run_finishes_it(h100):
    a100, hosts = Machine("a100"), {"hosts_pattern": "h100:a100", "driver_version": NEW}
    h100.write(f"{LAB}/fabric_error", "no links")
    played = refusal("upgrade", **hosts)
    assert "no links" in played
    assert f"Fix the error above, then run this playbook again, or run it with driver_version={USUAL}." in played
    assert (h100.sentinel, a100.loaded, a100.sentinel) == ("NotReady\n", USUAL, "Ready\n")

    h100.run(f"rm {LAB}/fabric_error")
    assert "would finish the upgrade that an earlier run began" in play("upgrade", **hosts)
    assert [(one.loaded, one.sentinel) for one in (h100, a100)] == [(NEW, "Ready\n")] * 2
    assert not play("upgrade", **hosts).changed
