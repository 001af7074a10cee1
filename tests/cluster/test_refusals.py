"""What is refused, and that nothing is lost by it."""

import pytest

from .support import EXPORTER, FEW_OPERANDS, changed


def test_bad_spec_is_refused_before_any_request(lab, policy):
    with lab.audit() as requests:
        message = policy.refusal(spec={"driver": {"verison": "1", "version": 580.10}, "mig": {"strategy": "both"}})

    assert message.startswith("spec has 3 problems. Nothing was changed.")
    assert requests == []


def test_unknown_field_is_a_warning_without_strict(api, policy):
    result = policy(spec={**FEW_OPERANDS, "dcgm": {"enable": True}}, strict=False)

    assert result["warnings"][0] == "dcgm.enable: unknown field. Did you mean dcgm.enabled? It is ignored."
    assert "enable" not in api.get("ClusterPolicy", "cluster-policy")["spec"]["dcgm"]


def test_change_that_cannot_be_made_in_place(lab, policy):
    policy(spec=FEW_OPERANDS)
    with lab.audit() as requests:
        for params, words in [
            ({"namespace": "elsewhere"}, "uninstall (state: absent), then install in elsewhere"),
            ({"name": "second"}, "set name to cluster-policy"),
            ({"namespace": "Not/Valid"}, "namespace: 'Not/Valid' is not a DNS label"),
            ({"name": "../nodes"}, "name: '../nodes' is not a Kubernetes name"),
        ]:
            assert words in policy.refusal(spec=FEW_OPERANDS, **params)
    assert requests.writes == []


def test_second_policy_made_with_kubectl_is_ignored_and_can_be_removed(installed_few, lab, api, policy):
    before = lab.pods()
    api.create("ClusterPolicy", "second", spec={})

    assert policy(state="reconciled")["ready"]
    assert api.get("ClusterPolicy", "second")["status"] == {"state": "ignored"}
    assert changed(policy(state="absent", name="second")) == {("delete", "ClusterPolicy", "second")}
    assert lab.pods() == before


def test_foreign_object_that_does_the_job_is_used_and_survives(lab, api, policy):
    theirs = api.create("RuntimeClass", "nvidia", handler="nvidia")
    lab.add_gpu_nodes(1)

    policy(spec=FEW_OPERANDS, wait=True)
    policy(state="absent")

    assert api.get("RuntimeClass", "nvidia")["metadata"] == theirs["metadata"]


def test_foreign_object_that_differs_blocks_only_what_needs_it(lab, api, policy):
    lab.add_namespace("gpu-operator")
    rules = [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]
    theirs = api.create("Role", EXPORTER, metadata={"labels": {"app.kubernetes.io/managed-by": "Helm"}}, rules=rules)

    message = policy.refusal(spec=FEW_OPERANDS)

    assert f"Role gpu-operator/{EXPORTER} belongs to Helm" in message
    assert api.get("Role", EXPORTER) == theirs
    assert api.names("DaemonSet") == api.names("RoleBinding") == {"nvidia-operator-validator"}


def test_edit_that_the_server_would_refuse_is_not_stored(lab, api, policy):
    policy(spec=FEW_OPERANDS)
    context = {"sysctls": [{"name": "NOT A SYSCTL", "value": "1"}]}

    with lab.audit() as requests:
        message = policy.refusal(spec={**FEW_OPERANDS, "daemonsets": {"podSecurityContext": context}})

    assert "sysctls[0].name" in message
    assert requests.writes == []


def test_first_spec_that_the_server_would_refuse_is_not_stored_either(api, policy):
    context = {"sysctls": [{"name": "NOT A SYSCTL", "value": "1"}]}

    assert "sysctls[0].name" in policy.refusal(spec={"daemonsets": {"podSecurityContext": context}})

    assert (api.list("ClusterPolicy"), api.list("DaemonSet")) == ([], [])


@pytest.mark.parametrize(
    ("spec", "obstacle"),
    [
        ({"daemonsets": {"priorityClassName": "nope"}}, "PriorityClass nope does not exist"),
        ({"dcgmExporter": {"serviceAccount": {"name": "nope", "create": False}}}, "gpu-operator/nope does not exist"),
    ],
)
def test_preview_names_what_is_missing_and_pods_stay(installed_few, lab, policy, spec, obstacle):
    before, spec = lab.pods(), FEW_OPERANDS | spec

    summary = policy(spec=spec, check=True)["summary"]
    policy(spec=spec)

    assert summary[1].startswith("would not be ready: ")
    assert obstacle in summary[1]
    assert lab.pods() == before


def test_failure_says_what_is_done_all_the_same(installed_few, api, policy):
    api.create("ServiceAccount", "taken")
    spec = {**FEW_OPERANDS, "dcgmExporter": {"serviceAccount": {"name": "taken"}}, "validator": {"version": "v9"}}

    assert "- would restart 2 pods of nvidia-operator-validator" in policy.refusal(spec=spec, check=True)
    assert "These changes were made all the same:\n- update ClusterPolicy" in policy.refusal(spec=spec)


def test_nothing_is_written_beside_the_gpu_operator(lab, api, policy, pool, upgrade):
    lab.add_namespace("gpu-operator")
    labels = {"app": "theirs"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    metadata = {"annotations": {"nvidia.com/last-applied-hash": "1"}}
    api.create(
        "DaemonSet", "theirs", metadata=metadata, spec={"selector": {"matchLabels": labels}, "template": template}
    )

    with lab.audit() as requests:
        for message in (policy.refusal(spec={}), pool.refusal(name="a", spec={}), upgrade.refusal()):
            assert "managed by NVIDIA's GPU Operator" in message
    assert requests.writes == []
