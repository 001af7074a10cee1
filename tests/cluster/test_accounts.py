"""ServiceAccount ownership against the real API server, its authorizer and its garbage collector."""

import pytest

from ..lab.api import Refused, eventually
from ..lab.machines import change_machine
from .support import DRIVER, EXPORTER, FEW_OPERANDS, OPERAND, before_each_write, changed, may, ours, pod_spec, replaced

ROLE = {"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/metrics"}


def exporter(more=None, **account):
    return {**FEW_OPERANDS, "dcgmExporter": {"serviceAccount": account, **(more or {})}}


def subjects(api, name=EXPORTER, kind="RoleBinding"):
    return [subject["name"] for subject in api.get(kind, name).get("subjects", [])]


def accounts_of_pods(api, app=EXPORTER):
    return {pod["spec"]["serviceAccountName"] for pod in api.list("Pod", labels=f"app={app}")}


@pytest.fixture
def running(lab, policy):
    lab.add_gpu_nodes(2)
    policy(spec=exporter(), wait=True)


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


def test_users_account_is_awaited_then_used_and_never_written(running, lab, api, policy):
    spec = exporter(name="metrics", create=False) | {"validator": {"version": "v27"}}
    before = lab.pods(EXPORTER)

    waiting = policy(spec=spec)

    assert waiting["reasons"][-1] == (
        "dcgm-exporter: ServiceAccount gpu-operator/metrics does not exist. "
        "Create it, or set dcgmExporter.serviceAccount.create to true."
    )
    assert changed(waiting, "DaemonSet") == {("update", "DaemonSet", "nvidia-operator-validator")}
    assert (lab.pods(EXPORTER), subjects(api)) == (before, [EXPORTER])

    theirs = api.create("ServiceAccount", "metrics")
    policy(spec=spec, wait=True)
    assert (accounts_of_pods(api), subjects(api)) == ({"metrics"}, ["metrics"])
    assert eventually(lambda: may(api, "metrics", "list", "configmaps"))
    assert api.get("ServiceAccount", EXPORTER) is None

    policy(state="absent")
    assert api.get("ServiceAccount", "metrics") == theirs


def test_pods_that_await_an_account_keep_all_their_rights_and_the_preview_agrees(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=exporter({"enablePodLabels": True}), wait=True)
    before, spec = ours(api), exporter(name="metrics", create=False)

    policy(spec=spec)

    assert ours(api) == before
    assert not policy(spec=spec, check=True)["changed"]


@pytest.mark.parametrize("name", ["taken", "nvidia-operator-validator"])
def test_taken_name_is_refused_and_nothing_is_bound_to_it(running, api, policy, name):
    api.create("ServiceAccount", "taken")

    assert f"ServiceAccount gpu-operator/{name} belongs to" in policy.refusal(spec=exporter(name=name))

    assert (subjects(api), pod_spec(api, EXPORTER)["serviceAccountName"]) == ([EXPORTER], EXPORTER)


def test_crd_refuses_create_false_without_a_name(running, api):
    with pytest.raises(Refused, match="needs the name of an existing ServiceAccount"):
        api.patch("ClusterPolicy", "cluster-policy", {"spec": exporter(create=False)})


def test_what_others_added_to_ours_and_to_its_binding_stays(running, api, policy):
    api.patch("ServiceAccount", EXPORTER, {"metadata": {"annotations": ROLE}, "imagePullSecrets": [{"name": "pull"}]})
    prometheus = {"kind": "ServiceAccount", "name": "prometheus", "namespace": "monitoring"}
    api.patch("RoleBinding", EXPORTER, {"subjects": [*api.get("RoleBinding", EXPORTER)["subjects"], prometheus]})
    assert not policy(spec=exporter())["changed"]

    policy(spec=exporter(annotations={"a": "b"}))
    account = api.get("ServiceAccount", EXPORTER)
    assert ROLE.items() < account["metadata"]["annotations"].items()
    assert account["imagePullSecrets"] == [{"name": "pull"}]

    policy(spec=exporter(name="metrics"), wait=True)
    assert subjects(api) == ["prometheus", "metrics"]


def test_account_restored_from_a_backup_is_adopted(running, api, policy):
    restored = api.patch("ServiceAccount", EXPORTER, {"metadata": {"ownerReferences": None}})

    policy()

    metadata = api.get("ServiceAccount", EXPORTER)["metadata"]
    assert (metadata["uid"], metadata["ownerReferences"][0]["kind"]) == (restored["metadata"]["uid"], "ClusterPolicy")


@pytest.mark.parametrize("how", ["edit", "edit that disables", "kubectl edit and delete", "kubectl edit and uninstall"])
def test_release_keeps_the_account(running, lab, api, policy, how):
    policy(spec=exporter(annotations=ROLE), wait=True)
    uid, pods = api.get("ServiceAccount", EXPORTER)["metadata"]["uid"], lab.pods(EXPORTER)
    spec = exporter({"enabled": how != "edit that disables"}, name=EXPORTER, create=False)

    if how.startswith("edit"):
        policy(spec=spec, wait=True)
        assert lab.pods(EXPORTER) == (pods if how == "edit" else {})
    else:
        api.patch("ClusterPolicy", "cluster-policy", {"spec": spec})
    if how == "kubectl edit and delete":
        api.delete("ClusterPolicy", "cluster-policy")
        policy(state="reconciled")
    policy(state="absent")

    metadata = api.get("ServiceAccount", EXPORTER)["metadata"]
    assert (metadata["uid"], metadata["annotations"]) == (uid, ROLE)
    assert not {"labels", "ownerReferences"} & metadata.keys()


def test_old_account_and_its_rights_last_as_long_as_its_pods(running, lab, api, policy):
    change_machine(api, "gpu-0", stop_seconds=3600)
    change_machine(api, "gpu-1", stop_seconds=3600)
    spec = exporter(name="metrics")

    policy(spec=spec, wait_timeout=1)
    assert api.get("ServiceAccount", EXPORTER)
    assert subjects(api) == [EXPORTER, "metrics"]

    change_machine(api, "gpu-0", stop_seconds=0)
    change_machine(api, "gpu-1", stop_seconds=0)
    policy(spec=spec, wait=True)
    assert (api.get("ServiceAccount", EXPORTER), subjects(api)) == (None, ["metrics"])


def test_old_account_stays_for_a_users_template(running, lab, api, policy):
    lab.add_deployment("theirs", "gpu-operator", replicas=0, serviceAccountName=EXPORTER)

    result = policy(spec=exporter(name="metrics"), wait=True)

    assert any("stays while it is used by Deployment gpu-operator/theirs" in line for line in result["warnings"])
    assert subjects(api) == [EXPORTER, "metrics"]
    api.delete("Deployment", "theirs")
    assert ("delete", "ServiceAccount", EXPORTER) in changed(policy())


@pytest.mark.parametrize("nodes", [0, 1])
@pytest.mark.parametrize(
    "more", [{"enablePodLabels": True}, {}, {"enabled": False}], ids=["same", "part off", "disabled"]
)
def test_rename_completes(lab, api, policy, nodes, more):
    lab.add_gpu_nodes(nodes)
    policy(spec=exporter({"enablePodLabels": True}, name="first"), wait=True)

    # With no pods to replace, it must finish even without `wait`.
    policy(spec=exporter(more, name="second"), wait=bool(nodes))

    bindings = [(kind, name) for kind, name in ours(api) if kind.endswith("Binding") and name.startswith(EXPORTER)]
    assert [subjects(api, name, kind) for kind, name in bindings] == [["second"]] * {
        "enablePodLabels": 2,
        "enabled": 0,
        "": 1,
    }[next(iter(more), "")]
    assert api.names("ServiceAccount", labels=f"{OPERAND}=dcgm-exporter") == ({"second"} if bindings else set())


def test_account_that_appears_before_our_create_is_judged_again(running, api, policy):
    raced = []

    def race(step):
        if step.key.name == "metrics":
            raced.append(api.create("ServiceAccount", "metrics"))

    with before_each_write(race):
        assert "belongs to someone else" in policy.refusal(spec=exporter(name="metrics"))

    assert [api.get("ServiceAccount", "metrics")] == raced
    assert (subjects(api), accounts_of_pods(api)) == ([EXPORTER], {EXPORTER})


def test_account_that_changes_after_our_read_is_judged_again(running, api, policy):
    api.delete("Role", EXPORTER)
    api.delete("RoleBinding", EXPORTER)

    def seize(step):
        if step.key.kind.name == "Role":
            api.patch("ServiceAccount", EXPORTER, {"metadata": {"labels": {OPERAND: "gfd"}}})

    with before_each_write(seize):
        policy.refusal()

    assert api.get("RoleBinding", EXPORTER) is None


def test_account_that_a_user_takes_before_our_delete_survives(running, api, policy):
    def take(step):
        if (step.verb, step.key.kind.name) == ("delete", "ServiceAccount"):
            api.patch("ServiceAccount", EXPORTER, {"metadata": {"ownerReferences": None, "labels": None}})

    with before_each_write(take):
        policy(spec=exporter(name="metrics"), wait=True)

    assert api.get("ServiceAccount", EXPORTER)


@pytest.mark.parametrize(("given", "name"), [(True, "true"), (123, "123")])
def test_name_stays_a_string(api, policy, given, name):
    policy(spec=exporter(name=given))
    assert (pod_spec(api, EXPORTER)["serviceAccountName"], subjects(api)) == (name, [name])


def test_annotations_roll_the_operand_but_the_driver_waits(installed, lab, api, policy):
    before = lab.pods()
    identity = {"serviceAccount": {"annotations": ROLE}}
    seen = {}

    def note(step):
        seen[step.key.kind.name, step.key.name] = api.get("ServiceAccount", EXPORTER)["metadata"].get("annotations", {})

    with before_each_write(note):
        result = policy(spec={"dcgmExporter": identity, "driver": identity}, wait=True)

    assert replaced(before, lab.pods()) == result["impact"]["restarts"] == {EXPORTER: 2}
    assert ROLE.items() < seen["DaemonSet", EXPORTER].items()
    assert result["impact"]["upgrades"] == []


def test_renamed_driver_keeps_its_old_account_until_its_pods_restart(installed, lab, api, policy):
    before, spec = lab.pods(), {"driver": {"serviceAccount": {"name": "drivers"}}}

    result = policy(spec=spec, wait=True)

    assert (lab.pods(), subjects(api, "nvidia-driver")) == (before, ["nvidia-driver", "drivers"])
    assert "nvidia-driver is no longer wanted, but stays" in result["warnings"][0]
    api.delete_all("Pod", labels=f"app={DRIVER}")
    policy(spec=spec, wait=True)
    assert api.get("ServiceAccount", "nvidia-driver") is None
