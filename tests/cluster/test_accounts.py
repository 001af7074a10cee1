"""ServiceAccount ownership against the real API server, its authorizer and its garbage collector."""

import pytest

from ..lab.api import Refused, eventually
from ..lab.machines import change_machine
from ..sampling import sampled
from .support import (
    DRIVER,
    EXPORTER,
    FEW_OPERANDS,
    OPERAND,
    SLIM,
    STACKS,
    Module,
    before_each_write,
    changed,
    may,
    ours,
    pod_spec,
    replaced,
)

ROLE = {"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/metrics"}

ONLY_FOR_A_POLICY = pytest.mark.parametrize("stack", STACKS[:1], ids=["ClusterPolicy"])
FOR_DRA_WHEN_THOROUGH = pytest.mark.parametrize("stack", sampled(STACKS), ids=lambda stack: stack.kind)


def exporter(stack, more=None, **account):
    return {**stack.few, "dcgmExporter": {"serviceAccount": account, **(more or {})}}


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
def running(stack, lab, policy):
    lab.add_gpu_nodes(1)
    policy(spec=exporter(stack), wait=True)


@ONLY_FOR_A_POLICY
def test_every_operand_takes_the_option(lab, api, policy):
    sections = "driver toolkit validator devicePlugin gfd dcgm dcgmExporter migManager nodeStatusExporter nfd"
    spec = {name: {"serviceAccount": {"name": f"my-{name.lower()}"}, "enabled": True} for name in sections.split()}
    del spec["validator"]["enabled"]
    lab.add_gpu_nodes(1)

    policy(spec=spec, wait=True)

    names = {section["serviceAccount"]["name"] for section in spec.values()}
    workloads = api.list("DaemonSet") + api.list("Deployment")
    assert {one["spec"]["template"]["spec"]["serviceAccountName"] for one in workloads} == names
    # The validator's image runs its test pods as the first, whatever its own account is.
    assert api.names("ServiceAccount", labels=OPERAND) - names == {
        "nvidia-operator-validator",
        "nvidia-device-plugin-mps-control-daemon",
    }


@pytest.mark.parametrize("stack", STACKS[1:], ids=["GPUCluster"])
def test_every_dra_operand_takes_the_option(lab, api, policy):
    def named(name):
        return {"serviceAccount": {"name": name}}

    driver = {**named("plugin"), "computeDomains": {"controller": named("controller")}}
    spec = {"draDriver": driver, "validator": named("validator"), "dcgm": {"enabled": True, **named("dcgm")}}
    lab.add_gpu_nodes(1)

    policy(spec=spec, wait=True)

    workloads = api.list("DaemonSet") + api.list("Deployment")
    used = {one["spec"]["template"]["spec"]["serviceAccountName"] for one in workloads}
    assert used == {"plugin", "controller", "validator", "dcgm", "nvidia-dcgm-exporter-dra"}
    (guard,) = api.list("ValidatingAdmissionPolicy")
    assert "gpu-operator:plugin'" in guard["spec"]["matchConditions"][0]["expression"]


def test_users_account_is_awaited_then_used_and_never_written(stack, running, lab, api, policy):
    spec = exporter(stack, name="metrics", create=False) | {"validator": {"version": "v27"}}
    before = lab.pods(stack.exporter)

    waiting = policy(spec=spec)

    assert waiting["reasons"][-1] == (
        "dcgm-exporter: ServiceAccount gpu-operator/metrics does not exist. "
        "Create it, or set dcgmExporter.serviceAccount.create to true."
    )
    rolled = {name for _, _, name in changed(waiting, "DaemonSet")}
    assert rolled & {stack.validator, stack.exporter} == {stack.validator}
    assert (lab.pods(stack.exporter), subjects(api, stack.exporter)) == (before, [stack.exporter])

    theirs = api.create("ServiceAccount", "metrics")
    policy(spec=spec, wait=True)
    assert (accounts_of_pods(api, stack.exporter), subjects(api, stack.exporter)) == ({"metrics"}, ["metrics"])
    assert eventually(lambda: may(api, "metrics", "list", "configmaps"))
    assert api.get("ServiceAccount", stack.exporter) is None

    policy(state="absent")
    assert api.get("ServiceAccount", "metrics") == theirs


@FOR_DRA_WHEN_THOROUGH
def test_pods_that_await_an_account_keep_all_their_rights_and_the_preview_agrees(stack, lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=exporter(stack, {"enablePodLabels": True}), wait=True)
    before, spec = ours(api), exporter(stack, name="metrics", create=False)

    policy(spec=spec)

    assert ours(api) == before
    assert not policy(spec=spec, check=True)["changed"]


def test_taken_name_is_refused_and_nothing_is_bound_to_it(stack, running, api, policy):
    api.create("ServiceAccount", "taken")

    for name in ("taken", stack.validator):
        assert f"ServiceAccount gpu-operator/{name} belongs to" in policy.refusal(spec=exporter(stack, name=name))

        assert subjects(api, stack.exporter) == [stack.exporter]
        assert pod_spec(api, stack.exporter)["serviceAccountName"] == stack.exporter


def test_crd_refuses_create_false_without_a_name(stack, api, policy):
    policy(spec=exporter(stack))
    with pytest.raises(Refused, match="needs the name of an existing ServiceAccount"):
        api.patch(stack.kind, stack.name, {"spec": exporter(stack, create=False)})


@FOR_DRA_WHEN_THOROUGH
def test_what_others_added_to_ours_and_to_its_binding_stays(stack, running, api, policy):
    api.patch(
        "ServiceAccount", stack.exporter, {"metadata": {"annotations": ROLE}, "imagePullSecrets": [{"name": "pull"}]}
    )
    prometheus = {"kind": "ServiceAccount", "name": "prometheus", "namespace": "monitoring"}
    api.patch(
        "RoleBinding", stack.exporter, {"subjects": [*api.get("RoleBinding", stack.exporter)["subjects"], prometheus]}
    )
    assert not policy(spec=exporter(stack))["changed"]

    policy(spec=exporter(stack, annotations={"a": "b"}))
    account = api.get("ServiceAccount", stack.exporter)
    assert ROLE.items() < account["metadata"]["annotations"].items()
    assert account["imagePullSecrets"] == [{"name": "pull"}]

    policy(spec=exporter(stack, name="metrics"), wait=True)
    assert subjects(api, stack.exporter) == ["prometheus", "metrics"]


def test_account_restored_from_a_backup_is_adopted(stack, running, api, policy):
    restored = api.patch("ServiceAccount", stack.exporter, {"metadata": {"ownerReferences": None}})

    policy()

    metadata = api.get("ServiceAccount", stack.exporter)["metadata"]
    assert (metadata["uid"], metadata["ownerReferences"][0]["kind"]) == (restored["metadata"]["uid"], stack.kind)


@pytest.mark.parametrize("how", ["edit", "edit that disables", "kubectl edit and delete", "kubectl edit and uninstall"])
def test_release_keeps_the_account(stack, lab, api, policy, how):
    lab.add_gpu_nodes(1)
    policy(spec=exporter(stack, annotations=ROLE), wait=True)
    uid, pods = api.get("ServiceAccount", stack.exporter)["metadata"]["uid"], lab.pods(stack.exporter)
    spec = exporter(stack, {"enabled": how != "edit that disables"}, name=stack.exporter, create=False)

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


def test_old_account_and_its_rights_last_as_long_as_its_pods(stack, lab, api, policy):
    lab.add_gpu_nodes(2)
    policy(spec=exporter(stack), wait=True)
    change_machine(api, "gpu-0", stop_seconds=3600)
    change_machine(api, "gpu-1", stop_seconds=3600)
    spec = exporter(stack, name="metrics")

    policy(spec=spec, wait_timeout=1)
    assert api.get("ServiceAccount", stack.exporter)
    assert subjects(api, stack.exporter) == [stack.exporter, "metrics"]

    change_machine(api, "gpu-0", stop_seconds=0)
    change_machine(api, "gpu-1", stop_seconds=0)
    policy(spec=spec, wait=True)
    assert (api.get("ServiceAccount", stack.exporter), subjects(api, stack.exporter)) == (None, ["metrics"])


@FOR_DRA_WHEN_THOROUGH
def test_old_account_stays_for_a_users_template(stack, running, lab, api, policy):
    lab.add_deployment("theirs", "gpu-operator", replicas=0, serviceAccountName=stack.exporter)

    result = policy(spec=exporter(stack, name="metrics"), wait=True)

    assert any("stays while it is used by Deployment gpu-operator/theirs" in line for line in result["warnings"])
    assert subjects(api, stack.exporter) == [stack.exporter, "metrics"]
    api.delete("Deployment", "theirs")
    assert ("delete", "ServiceAccount", stack.exporter) in changed(policy())


@FOR_DRA_WHEN_THOROUGH
@pytest.mark.parametrize("nodes", [0, 1])
@pytest.mark.parametrize(
    "more", [{"enablePodLabels": True}, {}, {"enabled": False}], ids=["same", "part off", "disabled"]
)
def test_rename_completes(stack, lab, api, policy, nodes, more):
    lab.add_gpu_nodes(nodes)
    policy(spec=exporter(stack, {"enablePodLabels": True}, name="first"), wait=True)

    # With no pods to replace, it must finish even without `wait`.
    policy(spec=exporter(stack, more, name="second"), wait=bool(nodes))

    bindings = [
        (kind, name) for kind, name in ours(api) if kind.endswith("Binding") and name.startswith(stack.exporter)
    ]
    assert [subjects(api, name, kind) for kind, name in bindings] == [["second"]] * {
        "enablePodLabels": 2,
        "enabled": 0,
        # With claims, the exporter always reads pods.
        "": 2 if stack.suffix else 1,
    }[next(iter(more), "")]
    assert api.names("ServiceAccount", labels=f"{OPERAND}=dcgm-exporter") == ({"second"} if bindings else set())


@FOR_DRA_WHEN_THOROUGH
def test_account_that_appears_before_our_create_is_judged_again(stack, running, api, policy):
    raced = []

    def race(step):
        if step.key.name == "metrics":
            raced.append(api.create("ServiceAccount", "metrics"))

    with before_each_write(race):
        assert "belongs to someone else" in policy.refusal(spec=exporter(stack, name="metrics"))

    assert [api.get("ServiceAccount", "metrics")] == raced
    assert (subjects(api, stack.exporter), accounts_of_pods(api, stack.exporter)) == (
        [stack.exporter],
        {stack.exporter},
    )


@FOR_DRA_WHEN_THOROUGH
def test_account_that_changes_after_our_read_is_judged_again(stack, running, api, policy):
    api.delete("Role", stack.exporter)
    api.delete("RoleBinding", stack.exporter)

    def seize(step):
        if step.key.kind.name == "Role":
            api.patch("ServiceAccount", stack.exporter, {"metadata": {"labels": {OPERAND: "gfd"}}})

    with before_each_write(seize):
        policy.refusal()

    assert api.get("RoleBinding", stack.exporter) is None


@FOR_DRA_WHEN_THOROUGH
def test_account_that_a_user_takes_before_our_delete_survives(stack, running, api, policy):
    def take(step):
        if (step.verb, step.key.kind.name) == ("delete", "ServiceAccount"):
            api.patch("ServiceAccount", stack.exporter, {"metadata": {"ownerReferences": None, "labels": None}})

    with before_each_write(take):
        policy(spec=exporter(stack, name="metrics"), wait=True)

    assert api.get("ServiceAccount", stack.exporter)


def test_name_stays_a_string(stack, api, policy):
    for given, name in [(True, "true"), (123, "123")]:
        policy(spec=exporter(stack, name=given))
        assert (pod_spec(api, stack.exporter)["serviceAccountName"], subjects(api, stack.exporter)) == (name, [name])


@ONLY_FOR_A_POLICY
def test_annotations_roll_the_operand_but_the_driver_waits(lab, api, policy):
    lab.add_gpu_nodes(2)
    policy(spec={**FEW_OPERANDS, "driver": {}}, wait=True)
    before = lab.pods()
    identity = {"serviceAccount": {"annotations": ROLE}}
    seen = {}

    def note(step):
        seen[step.key.kind.name, step.key.name] = api.get("ServiceAccount", EXPORTER)["metadata"].get("annotations", {})

    with before_each_write(note):
        result = policy(spec={**FEW_OPERANDS, "dcgmExporter": identity, "driver": identity}, wait=True)

    assert replaced(before, lab.pods()) == result["impact"]["restarts"] == {EXPORTER: 2}
    assert ROLE.items() < seen["DaemonSet", EXPORTER].items()
    assert result["impact"]["upgrades"] == []


@ONLY_FOR_A_POLICY
def test_renamed_driver_keeps_its_old_account_until_its_pods_restart(installed_slim, lab, api, policy):
    before, spec = lab.pods(), {**SLIM, "driver": {"serviceAccount": {"name": "drivers"}}}

    result = policy(spec=spec, wait=True)

    assert (lab.pods(), subjects(api, "nvidia-driver")) == (before, ["nvidia-driver", "drivers"])
    assert "nvidia-driver is no longer wanted, but stays" in result["warnings"][0]
    api.delete_all("Pod", labels=f"app={DRIVER}")
    policy(spec=spec, wait=True)
    assert api.get("ServiceAccount", "nvidia-driver") is None
