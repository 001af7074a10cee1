"""These tests edit an installed spec, and check what is written and which pods restart."""

import time

import pytest

from ...lab.api import eventually
from ..support import (
    DRIVER,
    DRIVER_ONLY,
    EXPORTER,
    FEW_OPERANDS,
    OPERAND,
    PLUGIN,
    SLIM,
    changed,
    condition_of,
    env_of,
    ours,
    pod_spec,
    replaced,
)

NFD_MASTER = "gpu-operator-node-feature-discovery-master"


@pytest.fixture
def few_on_one_node(lab, policy):
    """Install the exporter and the validator on one node, for tests that count no pods."""
    lab.add_gpu_nodes(1)
    policy(spec=FEW_OPERANDS, wait=True)


@pytest.fixture
def all_on_one_node(lab, policy):
    lab.add_gpu_nodes(1)
    policy(spec={}, wait=True)


def preview_and_apply(lab, policy, spec):
    """Apply `spec` and assert that its preview was right. Return the result and the replaced pods."""
    before = lab.pods()
    with lab.audit() as requests:
        preview = policy(spec=spec, check=True, diff=True)
    result = policy(spec=spec, wait=True)
    assert requests.writes == []
    assert changed(preview) == changed(result)
    assert preview["impact"] == result["impact"]
    assert not policy(spec=spec)["changed"]
    return result, replaced(before, lab.pods())


def test_image_edit_shows_in_the_diff_and_restarts_that_operand_alone(all_on_one_node, lab, policy):
    spec = {"dcgmExporter": {"version": "4.7.0"}}

    diff = policy(spec=spec, check=True, diff=True)["diff"][1]
    result, restarted = preview_and_apply(lab, policy, spec)

    assert diff["after_header"] == f"DaemonSet gpu-operator/{EXPORTER}"
    assert [line.strip() for line in set(diff["after"].splitlines()) - set(diff["before"].splitlines())] == [
        "image: nvcr.io/nvidia/k8s/dcgm-exporter:4.7.0"
    ]
    assert restarted == result["impact"]["restarts"] == {EXPORTER: 1}
    assert result["changes"][1] == {
        "action": "update",
        "kind": "DaemonSet",
        "namespace": "gpu-operator",
        "name": EXPORTER,
        "why": "image changed",
    }


def test_setting_that_leaves_the_spec_leaves_the_daemon_set(few_on_one_node, api, policy):
    plain = pod_spec(api, EXPORTER)
    exporter = {
        "env": [{"name": "A", "value": "🙂"}],
        "args": ["-v"],
        "hostPID": True,
        "resources": {"limits": {"cpu": 0.5}},
    }
    tuned = {**FEW_OPERANDS, "dcgmExporter": exporter, "daemonsets": {"tolerations": [{"operator": "Exists"}]}}
    policy(spec=tuned, wait=True)
    assert env_of(api, EXPORTER)["A"] == "🙂"
    assert not policy(spec=tuned)["changed"]

    policy(spec=FEW_OPERANDS, wait=True)

    assert pod_spec(api, EXPORTER) == plain


def test_setting_added_with_kubectl_is_applied_and_then_removed_by_the_next_spec(few_on_one_node, api, policy):
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"dcgmExporter": {"env": [{"name": "A", "value": "1"}]}}})
    policy(state="reconciled")
    assert env_of(api, EXPORTER)["A"] == "1"

    policy(spec=FEW_OPERANDS)

    assert "A" not in env_of(api, EXPORTER)


def test_drift_is_repaired_and_what_others_added_stays(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec={**SLIM, "dcgmExporter": {}}, wait=True)
    container = {"name": EXPORTER, "image": "by-hand", "env": [{"name": "THEIRS", "value": "1"}]}
    api.patch("DaemonSet", EXPORTER, {"spec": {"template": {"spec": {"containers": [container]}}}}, strategic=True)
    api.patch("ClusterRole", "nvidia-driver", {"rules": []})
    api.patch("Service", EXPORTER, {"metadata": {"labels": {OPERAND: None}}})
    api.delete("ServiceAccount", "nvidia-device-plugin")
    api.delete("Role", "nvidia-device-plugin")

    result = policy(state="reconciled", wait=True)

    assert changed(result) == {
        ("update", "DaemonSet", EXPORTER),
        ("update", "ClusterRole", "nvidia-driver"),
        ("update", "Service", EXPORTER),
        ("create", "ServiceAccount", "nvidia-device-plugin"),
        ("create", "Role", "nvidia-device-plugin"),
    }
    assert pod_spec(api, EXPORTER)["containers"][0]["image"].startswith("nvcr.io/")
    assert env_of(api, EXPORTER)["THEIRS"] == "1"
    assert not policy(state="reconciled")["changed"]


def test_disabled_operand_is_pruned(installed_few, lab, api, policy):
    before = ours(api)

    _, removed = preview_and_apply(lab, policy, {**FEW_OPERANDS, "dcgmExporter": {"enabled": False}})

    assert removed == {EXPORTER: 2}
    assert before - ours(api) == {
        (kind, EXPORTER) for kind in ("DaemonSet", "Service", "Role", "RoleBinding", "ServiceAccount")
    }


class TestMetadata:
    def test_metadata_reaches_daemon_sets_and_pods_and_restarts_nothing(self, lab, api, policy):
        lab.add_gpu_nodes(1)
        policy(spec={}, wait=True)
        first = {"labels": {"helm.sh/chart": "v1", "team": "a"}, "annotations": {"note": "x"}}
        for shared in (first, {"labels": {"helm.sh/chart": "v2"}}, first):
            result, restarted = preview_and_apply(lab, policy, {"daemonsets": shared})

            assert restarted == result["impact"]["restarts"] == {}
            assert result["impact"]["upgrades"] == []
            for obj in api.list("Pod") + api.list("DaemonSet"):
                metadata = obj["metadata"]
                assert {key: value for key, value in metadata["labels"].items() if key in first["labels"]} == shared[
                    "labels"
                ]
                assert ("note" in metadata.get("annotations", {})) == ("annotations" in shared)
            assert api.get("DaemonSet", PLUGIN)["spec"]["updateStrategy"]["type"] == "RollingUpdate"

    def test_metadata_edit_finishes_without_wait_and_the_next_image_still_rolls(self, installed_few, lab, api, policy):
        spec = {**FEW_OPERANDS, "daemonsets": {"labels": {"team": "a"}}}
        policy(spec=spec)
        assert api.get("DaemonSet", EXPORTER)["spec"]["updateStrategy"]["type"] == "RollingUpdate"

        _, restarted = preview_and_apply(lab, policy, {**spec, "dcgmExporter": {"version": "4.7.0"}})

        assert restarted == {EXPORTER: 2}

    def test_metadata_edit_spares_the_good_pods_when_a_stuck_rollout_is_reverted(self, installed_few, lab, policy):
        before = lab.pods(EXPORTER)
        policy.until_reason("ImagePullFailed", spec={**FEW_OPERANDS, "dcgmExporter": {"version": "unpullable"}})

        policy(spec={**FEW_OPERANDS, "daemonsets": {"labels": {"team": "a"}}}, wait=True)

        assert replaced(before, lab.pods(EXPORTER)) == {EXPORTER: 1}

    def test_metadata_edit_restarts_no_pod_of_a_deployment(self, lab, api, policy):
        lab.add_gpu_nodes(1, discovered=False)
        policy(spec={**FEW_OPERANDS, "nfd": {}}, wait=True)

        _, restarted = preview_and_apply(lab, policy, {**FEW_OPERANDS, "nfd": {"master": {"labels": {"team": "a"}}}})

        assert restarted == {}
        assert len(api.list("Pod", labels="team=a,role=master")) == 1
        assert not api.get("Deployment", NFD_MASTER)["spec"].get("paused")

    def test_selector_labels_are_never_replaced(self, all_on_one_node, lab, api, policy):
        before = lab.pods()

        result = policy(spec={"daemonsets": {"labels": {"app": "mine", "app.kubernetes.io/part-of": "us"}}}, wait=True)

        assert lab.pods() == before
        assert api.names("DaemonSet", labels="app=mine") == set()
        assert EXPORTER in api.names("DaemonSet", labels="app.kubernetes.io/part-of=us")
        app_warning, part_of_warning = result["warnings"]
        assert "app" in app_warning.split()
        assert "app.kubernetes.io/part-of" in part_of_warning


class TestConfigMaps:
    def test_edit_to_a_users_config_map_restarts_its_reader_alone(self, installed_few, lab, api, policy):
        api.create("ConfigMap", "metrics", data={"dcgm-metrics.csv": "a", "unread": "1"})
        spec = {**FEW_OPERANDS, "dcgmExporter": {"config": {"name": "metrics"}}}
        policy(spec=spec, wait=True)
        api.patch("ConfigMap", "metrics", {"data": {"unread": "2"}})
        assert not policy(spec=spec)["changed"]
        api.patch("ConfigMap", "metrics", {"data": {"dcgm-metrics.csv": "b"}})

        result, restarted = preview_and_apply(lab, policy, spec)

        assert restarted == {EXPORTER: 2}
        assert [change["why"] for change in result["changes"]] == ["ConfigMap content changed"]

    def test_config_map_in_the_spec_is_created_changed_and_pruned(self, lab, api, policy):
        readers = {**FEW_OPERANDS, "devicePlugin": {}, "gfd": {}}
        lab.add_gpu_nodes(2)

        def spec(text):
            return {**readers, "devicePlugin": {"config": {"name": "sharing", "create": True, "data": {"any": text}}}}

        policy(spec=spec("# {{ first }}"), wait=True)
        assert api.get("ConfigMap", "sharing")["data"] == {"any": "# {{ first }}"}

        _, restarted = preview_and_apply(lab, policy, spec("version: v1"))
        assert restarted == {PLUGIN: 2, "gpu-feature-discovery": 2}

        preview_and_apply(lab, policy, readers)
        assert api.get("ConfigMap", "sharing") is None

    def test_config_map_that_is_still_named_is_handed_over_without_a_restart(self, few_on_one_node, lab, api, policy):
        config = {"name": "metrics", "create": True, "data": "DCGM_FI_DEV_GPU_TEMP, gauge, Temperature"}
        policy(spec={**FEW_OPERANDS, "dcgmExporter": {"config": config}}, wait=True)

        _, restarted = preview_and_apply(lab, policy, {**FEW_OPERANDS, "dcgmExporter": {"config": {"name": "metrics"}}})

        assert restarted == {}
        assert "ownerReferences" not in api.get("ConfigMap", "metrics")["metadata"]

    @pytest.mark.parametrize("data", [None, {"other": ""}], ids=["missing", "without the key"])
    def test_unusable_config_map_leaves_its_reader_running(self, few_on_one_node, lab, api, policy, data):
        if data:
            api.create("ConfigMap", "metrics", data=data)
        before = lab.pods(EXPORTER)

        result = policy(
            spec={**FEW_OPERANDS, "dcgmExporter": {"config": {"name": "metrics"}}, "validator": {"version": "v9"}}
        )

        message = condition_of(result, "NotFound", "dcgm-exporter")["message"]
        assert "ConfigMap gpu-operator/metrics" in message
        assert ("dcgm-metrics.csv" in message) == (data is not None)
        assert changed(result, "DaemonSet") == {("update", "DaemonSet", "nvidia-operator-validator")}
        assert lab.pods(EXPORTER) == before


class TestDriver:
    def test_new_version_restarts_nothing_and_tells_what_an_upgrade_would_cost(self, installed_slim, lab, api, policy):
        lab.start_job("trainer-0", "gpu-0")
        before, spec = lab.pods(), {**SLIM, "driver": {"version": "600.10"}}
        impact = {"restarts": {}, "upgrades": ["gpu-0", "gpu-1"], "evictions": ["team-a/trainer-0"]}

        preview = policy(spec=spec, check=True)["impact"]
        assert (preview["restarts"][DRIVER], preview | {"restarts": {}}) == (2, impact)
        result = policy(spec=spec)

        assert (result["impact"], result["ready"], lab.pods()) == (impact, False, before)
        outdated = condition_of(result, "UpgradeRequired", "driver")
        assert (outdated["nodes"], outdated["retryable"]) == (["gpu-0", "gpu-1"], False)
        blocker = condition_of(result, "PodWithoutController", "gpu-0")
        assert (blocker["pod"], blocker["retryable"]) == ("team-a/trainer-0", False)
        eventually(lambda: policy(spec=spec)["conditions"] == [outdated, blocker])
        started = time.monotonic()
        failed = policy.fails("UpgradeRequired", spec=spec, wait=True, wait_timeout=90)
        assert failed["conditions"] == [outdated, blocker]
        assert time.monotonic() - started < 90, "the run waited although waiting cannot help"
        api.delete_all("Pod", "team-a")
        api.delete_all("Pod", labels=f"app={DRIVER}")
        assert policy(spec=spec, wait=True)["impact"]["upgrades"] == []

    def test_change_that_installs_the_same_needs_no_upgrade(self, installed_slim, lab, api, policy):
        digest = env_of(api, DRIVER)["DRIVER_CONFIG_DIGEST"]
        driver = {"resources": {"limits": {"memory": "9Gi"}}, "manager": {"version": "v0.13.0"}}

        result, restarted = preview_and_apply(
            lab, policy, {**SLIM, "driver": driver, "daemonsets": {"labels": {"a": "b"}}}
        )

        assert (restarted, result["impact"]["upgrades"]) == ({}, [])
        assert env_of(api, DRIVER)["DRIVER_CONFIG_DIGEST"] == digest
        assert len(api.list("Pod", labels=f"app={DRIVER},a=b")) == 2

    def test_version_that_is_left_out_stays_as_stored(self, lab, api, policy):
        lab.add_gpu_nodes(1)
        policy(spec={**DRIVER_ONLY, "driver": {"version": "550.1"}}, wait=True)

        result = policy(spec=DRIVER_ONLY)

        assert not result["changed"]
        assert "550.1" in result["warnings"][0]


def test_on_delete_strategy_leaves_pods_to_the_user(installed_few, lab, api, policy):
    before = lab.pods()
    spec = {**FEW_OPERANDS, "daemonsets": {"updateStrategy": "OnDelete"}, "dcgmExporter": {"version": "4.7.0"}}

    assert policy(spec=spec)["impact"]["restarts"] == {}
    outdated = condition_of(policy.until_reason("PodOutdated", spec=spec), "PodOutdated", "dcgm-exporter")
    assert outdated["nodes"] == ["gpu-0", "gpu-1"]
    assert "OnDelete" in outdated["message"]
    assert lab.pods() == before

    for rolling in ({}, {"labels": {"team": "a"}}):
        assert policy(spec={**spec, "daemonsets": rolling}, check=True)["impact"]["restarts"] == {EXPORTER: 2}
    api.delete_all("Pod", labels=f"app={EXPORTER}")
    assert eventually(lambda: policy(spec=spec)["ready"])
