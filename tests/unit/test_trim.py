"""These tests check that the memory savings on large lists do not change the objects."""

from copy import deepcopy

from plugins.module_utils._k8s.kinds import POD
from plugins.module_utils._k8s.snapshot import Query
from plugins.module_utils._k8s.trim import Trimmer
from plugins.module_utils._k8s.views import Pod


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
