"""These tests uninstall the DRA stack while jobs run and while steps fail."""

from functools import partial
from itertools import count

import pytest

from plugins.module_utils._common.errors import ApiError

from ...lab.api import NAMESPACE, eventually
from ...lab.dra_controller import DAEMON_ACCOUNT
from ...lab.dra_plugin import DOMAIN
from ...lab.lab import ELSEWHERE, JOBS
from ...lab.machines import change_machine
from ...sampling import sampled
from ..domains import (
    CONTROLLER,
    IDENTITY,
    KUBELET_PLUGIN,
    SLIM,
    account,
    busy_pods,
    calling_as_daemon,
    end_jobs,
    left,
    owners,
    start_training,
)
from ..support import before_each_write, changed, condition_of, cut_short, drivers, node_labels, ours, pod_spec

BUSY_NODE = {("Node", "gpu-0")}
OPERANDS_WITH_CLAIMS = {"nvidia-dra-validator", "nvidia-dcgm-exporter-dra"}


def failing_steps(is_chosen):
    def fail(step):
        if step.verb != "status" and is_chosen(step):
            raise ApiError("injected failure.", 403, subject=str(step.key))

    return before_each_write(fail)


def test_daemons_keep_their_identity_through_uninstall_move_upgrade_and_downgrade(lab, api, dra, domain, pool):
    lab.add_gpu_nodes(2)
    dra(spec=SLIM)
    pool(name="all", spec={"version": "1"})
    dra(wait=True)
    start_training(lab, domain, nodes=["gpu-0", "gpu-1"])
    uid, pods, driver_pods = (
        account(api)["uid"],
        busy_pods(api),
        api.list("Pod", labels="app.kubernetes.io/component=nvidia-driver"),
    )

    with calling_as_daemon(lab):
        preview = dra(state="absent", check=True)
        removed = dra(state="absent", wait=True)
        assert any("team-a/training-gpu-0" in warning and "claim" in warning for warning in preview["warnings"])
        assert (
            left(preview) == left(removed) == IDENTITY | {("NVIDIADriver", "all"), ("Node", "gpu-0"), ("Node", "gpu-1")}
        )
        assert (api.get("GPUCluster", "gpu-cluster"), owners(api)) == (None, ["DaemonSet", "Pod", "Pod"])
        assert not dra(state="absent", force=True)["changed"]

        moved = dra(spec=SLIM, namespace=ELSEWHERE, wait=True)
        assert all(name in moved["warnings"][0] for name in ("NVIDIADriver all", NAMESPACE))
        for version in ("v0.6.0", "v0.4.0"):
            dra(spec={**SLIM, "draDriver": {"version": version}}, wait=True)

    assert (account(api)["uid"], busy_pods(api), len(pods)) == (uid, pods, 4)
    assert api.list("Pod", labels="app.kubernetes.io/component=nvidia-driver") == driver_pods
    assert (owners(api), owners(api, ELSEWHERE)) == (["DaemonSet", "Pod", "Pod"], ["GPUCluster"])
    env = api.get("Deployment", CONTROLLER, ELSEWHERE)["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {"name": "ADDITIONAL_NAMESPACES", "value": NAMESPACE} in env
    assert api.names("DaemonSet", ELSEWHERE, DOMAIN) == set()

    # The new controller removes the old daemons, which it can do only with permissions in their namespace.
    end_jobs(api)
    domain(name="training", namespace=JOBS, state="absent", wait=True)
    dra(wait=True)
    assert (account(api), api.get("Role", CONTROLLER)) == (None, None)
    assert [subject["namespace"] for subject in api.get("ClusterRoleBinding", "compute-domain-daemon")["subjects"]] == [
        ELSEWHERE
    ]
    assert dra(state="absent", wait=True)["left"] == []
    assert (ours(api), drivers(api)) == (set(), {})


def test_kubernetes_removes_the_account_with_the_last_daemon_pod_and_a_later_run_the_rest(lab, api, dra, domain):
    lab.add_gpu_nodes(1)
    dra(spec=SLIM, wait=True)
    uid = start_training(lab, domain)
    dra(state="absent", wait=True)

    api.patch("DaemonSet", f"computedomain-daemon-{uid}", {"metadata": {"finalizers": None}})
    api.delete("DaemonSet", f"computedomain-daemon-{uid}")
    eventually(lambda: owners(api) == ["Pod"], "the garbage collector", timeout=120)
    # Without the plugin, the pod hangs. That holds up no uninstall.
    assert left(dra(state="absent", wait=True)) == IDENTITY | BUSY_NODE
    api.delete_all("Pod")

    eventually(lambda: not account(api), "the garbage collector")
    assert ours(api) == IDENTITY - {("ServiceAccount", DAEMON_ACCOUNT)}
    assert left(dra(state="absent")) == BUSY_NODE
    assert ours(api) == set()


def test_daemon_that_the_controller_starts_as_it_stops_keeps_the_account(lab, api, dra, domain):
    lab.add_gpu_nodes(1)
    lab.add_namespace(JOBS)
    dra(spec=SLIM, wait=True)
    uid, owned_by_gpu_cluster = account(api)["uid"], []

    def create_domain_at_the_last_moment(step):
        if (step.verb, step.key.name, step.key.kind.name) == ("delete", CONTROLLER, "Deployment"):
            api.create("ComputeDomain", "late", JOBS, spec={"channel": {"resourceClaimTemplate": {"name": "late"}}})
            eventually(lambda: api.list("DaemonSet", labels=DOMAIN), "the controller")
        if api.list("Pod", labels=f"app={CONTROLLER}"):
            owned_by_gpu_cluster.append("GPUCluster" in owners(api))

    with before_each_write(create_domain_at_the_last_moment):
        dra(state="absent", wait=True)

    assert (account(api)["uid"], owners(api), set(owned_by_gpu_cluster)) == (uid, ["DaemonSet"], {True})


def install_with_job(lab, dra, domain, nodes):
    """Install the stack and start a job on gpu-0. Return a function that installs the stack again."""
    lab.add_gpu_nodes(nodes)
    install = partial(dra, spec={}, wait=True)
    install()
    start_training(lab, domain)
    return install


@pytest.mark.parametrize("has_dependents", sampled([True, False]), ids=["steps that others depend on", "the others"])
def test_each_step_fails_in_turn(lab, api, dra, domain, has_dependents):
    # Only the other steps include the cleanup of a node without a job.
    install = install_with_job(lab, dra, domain, nodes=1 if has_dependents else 2)
    preview = dra(state="absent", check=True)
    keys = list(dict.fromkeys((change["kind"], change["name"]) for change in preview["changes"]))
    depended_on = [("DaemonSet", "nvidia-dra-validator"), ("DaemonSet", KUBELET_PLUGIN), ("Deployment", CONTROLLER)]
    depended_on += [("ServiceAccount", DAEMON_ACCOUNT)]
    uid, pods, everything = account(api)["uid"], busy_pods(api), ours(api)

    for key in depended_on if has_dependents else [key for key in keys if key not in depended_on]:
        with failing_steps(lambda step, key=key: (step.key.kind.name, step.key.name) == key):
            result = dra.fails("ApiError", state="absent", wait=True)

        remaining = ours(api) - IDENTITY
        assert f"{key[1]}: injected failure." in result["msg"]
        assert left(result) >= remaining | {key, ("GPUCluster", "gpu-cluster")}
        assert all(obj["why"] for obj in result["left"])
        running = {name for kind, name in remaining if kind in ("DaemonSet", "Deployment")}
        if key[0] == "GPUCluster":
            assert ours(api) == everything
        elif key[0] in ("DaemonSet", "Deployment"):
            assert running == ({key[1], KUBELET_PLUGIN} if key[1] in OPERANDS_WITH_CLAIMS else {key[1]})
            accounts = {
                pod_spec(api, name, "Deployment" if name == CONTROLLER else "DaemonSet")["serviceAccountName"]
                for name in running
            }
            assert {name for kind, name in remaining if kind == "ServiceAccount"} == accounts
        else:
            assert remaining <= {key}
        assert left(dra(state="absent", wait=True)) - BUSY_NODE == ours(api) == IDENTITY, key
        assert (account(api)["uid"], busy_pods(api), owners(api)) == (uid, pods, ["DaemonSet", "Pod"])
        install()
    assert len(keys) > 25


@pytest.mark.thorough
@pytest.mark.parametrize("index", range(9))
def test_run_that_is_cut_short_is_finished_by_the_next(lab, api, dra, domain, index):
    install = install_with_job(lab, dra, domain, nodes=2)
    uid, pods, everything = account(api)["uid"], busy_pods(api), ours(api)
    uninstall = partial(dra, state="absent", wait=True)

    for writes in count(index + 1, 9):
        was_cut = cut_short(uninstall, writes)
        uninstall()
        assert ours(api) == IDENTITY
        was_cut |= cut_short(install, writes)
        install()
        assert (ours(api), account(api)["uid"], busy_pods(api)) == (everything, uid, pods)
        if not was_cut:
            break
    assert writes > 25


def test_pod_on_a_dead_node_holds_up_only_the_plugin_until_forced(lab, api, dra):
    lab.add_gpu_nodes(2)
    dra(spec=SLIM, wait=True)
    change_machine(api, "gpu-1", stop_seconds=3600)

    def uninstall(**params):
        for pod in api.list("Pod"):
            if "deletionTimestamp" in pod["metadata"]:
                api.delete("Pod", pod["metadata"]["name"], gracePeriodSeconds=1)
        return dra(state="absent", wait_timeout=0, **params)

    def result_once_the_controller_is_gone():
        result = uninstall()
        return None if api.get("Deployment", CONTROLLER) else result

    result = eventually(result_once_the_controller_is_gone)

    stuck = condition_of(result, "PodTerminating", "validator")
    assert stuck["nodes"] == ["gpu-1"]
    assert "operands_force" in stuck["remediation"]
    (plugin,) = (obj for obj in result["left"] if (obj["kind"], obj["name"]) == ("DaemonSet", KUBELET_PLUGIN))
    assert plugin["namespace"] == NAMESPACE
    assert "validator" in plugin["why"]
    assert node_labels(api, "gpu-0")["nvidia.com/gpu.deploy.dra-driver"] == "true"
    eventually(lambda: uninstall(force=True)["ready"], "the forced uninstall")
    assert ours(api) == set()


def test_driver_that_stays_keeps_its_config_map_and_labels_until_its_jobs_end(lab, api, dra, policy, pool):
    lab.add_gpu_nodes(1)
    spec = {**SLIM, "configMaps": {"modules": {"nvidia.conf": "a=1"}}}
    dra(spec=spec)
    pool(name="all", spec={"version": "1", "kernelModuleConfig": {"name": "modules"}})
    dra(wait=True)
    lab.start_job(
        "trainer",
        "gpu-0",
        containers=[{"name": "main", "image": "trainer"}],
        volumes=[{"name": "gpu", "hostPath": {"path": "/dev/nvidia0"}}],
    )

    with lab.history() as history:
        dra(state="absent", wait=True)
        assert api.get("ConfigMap", "modules")
        assert not policy(state="absent")["changed"]
        assert dra(spec=spec, wait=True)["impact"]["upgrades"] == []
        dra(state="absent", wait=True)
    assert history.restarts == []

    api.delete_all("Pod", JOBS)
    dra(state="absent", wait=True)
    assert (ours(api), drivers(api)) == (set(), {})
    assert not [key for key in node_labels(api, "gpu-0") if "nvidia" in key]


def test_node_with_a_job_keeps_the_labels_of_our_nfd_and_the_next_install_knows_them(lab, api, dra, domain):
    lab.add_gpu_nodes(2, discovered=False)
    spec = {"dcgmExporter": {"enabled": False}}
    dra(spec=spec, wait=True)
    start_training(lab, domain)
    labels = node_labels(api, "gpu-0")

    assert ("Node", "gpu-0") in left(dra(state="absent", wait=True))

    assert node_labels(api, "gpu-0") == labels
    assert [key for key in node_labels(api, "gpu-1") if "nvidia" in key or "feature" in key] == []
    assert ("create", "Deployment", "gpu-operator-node-feature-discovery-master") in changed(dra(spec=spec, check=True))


def test_foreign_finalizer_is_named_and_holds_up_only_what_depends_on_it(lab, api, dra):
    lab.add_gpu_nodes(1)
    dra(spec=SLIM, wait=True)
    api.patch("DaemonSet", KUBELET_PLUGIN, {"metadata": {"finalizers": ["example.com/hold"]}})

    result = dra(state="absent")

    (condition,) = result["conditions"]
    assert condition["reason"] == "FinalizerPending"
    assert condition["subject"] == f"DaemonSet gpu-operator/{KUBELET_PLUGIN}"
    assert "example.com/hold" in condition["message"]
    assert api.names("Deployment") == set()
    assert ("DaemonSet", KUBELET_PLUGIN) in left(result)
    api.patch("DaemonSet", KUBELET_PLUGIN, {"metadata": {"finalizers": None}})
    assert dra(state="absent", wait=True)["left"] == []
