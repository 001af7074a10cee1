"""No change is lost between a read and the watch that follows it, even if the stream ends or breaks."""

import time
from contextlib import closing, contextmanager

import pytest

from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._common.errors import ApiError
from plugins.module_utils._engine.apply import apply_steps
from plugins.module_utils._engine.plan import create_step, delete_step, patch_step
from plugins.module_utils._engine.reader import Reader
from plugins.module_utils._k8s import client as transport
from plugins.module_utils._k8s.cache import informer
from plugins.module_utils._k8s.cache.informers import Informers
from plugins.module_utils._k8s.cache.store import Store
from plugins.module_utils._k8s.connection import connect
from plugins.module_utils._k8s.kinds import CONFIG_MAP, PRIORITY_CLASS, Key, Kind
from plugins.module_utils._k8s.live_snapshot import LiveSnapshot
from plugins.module_utils._k8s.options import ConnectionOptions
from plugins.module_utils._k8s.snapshot import Query
from plugins.module_utils._k8s.views import manifest

from ...lab.api import NAMESPACE, eventually

MAPS, MAP = Query(CONFIG_MAP, NAMESPACE, labels="watched"), Key(CONFIG_MAP, NAMESPACE, "a")
THINGS = Query(Kind("lab.example.com/v1", "Thing", "things"))
QUIET_SECONDS = 0.3


@pytest.fixture
def client(lab):
    lab.add_namespace(NAMESPACE)
    with connect(
        ConnectionOptions.from_params({"kubeconfig": lab.kubeconfig, "api_timeout": 30}), TaskContext()
    ) as client:
        yield client


@pytest.fixture
def informers(client):
    with closing(Informers(client)) as informers:
        yield informers


@pytest.fixture
def reader(client, informers):
    return Reader(client, informers.new_cache(client))


def read(reader, target):
    snapshot = reader.snapshot()
    snapshot.prefetch([target])
    return snapshot


def changes(reader, snapshot, seconds=30):
    return reader.await_change(snapshot, time.monotonic() + seconds)


def create(api):
    api.create("ConfigMap", "a", metadata={"labels": {"watched": ""}})


def change(api):
    api.patch("ConfigMap", "a", {"data": {"x": "1"}})


@contextmanager
def crd_of_things(api):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "lab.example.com", "scope": "Cluster", "names": {"kind": "Thing", "plural": "things"}}
    api.create("CustomResourceDefinition", THINGS.kind.crd_name, spec={**spec, "versions": [version]})
    try:
        yield
    finally:
        api.delete("CustomResourceDefinition", THINGS.kind.crd_name)
        eventually(lambda: not api.get("CustomResourceDefinition", THINGS.kind.crd_name))


def verbs(requests):
    return [event["verb"] for event in requests]


@pytest.mark.parametrize("target", [MAPS, MAP], ids=["list", "object"])
def test_a_change_counts_only_if_it_came_after_the_read(lab, api, reader, target):
    with lab.audit() as requests:
        for write in (create, change, lambda api: api.delete("ConfigMap", "a")):
            snapshot = read(reader, target)
            assert not changes(reader, snapshot, QUIET_SECONDS)
            write(api)
            assert changes(reader, snapshot)
    assert verbs(requests).count("list") == 1


@pytest.mark.parametrize("target", [MAPS, MAP], ids=["list", "object"])
def test_a_watch_that_times_out_resumes_without_a_pass(lab, api, reader, monkeypatch, target):
    monkeypatch.setattr(transport, "WATCH_SECONDS", 1)
    with lab.audit() as requests:
        snapshot = read(reader, target)
        assert not changes(reader, snapshot, 2.5)
        create(api)
        assert changes(reader, snapshot)
    assert (verbs(requests).count("list"), verbs(requests).count("watch") > 1) == (1, True)


@pytest.mark.parametrize("fault", ["410 Gone", "dropped"])
def test_a_lost_watch_is_resumed_or_else_listed_again(lab, api, client, informers, reader, fault):
    def add_thing(name):
        thing = {"apiVersion": THINGS.kind.api_version, "kind": "Thing", "metadata": {"name": name}}
        client.call("create", Key(THINGS.kind, "", name), thing)

    with crd_of_things(api):
        eventually(lambda: reader.snapshot().serves(THINGS))
        add_thing("a")
        (before,) = eventually(lambda: reader.snapshot().list(THINGS))
        snapshot, (running,) = read(reader, THINGS), informers.by_store.values()
        with lab.audit() as requests:
            if fault == "410 Gone":
                # This version is older than the CRD, and so than the server's watch cache.
                running.store.version = 1
            running._stream.close()
            assert changes(reader, snapshot)
            add_thing("b")
            eventually(lambda: len(reader.snapshot().list(THINGS)) == 2)
        assert reader.snapshot().list(THINGS)[0] is before
    assert verbs(requests).count("list") == (fault == "410 Gone")


def test_a_run_that_plans_live_is_woken_by_a_change_since_its_read(api, client):
    with closing(Reader(client, may_watch=True, plans_live=True)) as reader:
        assert not reader.is_watching(read(reader, MAPS))
        reader.start_cache()
        snapshot = read(reader, MAPS)
        assert isinstance(snapshot, LiveSnapshot)
        assert (reader.is_watching(snapshot), changes(reader, snapshot, QUIET_SECONDS)) == (True, False)
        create(api)
        assert changes(reader, snapshot)


def test_a_silent_watch_is_given_up_and_resumed(api, reader, monkeypatch):
    monkeypatch.setattr(transport, "_WATCH_READ_TIMEOUT_SECONDS", 0.5)
    assert changes(reader, read(reader, MAPS))
    create(api)
    eventually(lambda: reader.snapshot().list(MAPS))


def test_a_server_that_serves_no_more_watches_is_read_live(api, informers, reader, monkeypatch):
    def refuse(*_):
        raise ApiError("no watch", 503)

    snapshot = read(reader, MAPS)
    with monkeypatch.context() as patch:
        patch.setattr(informer, "GIVE_UP_SECONDS", 0)
        patch.setattr(transport.Client, "watch", refuse)
        next(iter(informers.by_store.values()))._stream.close()
        assert changes(reader, snapshot)
        create(api)
        snapshot = read(reader, MAPS)
        assert (len(snapshot.list(MAPS)), reader.is_watching(snapshot)) == (1, False)
    eventually(lambda: reader.is_watching(read(reader, MAPS)))


def test_the_outcome_of_each_write_is_known_without_its_event(api, client, reader, monkeypatch):
    monkeypatch.setattr(Store, "apply", lambda *_: None)

    def after(step):
        apply_steps(client, reader.snapshot(), [step], reader.cache)
        return next(iter(reader.snapshot().list(MAPS)), None)

    read(reader, MAPS)
    created = after(create_step(manifest(CONFIG_MAP, "a", NAMESPACE, labels={"watched": ""}), ""))
    change(api)
    after_conflict = after(patch_step(created, created.with_metadata(annotations={"x": "y"}), ""))
    assert (after_conflict["data"], after_conflict.annotations) == ({"x": "1"}, {})
    held = after(patch_step(after_conflict, after_conflict.with_metadata(finalizers=["example.com/hold"]), ""))
    terminating = after(delete_step(held, ""))
    assert terminating.is_terminating
    assert after(patch_step(terminating, terminating.without_finalizer("example.com/hold"), "")) is None


def test_a_built_in_kind_is_noticed_without_a_crd(informers, reader, monkeypatch):
    monkeypatch.setattr(transport, "WATCH_SECONDS", 1)
    query = Query(PRIORITY_CLASS)
    read(reader, query)
    # The lab's server has the kind all along, so the store is told what an older server would have said.
    next(iter(informers.by_store)).mark_unserved()
    eventually(lambda: reader.snapshot().list(query))


def test_a_kind_that_the_cluster_lacks_is_noticed_when_it_comes_and_goes(api, reader):
    snapshot = read(reader, THINGS)
    assert (snapshot.serves(THINGS), changes(reader, snapshot, QUIET_SECONDS)) == (False, False)
    with crd_of_things(api):
        assert changes(reader, snapshot)
        assert reader.snapshot().serves(THINGS)
    eventually(lambda: not reader.snapshot().serves(THINGS))
