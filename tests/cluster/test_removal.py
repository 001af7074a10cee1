import pytest

from ..lab.api import eventually
from ..lab.machines import add_node
from .support import DRIVER, SLIM, before_each_write, changed, node_labels, ours

DEPLOY = "nvidia.com/gpu.deploy."
PLAIN = [{"name": "main", "image": "trainer"}]


def metadata(api, node):
    """Its labels and annotations, but for those that Kubernetes adds by itself."""
    stored = api.get("Node", node)["metadata"]
    pairs = (stored["labels"] | stored["annotations"]).items()
    return {key: value for key, value in pairs if not key.startswith("node.alpha.")}


@pytest.mark.parametrize("discovered", [True, False], ids=["their NFD", "our NFD"])
def test_uninstall_leaves_the_cluster_as_it_was_but_for_the_crds(lab, api, policy, discovered):
    add_node(
        api,
        "gpu-0",
        discovered=discovered,
        mig_capable=True,
        labels={"nvidia.com/mig.capable": "true"} if discovered else {},
    )
    add_node(api, "gpu-1", discovered=discovered, labels={DEPLOY + "dcgm-exporter": "false", "mine": "yes"})
    before = [metadata(api, node) for node in ("gpu-0", "gpu-1")]
    policy(spec={}, wait=True)
    eventually(lambda: policy(wait=True) and "nvidia.com/mig.config" in node_labels(api, "gpu-0"))

    preview = policy(state="absent", check=True)
    result = policy(state="absent")

    assert changed(preview) == changed(result)
    assert result["ready"]
    assert (ours(api), api.list("ClusterPolicy"), api.list("Pod")) == (set(), [], [])
    assert [metadata(api, node) for node in ("gpu-0", "gpu-1")] == before
    assert api.get("CustomResourceDefinition", "clusterpolicies.nvidia.com")
    assert not policy(state="absent")["changed"]


def test_driver_goes_last_and_rights_outlast_the_pods(installed, api, policy):
    running = {}

    def note(step):
        running[step.key.kind.name, step.key.name] = {pod["metadata"]["labels"]["app"] for pod in api.list("Pod")}

    with before_each_write(note):
        policy(state="absent")

    assert running["DaemonSet", "nvidia-container-toolkit-daemonset"] == {DRIVER, "nvidia-container-toolkit-daemonset"}
    assert running["DaemonSet", DRIVER] == {DRIVER}
    assert running["ServiceAccount", "nvidia-driver"] == running["Node", "gpu-0"] == set()


@pytest.mark.parametrize(
    "removal", [{"state": "absent"}, {"spec": {**SLIM, "driver": {"enabled": False}}}], ids=["uninstall", "disable"]
)
def test_removing_the_driver_under_a_gpu_job_needs_force(installed_slim, lab, api, policy, removal):
    lab.start_job("trainer-0", "gpu-1")

    with lab.audit() as requests:
        message = policy.refusal(**removal)

    assert "team-a/trainer-0" in message
    assert "force: true" in message
    assert requests.writes == []
    assert policy.refusal(**removal, check=True) == message
    toll = ["This removes the driver from gpu-0, gpu-1, and with it the GPUs of team-a/trainer-0."]
    assert policy(**removal, force=True, check=True)["warnings"] == toll
    assert policy(**removal, force=True, wait=True)["warnings"] == toll
    assert api.get("DaemonSet", DRIVER) is None


def test_every_way_of_using_a_gpu_counts_and_nothing_else(installed_slim, lab, api, policy):
    mig = [{"name": "warm", "image": "x", "resources": {"limits": {"nvidia.com/mig-1g.5gb": "1"}}}]
    lab.start_job("by-init", "gpu-0", containers=PLAIN, initContainers=mig)
    lab.start_job("by-runtime", "gpu-0", containers=PLAIN, runtimeClassName="nvidia")
    pod = lab.start_job(
        "by-claim", "gpu-0", containers=PLAIN, resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]
    )
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    api.create("ResourceClaim", "gpu", "team-a", spec={"devices": {"requests": [request]}})
    device = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": "gpu-0", "device": "gpu-0"}
    consumer = {"resource": "pods", "name": "by-claim", "uid": pod["metadata"]["uid"]}
    status = {"allocation": {"devices": {"results": [device]}}, "reservedFor": [consumer]}
    api.patch("ResourceClaim", "gpu/status", {"status": status}, "team-a")
    lab.start_job("web", "gpu-0", containers=PLAIN)
    lab.start_job("unscheduled", "", nodeSelector={"no": "where"})
    lab.start_job("finished", "gpu-0")
    eventually(lambda: api.get("Pod", "finished", "team-a")["status"]["phase"] == "Running")
    api.patch("Pod", "finished/status", {"status": {"phase": "Succeeded"}}, "team-a")

    assert "under team-a/by-claim, team-a/by-init, team-a/by-runtime." in policy.refusal(state="absent")


def test_gpu_jobs_do_not_hold_up_an_uninstall_where_the_host_has_the_driver(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec={**SLIM, "driver": {"enabled": False}}, wait=True)
    lab.start_job("trainer-0", "gpu-0")
    assert policy(state="absent")["ready"]


def test_driver_disabled_with_kubectl_stays_while_jobs_run(installed_slim, lab, api, policy):
    lab.start_job("trainer-0", "gpu-0")
    before = ours(api)
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"driver": {"enabled": False}}})

    assert "team-a/trainer-0" in policy.refusal(state="reconciled")

    assert ours(api) == before
    assert api.get("ClusterPolicy", "cluster-policy")["status"]["conditions"][1]["reason"] == "ReconcileFailed"


def test_dropping_a_toleration_that_keeps_the_driver_needs_force(lab, api, policy):
    add_node(api, "gpu-0", taints=[{"key": "spot", "effect": "NoExecute"}])
    spot = [{"key": "spot", "operator": "Exists"}]
    policy(spec={**SLIM, "daemonsets": {"tolerations": spot}}, wait=True)
    lab.start_job("trainer-0", "gpu-0", tolerations=spot)

    assert "the new tolerations or node selector would take the driver" in policy.refusal(spec=SLIM)
    toll, stranded = policy(spec=SLIM, force=True, check=True)["warnings"]
    assert toll == "This removes the driver from gpu-0, and with it the GPUs of team-a/trainer-0."
    assert "because of the taint spot:NoExecute" in stranded


def test_kubectl_delete_keeps_the_driver_until_jobs_end_and_the_status_names_them(installed_slim, lab, api, policy):
    lab.start_job("trainer-0", "gpu-0")
    before = lab.pods()
    api.delete("ClusterPolicy", "cluster-policy")

    assert not policy(state="reconciled")["ready"]
    assert lab.pods() == before
    assert "team-a/trainer-0" in api.get("ClusterPolicy", "cluster-policy")["status"]["conditions"][1]["message"]
    assert "is being deleted" in policy.refusal(spec={})

    api.delete_all("Pod", "team-a")
    assert policy(state="reconciled")["ready"]
    assert (ours(api), api.list("ClusterPolicy")) == (set(), [])


def test_mistake_in_the_stored_spec_is_reported_and_does_not_block_an_uninstall(installed_slim, api, policy):
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"daemonsets": {"rollingUpdate": {"maxUnavailable": "0"}}}})

    assert "daemonsets.rollingUpdate.maxUnavailable" in policy.refusal(state="reconciled")
    assert api.get("ClusterPolicy", "cluster-policy")["status"]["state"] == "notReady"
    assert policy(state="absent")["ready"]


def test_orphaned_operands_keep_their_nodes_labels_and_are_adopted_again(lab, api, policy):
    spec = {**SLIM, "nfd": {}}
    # The first system has the plain DaemonSet name, though it is no longer the most common.
    add_node(api, "old-0", os_version="22.04", discovered=False)
    policy(spec=spec, wait=True)
    lab.add_gpu_nodes(2, discovered=False)
    policy(spec=spec, wait=True)
    before = lab.pods()
    api.delete("ClusterPolicy", "cluster-policy", propagationPolicy="Orphan")
    eventually(
        lambda: "orphan" not in api.get("ClusterPolicy", "cluster-policy")["metadata"]["finalizers"], timeout=120
    )

    assert "keep their labels" in policy(state="absent")["warnings"][0]
    policy(spec=spec, wait=True)

    assert lab.pods() == before
    assert all("ownerReferences" in one["metadata"] for one in api.list("DaemonSet") + api.list("Deployment"))
