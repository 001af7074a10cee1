"""These tests check what cluster_policy refuses, and that a refusal loses nothing."""

import pytest

from ..support import EXPORTER, FEW_OPERANDS, changed, condition_of


@pytest.fixture
def installed_on_one_node(lab, policy):
    lab.add_gpu_nodes(1)
    policy(spec=FEW_OPERANDS, wait=True)


def test_bad_spec_is_refused_before_any_request(lab, policy):
    with lab.audit() as requests:
        result = policy.fails(
            "InvalidInput", spec={"driver": {"verison": "1", "version": 580.10}, "mig": {"strategy": "both"}}
        )

    assert all(path in result["msg"] for path in ("driver.verison", "driver.version:", "mig.strategy"))
    assert requests == []


def test_unknown_field_is_a_warning_without_strict(api, policy):
    result = policy(spec={**FEW_OPERANDS, "dcgm": {"enable": True}}, strict=False)

    assert all(path in result["warnings"][0] for path in ("dcgm.enable:", "dcgm.enabled"))
    assert "enable" not in api.get("ClusterPolicy", "cluster-policy")["spec"]["dcgm"]


def test_another_or_an_invalid_name_or_namespace_is_refused(lab, policy):
    policy(spec=FEW_OPERANDS)
    with lab.audit() as requests:
        for params, reason, names in [
            ({"namespace": "elsewhere"}, "ImmutableField", ["elsewhere", "state: absent"]),
            ({"name": "second"}, "OtherPolicyInForce", ["cluster-policy"]),
            ({"namespace": "Not/Valid"}, "InvalidInput", ["namespace:", "Not/Valid"]),
            ({"name": "../nodes"}, "InvalidInput", ["name:", "../nodes"]),
        ]:
            message = policy.fails(reason, spec=FEW_OPERANDS, **params)["msg"]
            assert all(name in message for name in names), message
    assert requests.writes == []


def test_second_policy_made_with_kubectl_is_ignored_and_can_be_removed(installed_on_one_node, lab, api, policy):
    before = lab.pods()
    api.create("ClusterPolicy", "second", spec={})

    assert policy(state="reconciled")["ready"]
    assert api.get("ClusterPolicy", "second")["status"] == {"state": "ignored"}
    assert changed(policy(state="absent", name="second")) == {("delete", "ClusterPolicy", "second")}
    assert lab.pods() == before


def test_foreign_object_that_matches_ours_is_used_and_survives(lab, api, policy):
    foreign = api.create("RuntimeClass", "nvidia", handler="nvidia")
    lab.add_gpu_nodes(1)

    policy(spec=FEW_OPERANDS, wait=True)
    policy(state="absent")

    assert api.get("RuntimeClass", "nvidia")["metadata"] == foreign["metadata"]


def test_foreign_object_that_differs_blocks_only_what_needs_it(lab, api, policy):
    lab.add_namespace("gpu-operator")
    rules = [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]
    foreign = api.create("Role", EXPORTER, metadata={"labels": {"app.kubernetes.io/managed-by": "Helm"}}, rules=rules)

    result = policy.fails("OwnedByOther", spec=FEW_OPERANDS)

    message = condition_of(result, "OwnedByOther", "dcgm-exporter")["message"]
    assert all(name in message for name in (f"Role gpu-operator/{EXPORTER}", "Helm"))
    assert api.get("Role", EXPORTER) == foreign
    assert api.names("DaemonSet") == api.names("RoleBinding") == {"nvidia-operator-validator"}


def test_edit_that_the_server_would_refuse_is_not_stored(lab, api, policy):
    policy(spec=FEW_OPERANDS)
    context = {"sysctls": [{"name": "NOT A SYSCTL", "value": "1"}]}

    with lab.audit() as requests:
        message = policy.fails("ApiError", spec={**FEW_OPERANDS, "daemonsets": {"podSecurityContext": context}})["msg"]

    assert "sysctls[0].name" in message
    assert requests.writes == []


def test_first_spec_that_the_server_would_refuse_is_not_stored_either(api, policy):
    context = {"sysctls": [{"name": "NOT A SYSCTL", "value": "1"}]}

    assert "sysctls[0].name" in policy.fails("ApiError", spec={"daemonsets": {"podSecurityContext": context}})["msg"]

    assert (api.list("ClusterPolicy"), api.list("DaemonSet")) == ([], [])


@pytest.mark.parametrize(
    ("spec", "missing"),
    [
        ({"daemonsets": {"priorityClassName": "nope"}}, "PriorityClass nope"),
        ({"dcgmExporter": {"serviceAccount": {"name": "nope", "create": False}}}, "ServiceAccount gpu-operator/nope"),
    ],
)
def test_preview_names_what_is_missing_and_pods_stay(installed_on_one_node, lab, policy, spec, missing):
    before, spec = lab.pods(), FEW_OPERANDS | spec

    preview = policy(spec=spec, check=True)
    policy(spec=spec)

    assert missing in condition_of(preview, "NotFound", "dcgm-exporter")["message"]
    assert missing in preview["summary"][1]
    assert lab.pods() == before


def test_wording_of_a_failure_lists_the_changes_that_are_still_made(installed_few, api, policy):
    api.create("ServiceAccount", "taken")
    spec = {**FEW_OPERANDS, "dcgmExporter": {"serviceAccount": {"name": "taken"}}, "validator": {"version": "v9"}}

    preview = policy.fails("OwnedByOther", spec=spec, check=True)
    result = policy.fails("OwnedByOther", spec=spec)

    assert preview["impact"]["restarts"] == {"nvidia-operator-validator": 2}
    assert ("update", "ClusterPolicy", "cluster-policy") in changed(result)
    assert "would restart 2 pods of nvidia-operator-validator" in preview["summary"]
    assert "\n  update ClusterPolicy" in result["msg"]


def test_nothing_is_written_beside_the_gpu_operator(lab, api, policy, pool, upgrade):
    lab.add_namespace("gpu-operator")
    labels = {"app": "theirs"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    metadata = {"annotations": {"nvidia.com/last-applied-hash": "1"}}
    api.create(
        "DaemonSet", "theirs", metadata=metadata, spec={"selector": {"matchLabels": labels}, "template": template}
    )

    with lab.audit() as requests:
        for module, params in ((policy, {"spec": {}}), (pool, {"name": "a", "spec": {}}), (upgrade, {})):
            result = module.fails("ManagedByGpuOperator", **params)
            assert condition_of(result, "ManagedByGpuOperator")["subject"] == "DaemonSet gpu-operator/theirs"
    assert requests.writes == []
