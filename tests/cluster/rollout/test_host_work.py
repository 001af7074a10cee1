"""These tests run a playbook's work on Kubernetes nodes. The hosts are models, and the cluster is real."""

import pytest

from ...lab.api import eventually
from ...lab.lab import JOBS
from ...lab.machines import add_node, change_machine
from ...lab.playbook_model import NEW, OLD, REBOOT, TASKS, KilledError, ModelHost, PlaybookModel, kill_at
from ..support import FEW_OPERANDS, SLIM, Module, condition_of, cordoned, reasons_of
from .upgrades import phases, small_spec, taints

pytestmark = pytest.mark.usefixtures("no_grace_periods")
NCCL = {"name": "nccl", "podSpec": {"containers": [{"name": "nccl", "image": "nccl-tests"}]}}


@pytest.fixture
def on_hosts(lab, policy):
    """Return a function that installs nodes which have their driver on the host, and returns their model."""

    def install(count, operands=FEW_OPERANDS, **rules):
        lab.add_gpu_nodes(count, has_host_driver=True)
        driver = {"enabled": False, "upgradePolicy": {"maxUnavailable": "100%", **rules}}
        policy(spec={**operands, "driver": driver}, wait=True)
        return model_of(lab, [f"gpu-{index}" for index in range(count)])

    return install


def model_of(lab, names, **traits):
    return PlaybookModel([ModelHost(name, "kubernetes", **traits) for name in names], kubeconfig=lab.kubeconfig)


def succeeds(result):
    assert not result["failure"], result["failure"]
    return result


def test_host_upgrade_is_a_rollout_within_the_clusters_budget_beside_other_runs(on_hosts, lab, api, policy, upgrade):
    model, seen = on_hosts(4, maxParallelUpgrades=2), {}

    def run_the_others(*event):
        if event == ("gpu-1", "driver"):
            upgrade(only_auto=True, wait=False)
            assert "UnderMaintenance" in reasons_of(policy(state="reconciled"))
            seen.update(cordoned=cordoned(api), taints=taints(api))

    model.on_event = run_the_others
    with lab.history() as history:
        succeeds(model.upgrade(serial=3, canary=["gpu-1"]))
    assert seen == {"cordoned": {"gpu-1"}, "taints": dict.fromkeys(["gpu-0", "gpu-2", "gpu-3"], "PreferNoSchedule")}
    assert (history.cordons[0], history.most_at_once, cordoned(api), taints(api)) == ("gpu-1", 2, set(), {})
    assert [(host.driver, host.progress) for host in model.hosts.values()] == [(NEW, None)] * 4
    (report,) = Module("rollout_info", lab)()["rollouts"]
    assert (report["action"], report["target"], report["phase"], report["progress"]) == (
        "HostDriver",
        NEW,
        "Complete",
        "4/4",
    )
    with lab.audit() as requests:
        assert not succeeds(model.upgrade())["changed"]
    assert not requests.writes


def test_a_job_on_two_hosts_is_named_in_the_plan_and_interrupted_once(on_hosts, lab, api):
    model = on_hosts(2, SLIM)
    lab.add_batch_job("train", {}, gpus=8, parallelism=2, completions=2)
    plan = succeeds(model.upgrade(check=True))["plan"]
    assert [(job["name"], job["nodes"], job["outcome"]) for job in plan["jobs"]] == [
        ("train", ["gpu-0", "gpu-1"], "restarts")
    ]
    assert phases(api) == {}

    assert len(succeeds(model.upgrade(plan=plan))["impact"]["evictions"]) == 2
    assert lab.await_batch_job("train")["status"]["failed"] == 2
    assert [host.driver for host in model.hosts.values()] == [NEW, NEW]


def test_a_failed_health_check_halts_until_the_host_is_rolled_back_and_tried_again(on_hosts, api, upgrade):
    model = on_hosts(2, SLIM, healthChecks=[NCCL])
    change_machine(api, "gpu-0", failing_check="nccl")
    model.on_event = lambda _name, event: (
        change_machine(api, "gpu-0", failing_check="") if event == "roll_back" else None
    )
    result = model.upgrade(rollback=True)
    assert {"UpgradeHalted", "RolledBack"} <= reasons_of(result)
    assert (model.hosts["gpu-0"].driver, cordoned(api), taints(api)) == (OLD, set(), {})
    assert phases(api) == {"host-driver-1": "Halted"}

    assert "UpgradeHalted" in reasons_of(model.upgrade(limit=["gpu-1"]))
    succeeds(model.upgrade())
    assert (model.order_of("driver"), phases(api)) == (["gpu-0", "gpu-0", "gpu-1"], {"host-driver-1": "Complete"})


def test_a_node_that_cannot_be_drained_returns_to_service_unchanged(on_hosts, lab, api):
    model = on_hosts(1, podDeletion={"timeoutSeconds": 1})
    lab.start_job("loner", "gpu-0")
    result = model.upgrade(rollback=True)
    assert (bool(result["failure"]), condition_of(result, "PodWithoutController")["pod"]) == (True, f"{JOBS}/loner")
    assert (model.hosts["gpu-0"].steps, cordoned(api)) == ([], set())


def test_pausing_the_upgrades_of_a_cluster_pauses_its_hosts_too(on_hosts, api, upgrade):
    model = on_hosts(2)
    model.on_event = lambda *event: upgrade(state="paused") if event == ("gpu-0", "tasks") else None
    assert condition_of(succeeds(model.maintain(TASKS)), "RolloutPaused")["nodes"] == ["gpu-1"]
    assert (phases(api), cordoned(api)) == ({"maintenance-1": "Paused"}, set())
    succeeds(model.maintain(state="aborted"))
    assert (phases(api), taints(api), model.order_of("tasks")) == ({"maintenance-1": "Aborted"}, {}, ["gpu-0"])


def test_a_drain_by_gpu_node_stays_and_one_by_the_first_release_is_finished(on_hosts, api, node):
    model = on_hosts(2, maxParallelUpgrades=2)
    node(name="gpu-0", state="drained", holder="firmware")
    node(name="gpu-1", state="drained", holder="upgrade")
    model.hosts["gpu-1"].marker, model.hosts["gpu-1"].driver = {"format": 1, "previous": OLD}, NEW
    succeeds(model.upgrade())
    assert ([host.steps for host in model.hosts.values()], cordoned(api)) == ([["driver"]] * 2, {"gpu-0"})
    assert (node(name="gpu-0", state="drained")["holder"], phases(api)) == ("firmware", {"host-driver-1": "Complete"})


def test_maintenance_reaches_driver_pods_and_nodes_without_a_gpu_once_each(lab, api, policy):
    lab.add_gpu_nodes(1)
    add_node(api, "cpu", gpus=0)
    policy(spec=small_spec(OLD), wait=True)
    driver_pods = lab.pods("nvidia-driver-daemonset")
    for name, volumes in (("web", []), ("cache", [{"name": "data", "emptyDir": {}}])):
        lab.add_deployment(name, nodeSelector={"kubernetes.io/hostname": "cpu"}, volumes=volumes)
        eventually(lambda name=name: api.get("Deployment", name, JOBS)["status"].get("readyReplicas"))
    (web,), cache = api.names("Pod", JOBS, "app=web"), api.names("Pod", JOBS, "app=cache")
    model = model_of(lab, ["cpu", "gpu-0"], has_driver=False)
    assert model.maintain(TASKS, check=True)["impact"]["evictions"] == []
    assert model.maintain(TASKS, REBOOT, check=True)["impact"]["evictions"] == [f"{JOBS}/{web}"]

    for name in model.hosts:
        kill_at(model, name, "reboot")
        with pytest.raises(KilledError):
            model.maintain(TASKS, REBOOT)
        assert cordoned(api) == {name}
    succeeds(model.maintain(TASKS, REBOOT))
    assert [(host.steps, host.progress) for host in model.hosts.values()] == [(["tasks", "reboot"], None)] * 2
    assert (cordoned(api), lab.pods("nvidia-driver-daemonset")) == (set(), driver_pods)
    assert api.names("Pod", JOBS) & {web, *cache} == cache


def test_a_mig_manager_gets_the_layout_as_a_label_while_its_node_is_drained(lab, api, policy):
    lab.add_gpu_nodes(1, labels={"nvidia.com/mig.capable": "true"})
    policy(spec=small_spec(OLD) | {"migManager": {"enabled": True}}, wait=True)
    model, layout = model_of(lab, ["gpu-0"], has_driver=False), {"mig_config": "all-1g.10gb"}
    with lab.history() as history:
        succeeds(model.maintain(layout))
    labels = api.get("Node", "gpu-0")["metadata"]["labels"]
    assert (labels["nvidia.com/mig.config"], labels["nvidia.com/mig.config.state"]) == ("all-1g.10gb", "success")
    assert (history.cordons, model.hosts["gpu-0"].steps) == (["gpu-0"], [])
    assert not succeeds(model.maintain(layout))["changed"]


def test_a_cluster_without_a_policy_shares_a_run_with_other_hosts(lab, api, upgrade):
    lab.add_gpu_nodes(2, has_host_driver=True)
    model = model_of(lab, ["gpu-0", "gpu-1"])
    model.hosts["bare"] = ModelHost("bare")
    model.on_event = lambda _name, event: upgrade(only_auto=True, wait=False) if event == "tasks" else None
    succeeds(model.maintain(TASKS))
    assert (sorted(model.order_of("tasks")), phases(api)) == (["bare", "gpu-0", "gpu-1"], {"maintenance-1": "Complete"})
    model.hosts["typo"] = ModelHost("typo", "kubernetes")
    assert reasons_of(model.maintain(TASKS)) == {"NotFound"}


def test_a_failed_maintenance_is_given_up_and_one_with_a_scope_can_be_repeated(on_hosts, api, node):
    model = on_hosts(2, SLIM)
    model.hosts["gpu-0"].failing = {"tasks"}
    assert "UpgradeHalted" in reasons_of(model.maintain(TASKS))
    model.maintain(state="aborted")
    node(name="gpu-0", state="serving")
    assert cordoned(api) == set()

    for _ in range(2):
        succeeds(model.maintain(REBOOT, node_selector="kubernetes.io/hostname=gpu-1"))
    assert ([host.boots for host in model.hosts.values()], cordoned(api)) == ([0, 2], set())
