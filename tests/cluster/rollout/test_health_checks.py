"""These tests check that a node returns to service only when it is healthy."""

import pytest

from plugins.module_utils._rollout.checks import gpus

from ...lab.api import eventually
from ...lab.machines import change_machine
from ..operators import await_ready
from ..support import STACKS, Module, condition_of, cordoned, reasons_of
from .upgrades import NEW, OLD, SKIP_LABEL, phases, small_spec, spec

pytestmark = pytest.mark.usefixtures("no_grace_periods")
NCCL = {"name": "nccl", "podSpec": {"containers": [{"name": "nccl", "image": "nccl-tests"}]}}
DCGM = {"name": "diag", "dcgmDiag": {"level": 2}}


@pytest.fixture(autouse=True)
def counts_settle_at_once(monkeypatch):
    monkeypatch.setattr(gpus, "SETTLE_SECONDS", 1)


def check_pods(api):
    return api.names("Pod", labels="gpufleet.nvidia/health-check")


@pytest.mark.parametrize("fault", [{"gpus": 7}, {"unhealthy_gpus": 1}], ids=["missing", "unhealthy"])
def test_node_that_comes_back_with_seven_gpus_stays_out_until_it_has_eight(install, api, policy, upgrade, fault):
    install(2)
    policy(spec=spec(NEW))
    upgrade(wait=False)
    change_machine(api, "gpu-0", **fault)

    assert condition_of(upgrade.fails("UpgradeHalted"), "UpgradeFailed")["nodes"] == ["gpu-0"]
    assert (cordoned(api), phases(api)) == ({"gpu-0"}, {"driver-1": "Halted"})

    change_machine(api, "gpu-0", gpus=8, unhealthy_gpus=0)
    eventually(lambda: api.get("Node", "gpu-0")["status"]["allocatable"]["nvidia.com/gpu"] == "8")
    upgrade()
    assert (cordoned(api), phases(api)) == (set(), {"driver-1": "Complete"})


def test_maintenance_needs_its_mig_layout_and_may_change_the_number_of_gpus_only_with_it(lab, api, policy, node):
    lab.add_gpu_nodes(1, labels={"nvidia.com/mig.capable": "true"}, gpus=56)
    policy(spec=spec(OLD) | {"migManager": {"enabled": True}}, wait=True)
    node(name="gpu-0", state="drained")
    change_machine(api, "gpu-0", gpus=8)
    node.fails("UpgradeFailed", name="gpu-0", state="serving")

    node(name="gpu-0", state="drained")
    api.label("gpu-0", {"nvidia.com/mig.config": "all-7g.80gb"})
    change_machine(api, "gpu-0", mig_state="failed")
    node.fails("UpgradeFailed", name="gpu-0", state="serving")

    change_machine(api, "gpu-0", mig_state="success")
    eventually(lambda: api.get("Node", "gpu-0")["metadata"]["labels"]["nvidia.com/mig.config.state"] == "success")
    node(name="gpu-0", state="serving")
    assert cordoned(api) == set()


def test_failed_check_halts_the_rollout_with_its_log_and_only_a_person_repeats_it(install, lab, api, policy, upgrade):
    install(2, small_spec)
    change_machine(api, "gpu-0", failing_check="nccl")
    policy(spec=small_spec(NEW, healthChecks=[DCGM, NCCL]))

    failure = condition_of(upgrade.fails("UpgradeHalted"), "UpgradeFailed")
    assert ("bus bandwidth is too low" in failure["message"], "step 1 " in failure["message"]) == (True, False)
    assert (cordoned(api), check_pods(api), phases(api)) == ({"gpu-0"}, set(), {"driver-1": "Halted"})
    assert condition_of(Module("fleet_info", lab)(), "UpgradeFailed")["message"] == failure["message"]

    change_machine(api, "gpu-0", failing_check="")
    upgrade.fails("UpgradeFailed", only_auto=True)
    with lab.audit() as requests:
        upgrade()

    created = [
        request
        for request in requests.writes
        if request["verb"] == "create" and request["objectRef"]["resource"] == "pods"
    ]
    assert (len(created), cordoned(api), check_pods(api)) == (3, set(), set())


def test_check_that_outlives_its_run_times_out_and_is_cleaned_up_by_the_next(install, api, policy, upgrade):
    install(1, small_spec)
    change_machine(api, "gpu-0", hanging_check="nccl")
    policy(spec=small_spec(NEW, healthChecks=[NCCL | {"timeout": "3s"}]))
    eventually(lambda: "HealthCheckRunning" in reasons_of(upgrade(wait=False)))
    assert len(check_pods(api)) == 1

    failure = condition_of(upgrade.fails("UpgradeFailed"), "UpgradeFailed")

    assert ("waiting for rank 1" in failure["message"], check_pods(api), cordoned(api)) == (True, set(), {"gpu-0"})
    api.label("gpu-0", {SKIP_LABEL: "true"})
    assert (upgrade()["changed"], cordoned(api)) == (False, {"gpu-0"})


def test_operator_halts_on_a_dcgm_run_that_skipped_a_test(install, api, policy, operator):
    install(1, small_spec)
    change_machine(api, "gpu-0", dcgm_memory_test="Skip")
    operator().await_line("ready")

    policy(spec=small_spec(NEW, healthChecks=[DCGM]))
    eventually(lambda: phases(api) == {"driver-1": "Halted"} and not check_pods(api))

    # An edit of the check runs it again.
    policy(spec=small_spec(NEW, healthChecks=[DCGM | {"dcgmDiag": {"level": 1}}]))
    await_ready(api)
    assert cordoned(api) == set()


def test_check_with_a_misspelt_field_keeps_every_node_from_starting(install, api, policy, upgrade):
    install(1, small_spec)
    policy(
        spec=small_spec(
            NEW,
            healthChecks=[
                {"name": "bad", "podSpec": {"containers": [{"name": "a", "image": "x", "comand": ["test"]}]}}
            ],
        )
    )

    upgrade.fails("AdmissionDenied")

    assert cordoned(api) == set()


def test_dcgm_gets_the_gpus_of_a_dra_node_by_a_claim(lab, api, dra, pool, node):
    lab.add_gpu_nodes(1)
    dra(spec=STACKS[1].few | {"dcgmExporter": {"enabled": False}})
    pool(name="default", spec={"upgradePolicy": {"healthChecks": [DCGM]}})
    dra(wait=True)
    node(name="gpu-0", state="drained")

    with lab.audit() as requests:
        node(name="gpu-0", state="serving")

    assert (len(requests.written("resourceclaimtemplates")), cordoned(api), check_pods(api)) == (1, set(), set())
