"""Uninstalling the DRA stack, while jobs run and while steps fail."""

from functools import partial
from itertools import count

import pytest

from plugins.module_utils._common.errors import ApiError

from ..lab.api import NAMESPACE, eventually
from ..lab.dra_controller import DAEMON_ACCOUNT
from ..lab.dra_plugin import DOMAIN
from ..lab.lab import ELSEWHERE, JOBS
from ..lab.machines import change_machine
from ..sampling import sampled
from .domains import (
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
from .support import before_each_write, changed, cut_short, drivers, node_labels, ours, pod_spec

BUSY = {("Node", "gpu-0")}
HOLDERS = {"nvidia-dra-validator", "nvidia-dcgm-exporter-dra"}


def failing(is_chosen):
    def fail(step):
        if step.verb != "status" and is_chosen(step):
            raise ApiError(f"{step.key}: planted.", 403)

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
        assert any(
            "no new pod can prepare a claim" in one and "team-a/training-gpu-0" in one for one in preview["warnings"]
        )
        assert (
            left(preview) == left(removed) == IDENTITY | {("NVIDIADriver", "all"), ("Node", "gpu-0"), ("Node", "gpu-1")}
        )
        assert (api.get("GPUCluster", "gpu-cluster"), owners(api)) == (None, ["DaemonSet", "Pod", "Pod"])
        assert not dra(state="absent", force=True)["changed"]

        moved = dra(spec=SLIM, namespace=ELSEWHERE, wait=True)
        assert "NVIDIADriver all stays in the namespace gpu-operator" in moved["warnings"][0]
        for version in ("v0.6.0", "v0.4.0"):
            dra(spec={**SLIM, "draDriver": {"version": version}}, wait=True)

    assert (account(api)["uid"], busy_pods(api), len(pods)) == (uid, pods, 4)
    assert api.list("Pod", labels="app.kubernetes.io/component=nvidia-driver") == driver_pods
    assert (owners(api), owners(api, ELSEWHERE)) == (["DaemonSet", "Pod", "Pod"], ["GPUCluster"])
    env = api.get("Deployment", CONTROLLER, ELSEWHERE)["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {"name": "ADDITIONAL_NAMESPACES", "value": NAMESPACE} in env
    assert api.names("DaemonSet", ELSEWHERE, DOMAIN) == set()

    # The new controller removes the old daemons, which it can only with rights in their namespace.
    end_jobs(api)
    domain(name="training", namespace=JOBS, state="absent", wait=True)
    dra(wait=True)
    assert (account(api), api.get("Role", CONTROLLER)) == (None, None)
    assert [one["namespace"] for one in api.get("ClusterRoleBinding", "compute-domain-daemon")["subjects"]] == [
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
    assert left(dra(state="absent", wait=True)) == IDENTITY | BUSY
    api.delete_all("Pod")

    eventually(lambda: not account(api), "the garbage collector")
    assert ours(api) == IDENTITY - {("ServiceAccount", DAEMON_ACCOUNT)}
    assert left(dra(state="absent")) == BUSY
    assert ours(api) == set()


def test_daemon_that_the_controller_starts_as_it_stops_keeps_the_account(lab, api, dra, domain):
    lab.add_gpu_nodes(1)
    lab.add_namespace(JOBS)
    dra(spec=SLIM, wait=True)
    uid, held = account(api)["uid"], []

    def last_moment(step):
        if (step.verb, step.key.name, step.key.kind.name) == ("delete", CONTROLLER, "Deployment"):
            api.create("ComputeDomain", "late", JOBS, spec={"channel": {"resourceClaimTemplate": {"name": "late"}}})
            eventually(lambda: api.list("DaemonSet", labels=DOMAIN), "the controller")
        if api.list("Pod", labels=f"app={CONTROLLER}"):
            held.append("GPUCluster" in owners(api))

    with before_each_write(last_moment):
        dra(state="absent", wait=True)

    assert (account(api)["uid"], owners(api), set(held)) == (uid, ["DaemonSet"], {True})


@pytest.fixture
def stack_with_job(lab, api, dra, domain):
    """Gives a function that installs again, with the same job running."""
    lab.add_gpu_nodes(2)
    install = partial(dra, spec={}, wait=True)
    install()
    start_training(lab, domain)
    return install


@pytest.mark.parametrize("are_first", sampled([True, False]), ids=["steps that others depend on", "the others"])
def test_each_step_fails_in_turn(stack_with_job, lab, api, dra, are_first):
    keys = list(dict.fromkeys((one["kind"], one["name"]) for one in dra(state="absent", check=True)["changes"]))
    chosen = [("DaemonSet", "nvidia-dra-validator"), ("DaemonSet", KUBELET_PLUGIN), ("Deployment", CONTROLLER)]
    chosen += [("ServiceAccount", DAEMON_ACCOUNT)]
    uid, pods, everything = account(api)["uid"], busy_pods(api), ours(api)

    for key in chosen if are_first else [key for key in keys if key not in chosen]:
        with failing(lambda step, key=key: (step.key.kind.name, step.key.name) == key):
            result = dra.attempt(state="absent", wait=True)

        there = ours(api) - IDENTITY
        assert f"{key[1]}: planted." in result["msg"]
        assert left(result) >= there | {key, ("GPUCluster", "gpu-cluster")}
        assert all(one["why"] for one in result["left"])
        running = {name for kind, name in there if kind in ("DaemonSet", "Deployment")}
        if key[0] == "GPUCluster":
            assert ours(api) == everything
        elif key[0] in ("DaemonSet", "Deployment"):
            assert running == ({key[1], KUBELET_PLUGIN} if key[1] in HOLDERS else {key[1]})
            accounts = {
                pod_spec(api, name, "Deployment" if name == CONTROLLER else "DaemonSet")["serviceAccountName"]
                for name in running
            }
            assert {name for kind, name in there if kind == "ServiceAccount"} == accounts
        else:
            assert there <= {key}
        assert left(dra(state="absent", wait=True)) - BUSY == ours(api) == IDENTITY, key
        assert (account(api)["uid"], busy_pods(api), owners(api)) == (uid, pods, ["DaemonSet", "Pod"])
        stack_with_job()
    assert len(keys) > 25


@pytest.mark.thorough
@pytest.mark.parametrize("index", range(9))
def test_run_that_is_cut_short_is_finished_by_the_next(stack_with_job, api, dra, index):
    uid, pods, everything = account(api)["uid"], busy_pods(api), ours(api)
    uninstall = partial(dra, state="absent", wait=True)

    for writes in count(index + 1, 9):
        was_cut = cut_short(uninstall, writes)
        uninstall()
        assert ours(api) == IDENTITY
        was_cut |= cut_short(stack_with_job, writes)
        stack_with_job()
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

    result = eventually(lambda: (r := uninstall()) and not api.get("Deployment", CONTROLLER) and r)

    assert "waiting for its pods to stop on gpu-1. If a node is down for good, set force" in "".join(result["reasons"])
    assert {
        "kind": "DaemonSet",
        "namespace": NAMESPACE,
        "name": KUBELET_PLUGIN,
        "why": "validator cannot stop without it.",
    } in result["left"]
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

    assert (
        node_labels(api, "gpu-0"),
        [key for key in node_labels(api, "gpu-1") if "nvidia" in key or "feature" in key],
    ) == (labels, [])
    assert ("create", "Deployment", "gpu-operator-node-feature-discovery-master") in changed(dra(spec=spec, check=True))


def test_somebodys_finalizer_is_named_and_holds_up_only_what_depends_on_it(lab, api, dra):
    lab.add_gpu_nodes(1)
    dra(spec=SLIM, wait=True)
    api.patch("DaemonSet", KUBELET_PLUGIN, {"metadata": {"finalizers": ["example.com/hold"]}})

    result = dra(state="absent")

    assert result["reasons"] == [f"DaemonSet gpu-operator/{KUBELET_PLUGIN} is held by the finalizer example.com/hold."]
    assert (api.names("Deployment"), ("DaemonSet", KUBELET_PLUGIN) in left(result)) == (set(), True)
    api.patch("DaemonSet", KUBELET_PLUGIN, {"metadata": {"finalizers": None}})
    assert dra(state="absent", wait=True)["left"] == []
