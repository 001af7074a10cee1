"""These tests check which NVIDIADriver gets which nodes, and how a node moves from one to another."""

import json

import pytest

from ...lab.api import Refused
from ...lab.machines import NFD, add_node
from ..support import (
    DRIVER,
    DRIVER_ONLY,
    SLIM,
    changed,
    condition_of,
    cordoned,
    cut_short,
    drivers,
    node_labels,
    ours,
    pod_spec,
)

POOLED = {**SLIM, "driver": {"useNvidiaDriverCRD": True}}
NO_PLUGIN = DRIVER_ONLY | POOLED
NO_LIMITS = {"upgradePolicy": {"maxParallelUpgrades": 0, "maxUnavailable": "100%"}}
POOL_A = {"version": "1", "nodeSelector": {"team": "a"}, **NO_LIMITS}
DEFAULT_POOL = {"version": "2", "default": True, **NO_LIMITS}
OWNER_LABEL = "nvidia.com/gpu-operator.driver.owner"
CONFLICT = "ConflictingNodeSelector"


def status(api, name):
    stored = api.get("NVIDIADriver", name)["status"]
    true_condition = next(condition for condition in stored["conditions"] if condition["status"] == "True")
    return stored["state"], true_condition["reason"]


def driver_daemon_sets(api):
    return sorted(name.rpartition("-")[0] for name in api.names("DaemonSet") if name.startswith("nvidia-gpu-driver"))


@pytest.fixture
def pooled(lab, api, policy, pool):
    """Pool a has gpu-0 and old-0, which run different systems. gpu-1 is in no pool."""
    add_node(api, "gpu-0", labels={"team": "a", "size": "big"})
    add_node(api, "old-0", labels={"team": "a"}, os_version="22.04")
    add_node(api, "gpu-1")
    warning = policy(spec=NO_PLUGIN)["warnings"][0]
    assert "NVIDIADriver" in warning
    assert "gpu-0, gpu-1, old-0" in warning
    pool(name="a", spec=POOL_A, wait=True)


def test_versions_follow_the_selectors_and_metadata_restarts_nothing(pooled, lab, api, policy, pool):
    pool(name="default", spec=DEFAULT_POOL, wait=True)

    assert drivers(api) == {"gpu-0": "1-ubuntu24.04", "old-0": "1-ubuntu22.04", "gpu-1": "2-ubuntu24.04"}
    assert (node_labels(api, "gpu-1")[OWNER_LABEL], status(api, "a")) == ("default", ("ready", "Reconciled"))
    assert policy(wait=True)["ready"]
    with lab.audit() as requests:
        pool(state="reconciled")
        pool(name="a", spec=POOL_A)
    assert requests.writes == []

    before = lab.pods()
    result = pool(name="a", spec={**POOL_A, "labels": {"cost": "7"}, "annotations": {"note": "x"}}, wait=True)
    assert (lab.pods(), result["impact"]["upgrades"], len(api.list("Pod", labels="cost=7"))) == (before, [], 2)

    policy(state="absent")
    assert (ours(api), api.list("NVIDIADriver"), api.list("Pod")) == (set(), [], [])
    assert not [key for key in node_labels(api, "gpu-0") if "nvidia" in key]


def test_overlap_is_refused_and_other_pools_carry_on(pooled, lab, api, policy, pool):
    big = {"version": "3", "nodeSelector": {"size": "big"}}

    with lab.audit() as requests:
        conflict = condition_of(pool.fails(CONFLICT, name="big", spec=big), CONFLICT)
    assert conflict["nodes"] == ["gpu-0"]
    assert "a and big" in conflict["message"]
    assert requests.writes == []

    api.create("NVIDIADriver", "big", spec=big)
    assert pool(name="default", spec=DEFAULT_POOL, wait=True)["ready"]
    for result in (pool.fails(CONFLICT, state="reconciled"), policy()):
        conflicts = [condition for condition in result["conditions"] if condition["reason"] == CONFLICT]
        assert {node for condition in conflicts for node in condition["nodes"]} == {"gpu-0"}
        assert all(conflict["message"] in condition["message"] for condition in conflicts)
    assert status(api, "a") == status(api, "big") == ("notReady", CONFLICT)
    assert drivers(api)["gpu-0"] == "1-ubuntu24.04"
    assert "default and second" in pool.fails(CONFLICT, name="second", spec=DEFAULT_POOL)["msg"]

    pool(name="big", state="absent")
    assert pool(state="reconciled", wait=True)["ready"]


def test_narrower_selector_and_a_new_pool_go_through_the_upgrade(pooled, lab, api, policy, pool, upgrade):
    pool(name="default", spec=DEFAULT_POOL, wait=True)
    policy(spec=POOLED, wait=True)
    trainer = lab.add_trainer("trainer", "old-0")
    narrow = {**POOL_A, "nodeSelector": {"size": "big"}}

    with lab.history() as history:
        preview, result = pool(name="a", spec=narrow, check=True), pool(name="a", spec=narrow)
        assert drivers(api)["old-0"] == "1-ubuntu22.04"
        upgraded = upgrade()
        pool(name="a", wait=True)

    assert result["impact"] == {"restarts": {}, "upgrades": ["old-0"], "evictions": [trainer]}
    assert preview["impact"] == result["impact"] | {"restarts": upgraded["impact"]["restarts"]}
    assert changed(preview) == changed(result)
    assert (history.restarts, history.victims, drivers(api)["old-0"]) == (["old-0"], [], "2-ubuntu22.04")
    assert driver_daemon_sets(api) == ["nvidia-gpu-driver-ubuntu22.04", *["nvidia-gpu-driver-ubuntu24.04"] * 2]
    assert api.get("ServiceAccount", "nvidia-gpu-driver-a-ubuntu22.04") is None


def test_node_that_leaves_every_pool_loses_its_driver_after_its_jobs(pooled, lab, api, pool, upgrade):
    api.label("old-0", {"team": None})
    lab.start_job("bare", "old-0")

    assert not pool(name="a")["changed"]
    assert not upgrade(wait=False)["ready"]
    assert "old-0" in drivers(api)
    api.delete_all("Pod", "team-a")
    upgrade()
    pool(name="a", wait=True)

    assert (list(drivers(api)), cordoned(api)) == (["gpu-0"], set())
    assert driver_daemon_sets(api) == ["nvidia-gpu-driver-ubuntu24.04"]


def test_labels_that_discovery_has_lost_take_no_node_out_of_its_pool(lab, api, policy, pool):
    selector = {"nvidia.com/gpu.product": "H200", NFD + "pci-10de.present": "true"}
    add_node(api, "gpu-0", labels=selector)
    policy(spec=NO_PLUGIN)
    pool(name="a", spec={"nodeSelector": selector}, wait=True)

    api.label("gpu-0", {key: None for key in node_labels(api, "gpu-0") if key.startswith(NFD) or key in selector})

    result = pool(name="a")
    assert (result["changed"], result["ready"]) == (False, True)


def test_move_from_the_policys_driver_and_back(lab, api, policy, upgrade, tmp_path):
    lab.add_gpu_nodes(1)
    values = tmp_path / "values.yaml"

    def apply(*, pooled, **options):
        values.write_text(json.dumps({**SLIM, "driver": {"nvidiaDriverCRD": {"enabled": pooled}}}))
        return policy(src=str(values), **options)

    policy(spec={**SLIM, "driver": {"version": "1"}}, wait=True)
    trainer = lab.add_trainer("trainer", "gpu-0")
    with lab.history() as history:
        assert policy(spec=POOLED)["impact"]["upgrades"] == []
        assert apply(pooled=True, check=True)["impact"]["evictions"] == [trainer]
        apply(pooled=True)
        assert len(lab.pods(DRIVER)) == 1
        upgrade()
        policy(wait=True)
        assert (drivers(api), api.get("DaemonSet", DRIVER)) == ({"gpu-0": "1-ubuntu24.04"}, None)
        assert not apply(pooled=True)["changed"]

        assert apply(pooled=False)["impact"]["upgrades"] == ["gpu-0"]
        upgrade()
        policy(wait=True)

    assert (history.restarts, history.victims) == (["gpu-0", "gpu-0"], [])
    assert (api.list("NVIDIADriver"), driver_daemon_sets(api), len(lab.pods(DRIVER))) == ([], [], 1)


def test_preview_shows_each_new_pool_and_warns_of_the_defaults_that_it_gets(lab, api, policy, tmp_path):
    add_node(api, "gpu-0", labels={"team": "a"})
    add_node(api, "gpu-1")
    values = {**SLIM, "driver": {"nvidiaDriverCRD": {"enabled": True}, "upgradePolicy": {"autoUpgrade": False}}}
    pools = [
        {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": name}, "spec": spec}
        for name, spec in (
            ("a", POOL_A),
            ("b", {"nodeSelector": {"team": "b"}, "upgradePolicy": {"autoUpgrade": False}}),
        )
    ]
    (tmp_path / "values.yaml").write_text("\n---\n".join(map(json.dumps, [values, *pools])))

    preview = policy(src=str(tmp_path / "values.yaml"), check=True)

    assert len([name for _, _, name in changed(preview, "DaemonSet") if "gpu-driver" in name]) == 2
    names_in_each_warning = [
        ("NVIDIADriver a", "upgradePolicy.autoUpgrade"),
        ("NVIDIADriver b", "version", "595.91.07"),
        ("NVIDIADriver b", "nodeSelector"),
    ]
    for warning, names in zip(preview["warnings"], names_in_each_warning, strict=True):
        assert all(name in warning for name in names), warning


def test_pool_whose_nodes_are_all_tainted_keeps_its_daemon_set_and_says_why(lab, api, policy, pool):
    add_node(api, "gpu-0", labels={"team": "a"}, taints=[{"key": "spot", "effect": "NoSchedule"}])
    policy(spec=NO_PLUGIN)

    tainted = condition_of(pool.until_reason("UntoleratedTaint", name="a", spec=POOL_A), "UntoleratedTaint")

    assert tainted["nodes"] == ["gpu-0"]
    assert "spot:NoSchedule" in tainted["message"]
    assert "NVIDIADriver" in tainted["remediation"]
    assert "tolerations" in tainted["remediation"]
    assert not any(pool(name="a", spec=POOL_A)["changed"] for _ in range(3))
    assert pool(name="a", spec={**POOL_A, "tolerations": [{"key": "spot", "operator": "Exists"}]}, wait=True)["ready"]


def test_pool_is_installed_and_removed_by_runs_that_are_killed_after_one_write(lab, api, policy, pool):
    add_node(api, "gpu-0", labels={"team": "a"})
    policy(spec=NO_PLUGIN)
    before = ours(api), node_labels(api, "gpu-0")

    assert any(not cut_short(lambda: pool(name="a", spec=POOL_A, wait=True), 1) for _ in range(100))
    assert drivers(api) == {"gpu-0": "1-ubuntu24.04"}
    assert any(not cut_short(lambda: pool(name="a", state="absent", wait=True), 1) for _ in range(100))

    assert (ours(api), node_labels(api, "gpu-0")) == before


def test_deleting_a_pool_never_takes_a_driver_from_under_a_job(pooled, lab, api, pool, upgrade):
    lab.start_job("bare", "gpu-0")
    assert "team-a/bare" in pool.fails("GpusInUse", name="a", state="absent")["msg"]

    pool(name="default", spec=DEFAULT_POOL)
    assert pool(name="a", state="absent")["impact"]["upgrades"] == ["gpu-0", "old-0"]
    assert condition_of(pool.fails("Terminating", name="a", spec=POOL_A), "Terminating")["subject"] == "NVIDIADriver a"
    assert drivers(api)["gpu-0"] == "1-ubuntu24.04"

    api.delete_all("Pod", "team-a")
    upgrade()
    pool(state="reconciled", wait=True)
    assert api.names("NVIDIADriver") == {"default"}
    assert pool(name="default", state="absent")["ready"]
    assert drivers(api) == {}
    assert OWNER_LABEL not in node_labels(api, "gpu-0")


def test_change_of_an_immutable_field_is_refused_by_the_module_and_the_crd(lab, api, pool):
    result = pool(name="a", spec={"version": "1"})

    assert "ClusterPolicy" in condition_of(result, "PoolInactive", "NVIDIADriver a")["message"]
    assert status(api, "a")[0] == "disabled"
    for field, value in (("usePrecompiled", True), ("driverType", "vgpu")):
        refused = pool.fails("ImmutableField", name="a", spec={field: value})
        assert field in condition_of(refused, "ImmutableField", "NVIDIADriver a")["message"]
        with pytest.raises(Refused, match="cannot change"):
            api.patch("NVIDIADriver", "a", {"spec": {field: value}})
    api.create("NVIDIADriver", "bare", spec={})
    with pytest.raises(Refused, match="cannot change"):
        api.patch("NVIDIADriver", "bare", {"spec": {"usePrecompiled": True}})
    with pytest.raises(Refused, match="has no nodeSelector"):
        api.create("NVIDIADriver", "b", spec={"default": True, "nodeSelector": {"a": "b"}})
    assert pool.fails("InvalidInput", spec={})["msg"].startswith("name ")
    assert "NVIDIADriver b" in pool.fails("NotFound", name="b")["msg"]


def test_pool_runs_as_a_users_service_account_on_every_system(pooled, api, pool):
    api.create("ServiceAccount", "mine")
    mine = {**POOL_A, "serviceAccount": {"name": "mine", "create": False}}

    assert pool(name="a", spec=mine, wait=True)["impact"]["upgrades"] == []

    names = [name for name in api.names("DaemonSet") if name.startswith("nvidia-gpu-driver")]
    assert [pod_spec(api, name)["serviceAccountName"] for name in names] == ["mine", "mine"]
    assert api.get("ServiceAccount", "nvidia-gpu-driver-a-ubuntu22.04")
    pool(name="a", state="absent")
    assert [name for name in api.names("ServiceAccount") if name == "mine" or "driver" in name] == ["mine"]


def test_the_charts_pool_gets_its_node_selector_unless_it_already_takes_all_nodes(api, policy, tmp_path):
    def run(**crd_values):
        values = tmp_path / "values.yaml"
        values.write_text(json.dumps({**DRIVER_ONLY, "driver": {"nvidiaDriverCRD": {"enabled": True, **crd_values}}}))
        result = policy(src=str(values))
        return api.get("NVIDIADriver", "default")["spec"].get("nodeSelector"), result

    assert run(nodeSelector={"team": "a"})[0] == {"team": "a"}
    assert run()[0] is None
    selector, result = run(nodeSelector={"team": "a"})
    assert (selector, result["changed"]) == (None, False)
    assert "nvidiaDriverCRD.nodeSelector" in str(result["warnings"])
