"""This module serves the model of a fleet as an API server would, to runs that read it through the real cache."""

from collections import defaultdict
from copy import copy

from plugins.module_utils._common.data import dig
from plugins.module_utils._k8s.cache.cache import Cache
from plugins.module_utils._k8s.cache.store import Store, Stores
from plugins.module_utils._k8s.kinds import DAEMON_SET, GPU_ROLLOUT, NODE, NVIDIA_DRIVER, POD, Key
from plugins.module_utils._k8s.names import OPERAND_LABEL
from plugins.module_utils._k8s.selectors import Selector
from plugins.module_utils._k8s.snapshot import FULL_NODES, POOLS, ROLLOUTS, EmptySnapshot, Query
from plugins.module_utils._k8s.views import manifest, view_of
from plugins.module_utils._operands.base.placement import Placement
from plugins.module_utils._rollout.live_reads import live_reads

from .upgrade_world import LEASE, Reading
from .world_pods import WorldPodLister

KINDS = (NVIDIA_DRIVER, GPU_ROLLOUT, LEASE.kind, NODE, DAEMON_SET, POD)


class WorldApi:
    """It notices the world's changes when it is asked, and turns them into events."""

    def __init__(self, world):
        self.world = world
        # A mapping of names to objects is replaced when it changes, so a snapshot can keep it.
        self._objects = {kind: {} for kind in KINDS}
        self._sources = {kind: {} for kind in KINDS}
        self._events = defaultdict(list)
        # This has the pool, the pod or the deployed version that each object stands for, by its resource version.
        self._originals = {}

    def objects(self, kind):
        self._sync(kind)
        return self._objects.get(kind, {})

    def events(self, kind):
        self._sync(kind)
        return self._events[kind]

    def now(self):
        """Return a snapshot of this very moment."""
        return ApiSnapshot({kind: self.objects(kind) for kind in KINDS}.get)

    def read(self, snapshot):
        """Read in the order of ClusterState."""
        pools = {obj.name: self._originals[obj.resource_version] for obj in snapshot.list(POOLS)}
        rollouts = sorted(map(self.world.parse, snapshot.list(ROLLOUTS)), key=lambda rollout: rollout.revision)
        lease = snapshot.get(LEASE)
        nodes = {node.name: node for node in snapshot.nodes(FULL_NODES)}
        deployed = {obj.name: self._originals[obj.resource_version] for obj in snapshot.list(Query(DAEMON_SET))}
        pods = [self._originals[pod.resource_version] for pod in snapshot.pods(Query(POD))]
        lister = WorldPodLister(pods, nodes)
        states = [lister.node_state(node, pools[node.labels["pool"]], deployed) for node in nodes.values()]
        return _RememberingReading(pools, rollouts, lease, states, pods, self.world.now)

    def _sync(self, kind):
        sources, known = self._sources_of(kind), self._sources.get(kind, {})
        if sources == known:
            return
        objects, events = dict(self._objects[kind]), []
        for name in (name for name in sources if sources[name] != known.get(name)):
            known[name] = copy(sources[name]) if kind in (POD, NVIDIA_DRIVER) else sources[name]
            objects[name] = self._as_object(kind, name, known[name])
            events.append({"type": "MODIFIED", "object": objects[name]})
        events.sort(key=lambda event: event["object"].resource_version)
        for name in sorted(known.keys() - sources.keys()):
            del known[name]
            gone = objects.pop(name).with_metadata(resourceVersion=self.world.next_version())
            events.append({"type": "DELETED", "object": gone})
        self._objects[kind] = objects
        self._events[kind] += events

    def _sources_of(self, kind):
        world = self.world
        if kind == DAEMON_SET:
            return {name: world.deployed_version(name) for name in world.pools}
        if kind == LEASE.kind:
            return {LEASE.name: world.lease} if world.lease else {}
        return {NVIDIA_DRIVER: world.pools, GPU_ROLLOUT: world.rollouts, NODE: world.nodes, POD: world.pods}.get(
            kind, {}
        )

    def _as_object(self, kind, name, source):
        if kind == POD:
            obj = source.view().with_metadata(labels={OPERAND_LABEL: None if source.role == "job" else source.role})
        elif kind == DAEMON_SET:
            obj = manifest(kind, name, "ns", labels={OPERAND_LABEL: "driver"}, spec={"containers": []})
        elif kind == NVIDIA_DRIVER:
            obj = manifest(kind, name)
        else:
            return view_of({**source, "apiVersion": kind.api_version, "kind": kind.name})
        obj = obj.with_metadata(uid=name, resourceVersion=self.world.next_version())
        self._originals[obj.resource_version] = source
        return obj


class _RememberingReading(Reading):
    def advance(self, *args, **options):
        self.state = super().advance(*args, **options)
        return self.state


class ApiSnapshot(EmptySnapshot):
    def __init__(self, objects_of, on_read=lambda _target: None):
        self._objects_of, self._on_read = objects_of, on_read
        self._answers = {}

    def prefetch(self, queries):
        for target in queries:
            self._answer(target)

    def get(self, key):
        return self._answer(key)

    def list(self, query):
        return self._answer(query)

    def _answer(self, target):
        if target not in self._answers:
            self._on_read(target)
            objects = self._objects_of(target.kind) or {}
            if isinstance(target, Key):
                self._answers[target] = objects.get(target.name)
            else:
                selector = Selector.parse(target.labels)
                self._answers[target] = [
                    obj for obj in objects.values() if selector.selects(obj.labels) and _has_fields(obj, target.fields)
                ]
        return self._answers[target]


def _has_fields(obj, fields):
    for term in filter(None, fields.split(",")):
        path, _, wanted = term.partition("=")
        value = str(dig(obj, *path.removesuffix("!").split(".")) or "")
        if (value.lower() == wanted.lower()) == path.endswith("!"):
            return False
    return True


class Watch:
    def __init__(self, api, kind):
        self._api, self._kind = api, kind
        self.store = Store(LEASE if kind == LEASE.kind else Query(kind))
        self.is_stalled = False
        self.list_again()

    @property
    def backlog(self):
        return len(self._api.events(self._kind)) - self._position

    def deliver(self, count):
        for event in self._api.events(self._kind)[self._position : self._position + count]:
            self.store.apply(event)
        self._position += count

    def expire(self):
        """The server answers 410, so the events that were still to come are lost."""
        self.store.mark_stale()

    def list_again(self, meanwhile=lambda: None):
        items, position = list(self._api.objects(self._kind).values()), len(self._api.events(self._kind))
        version = self._api.world.next_version()

        def pages():
            meanwhile()
            yield {"metadata": {"resourceVersion": version}, "items": items}

        self.store.replace(pages())
        self._position = position
        self.store.mark_current()


class LaggingCache:
    """This is the cache of one process. Without `random`, only the watches that a test stalls are behind."""

    def __init__(self, api, random=None, meanwhile=lambda: None):
        """`meanwhile` lets the world go on before each request."""
        self._api, self._random, self._meanwhile = api, random, meanwhile
        self.watches = {kind: Watch(api, kind) for kind in KINDS}
        stores = Stores(watch.store for watch in self.watches.values())
        self._cache = Cache(stores, lambda: ApiSnapshot(api.objects, self._on_read), clock=lambda: 0)
        # These are the chances that a watch stalls before a plan, and that it goes on again.
        self._chances = {kind: random.choice([(0, 1), (0.3, 0.3), (0.2, 0.05)]) for kind in KINDS} if random else {}
        self.requests = []

    def stall(self, *kinds):
        for kind in kinds:
            self.watches[kind].deliver(self.watches[kind].backlog)
            self.watches[kind].is_stalled = True

    def plan(self, planner):
        """Plan until the live reads agree, as the engine does."""
        for kind, watch in self.watches.items():
            if self._random:
                self._disturb(watch, *self._chances[kind])
            elif not watch.is_stalled:
                watch.deliver(watch.backlog)
        snapshot = self._cache.snapshot()
        while True:
            reading = self._api.read(snapshot)
            plan = planner(reading)
            daemon_sets = {
                Placement(name, "os", pool.kernel): snapshot.get(Key(DAEMON_SET, "ns", name))
                for name, pool in reading.pools.items()
            }
            newer = self._cache.confirm(snapshot, live_reads(plan.steps, snapshot, *reading.state, daemon_sets))
            if newer is None:
                return reading, plan
            snapshot = newer

    def after_write(self, step, *, was_written):
        """Take in the outcome, as apply_steps does."""
        if was_written and step.after is not None:
            self._cache.put(step.key, self._api.objects(step.key.kind)[step.key.name])
            return
        meanwhile, self._meanwhile = self._meanwhile, lambda: None
        for key in filter(None, [step.key, None if was_written else step.precondition]):
            self._cache.refresh(key)
        self._meanwhile = meanwhile

    def _disturb(self, watch, stalls, goes_on):
        random = self._random
        if watch.store.is_stale:
            if random.random() < 0.7:
                watch.list_again(self._meanwhile)
        elif random.random() < 0.01:
            watch.expire()
        else:
            watch.is_stalled = random.random() > goes_on if watch.is_stalled else random.random() < stalls
            if not watch.is_stalled:
                watch.deliver(random.choice([watch.backlog, watch.backlog, random.randint(0, watch.backlog)]))

    def _on_read(self, target):
        if target.kind in KINDS:
            self.requests.append(target)
            self._meanwhile()
