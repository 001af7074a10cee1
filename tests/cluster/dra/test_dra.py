"""These tests install the DRA stack and its drivers, through the modules, the playbooks and the operator."""

import json
import re

import pytest

from plugins.module_utils._k8s.live_snapshot import LiveSnapshot
from plugins.module_utils._k8s.views import view_of

from ...lab.api import NAMESPACE, Api, Refused, eventually
from ...lab.lab import ELSEWHERE, JOBS
from ...lab.machines import change_machine
from ...lab.proxy import faulty_proxy
from ..domains import CONTROLLER, IDENTITY, KUBELET_PLUGIN, SLIM, account, end_jobs, owners, start_training
from ..operators import await_ready, state_of
from ..support import FEW_OPERANDS, changed, condition_of, drivers, node_labels, ours, pod_spec, replaced

ADMIN_ACCESS = "resource.kubernetes.io/admin-access"


def without_versions(lab, *versions):
    hidden = re.compile(f"/apis/resource.k8s.io/({'|'.join(versions)})/")
    return faulty_proxy(lab, lambda _method, path: (404, {}) if hidden.match(path) else None)


def connection_to(lab, url):
    return {"kubeconfig": None, "host": url, "api_key": lab.plane.tokens["gpufleet"]}


def test_preview_install_and_uninstall_agree_and_leave_nothing(lab, api, dra):
    lab.add_gpu_nodes(2)
    bare, spec = node_labels(api, "gpu-0"), {"dcgm": {"enabled": True}}
    with lab.audit() as requests:
        preview = dra(spec=spec, check=True)
    assert requests.writes == []

    installed = dra(spec=spec, wait=True)

    assert changed(preview) == changed(installed)
    assert (installed["warnings"], installed["left"], owners(api)) == ([], [], ["GPUCluster"])
    assert api.get("Namespace", NAMESPACE)["metadata"]["labels"][ADMIN_ACCESS] == "true"
    assert state_of(api, "GPUCluster", "gpu-cluster") == "ready"
    assert not dra(spec=spec)["changed"]
    pods = lab.pods()
    assert dra(spec={**spec, "daemonsets": {"labels": {"team": "a"}}}, wait=True)["changed"]
    assert lab.pods() == pods

    preview = dra(state="absent", check=True)
    with lab.history() as history:
        removed = dra(state="absent", wait=True)

    assert changed(preview) == changed(removed)
    assert (preview["left"], removed["left"], ours(api), node_labels(api, "gpu-0")) == ([], [], set(), bare)
    assert ADMIN_ACCESS not in api.get("Namespace", NAMESPACE)["metadata"]["labels"]
    order = [name if name in ("gpus", "compute-domain") else "holder" for _, name in history.endings]
    assert order == sorted(order, key=["holder", "gpus", "compute-domain"].index)
    assert api.get("CustomResourceDefinition", "computedomains.resource.nvidia.com")


@pytest.mark.parametrize(("hidden", "used"), [(["v1"], "v1beta2"), (["v1", "v1beta2"], "v1beta1")])
def test_newest_served_version_is_used(lab, dra, hidden, used):
    lab.add_gpu_nodes(1)
    with without_versions(lab, *hidden) as url, lab.audit() as requests:
        dra(spec=SLIM, wait=True, **connection_to(lab, url))
        assert not dra(spec=SLIM, **connection_to(lab, url))["changed"]
    dra_writes = [event for event in requests.writes if "resource.k8s.io" in event["requestURI"]]
    assert {event["objectRef"]["apiVersion"] for event in dra_writes} == {used}


def test_cluster_without_dra_is_refused(lab, dra):
    with without_versions(lab, "v1", "v1beta1", "v1beta2") as url, lab.audit() as requests:
        assert "Dynamic Resource Allocation" in dra.fails("ApiNotServed", spec={}, **connection_to(lab, url))["msg"]
    assert requests.writes == []


def test_no_claim_is_made_without_admin_access_because_it_would_take_the_gpus(lab, api, dra, monkeypatch):
    """A server with the feature gate off drops adminAccess. The lab has the gate on, so the test edits its answer."""
    real = LiveSnapshot.dry_run_apply
    monkeypatch.setattr(
        LiveSnapshot,
        "dry_run_apply",
        lambda *given: view_of(json.loads(json.dumps(real(*given)).replace("adminAccess", "x"))),
    )
    lab.add_gpu_nodes(1)

    assert "DRAAdminAccess" in dra.fails("ApiNotServed", spec={}, wait=True)["msg"]

    assert (api.names("DaemonSet"), api.names("ResourceClaimTemplate")) == ({KUBELET_PLUGIN}, set())


def test_cluster_policy_and_gpu_cluster_exclude_each_other(lab, api, policy, dra):
    dra(spec=SLIM)
    assert condition_of(policy.fails("OtherPolicyInForce", spec={}), "OtherPolicyInForce", "GPUCluster gpu-cluster")
    assert not policy(state="absent")["changed"]
    dra(state="absent")
    policy(spec=FEW_OPERANDS)
    before = ours(api)

    assert condition_of(dra.fails("OtherPolicyInForce", spec={}), "OtherPolicyInForce", "ClusterPolicy cluster-policy")
    api.create("GPUCluster", "gpu-cluster", spec={})
    assert condition_of(dra(state="reconciled"), "OtherPolicyInForce", "GPUCluster gpu-cluster")
    assert (ours(api), policy(state="reconciled")["changed"]) == (before, False)


def test_mistake_is_named_before_any_request(lab, dra, policy, tmp_path):
    def src(name, text):
        (tmp_path / name).write_text(text)
        return {"src": str(tmp_path / name)}

    mistakes = [
        (dra, {"name": "mine"}, ["name:", "gpu-cluster"]),
        (dra, {"additional_namespaces": ["a,b"]}, ["additional_namespaces:", "a,b"]),
        (dra, {"spec": {"draDriver": {"featureGate": {}}}}, ["draDriver.featureGates"]),
        (dra, src("a", "driver: {enabled: false}"), ["ClusterPolicy", "cluster_policy"]),
        (dra, src("b", "{gpuCluster: {deployCR: true}, driver: {enabled: false}, gdf: {}}"), ["gdf", "gfd"]),
        (policy, src("c", "{apiVersion: nvidia.com/v1alpha1, kind: GPUCluster}"), ["gpu_cluster"]),
    ]
    with lab.audit() as requests:
        for module, params, names in mistakes:
            message = module.fails("InvalidInput", **params)["msg"]
            assert all(name in message for name in names), message
    assert requests == []


def test_plugin_may_write_only_the_slices_of_its_own_node(lab, api, dra):
    lab.add_gpu_nodes(2)
    dra(spec=SLIM, wait=True)
    pod = next(pod for pod in api.list("Pod", labels=f"app={KUBELET_PLUGIN}") if pod["spec"]["nodeName"] == "gpu-0")
    bound = {"apiVersion": "v1", "kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "uid")}}
    plugin = Api(api.host, api.token_of(pod["spec"]["serviceAccountName"], boundObjectRef=bound), lab.plane.ca_file)

    def refusal(node):
        spec = {"driver": "gpu.nvidia.com", "nodeName": node, "pool": {"name": "x", "resourceSliceCount": 1}}
        try:
            plugin.request(
                "POST", plugin.path("ResourceSlice") + "?dryRun=All", {"metadata": {"name": "x"}, "spec": spec}
            )
        except Refused as error:
            return str(error)
        return ""

    assert "may not write the ResourceSlices of another node" in eventually(lambda: refusal("gpu-1"))
    assert refusal("gpu-0") == ""


def test_wait_names_the_cause_and_not_what_follows_from_it(lab, dra):
    lab.add_gpu_nodes(1, unpullable="dra-driver")
    spec = {"draDriver": {"computeDomains": {"enabled": False}}}

    def only_the_pull_failure():
        conditions = dra(spec=spec)["conditions"]
        return conditions[0] if [condition["reason"] for condition in conditions] == ["ImagePullFailed"] else None

    condition = eventually(only_the_pull_failure)
    assert (condition["subject"], condition["nodes"]) == ("dra-driver", ["gpu-0"])
    assert "0/1" in condition["message"]


def test_additional_namespaces_are_stored_and_get_permissions_only_while_named(lab, api, dra):
    lab.add_namespace(ELSEWHERE)
    dra(spec=SLIM)

    result = dra(additional_namespaces=[ELSEWHERE, "absent-namespace"])

    controller = pod_spec(api, CONTROLLER, "Deployment")["containers"][0]
    env = {variable["name"]: variable.get("value") for variable in controller["env"]}
    assert env["ADDITIONAL_NAMESPACES"] == ELSEWHERE
    assert "absent-namespace" in result["warnings"][0]
    assert api.get("RoleBinding", CONTROLLER, ELSEWHERE)["subjects"][0]["namespace"] == NAMESPACE
    assert account(api, ELSEWHERE) is None
    assert not dra(state="reconciled")["changed"]
    lab.add_gpu_nodes(1)
    dra(spec=SLIM, wait=True)
    assert api.names("Role", ELSEWHERE) | api.names("RoleBinding", ELSEWHERE) == set()


def test_upgrade_evicts_claim_holders_and_awaits_the_daemon_before_the_driver_goes(
    lab, api, dra, domain, pool, upgrade
):
    lab.add_gpu_nodes(1)
    dra(spec=SLIM)
    pool(name="all", spec={"version": "1"})
    dra(wait=True)
    start_training(lab, domain)
    change_machine(api, "gpu-0", stop_seconds=0.3)
    job, plugins = api.names("Pod", JOBS).pop(), lab.pods(KUBELET_PLUGIN)

    edit = pool(name="all", spec={"version": "2"})
    with lab.history() as history:
        upgrade()

    assert (edit["impact"]["evictions"], edit["blockers"]) == ([f"{JOBS}/{job}"], [])
    assert (history.restarts, history.victims, drivers(api)) == (["gpu-0"], [], {"gpu-0": "2-ubuntu24.04"})
    before_driver = history.endings[: history.endings.index(("stops", "nvidia-driver-ctr"))]
    assert [name for event, name in before_driver if event == "gone"] == ["main", "compute-domain-daemon"]
    # NVIDIA's driver manager restarts the plugin, once the pods with claims are gone.
    assert not lab.pods(KUBELET_PLUGIN).keys() & plugins


@pytest.mark.parametrize("method", ["gpu_node", "label"])
def test_plugin_is_the_last_to_leave_a_node(lab, api, dra, node, method):
    lab.add_gpu_nodes(2, stop_seconds=0.3)
    dra(spec={"draDriver": {"computeDomains": {"enabled": False}}}, wait=True)
    before = lab.pods()

    with lab.history() as history:
        if method == "label":
            api.label("gpu-0", {"nvidia.com/gpu.deploy.operands": "false"})
            dra(wait=True)
        else:
            node(name="gpu-0", state="drained")
        eventually(lambda: len(api.list("Pod")) == len(before) // 2)

    assert history.endings[-2:] == [("stops", "gpus"), ("gone", "gpus")]
    assert set(replaced(before, lab.pods()).values()) == {1}


def test_playbooks_install_from_the_charts_values_and_uninstall_under_a_job(lab, api, domain, playbook, tmp_path):
    lab.add_gpu_nodes(1, discovered=False)
    values = {
        "clusterPolicy": {"deployCR": False},
        "gpuCluster": {"deployCR": True},
        "driver": {"version": "1", "nvidiaDriverCRD": {"enabled": True}},
        "toolkit": {"version": "2"},
    }
    (tmp_path / "values.yaml").write_text(json.dumps(values))

    installed = playbook("gpufleet.nvidia.cluster", "-e", "operands_src=values.yaml")

    assert "toolkit.version" in installed
    assert (drivers(api), state_of(api, "GPUCluster", "gpu-cluster")) == ({"gpu-0": "1-ubuntu24.04"}, "ready")
    start_training(lab, domain)
    printed = playbook("gpufleet.nvidia.uninstall")
    assert "left NVIDIADriver default" in printed
    assert "left ClusterRole compute-domain-daemon" in printed
    end_jobs(api)
    domain(name="training", namespace=JOBS, state="absent", wait_timeout=0)
    api.delete_all("Pod", labels="resource.nvidia.com/computeDomain")
    playbook("gpufleet.nvidia.uninstall")
    assert (ours(api), api.names("NVIDIADriver")) == (set(), set())


def test_operator_runs_the_dra_stack_with_its_own_permissions(lab, api, dra, domain, operator):
    lab.add_gpu_nodes(1)
    loop = operator()
    api.create("GPUCluster", "gpu-cluster", spec={"draDriver": {"computeDomains": {"additionalNamespaces": [JOBS]}}})
    lab.add_namespace(JOBS)
    await_ready(api, "GPUCluster", "gpu-cluster")
    start_training(lab, domain)
    eventually(lambda: owners(api) == ["DaemonSet", "GPUCluster", "Pod"], "the owners")

    api.delete("GPUCluster", "gpu-cluster")
    eventually(lambda: not api.get("GPUCluster", "gpu-cluster"), "the uninstall")

    assert (owners(api), ours(api)) == (["DaemonSet", "Pod"], IDENTITY)
    api.delete("ComputeDomain", "training", JOBS)
    end_jobs(api)
    eventually(lambda: not api.list("ComputeDomain", JOBS), "the domain to go")
    api.delete_all("Pod")
    eventually(lambda: not ours(api), "the identity to go")
    assert loop.lines_with("failed") == []


def test_crd_of_an_older_chart_gains_the_fields_that_it_lacks(api, dra):
    dra(spec=SLIM)
    name = "computedomains.resource.nvidia.com"
    versions = api.get("CustomResourceDefinition", name)["spec"]["versions"]
    fields = versions[0]["schema"]["openAPIV3Schema"]["properties"]
    complete_schema = json.dumps(fields, sort_keys=True)
    del fields["spec"]["properties"]["channel"]["properties"]["allocationMode"]
    del fields["status"]["properties"]["nodes"]["items"]["properties"]["status"]
    api.patch("CustomResourceDefinition", name, {"spec": {"versions": versions}})

    assert changed(dra(spec=SLIM)) == {("update", "CustomResourceDefinition", name)}

    (version,) = api.get("CustomResourceDefinition", name)["spec"]["versions"]
    assert json.dumps(version["schema"]["openAPIV3Schema"]["properties"], sort_keys=True) == complete_schema
