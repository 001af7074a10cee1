"""Hold a fleet as data, for planners to read as from a cache. Steps apply as they stand, and pods start at once."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import count

from plugins.module_utils._common.data import checksum, merged
from plugins.module_utils._common.times import timestamp
from plugins.module_utils._k8s import kinds
from plugins.module_utils._k8s.kinds import Key
from plugins.module_utils._k8s.selectors import Selector
from plugins.module_utils._k8s.snapshot import EmptySnapshot, Query
from plugins.module_utils._k8s.views import manifest, view_of

from ..lab.machines import Machine

NAMESPACE = "gpu-operator"
GPU = "nvidia.com/gpu"
_SERVER_FIELDS = ("uid", "creationTimestamp", "generation", "resourceVersion")
_NOT_SERVED = (kinds.CLUSTER_VERSION, kinds.SERVICE_MONITOR)


def _matches(query, obj):
    if query.namespace not in ("", obj.namespace) or not Selector.parse(query.labels).selects(obj.labels):
        return False
    fields = {"metadata.name": obj.name, "metadata.namespace": obj.namespace}
    if query.kind == kinds.POD:
        fields |= {"spec.nodeName": obj.node_name, "status.phase": obj.phase}
    return Selector.parse(query.fields).selects(fields) and (query.keep is None or query.keep(obj))


class FleetSnapshot(EmptySnapshot):
    def __init__(self, fleet, is_from_cache):
        self._fleet, self.is_from_cache = fleet, is_from_cache
        if is_from_cache:
            self.memory = fleet.memory

    def serves(self, query):
        return query.kind not in _NOT_SERVED

    def get(self, key):
        return self._fleet.objects[key.kind].get((key.namespace, key.name))

    def dry_run_apply(self, desired):
        live = self.get(desired.key)
        return merged(live, desired) if live else desired

    def list(self, query):
        return [obj for _, obj in sorted(self._fleet.matching(query).items())]

    def pods_by_node(self, query):
        return dict(self._fleet.pods_by_node(query))


class DataFleet:
    def __init__(self):
        self.now = datetime(2027, 1, 4, 12, tzinfo=UTC)
        self.memory = {}
        self.objects = defaultdict(dict)
        self._results, self._by_node = defaultdict(dict), {}
        self._serial = count(1)
        self._unsettled = set()

    def snapshot(self, *, is_from_cache=True):
        return FleetSnapshot(self, is_from_cache)

    def matching(self, query):
        results = self._results[query.kind]
        if query not in results:
            results[query] = {key: obj for key, obj in sorted(self.objects[query.kind].items()) if _matches(query, obj)}
        return results[query]

    def pods_by_node(self, query):
        if query not in self._by_node:
            self._by_node[query] = by_node = {}
            for pod in self.matching(query).values():
                by_node[pod.node_name] = (*by_node.get(pod.node_name, ()), pod)
        return self._by_node[query]

    def get(self, kind, name, namespace=""):
        return self.objects[kind].get((namespace, name))

    def put(self, obj):
        old, serial = self.get(obj.kind, obj.name, obj.namespace), next(self._serial)
        given = (old or {}).get("metadata") or {"uid": checksum(serial), "creationTimestamp": timestamp(self.now)}
        metadata = {**obj["metadata"], **{name: given[name] for name in _SERVER_FIELDS if name in given}}
        metadata["generation"] = metadata.get("generation", 0) + (not old or old.get("spec") != obj.get("spec"))
        stored = view_of({**obj, "metadata": {**metadata, "resourceVersion": str(serial)}})
        if obj.kind == kinds.CRD:
            stored["status"] = {"conditions": [{"type": "Established", "status": "True"}]}
        self._replace(obj.key, old, stored)
        return stored

    def patch(self, kind, name, patch):
        return self.put(merged(self.get(kind, name), patch))

    def delete(self, key):
        if old := self.get(key.kind, key.name, key.namespace):
            self._replace(key, old, None)

    def _replace(self, key, old, new):
        place = key.namespace, key.name
        for query, result in [(Query(key.kind), self.objects[key.kind]), *self._results[key.kind].items()]:
            if is_match := new is not None and _matches(query, new):
                result[place] = new
            elif result.pop(place, None) is None:
                continue
            if (by_node := self._by_node.get(query)) is not None:
                node = (old or new).node_name
                others = [pod for pod in by_node.pop(node, ()) if pod.key != key]
                if pods := (*others, *([new] if is_match else [])):
                    by_node[node] = tuple(sorted(pods, key=lambda pod: pod.qualified_name))
        if key.kind in (kinds.NODE, kinds.POD):
            self._unsettled.add(key.name if key.kind == kinds.NODE else (old or new).node_name)
        elif key.kind == kinds.DAEMON_SET and old is None:
            self._unsettled.update(name for _, name in self.objects[kinds.NODE])

    def apply(self, plan):
        for step in plan.steps:
            if step.after is None:
                self.delete(step.key)
            elif step.verb == "patch":
                self.put(merged(self.get(step.key.kind, step.key.name, step.key.namespace), step.body))
            else:
                self.put(merged(step.after, step.body) if step.verb == "apply" else step.after)

    def add_node(self, name, labels=None, **properties):
        machine = Machine(**properties)
        labels = {"kubernetes.io/hostname": name, **machine.nfd_labels, **machine.gfd_labels, **(labels or {})}
        resources = {GPU: str(machine.gpus)}
        status = {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": timestamp(self.now)}],
            "nodeInfo": {"containerRuntimeVersion": machine.runtime, "kubeletVersion": machine.kubelet},
        }
        self.put(manifest(kinds.NODE, name, labels=labels, spec={"providerID": name}, status=status))

    def remove_node(self, name):
        for pod in self.pods_by_node(Query(kinds.POD)).get(name, ()):
            self.delete(pod.key)
        self.delete(Key(kinds.NODE, "", name))

    def add_job(self, name, nodes, annotations=None):
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": checksum(name), "controller": True}
        for node in nodes:
            spec = {"containers": [{"name": "main", "resources": {"limits": {GPU: "4"}}}]}
            pod = manifest(kinds.POD, f"{name}-{node}", "team", annotations=annotations, spec=spec)
            self._start(pod, node, owner)

    def _start(self, pod, node, owner):
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp(self.now)}
        status = {"phase": "Running", "startTime": timestamp(self.now), "conditions": [ready]}
        self.put(merged(pod, {"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": node}, "status": status}))

    def settle(self):
        """Give each changed node its DaemonSets' pods, and bring their statuses up to date. No pod is ever rolled."""
        self.now += timedelta(seconds=1)
        names = sorted(self._unsettled)
        for daemon_set in list(self.objects[kinds.DAEMON_SET].values()):
            self._run(daemon_set, names)
        self._unsettled.clear()

    def _run(self, daemon_set, names):
        template, revision = daemon_set.template, checksum(daemon_set["spec"]["template"])[:8]
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": daemon_set.name, "uid": daemon_set.uid}
        owner["controller"] = True
        own = {"daemon-set": daemon_set.uid}
        labels = {**template.labels, **own, "controller-revision-hash": revision}
        if not self.get(kinds.CONTROLLER_REVISION, revision, NAMESPACE):
            data = {"spec": {"template": daemon_set["spec"]["template"]}}
            stored = manifest(kinds.CONTROLLER_REVISION, revision, NAMESPACE, labels=labels, data=data)
            self.put(stored.with_metadata(ownerReferences=[owner]))
        query = Query(kinds.POD, labels=f"daemon-set={daemon_set.uid}")
        for name in names:
            node, pods = self.get(kinds.NODE, name), self.pods_by_node(query).get(name, ())
            if not (node and node.is_selected_by(template.spec)):
                for pod in pods:
                    self.delete(pod.key)
            elif not pods:
                pod_name = f"{daemon_set.name}-{next(self._serial)}"
                pod = manifest(kinds.POD, pod_name, NAMESPACE, labels=labels, spec=dict(template.spec))
                self._start(pod.with_metadata(annotations=template.annotations), name, owner)
        total = len(self.matching(query))
        status = {
            "observedGeneration": daemon_set.generation,
            "desiredNumberScheduled": total,
            "currentNumberScheduled": total,
            "numberReady": total,
            "updatedNumberScheduled": len(self.matching(query._replace(labels=f"controller-revision-hash={revision}"))),
        }
        if status != daemon_set.get("status"):
            self.put(merged(daemon_set, {"status": status}))
