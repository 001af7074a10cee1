"""The compute_domain module, with NVIDIA's controller and without."""

from functools import partial

import pytest

from ..lab.api import eventually
from ..lab.dra_controller import DAEMON_ACCOUNT
from ..lab.dra_plugin import DOMAIN
from ..lab.lab import JOBS
from ..lab.machines import change_machine
from .domains import IDENTITY, SLIM, account, busy_pods, domain_spec, end_jobs, left, owners, start_training
from .support import before_each_write, changed, cut_short, node_labels, ours


@pytest.fixture
def training(lab, dra, domain):
    """The module, for one domain on an installed stack."""
    lab.add_gpu_nodes(2)
    lab.add_namespace(JOBS)
    dra(spec=SLIM, wait=True)
    return partial(domain.attempt, name="training", namespace=JOBS)


def made_for(api, uid):
    return [
        one["kind"]
        for kind in ("ResourceClaimTemplate", "DaemonSet", "Node")
        for one in api.list(kind, "", f"{DOMAIN}={uid}")
    ]


def test_it_is_ready_once_its_nodes_are_and_says_what_it_waits_for(training, lab, api):
    spec = domain_spec("training", numNodes=2)
    assert (
        changed(training(spec=spec, check=True))
        == changed(training(spec=spec))
        > {("create", "ComputeDomain", "training")}
    )
    assert owners(api) == ["DaemonSet", "GPUCluster"]

    def until(text):
        return eventually(lambda: text in "".join((result := training(spec=spec))["reasons"]) and result, text)

    until("training 0/2: a node joins when a pod that claims training-channel is placed on it.")
    lab.add_member("first", "gpu-0", "training-channel")
    change_machine(api, "gpu-1", unpullable="dra-driver")
    claims = [{"name": "claim", "resourceClaimTemplateName": "training-channel"}]
    lab.add_deployment("second", nodeSelector={"kubernetes.io/hostname": "gpu-1"}, resourceClaims=claims)
    assert "1/2, waiting for gpu-1: Pod gpu-operator/computedomain-daemon-" in until("ImagePullBackOff")["reasons"][0]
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


def test_mistakes_are_named_and_change_nothing(training, lab):
    training(spec=domain_spec("training"), wait=True)
    mistakes = {
        "its spec is immutable, and this would change numNodes from 0 to 4": {
            "spec": domain_spec("training", numNodes=4)
        },
        "channel.resourceClaimTemplate.name from training-channel to b-channel": {"spec": domain_spec("b")},
        "is taken by ComputeDomain team-a/training": {"name": "other", "spec": domain_spec("training")},
        "No ComputeDomain team-a/other is stored. Nothing was changed. Give its spec": {"name": "other"},
        "The namespace nowhere does not exist": {"namespace": "nowhere", "spec": domain_spec("a")},
        "channel: is required": {"spec": {}},
        "Did you mean numNodes?": {"spec": domain_spec("a", numnodes=1)},
        "namespace is required": {"namespace": None},
        "name is required": {"name": None, "state": "absent"},
    }
    with lab.audit() as requests:
        for message, params in mistakes.items():
            assert message in training(**params)["msg"]
    assert requests.writes == []


def test_absent_is_refused_under_a_job_unless_forced(training, lab, api, domain):
    uid = start_training(lab, domain)
    pods = busy_pods(api)

    assert f"is used by {JOBS}/training-gpu-0-" in training(state="absent")["msg"]
    assert busy_pods(api) == pods

    result = training(state="absent", force=True, wait=True)
    assert "This takes ComputeDomain team-a/training from under" in result["warnings"][0]
    assert (result["ready"], result["left"], owners(api)) == (True, [], ["GPUCluster"])
    assert set(made_for(api, uid)) <= {"Node"}


def test_without_a_controller_it_finishes_the_deletion_and_spares_other_domains(training, lab, api, dra, domain):
    uid, other = start_training(lab, domain), start_training(lab, domain, "other", ["gpu-1"])
    dra(state="absent", wait=True)
    assert "no controller runs" in training(wait=True)["msg"]
    end_jobs(api)
    spared, order = made_for(api, other), []

    with before_each_write(lambda step: order.append((step.verb, step.key.kind.name))):
        result = training(state="absent", wait_timeout=0)

    assert (made_for(api, uid), made_for(api, other), api.names("ComputeDomain", JOBS)) == ([], spared, {"other"})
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

    # A deletion that kubectl began, finished by runs that each get no further than one write.
    api.delete("ComputeDomain", "other", JOBS)
    assert any(not cut_short(partial(domain, state="reconciled"), 1) for _ in range(30))
    assert (made_for(api, other), api.names("ComputeDomain", JOBS)) == ([], set())
    assert eventually(lambda: set(owners(api)) == {"Pod"})
    api.delete_all("Pod")
    domain(state="reconciled")
    assert ours(api) == set()


def test_deletion_that_kubectl_began_waits_for_the_job(training, lab, api, dra, domain):
    start_training(lab, domain)
    dra(state="absent", wait=True)
    pods = busy_pods(api)
    api.delete("ComputeDomain", "training", JOBS)

    assert "is used by" in domain(state="reconciled")["reasons"][0]
    assert "is being deleted" in training()["msg"]
    assert busy_pods(api) == pods


def test_controller_that_does_not_finish_is_named_with_the_node_and_the_finalizer(training, lab, api):
    training(spec=domain_spec("training"), wait=True)
    uid = api.get("ComputeDomain", "training", JOBS)["metadata"]["uid"]
    api.delete("ClusterRoleBinding", "nvidia-dra-driver-controller")
    change_machine(api, "gpu-0", unpullable="dra-driver")
    api.delete_all("Pod", labels="app=nvidia-dra-driver-kubelet-plugin")
    api.label("gpu-0", {DOMAIN: uid})

    message = training(state="absent", wait=True, wait_timeout=1)["msg"]

    assert f"is held by the finalizer {DOMAIN}, and gpu-0 still has its label" in message
    assert "read the log of Deployment gpu-operator/nvidia-dra-driver-controller" in message


def test_team_with_rights_only_in_its_namespace_has_its_own_domains(training, lab, api):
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
    as_team = partial(training, kubeconfig=str(lab.plane.kubeconfig("limited")), wait=True)

    created = eventually(lambda: (result := as_team(spec=domain_spec("training"))).get("ready") and result)

    assert "are not looked after by this task. Permission is missing" in created["warnings"][-1]
    assert as_team(state="absent")["ready"]
    assert api.names("ComputeDomain", JOBS) == set()


def test_tenant_under_pod_security_gets_no_rights_by_imitating_a_daemon(lab, api, dra):
    api.create("Namespace", "tenant", metadata={"labels": {"pod-security.kubernetes.io/enforce": "baseline"}})
    pod = {"serviceAccountName": DAEMON_ACCOUNT, "containers": [{"name": "main", "image": "x"}]}
    marks = {"labels": {DOMAIN: "x"}}
    spec = {"selector": {"matchLabels": marks["labels"]}, "template": {"metadata": marks, "spec": pod}}
    api.create("DaemonSet", "imitation", "tenant", marks, spec=spec)
    try:
        assert "in tenant gets no rights" in dra(spec=SLIM)["warnings"][0]
        assert (account(api, "tenant"), api.names("Role", "tenant")) == (None, set())
        dra(additional_namespaces=["tenant"])
        assert owners(api, "tenant") == ["DaemonSet"]
    finally:
        api.delete("DaemonSet", "imitation", "tenant")
        api.delete("Namespace", "tenant")
