"""A listed pod loses its bookkeeping and nothing else, however it shares its parts."""

import gc
import json
from unittest.mock import Mock

import pytest

from plugins.module_utils._common.errors import ApiError
from plugins.module_utils._k8s.live_snapshot import LiveSnapshot
from plugins.module_utils._k8s.objects import POD
from plugins.module_utils._k8s.snapshot import Query
from plugins.module_utils._k8s.trim import Trimmer


def pod(name, *mounts, note=""):
    spec = {"nodeName": name, "containers": [{"env": [{"name": "A"}], "volumeMounts": list(mounts)}]}
    status = {"conditions": [], "initContainerStatuses": [], "containerStatuses": [{"name": "a", "ready": False}]}
    return {"metadata": {"name": name, "annotations": {"note": note}}, "spec": spec, "status": status}


@pytest.mark.parametrize("text", ["plain", "a]b", "}]}", ',"managedFields":[{}]}', "é 😀", "\ud800"])
def test_pods_come_out_as_they_were(text):
    pods = [pod("a", "x", "y", note=text), pod("b", "x"), pod("c", "x", "z", "y")]
    managed = [{"manager": text, "fieldsV1": {f'k:{{"name":"{text}"}}': {}}}]
    items = [{**one, "metadata": {**one["metadata"], "managedFields": managed}} for one in pods]
    slimmed = Trimmer(Query(POD))

    listed = list(map(slimmed, slimmed.loads(json.dumps({"items": items}, separators=(",", ":")).encode())["items"]))

    assert listed == pods
    assert listed[1]["spec"]["containers"][0]["env"] is listed[0]["spec"]["containers"][0]["env"]


def test_garbage_is_collected_again_after_a_list_that_failed():
    client = Mock(**{"call.side_effect": ApiError("No answer.")})

    with pytest.raises(ApiError):
        LiveSnapshot(client).list(Query(POD))

    assert gc.isenabled()
