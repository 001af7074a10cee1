"""These tests take a cluster over from the GPU Operator while jobs run, and release it again."""

import json
from functools import partial

import pytest

from ...lab.api import NAMESPACE, eventually
from ...lab.lab import JOBS
from ...lab.machines import NFD, change_machine
from ...shared import contract_differences
from ..domains import owners
from ..support import (
    DRIVER,
    OPERAND,
    OWNED_KINDS,
    PLUGIN,
    Module,
    changed,
    condition_of,
    cut_short,
    drivers,
    env_of,
    node_labels,
    pod_spec,
    reasons_of,
    replaced,
)
from .gpu_operator import NFD_WORKER, RELEASE, TAINT, driver_and_job_pods, nodes_that_it_would_drain
from .recorded_install import VARIANTS, recorded_install, recording
from .small_install import DRIVER_VERSION, small_install

TOOLKIT = "nvidia-container-toolkit-daemonset"


def small_and_recorded(variant, **options):
    """Run a test on our small installation, and in `make test-upstream` on the recorded `variant` too."""
    installs = [
        pytest.param(partial(small_install, **options), id="small"),
        pytest.param(partial(recorded_install, variant), id=variant, marks=pytest.mark.upstream),
    ]
    return pytest.mark.parametrize("make_install", installs)


def uids(api):
    kinds = (*OWNED_KINDS, "ClusterPolicy", "GPUCluster", "NVIDIADriver")
    return {(kind, obj["metadata"]["name"]): obj["metadata"]["uid"] for kind in kinds for obj in api.list(kind)}


def assert_refused_with_takeover_hint(module, **params):
    """Assert that the GPU Operator is why the task fails. A task meets either its objects or its Lease first."""
    result = module.attempt(**params)
    assert result.get("failed"), result
    assert reasons_of(result) & {"ManagedByGpuOperator", "GpuOperatorRunning"}, result["conditions"]
    assert "takeover: true" in result["msg"]


def take_over_and_check(lab, module, helm):
    """Take the cluster over, and assert that no job or driver stopped and that the preview was right."""
    api, upgrade = lab.api, Module("driver_upgrade", lab)
    before, pods, everything = uids(api), driver_and_job_pods(api), lab.pods()

    with lab.audit() as requests:
        preview = module(takeover=True, check=True, diff=True)
    assert requests.writes == []
    with lab.history() as history:
        result = module(takeover=True, wait=True)
        upgrade()

    assert (history.restarts, history.cordons, driver_and_job_pods(api)) == ([], [], pods)
    assert (preview["impact"]["upgrades"], result["impact"]["evictions"]) == ([], [])
    assert before.items() <= uids(api).items()
    rolled = {name: count for name, count in replaced(everything, lab.pods()).items() if name in api.names("DaemonSet")}
    assert rolled.items() <= preview["impact"]["restarts"].items() == result["impact"]["restarts"].items()
    assert {kind for _, kind, _ in changed(result) - changed(preview)} <= {"Node", "Pod"}
    assert "s3cr3t" not in json.dumps(preview)
    assert TAINT in pod_spec(api, NFD_WORKER)["tolerations"]
    assert "entrypoint" not in json.dumps([obj["spec"] for obj in api.list("DaemonSet")])

    assert "not found" in helm("uninstall", RELEASE, fails=True)
    assert api.names("Secret") == {f"sh.helm.release.v1.{RELEASE}.v1"}
    again = module(takeover=True)
    assert (again["changed"], again["ready"], module()["changed"]) == (False, True, False)


def test_takeover_stops_no_job_and_ends_where_a_fresh_install_does(lab, api, install_gpu_operator, policy):
    def operands():
        names = (PLUGIN, TOOLKIT, "nvidia-operator-validator")
        rules = {role["metadata"]["name"]: role["rules"] for role in api.list("ClusterRole", labels=OPERAND)}
        return [pod_spec(api, name) for name in names], {name: rules[name] for name in rules if "nvidia" in name}

    install = small_install(nodes=2, replaces_crds=True)
    helm = install_gpu_operator(install)
    lab.start_job("trainer", "gpu-0")

    take_over_and_check(lab, policy, helm)

    taken_over = operands()
    lab.reset()
    lab.add_gpu_nodes(1)
    api.add(install.documents[0], "kubectl")
    policy(state="reconciled")
    assert operands() == taken_over


@pytest.mark.upstream
@pytest.mark.parametrize("variant", VARIANTS)
def test_takeover_of_a_recorded_variant_stops_no_job_and_shows_no_difference(lab, api, install_gpu_operator, variant):
    module = Module("gpu_cluster" if variant == "dra" else "cluster_policy", lab)
    helm = install_gpu_operator(recorded_install(variant))
    if variant not in ("sandbox", "kata"):
        lab.start_job("trainer", "gpu-0")

    take_over_and_check(lab, module, helm)

    objects = [obj for kind in (*OWNED_KINDS, "Node") for obj in api.list(kind)]
    assert contract_differences(recording(variant), objects) == []
    assert variant != "dra" or owners(api) == ["GPUCluster"]


@small_and_recorded("defaults")
def test_nothing_is_written_beside_a_running_gpu_operator_even_by_a_refused_takeover(
    lab, api, install_gpu_operator, policy, pool, node, upgrade, make_install
):
    install_gpu_operator(make_install())
    lab.add_namespace(JOBS)
    account = Module("service_account", lab)
    owner = {"kind": "Deployment", "name": "gpu-operator"}
    flux = {"helm.toolkit.fluxcd.io/name": "gpus", "helm.toolkit.fluxcd.io/namespace": NAMESPACE}
    olm = {"apiVersion": "v1", "kind": "ClusterServiceVersion", "name": "gpu-operator-certified", "uid": "1"}

    with api.stand_ins("HelmRelease", "Application"), lab.audit() as requests:
        for module, params in (
            (policy, {"spec": {}}),
            (policy, {"state": "absent"}),
            (pool, {"name": "a", "spec": {}}),
            (node, {"name": "gpu-0", "state": "drained"}),
            (account, {"name": "a", "namespace": NAMESPACE, "owner": owner}),
            (upgrade, {}),
        ):
            assert_refused_with_takeover_hint(module, **params)
        spec = {"driver": {"version": "580.1", "rdma": {"enabled": True}}}
        refused = policy.fails("TakeoverWouldUpgrade", takeover=True, spec=spec)
        assert all(field in refused["msg"] for field in ("driver:580.1", "driver.rdma.enabled"))

        api.create("HelmRelease", "gpus", spec={})
        api.create("Application", RELEASE, spec={"syncPolicy": {"automated": {}}})
        api.patch("Deployment", "gpu-operator", {"metadata": {"labels": flux, "ownerReferences": [olm]}})
        refused = policy.fails("ManagedByGitOps", takeover=True)
        assert [condition["reason"] for condition in refused["conditions"]] == ["ManagedByGitOps"] * 3
        gitops_owners = [
            "HelmRelease gpu-operator/gpus",
            f"Application gpu-operator/{RELEASE}",
            "gpu-operator-certified",
        ]
        for name, condition in zip(gitops_owners, refused["conditions"], strict=True):
            assert name in condition["message"]
        api.patch("HelmRelease", "gpus", {"spec": {"suspend": True}})
        api.patch("Application", RELEASE, {"spec": {"syncPolicy": None}})
        api.patch("Deployment", "gpu-operator", {"metadata": {"ownerReferences": None}})
        assert ("update", "Deployment", "gpu-operator") in changed(policy(takeover=True, check=True))
    assert requests.writes == []


@small_and_recorded("defaults")
def test_the_doctor_reads_a_cluster_that_the_gpu_operator_runs(lab, api, install_gpu_operator, make_install):
    install_gpu_operator(make_install())
    doctor = Module("fleet_info", lab)
    eventually(lambda: doctor()["healthy"], "healthy nodes")
    assert list(doctor()["versions"]) == [DRIVER_VERSION]

    change_machine(api, "gpu-0", crashing="container-toolkit")
    for pod in api.list("Pod", labels="app=nvidia-container-toolkit-daemonset"):
        api.delete("Pod", pod["metadata"]["name"])

    condition = condition_of(doctor.until_reason("ContainerFailed"), "ContainerFailed", "toolkit")
    assert condition["nodes"] == ["gpu-0"]


@pytest.mark.parametrize(
    ("make_install", "stride", "least_writes"),
    [
        pytest.param(small_install, 9, 40, id="small"),
        pytest.param(small_install, 1, 40, id="small, every write", marks=pytest.mark.thorough),
        pytest.param(partial(recorded_install, "tuned"), 19, 80, id="tuned", marks=pytest.mark.upstream),
        pytest.param(partial(recorded_install, "tuned"), 1, 80, id="tuned, every write", marks=pytest.mark.upstream),
    ],
)
def test_takeover_that_is_cut_short_resumes_and_keeps_other_runs_away(
    lab, api, install_gpu_operator, policy, make_install, stride, least_writes
):
    install_gpu_operator(make_install())
    lab.start_job("trainer", "gpu-0")
    pods, runs = driver_and_job_pods(api), 0

    with lab.history() as history:
        while cut_short(partial(policy, takeover=True, wait=True), stride):
            runs += 1
            if any("last-applied-hash" in json.dumps(obj["metadata"]["annotations"]) for obj in api.list("DaemonSet")):
                assert_refused_with_takeover_hint(policy)

    assert runs * stride > least_writes
    assert (history.restarts, driver_and_job_pods(api)) == ([], pods)
    assert TAINT in pod_spec(api, NFD_WORKER)["tolerations"]
    assert policy(state="reconciled")["impact"]["upgrades"] == []


@small_and_recorded("defaults")
def test_older_install_by_hand_keeps_its_driver_and_its_defaults_until_the_spec_changes(
    lab, api, install_gpu_operator, policy, upgrade, make_install
):
    install = make_install()
    (resource,) = install.documents
    for part in ("repository", "image", "version", "upgradePolicy"):
        del resource["spec"]["driver"][part]
    del resource["spec"]["migManager"]["config"], resource["spec"]["cdi"]
    resource["spec"]["toolkit"] = {}
    resource["spec"]["migManager"]["enabled"] = True
    install_gpu_operator(install)
    for name in api.names("Node"):
        change_machine(api, name, os_id="rhel", os_version="9.4")
        api.label(
            name,
            {
                f"{NFD}system-os_release.ID": "rhel",
                f"{NFD}system-os_release.VERSION_ID": "9.4",
                "nvidia.com/mig.capable": "true",
            },
        )
    api.patch(
        "DaemonSet",
        DRIVER,
        {
            "spec": {
                "template": {
                    "spec": {"containers": [{"name": "nvidia-driver-ctr", "image": "old/driver:570.1-rhel9.4"}]}
                }
            }
        },
        strategic=True,
    )
    api.patch(
        "DaemonSet", f"{PLUGIN}?fieldManager=kubectl-patch", {"spec": {"template": {"spec": {"hostname": "by-hand"}}}}
    )
    toolkit = {"name": "nvidia-container-toolkit-ctr", "image": f"olm.example.com/toolkit@sha256:{'1' * 64}"}
    api.patch("DaemonSet", TOOLKIT, {"spec": {"template": {"spec": {"containers": [toolkit]}}}}, strategic=True)
    api.delete_all("Pod", labels=f"app={DRIVER}")
    eventually(lambda: set(drivers(api).values()) == {"570.1-rhel9.4"})
    digest = env_of(api, DRIVER)["DRIVER_CONFIG_DIGEST"]

    assert policy(takeover=True, wait=True)["impact"]["upgrades"] == []

    assert (env_of(api, DRIVER)["DRIVER_CONFIG_DIGEST"], pod_spec(api, PLUGIN)["hostname"]) == (digest, "by-hand")
    assert pod_spec(api, DRIVER)["containers"][0]["image"] == "old/driver:570.1-rhel9.4"
    assert pod_spec(api, TOOLKIT)["containers"][0]["image"] == toolkit["image"]
    assert api.get("ClusterPolicy", "cluster-policy")["spec"]["driver"]["upgradePolicy"]["autoUpgrade"] is False
    assert "nvidia.com/mig.config" not in node_labels(api, "gpu-0")
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"driver": {"version": "580.1"}}})
    policy(state="reconciled")
    upgrade()
    assert set(drivers(api).values()) == {"580.1-rhel9"}
    assert env_of(api, DRIVER)["DRIVER_CONFIG_DIGEST"] != digest
    policy(state="absent", wait=True)
    assert not [key for key in node_labels(api, "gpu-0") if "gpu.deploy" in key]


@small_and_recorded("driver-pools", with_pool=True)
def test_takeover_is_released_and_helm_has_its_release_again(
    lab, api, install_gpu_operator, policy, upgrade, make_install
):
    helm = install_gpu_operator(make_install())
    lab.start_job("trainer", "gpu-0")
    pods = driver_and_job_pods(api)
    policy(takeover=True, wait=True)
    running = lab.pods()
    api.patch("Node", "gpu-0", {"metadata": {"labels": {"gpufleet.nvidia/quarantined": "true"}}})
    assert not policy.fails("Quarantined", state="released")["changed"]
    api.patch("Node", "gpu-0", {"metadata": {"labels": {"gpufleet.nvidia/quarantined": None}}})

    policy(state="released")

    assert nodes_that_it_would_drain(api) == set()
    assert (lab.pods(), driver_and_job_pods(api)) == (running, pods)
    assert not [
        obj for obj in api.list("ClusterPolicy") + api.list("NVIDIADriver") if obj["metadata"].get("finalizers")
    ]
    assert RELEASE in helm("list")
    for module, params in ((policy, {}), (policy, {"state": "reconciled"}), (upgrade, {})):
        refused = module.fails("ManagedByGpuOperator", **params)
        assert condition_of(refused, "ManagedByGpuOperator", "ClusterPolicy cluster-policy")
    assert not policy(state="released")["changed"]

    helm("upgrade", RELEASE, "chart", "--reuse-values")
    policy(takeover=True, wait=True)
    assert driver_and_job_pods(api) == pods
    for pool in api.list("NVIDIADriver"):
        assert pool["metadata"]["finalizers"]
        assert pool["spec"]["upgradePolicy"]["autoUpgrade"]
