"""These tests feed the cache with data, and compare it with listing again."""

import json
import random
from collections import deque
from copy import deepcopy

import pytest

from plugins.module_utils._common.data import merged
from plugins.module_utils._common.errors import FORBIDDEN, AccessDenied
from plugins.module_utils._engine.plan import Plan, patch_step
from plugins.module_utils._engine.reader import Reader
from plugins.module_utils._engine.vault import mark_vaulted_values
from plugins.module_utils._engine.vaulted_values import vaulted_values_in
from plugins.module_utils._fleet import nfd, quarantine
from plugins.module_utils._fleet.gpu_faults import monitors
from plugins.module_utils._k8s import names
from plugins.module_utils._k8s.cache.cache import UNUSED_SECONDS, Cache
from plugins.module_utils._k8s.cache.filters import Filter
from plugins.module_utils._k8s.cache.store import Store, Stores
from plugins.module_utils._k8s.kinds import CLUSTER_POLICY, CONFIG_MAP, DAEMON_SET, LEASE, NODE, POD, Key
from plugins.module_utils._k8s.snapshot import FULL_NODES, NODES, POLICIES, EmptySnapshot, Query
from plugins.module_utils._k8s.views import manifest
from plugins.module_utils._rollout import neighbours, record

ALL_PODS = Query(POD)
RUNNING_ON_A = Query(POD, fields="spec.nodeName=a,status.phase!=Succeeded")


def has_note(pod):
    return "note" in pod.annotations


# Each query comes with what it means, so that the cache's own filters do not judge themselves.
MEANINGS = {
    ALL_PODS: lambda pod: True,
    Query(POD, "team"): lambda pod: pod.namespace == "team",
    Query(POD, labels="app in (x,y)"): lambda pod: pod.labels.get("app") in ("x", "y"),
    Query(POD, labels="!app", keep=has_note): lambda pod: "app" not in pod.labels and has_note(pod),
    Query(POD, fields="spec.nodeName="): lambda pod: not pod.is_scheduled,
    Query(POD, fields="spec.nodeName!=,metadata.namespace!=team"): lambda pod: (
        pod.is_scheduled and pod.namespace != "team"
    ),
    RUNNING_ON_A: lambda pod: pod.node_name == "a" and pod.phase != "Succeeded",
}


class Server(EmptySnapshot):
    """It holds the true state, and for each store the events that its watch has yet to deliver."""

    def __init__(self, *scopes):
        self.objects, self.version, self.reads, self.now = {}, 1, [], 0
        self.events = {Store(scope): deque() for scope in scopes}
        for store in self.events:
            self.relist(store)
        self.cache = Cache(Stores(self.events), lambda: self, lambda: self.now)

    def write(self, obj):
        self.version += 1
        old = self.objects.get(obj.key)
        uid = old.uid if old else f"uid-{self.version}"
        new = self.objects[obj.key] = obj.with_metadata(uid=uid, resourceVersion=str(self.version))
        self._emit(old, new)
        return new

    def patch(self, key, patch):
        return self.write(merged(self.objects[key], patch))

    def delete(self, key):
        self.version += 1
        self._emit(self.objects.pop(key), None)

    def _emit(self, old, new):
        for store, events in self.events.items():
            was, is_now = (obj and self._selects(store.query, obj) for obj in (old, new))
            if is_now:
                events.append({"type": "MODIFIED" if was else "ADDED", "object": new})
            elif was:
                events.append({"type": "DELETED", "object": old.with_metadata(resourceVersion=str(self.version))})

    def deliver(self, count=None):
        for store, events in self.events.items():
            for _ in range(len(events) if count is None else min(count, len(events))):
                store.apply(deepcopy(events.popleft()))

    def relist(self, store, meanwhile=lambda: None):
        def pages():
            self.events[store].clear()
            page = {"metadata": {"resourceVersion": str(self.version)}, "items": deepcopy(self._matching(store.query))}
            meanwhile()
            yield page

        store.replace(pages())
        store.mark_current()

    def _selects(self, query, obj):
        return obj.kind == query.kind and MEANINGS.get(query, Filter(query).matches)(obj)

    def _matching(self, query):
        matches = (obj for obj in self.objects.values() if self._selects(query, obj))
        return sorted(matches, key=lambda obj: obj.qualified_name)

    def get(self, key):
        self.reads.append(key)
        return self.objects.get(key)

    def list(self, query):
        self.reads.append(query)
        return self._matching(query)


def pod(name, node="a", namespace="team"):
    return manifest(POD, name, namespace, spec={"nodeName": node, "containers": []}, status={"phase": "Running"})


def node(name):
    return manifest(NODE, name, status={"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "1"}]})


def write_at_random(server, rng, *, is_ours):
    key = Key(POD, rng.choice(["team", "team-b"]), rng.choice("pqrs"))
    live = server.objects.get(key)
    if live and rng.random() < 0.3:
        server.delete(key)
        if is_ours:
            server.cache.refresh(key)
        return key
    patches = [
        {"metadata": {"labels": {"app": rng.choice(["x", "y", "z", None])}}},
        {"metadata": {"annotations": {"note": rng.choice(["n", None])}}},
        {"spec": {"nodeName": (live and live.node_name) or rng.choice("ab")}},
        {"status": {"phase": "Succeeded"}},
    ]
    new = (
        server.patch(key, rng.choice(patches))
        if live
        else server.write(pod(key.name, rng.choice(["", "a"]), key.namespace))
    )
    if is_ours:
        server.cache.put(key, deepcopy(new))
    return key


def answers_of(snapshot):
    return {query: (snapshot.pods(query), snapshot.pods_by_node(query)) for query in MEANINGS}


@pytest.mark.parametrize("seed", range(15))
def test_a_cache_with_late_events_never_goes_back_and_ends_as_a_new_list(seed):
    rng, server = random.Random(seed), Server(ALL_PODS)
    (store,), newest, gone = server.events, {}, set()
    earlier = answers_of(server.cache.snapshot())
    for _ in range(80):
        frozen, action, own_key = deepcopy(earlier), rng.random(), None
        if action < 0.4:
            write_at_random(server, rng, is_ours=False)
        elif action < 0.6:
            own_key = write_at_random(server, rng, is_ours=True)
        elif action < 0.65:
            server.relist(store, lambda: write_at_random(server, rng, is_ours=True))
        elif action < 0.75:
            snapshot = server.cache.snapshot()
            confirmed = server.cache.confirm(snapshot, [RUNNING_ON_A]) or snapshot
            assert confirmed.pods(RUNNING_ON_A) == server.list(RUNNING_ON_A)
        else:
            server.deliver(rng.choice([1, 2, None]))

        snapshot = server.cache.snapshot()
        answers, pods = answers_of(snapshot), snapshot.pods(ALL_PODS)
        assert earlier == frozen
        if own_key:
            assert snapshot.get(own_key) == server.objects.get(own_key)
        if not server.events[store]:
            assert (pods, store._tombstones) == (server.list(ALL_PODS), {})
        assert gone.isdisjoint(obj.uid for obj in pods)
        gone |= {obj.uid for obj in earlier[ALL_PODS][0]} - {obj.uid for obj in pods}
        for obj in pods:
            last = newest.setdefault(obj.key, obj)
            assert obj is last or obj.resource_version > last.resource_version
            newest[obj.key] = obj
        for query, (listed, by_node) in answers.items():
            listed_before, by_node_before = earlier[query]
            assert listed == list(filter(MEANINGS[query], pods))
            assert by_node == {
                obj.node_name: tuple(p for p in listed if p.node_name == obj.node_name) for obj in listed
            }
            assert (listed is listed_before, by_node is by_node_before) == (listed == listed_before,) * 2
            assert all(
                of_node is by_node_before[name]
                for name, of_node in by_node.items()
                if of_node == by_node_before.get(name)
            )
        earlier = answers


def test_a_known_query_looks_only_at_what_has_changed():
    server, looked_at = Server(ALL_PODS), []
    for index in range(50):
        server.write(pod(f"p{index}", f"n{index}"))
    server.deliver()
    query = Query(POD, keep=lambda obj: not looked_at.append(obj.name))
    server.cache.snapshot().pods_by_node(query)
    looked_at.clear()

    server.patch(pod("p7").key, {"status": {"phase": "Failed"}})
    server.deliver()
    snapshot = server.cache.snapshot()

    assert (snapshot.pods_by_node(query)["n7"][0].phase, looked_at, server.reads) == ("Failed", ["p7"], [])


def test_our_write_that_takes_an_object_out_of_a_selector_is_not_undone_by_an_earlier_event():
    ours = Query(CONFIG_MAP, labels="ours")
    server = Server(ours)
    key = server.write(manifest(CONFIG_MAP, "a", "team", labels={"ours": ""})).key
    server.deliver()
    server.patch(key, {"data": {"x": "1"}})
    server.cache.put(key, server.patch(key, {"metadata": {"labels": None}}))
    server.deliver(1)
    assert server.cache.snapshot().list(ours) == []

    server.patch(key, {"metadata": {"labels": {"ours": ""}}})
    server.deliver()
    assert server.cache.snapshot().list(ours) == [server.objects[key]]


def test_a_list_replaces_newer_versions_after_a_restore_of_etcd():
    server = Server(ALL_PODS)
    server.write(pod("p"))
    backup = dict(server.objects), server.version
    server.patch(pod("p").key, {"status": {"phase": "Failed"}})
    server.write(pod("q"))
    server.deliver()
    server.objects, server.version = backup

    server.relist(*server.events)

    assert server.cache.snapshot().pods(ALL_PODS) == list(server.objects.values())


@pytest.mark.parametrize(("fields", "expected"), [("spec.unschedulable=true", "a"), ("spec.unschedulable==false", "b")])
def test_a_boolean_field_is_selected_by_its_text(fields, expected):
    nodes = [merged(node("a"), {"spec": {"unschedulable": True}}), node("b")]
    assert [obj.name for obj in filter(Filter(Query(NODE, fields=fields)).matches, nodes)] == [expected]


def changed_by(patch, target):
    server = Server(FULL_NODES)
    key = server.write(node("a")).key
    server.deliver()
    snapshot = server.cache.snapshot()
    snapshot.prefetch([target])
    written = server.patch(key, patch)
    server.deliver()
    changed = server.cache.changed_kinds([snapshot])
    assert server.cache.snapshot().node("a") == written
    return changed == {NODE}


def with_ready(**fields):
    return {"status": {"conditions": [{"type": "Ready", "status": "True", **fields}]}}


@pytest.mark.parametrize(
    ("patch", "concerns_metadata", "concerns_all"),
    [
        (with_ready(lastHeartbeatTime="2"), False, False),
        ({"metadata": {"annotations": {"example.com/scanned": "now"}}}, False, False),
        ({"status": {"volumesInUse": ["a"]}}, False, False),
        ({"status": {"allocatable": {"nvidia.com/gpu": "7"}}}, False, True),
        ({"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}, False, True),
        (with_ready(status="Unknown"), True, True),
        ({"spec": {"unschedulable": True}}, True, True),
        ({"metadata": {"labels": {"example.com/rack": "7"}}}, True, True),
    ],
)
def test_only_what_a_planner_may_read_of_a_node_counts_as_a_change(patch, concerns_metadata, concerns_all):
    changes = [changed_by(patch, target) for target in (NODES, FULL_NODES, Key(NODE, "", "a"))]
    assert changes == [concerns_metadata, concerns_all, concerns_all]


def test_each_annotation_of_a_node_that_planners_name_counts_as_a_change():
    modules = (names, nfd, quarantine, monitors, neighbours, record)
    constants = [value for module in modules for name, value in vars(module).items() if "ANNOTATION" in name]
    groups = (
        value.values() if isinstance(value, dict) else [value] if isinstance(value, str) else value
        for value in constants
    )
    keys = {key for group in groups for key in group}
    assert len(keys) > 10
    assert [key for key in keys if not changed_by({"metadata": {"annotations": {key: "x"}}}, NODES)] == []


@pytest.mark.parametrize("is_edited", [False, True])
def test_our_own_status_is_no_change_but_hides_no_edit(is_edited):
    server = Server(POLICIES[0])
    key = server.write(manifest(CLUSTER_POLICY, "policy")).key
    server.deliver()
    snapshot = server.cache.snapshot()
    snapshot.prefetch([POLICIES[0], key])
    if is_edited:
        server.patch(key, {"spec": {"driver": {}}})
    server.cache.put_own_status(server.patch(key, {"status": {"state": "ready"}}))
    server.deliver()

    assert bool(server.cache.changed_kinds([snapshot])) == is_edited


def test_a_stale_store_is_a_change_and_is_not_read():
    server = Server(ALL_PODS)
    snapshot = server.cache.snapshot()
    snapshot.list(ALL_PODS)
    created = server.write(pod("p"))
    next(iter(server.events)).mark_stale()

    assert server.cache.changed_kinds([snapshot]) == {POD}
    later = server.cache.snapshot()
    assert (later.list(ALL_PODS), server.cache.is_watching(later)) == ([created], False)
    assert server.cache.confirm(later, [RUNNING_ON_A]) is server


def test_what_may_not_even_be_read_does_not_make_a_run_poll(monkeypatch):
    def deny(_query):
        raise AccessDenied("Permission is missing.", FORBIDDEN)

    server = Server(ALL_PODS)
    monkeypatch.setattr(server, "list", deny)
    snapshot = server.cache.snapshot()
    with pytest.raises(AccessDenied):
        snapshot.list(Query(CONFIG_MAP))
    assert server.cache.is_watching(snapshot)

    snapshot.get(Key(LEASE, "ns", "budget"))
    assert not server.cache.is_watching(snapshot)


def test_live_reads_keep_their_order_and_are_not_repeated_for_a_busy_node():
    server = Server(FULL_NODES, ALL_PODS, Query(LEASE))
    lease, busy = server.write(manifest(LEASE, "budget", "ns")), server.write(node("a"))
    server.deliver()
    reads, snapshot = [lease.key, busy.key, RUNNING_ON_A], server.cache.snapshot()
    assert (server.cache.confirm(snapshot, reads), server.reads) == (None, reads)

    late, as_read = server.write(pod("late")), server.patch(busy.key, with_ready(lastHeartbeatTime="2"))
    server.delete(lease.key)
    newer = server.cache.confirm(snapshot, reads)
    latest = server.patch(busy.key, with_ready(lastHeartbeatTime="3"))
    server.deliver()
    server.reads.clear()

    assert (newer.get(lease.key), newer.nodes(), newer.pods(ALL_PODS)) == (None, [as_read], [late])
    assert (server.cache.confirm(newer, reads[::2]), server.reads) == (None, [])
    assert server.cache.confirm(newer, reads[::-1]).nodes() == [latest]


def test_a_workload_is_not_written_for_a_spec_that_has_been_replaced():
    server = Server(POLICIES[0], Query(DAEMON_SET))
    policy, workload = (
        server.write(manifest(CLUSTER_POLICY, "policy")),
        server.write(manifest(DAEMON_SET, "plugin", "ns")),
    )
    server.deliver()
    reader = Reader(None, server.cache)
    snapshot = reader.snapshot()
    snapshot.list(POLICIES[0])
    edited = server.patch(policy.key, {"spec": {"devicePlugin": {}}})

    assert reader.newer_snapshot(snapshot, Plan()) is None
    newer = reader.newer_snapshot(snapshot, Plan([patch_step(workload, workload, "")]))
    assert newer.list(POLICIES[0]) == [edited]


def test_filters_that_are_made_anew_and_queries_that_are_no_longer_asked_do_not_pile_up():
    server = Server(ALL_PODS, FULL_NODES)
    pods, nodes = server.events
    created = server.write(pod("p"))
    server.deliver()
    first = server.cache.snapshot()
    first.prefetch([NODES, RUNNING_ON_A])
    for _ in range(40):
        assert server.cache.snapshot().pods(Query(POD, keep=lambda _: True)) == [created]
    views = server.cache._replicas[pods]._views_by_query
    assert len(views) < 20

    waiting = server.cache.snapshot()
    waiting.list(ALL_PODS)
    server.now += UNUSED_SECONDS + 1
    server.cache.changed_kinds([waiting])

    assert server.cache.snapshot().memory is first.memory
    assert (list(views), pods.has_subscribers, nodes.has_subscribers) == ([ALL_PODS], True, False)


def test_a_filter_that_fails_does_so_where_the_planner_asks():
    server, query = Server(ALL_PODS), Query(POD, keep=lambda obj: obj["missing"])
    snapshot = server.cache.snapshot()
    snapshot.list(query)
    server.write(pod("p"))
    server.deliver()

    assert server.cache.changed_kinds([snapshot]) == {POD}
    with pytest.raises(KeyError):
        server.cache.snapshot().list(query)


def test_a_secret_in_the_record_of_a_node_is_found_when_the_node_or_the_marks_change():
    def record_on(name, secret):
        annotations = {names.UPGRADE_RECORD_ANNOTATION: json.dumps({"previous": {"image": secret}})}
        server.write(node(name).with_metadata(annotations=annotations))

    def mark(*secrets):
        policy = manifest(CLUSTER_POLICY, "policy", spec={"values": list(secrets)})
        server.write(merged(mark_vaulted_values(policy, None, set(secrets), is_all_vaulted=False), {"spec": None}))

    def found():
        server.deliver()
        snapshot = server.cache.snapshot()
        snapshot.prefetch([NODES, POLICIES[0]])
        return vaulted_values_in(snapshot, [])

    server = Server(FULL_NODES, POLICIES[0])
    record_on("a", "first-s3cr3t")
    mark("second-s3cr3t")
    assert found() == set()
    record_on("b", "second-s3cr3t")
    assert (found(), found()) == ({"second-s3cr3t"}, set())
    mark("first-s3cr3t")
    assert found() == {"first-s3cr3t"}
