"""These tests cover Fabric Manager, IMEX and the sentinel, on each kind of machine that has a fabric."""

import pytest

from ...support import LAB, SENTINEL, Machine, play, play_failing

MANAGER = "nvidia-fabricmanager"


@pytest.fixture
def h100():
    return Machine("h100")


def test_only_a_host_whose_fabric_is_up_is_ready(h100, host_vars):
    a100, b200, gb200 = map(Machine, ("a100", "b200", "gb200"))
    h100.write(f"{LAB}/fabric_error", "request to query NVSwitch device information failed: NV_WARN_NOTHING_TO_DO")
    for slow in (a100, b200):
        slow.write(f"{LAB}/fabric_seconds", "3")
    peers = {"fabric_manager_imex_nodes": ["10.0.0.1", "10.0.0.2"]}
    runfile = host_vars(a100={"driver_state": "unmanaged"})
    output = play_failing("hosts", runfile, "--tags=driver,fabric_manager,sentinel", hosts_pattern="all:!pcie", **peers)

    assert output.count_of("failed") == {"a100": 0, "b200": 0, "gb200": 0, "h100": 1}
    assert output.matches("NV_WARN_NOTHING_TO_DO [^.]*NVSwitch")
    assert [machine.sentinel for machine in (h100, a100, b200, gb200)] == ["NotReady\n", *["Ready\n"] * 3]
    assert {"nvlsm", "linux-modules-extra-6.8.0-51-generic"} < set(b200.packages)
    assert b200.has("/sys/module/ib_umad")
    assert MANAGER not in gb200.packages
    assert gb200.run("cat /etc/nvidia-imex/nodes_config.cfg") == "10.0.0.1\n10.0.0.2"
    assert gb200.unit("nvidia-imex") == "active"


def test_a_fabric_that_is_too_slow_is_named_with_its_error(h100, role):
    h100.run(f"rm {LAB}/fabric_error; echo 600 >{LAB}/fabric_seconds")
    output = play_failing(role("fabric_manager"), "--limit=h100", fabric_manager_timeout=1)
    assert output.matches(r"GPU 0, 1 [^.]*in progress[^.]*802")
    assert h100.sentinel == "NotReady\n"


def test_sentinel_unit_tracks_the_host_without_a_playbook(h100):
    h100.run(f"rm {LAB}/fabric_seconds; systemctl restart {MANAGER}")
    h100.wait_for_sentinel("Ready")
    h100.run(f"systemctl kill --signal=KILL {MANAGER}")
    h100.wait_for_sentinel("NotReady")
    h100.run(f"echo Ready >{SENTINEL}")
    h100.wait_for_sentinel("NotReady")

    h100.write(f"{LAB}/fabric_error", "no links")
    h100.reboot()
    h100.wait_for_sentinel("NotReady")
    h100.run(f"rm {LAB}/fabric_error")
    h100.reboot()
    h100.wait_for_sentinel("Ready")


def test_sentinel_unit_notices_a_gpu_that_fails_later_and_disturbs_no_job():
    host = Machine("b200")
    host.run("touch /dev/kmsg; systemctl restart gpufleet-sentinel")
    host.wait_for_sentinel("Ready")
    host.start_job()
    start = host.invocation_id(MANAGER)
    host.run(f"echo 1 >{LAB}/nvml/gpu1/recovery_action; echo 'NVRM: Xid (PCI:0000:19:00): 154, reset' >>/dev/kmsg")
    host.wait_for_sentinel("NotReady")
    assert (host.has_job, host.invocation_id(MANAGER)) == (True, start)
    host.run(f"rm {LAB}/nvml/gpu1/recovery_action")
    host.wait_for_sentinel("Ready")


def test_host_is_not_ready_if_cuinit_fails(h100, role):
    h100.write(f"{LAB}/nvml/cuda_error", "802")
    assert "error 802" in play_failing(role("sentinel"), "--limit=h100", sentinel_timeout=0)
    assert h100.sentinel == "NotReady\n"
    h100.run(f"rm {LAB}/nvml/cuda_error")


def test_fabric_manager_restarts_under_a_job_only_with_consent(h100, role):
    pid, start, variables = h100.start_job(), h100.invocation_id(MANAGER), {"fabric_manager_config": {"LOG_LEVEL": 2}}
    output = play_failing(role("fabric_manager"), "--limit=h100", **variables)
    assert output.matches(rf"{MANAGER}.*sleep \(pid {pid}, job\.service\).*fabric_manager_allow_disruption=true")
    assert h100.invocation_id(MANAGER) == start

    # An empty answer for the role leaves the general consent in force.
    consent = {"hosts_allow_disruption": True, "fabric_manager_allow_disruption": ""}
    play(role("fabric_manager"), "--limit=h100,gb200", fabric_manager_imex="masked", **consent, **variables)
    assert h100.invocation_id(MANAGER) != start
    assert (
        h100.run("cat /usr/share/nvidia/nvswitch/fabricmanager.cfg") == "# How much to log\nLOG_LEVEL=2\nFABRIC_MODE=0"
    )
    assert [Machine("gb200").unit("nvidia-imex", key) for key in ("LoadState", "ActiveState")] == ["masked", "inactive"]
    h100.run("systemctl stop job")
