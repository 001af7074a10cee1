"""These tests check ServiceAccount ownership against the real API server, authorizer and garbage collector."""

import pytest

from ...lab.api import Refused, eventually
from ...lab.machines import change_machine
from ...sampling import sampled
from ..support import (
    DRIVER,
    DRIVER_ONLY,
    EXPORTER,
    FEW_OPERANDS,
    OPERAND,
    STACKS,
    Module,
    before_each_write,
    changed,
    condition_of,
    may,
    ours,
    pod_spec,
    replaced,
)

ROLE = {"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/metrics"}

CLUSTER_POLICY_ONLY = pytest.mark.parametrize("stack", STACKS[:1], ids=["ClusterPolicy"])
GPU_CLUSTER_ONLY_IF_THOROUGH = pytest.mark.parametrize("stack", sampled(STACKS), ids=lambda stack: stack.kind)


def exporter_spec(stack, settings=None, **account):
    return {**stack.few, "dcgmExporter": {"serviceAccount": account, **(settings or {})}}


def subjects(api, name, kind="RoleBinding"):
    return [subject["name"] for subject in api.get(kind, name).get("subjects", [])]


def accounts_of_pods(api, app):
    return {pod["spec"]["serviceAccountName"] for pod in api.list("Pod", labels=f"app={app}")}


@pytest.fixture(params=STACKS, ids=lambda stack: stack.kind)
def stack(request):
    return request.param


@pytest.fixture
def policy(stack, lab):
    return Module(stack.module, lab)


@pytest.fixture
def installed_stack(stack, lab, policy):
    lab.add_gpu_nodes(1)
    policy(spec=exporter_spec(stack), wait=True)


@CLUSTER_POLICY_ONLY
def test_every_operand_accepts_a_service_account_name(lab, api, policy):
    sections = "driver toolkit validator devicePlugin gfd dcgm dcgmExporter migManager nodeStatusExporter nfd"
    spec = {name: {"serviceAccount": {"name": f"my-{name.lower()}"}, "enabled": True} for name in sections.split()}
    del spec["validator"]["enabled"]
    lab.add_gpu_nodes(1)

    policy(spec=spec, wait=True)

    names = {section["serviceAccount"]["name"] for section in spec.values()}
    workloads = api.list("DaemonSet") + api.list("Deployment")
    assert {workload["spec"]["template"]["spec"]["serviceAccountName"] for workload in workloads} == names
    # The validator's image always runs its test pods as nvidia-operator-validator.
    assert api.names("ServiceAccount", labels=OPERAND) - names == {
        "nvidia-operator-validator",
        "nvidia-device-plugin-mps-control-daemon",
    }


@pytest.mark.parametrize("stack", STACKS[1:], ids=["GPUCluster"])
def test_every_dra_operand_accepts_a_service_account_name(lab, api, policy):
    def named(name):
        return {"serviceAccount": {"name": name}}

    driver = {**named("plugin"), "computeDomains": {"controller": named("controller")}}
    spec = {"draDriver": driver, "validator": named("validator"), "dcgm": {"enabled": True, **named("dcgm")}}
    lab.add_gpu_nodes(1)

    policy(spec=spec, wait=True)

    workloads = api.list("DaemonSet") + api.list("Deployment")
    used = {workload["spec"]["template"]["spec"]["serviceAccountName"] for workload in workloads}
    assert used == {"plugin", "controller", "validator", "dcgm", "nvidia-dcgm-exporter-dra"}
    (admission_policy,) = api.list("ValidatingAdmissionPolicy")
    assert "gpu-operator:plugin'" in admission_policy["spec"]["matchConditions"][0]["expression"]


def test_users_account_is_awaited_then_used_and_never_written(stack, installed_stack, lab, api, policy):
    spec = exporter_spec(stack, name="metrics", create=False) | {"validator": {"version": "v27"}}
    before = lab.pods(stack.exporter)

    waiting = policy(spec=spec)

    missing = condition_of(waiting, "NotFound", "dcgm-exporter")
    assert missing["retryable"]
    assert "ServiceAccount gpu-operator/metrics" in missing["message"]
    assert "dcgmExporter.serviceAccount.create" in missing["remediation"]
    rolled = {name for _, _, name in changed(waiting, "DaemonSet")}
    assert rolled & {stack.validator, stack.exporter} == {stack.validator}
    assert (lab.pods(stack.exporter), subjects(api, stack.exporter)) == (before, [stack.exporter])

    users_account = api.create("ServiceAccount", "metrics")
    policy(spec=spec, wait=True)
    assert (accounts_of_pods(api, stack.exporter), subjects(api, stack.exporter)) == ({"metrics"}, ["metrics"])
    assert eventually(lambda: may(api, "metrics", "list", "configmaps"))
    assert api.get("ServiceAccount", stack.exporter) is None

    policy(state="absent")
    assert api.get("ServiceAccount", "metrics") == users_account


@GPU_CLUSTER_ONLY_IF_THOROUGH
def test_pods_that_await_an_account_keep_all_their_permissions_and_the_preview_agrees(stack, lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=exporter_spec(stack, {"enablePodLabels": True}), wait=True)
    before, spec = ours(api), exporter_spec(stack, name="metrics", create=False)

    policy(spec=spec)

    assert ours(api) == before
    assert not policy(spec=spec, check=True)["changed"]


def test_taken_name_is_refused_and_nothing_is_bound_to_it(stack, installed_stack, api, policy):
    api.create("ServiceAccount", "taken")

    for name in ("taken", stack.validator):
        result = policy.fails("OwnedByOther", spec=exporter_spec(stack, name=name))

        assert f"ServiceAccount gpu-operator/{name}" in condition_of(result, "OwnedByOther", "dcgm-exporter")["message"]

        assert subjects(api, stack.exporter) == [stack.exporter]
        assert pod_spec(api, stack.exporter)["serviceAccountName"] == stack.exporter


def test_crd_refuses_create_false_without_a_name(stack, api, policy):
    policy(spec=exporter_spec(stack))
    with pytest.raises(Refused, match="needs the name of an existing ServiceAccount"):
        api.patch(stack.kind, stack.name, {"spec": exporter_spec(stack, create=False)})


@GPU_CLUSTER_ONLY_IF_THOROUGH
def test_foreign_additions_to_our_account_and_its_binding_are_kept(stack, installed_stack, api, policy):
    api.patch(
        "ServiceAccount", stack.exporter, {"metadata": {"annotations": ROLE}, "imagePullSecrets": [{"name": "pull"}]}
    )
    prometheus = {"kind": "ServiceAccount", "name": "prometheus", "namespace": "monitoring"}
    api.patch(
        "RoleBinding", stack.exporter, {"subjects": [*api.get("RoleBinding", stack.exporter)["subjects"], prometheus]}
    )
    assert not policy(spec=exporter_spec(stack))["changed"]

    policy(spec=exporter_spec(stack, annotations={"a": "b"}))
    account = api.get("ServiceAccount", stack.exporter)
    assert ROLE.items() < account["metadata"]["annotations"].items()
    assert account["imagePullSecrets"] == [{"name": "pull"}]

    policy(spec=exporter_spec(stack, name="metrics"), wait=True)
    assert subjects(api, stack.exporter) == ["prometheus", "metrics"]


def test_account_restored_from_a_backup_is_adopted(stack, installed_stack, api, policy):
    restored = api.patch("ServiceAccount", stack.exporter, {"metadata": {"ownerReferences": None}})

    policy()

    metadata = api.get("ServiceAccount", stack.exporter)["metadata"]
    assert (metadata["uid"], metadata["ownerReferences"][0]["kind"]) == (restored["metadata"]["uid"], stack.kind)


@pytest.mark.parametrize("how", ["edit", "edit that disables", "kubectl edit and delete", "kubectl edit and uninstall"])
def test_release_keeps_the_account(stack, lab, api, policy, how):
    lab.add_gpu_nodes(1)
    policy(spec=exporter_spec(stack, annotations=ROLE), wait=True)
    uid, pods = api.get("ServiceAccount", stack.exporter)["metadata"]["uid"], lab.pods(stack.exporter)
    spec = exporter_spec(stack, {"enabled": how != "edit that disables"}, name=stack.exporter, create=False)

    if how.startswith("edit"):
        policy(spec=spec, wait=True)
        assert lab.pods(stack.exporter) == (pods if how == "edit" else {})
    else:
        api.patch(stack.kind, stack.name, {"spec": spec})
    if how == "kubectl edit and delete":
        api.delete(stack.kind, stack.name)
        policy(state="reconciled")
    policy(state="absent")

    metadata = api.get("ServiceAccount", stack.exporter)["metadata"]
    assert (metadata["uid"], metadata["annotations"]) == (uid, ROLE)
    assert not {"labels", "ownerReferences"} & metadata.keys()


def test_old_account_and_its_permissions_last_as_long_as_its_pods(stack, lab, api, policy):
    lab.add_gpu_nodes(2)
    policy(spec=exporter_spec(stack), wait=True)
    change_machine(api, "gpu-0", stop_seconds=3600)
    change_machine(api, "gpu-1", stop_seconds=3600)
    spec = exporter_spec(stack, name="metrics")

    policy(spec=spec, wait_timeout=1)
    assert api.get("ServiceAccount", stack.exporter)
    assert subjects(api, stack.exporter) == [stack.exporter, "metrics"]

    change_machine(api, "gpu-0", stop_seconds=0)
    change_machine(api, "gpu-1", stop_seconds=0)
    policy(spec=spec, wait=True)
    assert (api.get("ServiceAccount", stack.exporter), subjects(api, stack.exporter)) == (None, ["metrics"])


@GPU_CLUSTER_ONLY_IF_THOROUGH
def test_old_account_stays_for_a_users_template(stack, installed_stack, lab, api, policy):
    lab.add_deployment("theirs", "gpu-operator", replicas=0, serviceAccountName=stack.exporter)

    result = policy(spec=exporter_spec(stack, name="metrics"), wait=True)

    assert any("Deployment gpu-operator/theirs" in warning for warning in result["warnings"])
    assert subjects(api, stack.exporter) == [stack.exporter, "metrics"]
    api.delete("Deployment", "theirs")
    assert ("delete", "ServiceAccount", stack.exporter) in changed(policy())


@GPU_CLUSTER_ONLY_IF_THOROUGH
@pytest.mark.parametrize("nodes", [0, 1])
@pytest.mark.parametrize(
    ("settings", "binding_counts"),
    [
        pytest.param({"enablePodLabels": True}, {"ClusterPolicy": 2, "GPUCluster": 2}, id="same"),
        # With ResourceClaims, the exporter always reads pods.
        pytest.param({}, {"ClusterPolicy": 1, "GPUCluster": 2}, id="pod labels off"),
        pytest.param({"enabled": False}, {"ClusterPolicy": 0, "GPUCluster": 0}, id="disabled"),
    ],
)
def test_rename_completes(stack, lab, api, policy, nodes, settings, binding_counts):
    lab.add_gpu_nodes(nodes)
    policy(spec=exporter_spec(stack, {"enablePodLabels": True}, name="first"), wait=True)

    # With no pods to replace, the rename must finish even without `wait`.
    policy(spec=exporter_spec(stack, settings, name="second"), wait=bool(nodes))

    bindings = [
        (kind, name) for kind, name in ours(api) if kind.endswith("Binding") and name.startswith(stack.exporter)
    ]
    assert [subjects(api, name, kind) for kind, name in bindings] == [["second"]] * binding_counts[stack.kind]
    assert api.names("ServiceAccount", labels=f"{OPERAND}=dcgm-exporter") == ({"second"} if bindings else set())


@GPU_CLUSTER_ONLY_IF_THOROUGH
def test_account_that_appears_before_our_create_has_its_owner_checked_again(stack, installed_stack, api, policy):
    created_by_user = []

    def create_first(step):
        if step.key.name == "metrics":
            created_by_user.append(api.create("ServiceAccount", "metrics"))

    with before_each_write(create_first):
        result = policy.fails("OwnedByOther", spec=exporter_spec(stack, name="metrics"))

    assert "ServiceAccount gpu-operator/metrics" in condition_of(result, "OwnedByOther", "dcgm-exporter")["message"]

    assert [api.get("ServiceAccount", "metrics")] == created_by_user
    assert (subjects(api, stack.exporter), accounts_of_pods(api, stack.exporter)) == (
        [stack.exporter],
        {stack.exporter},
    )


@GPU_CLUSTER_ONLY_IF_THOROUGH
def test_account_that_changes_after_our_read_has_its_owner_checked_again(stack, installed_stack, api, policy):
    api.delete("Role", stack.exporter)
    api.delete("RoleBinding", stack.exporter)

    def relabel(step):
        if step.key.kind.name == "Role":
            api.patch("ServiceAccount", stack.exporter, {"metadata": {"labels": {OPERAND: "gfd"}}})

    with before_each_write(relabel):
        policy.fails("OwnedByOther")

    assert api.get("RoleBinding", stack.exporter) is None


@GPU_CLUSTER_ONLY_IF_THOROUGH
def test_account_that_a_user_takes_before_our_delete_survives(stack, installed_stack, api, policy):
    def disown(step):
        if (step.verb, step.key.kind.name) == ("delete", "ServiceAccount"):
            api.patch("ServiceAccount", stack.exporter, {"metadata": {"ownerReferences": None, "labels": None}})

    with before_each_write(disown):
        policy(spec=exporter_spec(stack, name="metrics"), wait=True)

    assert api.get("ServiceAccount", stack.exporter)


def test_name_stays_a_string(stack, api, policy):
    for given, name in [(True, "true"), (123, "123")]:
        policy(spec=exporter_spec(stack, name=given))
        assert (pod_spec(api, stack.exporter)["serviceAccountName"], subjects(api, stack.exporter)) == (name, [name])


@CLUSTER_POLICY_ONLY
def test_annotations_roll_the_operand_but_the_driver_waits(lab, api, policy):
    lab.add_gpu_nodes(2)
    policy(spec={**FEW_OPERANDS, "driver": {}}, wait=True)
    before = lab.pods()
    identity = {"serviceAccount": {"annotations": ROLE}}
    annotations_at_write = {}

    def record_annotations(step):
        metadata = api.get("ServiceAccount", EXPORTER)["metadata"]
        annotations_at_write[step.key.kind.name, step.key.name] = metadata.get("annotations", {})

    with before_each_write(record_annotations):
        result = policy(spec={**FEW_OPERANDS, "dcgmExporter": identity, "driver": identity}, wait=True)

    assert replaced(before, lab.pods()) == result["impact"]["restarts"] == {EXPORTER: 2}
    assert ROLE.items() < annotations_at_write["DaemonSet", EXPORTER].items()
    assert result["impact"]["upgrades"] == []


@CLUSTER_POLICY_ONLY
def test_renamed_driver_keeps_its_old_account_until_its_pods_restart(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=DRIVER_ONLY, wait=True)
    before, spec = lab.pods(), {**DRIVER_ONLY, "driver": {"serviceAccount": {"name": "drivers"}}}

    result = policy(spec=spec, wait=True)

    assert (lab.pods(), subjects(api, "nvidia-driver")) == (before, ["nvidia-driver", "drivers"])
    assert "ServiceAccount gpu-operator/nvidia-driver " in result["warnings"][0]
    api.delete_all("Pod", labels=f"app={DRIVER}")
    policy(spec=spec, wait=True)
    assert api.get("ServiceAccount", "nvidia-driver") is None
