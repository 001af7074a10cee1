"""These tests check that the memory savings on large lists do not change the objects."""

from copy import deepcopy

from plugins.module_utils._k8s.kinds import DEPLOYMENT, NODE, POD
from plugins.module_utils._k8s.objects import Manifest
from plugins.module_utils._k8s.snapshot import Query
from plugins.module_utils._k8s.trim import Trimmer
from plugins.module_utils._k8s.views import Node, Pod


def pod(name, *mounts, note=""):
    spec = {"nodeName": name, "containers": [{"env": [{"name": "A"}], "volumeMounts": list(mounts)}]}
    status = {"conditions": [], "initContainerStatuses": [], "containerStatuses": [{"name": "a", "ready": False}]}
    return {"metadata": {"name": name, "annotations": {"note": note}}, "spec": spec, "status": status}


def test_pods_keep_their_content_and_share_equal_parts():
    pods = [pod("a", "x", "y", note="first"), pod("b", "x"), pod("c", "x", "z", "y")]
    trimmer = Trimmer(Query(POD))

    listed = [trimmer.trim(Pod(deepcopy(item)).with_metadata(managedFields=[{"manager": "a"}])) for item in pods]

    assert listed == pods
    assert listed[1]["spec"]["containers"][0]["env"] is listed[0]["spec"]["containers"][0]["env"]


def test_a_node_keeps_who_wrote_only_the_labels_that_it_waits_on():
    def trimmed(labels):
        owned = {"f:metadata": {"f:labels": {f"f:{key}": {} for key in labels}}, "f:status": {}}
        entries = [{"manager": "mig", "time": "2027-01-01T00:00:00Z", "fieldsV1": owned}]
        return Trimmer(Query(NODE)).trim(Node(metadata={"labels": labels, "managedFields": entries}, status={}))

    paused = trimmed({"plugin": "paused-for-mig-change", "other": "true"})

    assert (paused.write_of("plugin").manager, paused.write_of("other").manager) == ("mig", "")
    assert trimmed({"plugin": "true", "nvidia.com/mig.config.state": "success"}).managed_fields == []


def test_cached_pods_share_what_differs_only_by_their_token_volume_or_is_alike_on_their_node():
    def cached(name, node, controller):
        mounts = [{"name": "data"}, {"name": f"kube-api-access-{name}"}]
        item = Pod(pod(name, *mounts)).with_metadata(ownerReferences=[{"uid": controller, "controller": True}])
        item["spec"] |= {"nodeName": node, "volumes": mounts, "affinity": {"of": node}}
        return trimmer.trim(item)["spec"]

    trimmer = Trimmer(Query(POD), is_for_cache=True)
    first, second, neighbour = cached("a", "n1", "x"), cached("b", "n2", "x"), cached("c", "n1", "y")

    assert [volume["name"] for volume in second["volumes"]] == ["data", "kube-api-access-token"]
    assert (second["containers"] is first["containers"], neighbour["affinity"] is first["affinity"]) == (True, True)


def test_a_cache_keeps_the_managed_fields_of_only_our_deployments_and_shares_the_rest():
    trimmer = Trimmer(Query(DEPLOYMENT), is_for_cache=True)
    ours, theirs = (
        trimmer.trim(Manifest(metadata={"labels": {"a": "b"}, "managedFields": [{"manager": name}]}, spec={"x": [1]}))
        for name in ("gpufleet", "helm")
    )

    assert (bool(ours.managed_fields), theirs.managed_fields) == (True, [])
    assert ours["spec"] is theirs["spec"]
