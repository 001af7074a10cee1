"""These tests uninstall the operands or remove the driver, with and without GPU jobs."""

import re

import pytest

from ...lab.api import eventually
from ...lab.machines import add_node
from ..support import DRIVER, DRIVER_ONLY, SLIM, before_each_write, changed, condition_of, node_labels, ours

DEPLOY = "nvidia.com/gpu.deploy."
WITHOUT_GPU = [{"name": "main", "image": "trainer"}]


@pytest.fixture
def installed_driver(lab, policy):
    """Install the driver and the validator on workload node."""
    lab.add_gpu_nodes(1)
    policy(spec=DRIVER_ONLY, wait=True)


def metadata(api, node):
    """Return the node's labels and annotations, except those that Kubernetes adds by itself."""
    stored = api.get("Node", node)["metadata"]
    pairs = (stored["labels"] | stored["annotations"]).items()
    return {key: value for key, value in pairs if not key.startswith("node.alpha.")}


@pytest.mark.parametrize("discovered", [True, False], ids=["existing NFD", "our NFD"])
def test_uninstall_leaves_the_cluster_as_it_was_except_for_the_crds(lab, api, policy, discovered):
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


def test_driver_goes_last_and_permissions_outlast_the_pods(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec={}, wait=True)
    running = {}

    def record_pods(step):
        running[step.key.kind.name, step.key.name] = {pod["metadata"]["labels"]["app"] for pod in api.list("Pod")}

    with before_each_write(record_pods):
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
        refused = policy.fails("GpusInUse", **removal)

    in_use = condition_of(refused, "GpusInUse")
    assert (in_use["nodes"], in_use["retryable"]) == (["gpu-1"], False)
    assert "team-a/trainer-0" in in_use["message"]
    assert "operands_force" in in_use["remediation"]
    assert requests.writes == []
    assert policy.fails("GpusInUse", **removal, check=True)["msg"] == refused["msg"]
    (warning,) = policy(**removal, force=True, check=True)["warnings"]
    assert all(name in warning for name in ("gpu-0, gpu-1", "team-a/trainer-0"))
    assert policy(**removal, force=True, wait=True)["warnings"] == [warning]
    assert api.get("DaemonSet", DRIVER) is None


def test_every_kind_of_gpu_use_blocks_an_uninstall_and_nothing_else(installed_driver, lab, api, policy):
    mig = [{"name": "warm", "image": "x", "resources": {"limits": {"nvidia.com/mig-1g.5gb": "1"}}}]
    lab.start_job("by-init", "gpu-0", containers=WITHOUT_GPU, initContainers=mig)
    lab.start_job("by-runtime", "gpu-0", containers=WITHOUT_GPU, runtimeClassName="nvidia")
    pod = lab.start_job(
        "by-claim", "gpu-0", containers=WITHOUT_GPU, resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]
    )
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    api.create("ResourceClaim", "gpu", "team-a", spec={"devices": {"requests": [request]}})
    device = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": "gpu-0", "device": "gpu-0"}
    consumer = {"resource": "pods", "name": "by-claim", "uid": pod["metadata"]["uid"]}
    status = {"allocation": {"devices": {"results": [device]}}, "reservedFor": [consumer]}
    api.patch("ResourceClaim", "gpu/status", {"status": status}, "team-a")
    lab.start_job("web", "gpu-0", containers=WITHOUT_GPU)
    lab.start_job("unscheduled", "", nodeSelector={"no": "where"})
    lab.start_job("finished", "gpu-0")
    eventually(lambda: api.get("Pod", "finished", "team-a")["status"]["phase"] == "Running")
    api.patch("Pod", "finished/status", {"status": {"phase": "Succeeded"}}, "team-a")

    message = policy.fails("GpusInUse", state="absent")["msg"]

    assert re.findall(r"team-a/([\w-]+)", message) == ["by-claim", "by-init", "by-runtime"]


def test_gpu_jobs_do_not_hold_up_an_uninstall_where_the_host_has_the_driver(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec={**SLIM, "driver": {"enabled": False}}, wait=True)
    lab.start_job("trainer-0", "gpu-0")
    assert policy(state="absent")["ready"]


def test_driver_disabled_with_kubectl_stays_while_jobs_run(installed_driver, lab, api, policy):
    lab.start_job("trainer-0", "gpu-0")
    before = ours(api)
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"driver": {"enabled": False}}})

    assert "team-a/trainer-0" in policy.fails("GpusInUse", state="reconciled")["msg"]

    assert ours(api) == before
    assert api.get("ClusterPolicy", "cluster-policy")["status"]["conditions"][1]["reason"] == "ReconcileFailed"


def test_dropping_a_toleration_that_keeps_the_driver_needs_force(lab, api, policy):
    add_node(api, "gpu-0", taints=[{"key": "spot", "effect": "NoExecute"}])
    spot = [{"key": "spot", "operator": "Exists"}]
    policy(spec={**DRIVER_ONLY, "daemonsets": {"tolerations": spot}}, wait=True)
    lab.start_job("trainer-0", "gpu-0", tolerations=spot)

    in_use = condition_of(policy.fails("GpusInUse", spec=DRIVER_ONLY), "GpusInUse", "driver")
    assert in_use["nodes"] == ["gpu-0"]
    assert "tolerations" in in_use["message"]
    removal_warning, taint_warning = policy(spec=DRIVER_ONLY, force=True, check=True)["warnings"]
    assert all(name in removal_warning for name in ("gpu-0", "team-a/trainer-0"))
    assert "spot:NoExecute" in taint_warning


def test_kubectl_delete_keeps_the_driver_until_jobs_end_and_the_status_names_them(installed_driver, lab, api, policy):
    lab.start_job("trainer-0", "gpu-0")
    before = lab.pods()
    api.delete("ClusterPolicy", "cluster-policy")

    assert not policy(state="reconciled")["ready"]
    assert lab.pods() == before
    status = api.get("ClusterPolicy", "cluster-policy")["status"]
    assert [detail["reason"] for detail in status["details"]] == ["GpusInUse"]
    assert "team-a/trainer-0" in status["conditions"][1]["message"]
    policy.fails("Terminating", spec={})

    api.delete_all("Pod", "team-a")
    assert policy(state="reconciled")["ready"]
    assert (ours(api), api.list("ClusterPolicy")) == (set(), [])


def test_mistake_in_the_stored_spec_is_reported_and_does_not_block_an_uninstall(installed_driver, api, policy):
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"daemonsets": {"rollingUpdate": {"maxUnavailable": "0"}}}})

    assert "daemonsets.rollingUpdate.maxUnavailable" in policy.fails("InvalidStoredSpec", state="reconciled")["msg"]
    assert api.get("ClusterPolicy", "cluster-policy")["status"]["state"] == "notReady"
    assert policy(state="absent")["ready"]


def test_orphaned_operands_keep_their_nodes_labels_and_are_adopted_again(lab, api, policy):
    spec = {**DRIVER_ONLY, "nfd": {}}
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

    assert "labels" in policy(state="absent")["warnings"][0]
    policy(spec=spec, wait=True)

    assert lab.pods() == before
    assert all("ownerReferences" in workload["metadata"] for workload in api.list("DaemonSet") + api.list("Deployment"))
