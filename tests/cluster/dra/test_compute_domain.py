"""These tests cover the compute_domain module, with NVIDIA's controller and without it."""

from functools import partial

import pytest

from plugins.module_utils._common.data import merged

from ...lab.api import eventually
from ...lab.dra_controller import DAEMON_ACCOUNT
from ...lab.dra_plugin import DOMAIN
from ...lab.lab import JOBS
from ...lab.machines import add_node, change_machine
from ..domains import IDENTITY, SLIM, account, busy_pods, domain_spec, end_jobs, left, owners, start_training
from ..support import Module, before_each_write, changed, condition_of, cut_short, node_labels, ours

TRAINING = "ComputeDomain team-a/training"
CRD = "computedomains.resource.nvidia.com"


@pytest.fixture
def training(lab, dra):
    """Install the DRA stack on gpu-0, and return the module with the domain `training` as its default."""
    lab.add_gpu_nodes(1)
    lab.add_namespace(JOBS)
    dra(spec=SLIM, wait=True)
    module = Module("compute_domain", lab)
    module.attempt = partial(module.attempt, name="training", namespace=JOBS)
    return module


@pytest.fixture
def second_node(training, api, dra):
    add_node(api, "gpu-1")
    dra(wait=True)


def objects_of_domain(api, uid):
    return [
        obj["kind"]
        for kind in ("ResourceClaimTemplate", "DaemonSet", "Node")
        for obj in api.list(kind, "", f"{DOMAIN}={uid}")
    ]


def test_domain_is_ready_once_its_nodes_are_and_reports_what_it_waits_for(training, second_node, lab, api):
    spec = domain_spec("training", numNodes=2)
    assert (
        changed(training(spec=spec, check=True))
        == changed(training(spec=spec))
        > {("create", "ComputeDomain", "training")}
    )
    assert owners(api) == ["DaemonSet", "GPUCluster"]

    empty = condition_of(training.until_reason("ComputeDomainNotReady", spec=spec), "ComputeDomainNotReady", TRAINING)
    assert all(name in empty["message"] for name in ("0/2", "training-channel"))
    lab.add_member("first", "gpu-0", "training-channel")
    change_machine(api, "gpu-1", unpullable="dra-driver")
    claims = [{"name": "claim", "resourceClaimTemplateName": "training-channel"}]
    lab.add_deployment("second", nodeSelector={"kubernetes.io/hostname": "gpu-1"}, resourceClaims=claims)
    failing = condition_of(training.until_reason("ImagePullFailed", spec=spec), "ImagePullFailed", TRAINING)
    assert failing["nodes"] == ["gpu-1"]
    assert failing["pod"].startswith("gpu-operator/computedomain-daemon-")
    assert "1/2" in failing["message"]
    eventually(lambda: [node["ready"] for node in training()["nodes"]] == [True, False], "the status")
    change_machine(api, "gpu-1", unpullable="nothing")

    result = training(spec=spec, wait=True)

    assert result["nodes"][1] == {
        "name": "gpu-1",
        "ready": True,
        "clique": "rack.1",
        "index": 1,
        "address": "192.0.2.2",
    }
    assert (result["ready"], owners(api)) == (True, ["DaemonSet", "GPUCluster", "Pod", "Pod"])
    assert not training(spec=spec)["changed"]


def test_domain_without_num_nodes_gets_ready_where_nvidias_crd_requires_that_field(training, api, dra):
    def patch_spec_schema(patch):
        versions = api.get("CustomResourceDefinition", CRD)["spec"]["versions"]
        properties = versions[0]["schema"]["openAPIV3Schema"]["properties"]
        properties["spec"] = merged(properties["spec"], patch)
        api.patch("CustomResourceDefinition", CRD, {"spec": {"versions": versions}})

    patch_spec_schema({"required": ["channel", "numNodes"], "properties": {"numNodes": {"default": None}}})
    try:
        dra()
        assert training(spec={"channel": {"resourceClaimTemplate": {"name": "channel"}}}, wait=True)["ready"]
    finally:
        patch_spec_schema({"required": ["channel"], "properties": {"numNodes": {"default": 0}}})


def test_mistakes_are_named_and_change_nothing(training, lab):
    training(spec=domain_spec("training"), wait=True)
    mistakes = [
        ({"spec": domain_spec("training", numNodes=4)}, "ImmutableField", ["numNodes", "0", "4"]),
        (
            {"spec": domain_spec("b")},
            "ImmutableField",
            ["channel.resourceClaimTemplate.name", "training-channel", "b-channel"],
        ),
        ({"name": "other", "spec": domain_spec("training")}, "AlreadyExists", [TRAINING]),
        ({"name": "other"}, "NotFound", ["ComputeDomain team-a/other", "spec"]),
        ({"namespace": "nowhere", "spec": domain_spec("a")}, "NotFound", ["namespace nowhere"]),
        ({"spec": {}}, "InvalidInput", ["channel:"]),
        ({"spec": domain_spec("a", numnodes=1)}, "InvalidInput", ["numnodes", "numNodes"]),
        ({"namespace": None}, "InvalidInput", ["namespace "]),
        ({"name": None, "state": "absent"}, "InvalidInput", ["name "]),
    ]
    with lab.audit() as requests:
        for params, reason, names in mistakes:
            message = training.fails(reason, **params)["msg"]
            assert all(name in message for name in names), message
    assert requests.writes == []


def test_absent_is_refused_under_a_job_unless_forced(training, lab, api, domain):
    uid = start_training(lab, domain)
    pods = busy_pods(api)

    in_use = condition_of(training.fails("GpusInUse", state="absent"), "GpusInUse", TRAINING)
    assert f"{JOBS}/training-gpu-0-" in in_use["message"]
    assert busy_pods(api) == pods

    result = training(state="absent", force=True, wait=True)
    assert all(name in result["warnings"][0] for name in (TRAINING, f"{JOBS}/training-gpu-0-"))
    assert (result["ready"], result["left"], owners(api)) == (True, [], ["GPUCluster"])
    assert set(objects_of_domain(api, uid)) <= {"Node"}


def test_without_a_controller_the_module_finishes_the_deletion_and_spares_other_domains(
    training, second_node, lab, api, dra, domain
):
    uid, other = start_training(lab, domain), start_training(lab, domain, "other", ["gpu-1"])
    dra(state="absent", wait=True)
    training.fails("ControllerMissing", wait=True)
    end_jobs(api)
    spared, order = objects_of_domain(api, other), []

    with before_each_write(lambda step: order.append((step.verb, step.key.kind.name))):
        result = training(state="absent", wait_timeout=0)

    assert (objects_of_domain(api, uid), objects_of_domain(api, other)) == ([], spared)
    assert api.names("ComputeDomain", JOBS) == {"other"}
    stages = [
        {"ComputeDomain"},
        {"ResourceClaimTemplate", "DaemonSet"},
        {"Node"},
        {"ResourceClaimTemplate", "DaemonSet"},
    ]
    kinds = [kind for _, kind in order]
    assert [set(kinds[start:end]) for start, end in [(0, 1), (1, 4), (4, 5), (5, 8)]] == stages
    assert ("patch", "ComputeDomain") in order[8:]
    assert (left(result), node_labels(api, "gpu-1")[DOMAIN]) == (IDENTITY, other)

    # kubectl begins this deletion, and runs that are each killed after one write finish it.
    api.delete("ComputeDomain", "other", JOBS)
    assert any(not cut_short(partial(domain, state="reconciled"), 1) for _ in range(30))
    assert (objects_of_domain(api, other), api.names("ComputeDomain", JOBS)) == ([], set())
    assert eventually(lambda: set(owners(api)) == {"Pod"})
    api.delete_all("Pod")
    domain(state="reconciled")
    assert ours(api) == set()


def test_deletion_that_kubectl_began_waits_for_the_job(training, lab, api, dra, domain):
    start_training(lab, domain)
    dra(state="absent", wait=True)
    pods = busy_pods(api)
    api.delete("ComputeDomain", "training", JOBS)

    assert condition_of(domain(state="reconciled"), "GpusInUse", TRAINING)
    training.fails("Terminating")
    assert busy_pods(api) == pods


def test_controller_that_does_not_finish_is_named_with_the_node_and_the_finalizer(training, lab, api):
    training(spec=domain_spec("training"), wait=True)
    uid = api.get("ComputeDomain", "training", JOBS)["metadata"]["uid"]
    api.delete("ClusterRoleBinding", "nvidia-dra-driver-controller")
    change_machine(api, "gpu-0", unpullable="dra-driver")
    api.delete_all("Pod", labels="app=nvidia-dra-driver-kubelet-plugin")
    api.label("gpu-0", {DOMAIN: uid})

    result = training.fails("FinalizerPending", state="absent", wait=True, wait_timeout=1)

    pending = condition_of(result, "FinalizerPending", TRAINING)
    assert all(name in pending["message"] for name in (DOMAIN, "gpu-0"))
    assert "Deployment gpu-operator/nvidia-dra-driver-controller" in pending["remediation"]


def test_team_with_permissions_only_in_its_namespace_has_its_own_domains(training, lab, api):
    rules = [
        {"apiGroups": ["resource.nvidia.com"], "resources": ["computedomains"], "verbs": ["list", "create", "delete"]},
        {
            "apiGroups": ["resource.k8s.io"],
            "resources": ["resourceclaims", "resourceclaimtemplates"],
            "verbs": ["list"],
        },
    ]
    api.create("Role", "team", JOBS, rules=rules)
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "team"}
    api.create("RoleBinding", "team", JOBS, roleRef=role, subjects=[{"kind": "User", "name": "limited"}])
    as_team = partial(training.attempt, kubeconfig=str(lab.plane.kubeconfig("limited")), wait=True)

    def create():
        result = as_team(spec=domain_spec("training"))
        return result if result.get("ready") else None

    created = eventually(create, "the RoleBinding to take effect")

    assert "permission" in created["warnings"][-1].lower()
    assert as_team(state="absent")["ready"]
    assert api.names("ComputeDomain", JOBS) == set()


def test_tenant_under_pod_security_gets_no_permissions_by_imitating_a_daemon(lab, api, dra):
    api.create("Namespace", "tenant", metadata={"labels": {"pod-security.kubernetes.io/enforce": "baseline"}})
    pod = {"serviceAccountName": DAEMON_ACCOUNT, "containers": [{"name": "main", "image": "x"}]}
    metadata = {"labels": {DOMAIN: "x"}}
    spec = {"selector": {"matchLabels": metadata["labels"]}, "template": {"metadata": metadata, "spec": pod}}
    api.create("DaemonSet", "imitation", "tenant", metadata, spec=spec)
    try:
        assert "tenant" in dra(spec=SLIM)["warnings"][0]
        assert (account(api, "tenant"), api.names("Role", "tenant")) == (None, set())
        dra(additional_namespaces=["tenant"])
        assert owners(api, "tenant") == ["DaemonSet"]
    finally:
        api.delete("DaemonSet", "imitation", "tenant")
        api.delete("Namespace", "tenant")
