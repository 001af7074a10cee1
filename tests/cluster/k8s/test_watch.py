"""No change is lost between a read and the watch that follows it, even if the stream ends or breaks."""

from contextlib import closing

import pytest

from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._k8s import client as transport
from plugins.module_utils._k8s.connection import connect
from plugins.module_utils._k8s.kinds import CONFIG_MAP, Key, Kind
from plugins.module_utils._k8s.live_snapshot import LiveSnapshot
from plugins.module_utils._k8s.options import ConnectionOptions
from plugins.module_utils._k8s.snapshot import Query
from plugins.module_utils._k8s.watch import Watcher

from ...lab.api import NAMESPACE, eventually

MAPS, MAP = Query(CONFIG_MAP, NAMESPACE, labels="watched"), Key(CONFIG_MAP, NAMESPACE, "a")
QUIET_SECONDS = 0.3


@pytest.fixture
def client(lab):
    lab.add_namespace(NAMESPACE)
    with connect(
        ConnectionOptions.from_params({"kubeconfig": lab.kubeconfig, "api_timeout": 30}), TaskContext()
    ) as client:
        yield client


@pytest.fixture
def watcher(client):
    with closing(Watcher(client)) as watcher:
        yield watcher


def read(client, query):
    snapshot = LiveSnapshot(client)
    snapshot.prefetch([query])
    return snapshot


def create(api):
    api.create("ConfigMap", "a", metadata={"labels": {"watched": ""}})


def change(api):
    api.patch("ConfigMap", "a", {"data": {"x": "1"}})


@pytest.mark.parametrize("query", [MAPS, MAP], ids=["list", "object"])
def test_a_change_is_an_event_only_if_it_came_after_the_read(api, client, watcher, query):
    for write in (create, change, lambda api: api.delete("ConfigMap", "a")):
        watcher.close()
        snapshot = read(client, query)
        write(api)
        watcher.follow([snapshot])
        assert watcher.wait(30)
        watcher.clear_events()
        watcher.follow([read(client, query)])
        assert not watcher.wait(QUIET_SECONDS)


def test_a_write_of_a_later_module_is_an_event_for_an_earlier_one(api, client, watcher):
    earlier = read(client, MAPS)
    create(api)
    watcher.follow([earlier, read(client, MAPS)])
    assert watcher.wait(30)


def test_a_watch_that_times_out_resumes_without_a_pass(lab, api, client, watcher, monkeypatch):
    monkeypatch.setattr(transport, "WATCH_SECONDS", 1)
    with lab.audit() as requests:
        watcher.follow([read(client, MAPS)])
        assert not watcher.wait(2.5)
        create(api)
        assert watcher.wait(30)
    verbs = [event["verb"] for event in requests]
    assert (verbs.count("list"), verbs.count("watch") > 1) == (1, True)


@pytest.mark.parametrize("fault", ["410 Gone", "dropped"])
def test_a_watch_that_is_lost_asks_for_a_pass_and_then_works_again(api, client, watcher, fault):
    snapshot = read(client, MAPS)
    if fault == "410 Gone":
        # This version is older than the server's watch cache.
        snapshot.listings[MAPS] = snapshot.listings[MAPS]._replace(version=1)
    watcher.follow([snapshot])
    if fault == "dropped":
        watcher._watches[MAPS]._stream._response.shutdown()
    assert watcher.wait(30)

    watcher.clear_events()
    watcher.follow([read(client, MAPS)])
    assert not watcher.wait(QUIET_SECONDS)
    create(api)
    assert watcher.wait(30)


def test_a_kind_that_the_cluster_lacks_is_noticed_when_it_comes(api, client, watcher):
    things, name = Query(Kind("lab.example.com/v1", "Thing", "things")), "things.lab.example.com"
    watcher.follow([read(client, things)])
    assert not watcher.wait(QUIET_SECONDS)
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "lab.example.com", "scope": "Cluster", "names": {"kind": "Thing", "plural": "things"}}
    api.create("CustomResourceDefinition", name, spec={**spec, "versions": [version]})
    try:
        assert watcher.wait(30)
    finally:
        api.delete("CustomResourceDefinition", name)
        eventually(lambda: not api.get("CustomResourceDefinition", name))
