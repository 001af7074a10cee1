"""Write to a fleet as its kubelets and other people do, and count the LISTs that the product sends."""

import threading
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count
from urllib.parse import parse_qsl, urlsplit

from ..lab.lab import JOBS
from ..lab.machines import heartbeat

# A kubelet reports its node's status this often when nothing has changed.
HEARTBEAT_SECONDS = 300
# Other people write a label, an annotation, a new pod and its deletion in each turn.
WRITES_PER_TURN, TURN_SECONDS, TURNS = 4, 1, 15
_QUIET_SECONDS = 12
_turns = count()


def lists_in(requests):
    """Count the LISTs by their resource, namespace and selectors. Further pages of one do not count.

    A watch that begins with all present objects costs the API server as much, so it counts too.
    """
    lists = Counter()
    for event in requests:
        query = dict(parse_qsl(urlsplit(event["requestURI"]).query))
        sends_all = query.get("resourceVersion", "0") == "0" or query.get("sendInitialEvents") == "true"
        if (event["verb"] == "list" and "continue" not in query) or (event["verb"] == "watch" and sends_all):
            target = event["objectRef"]
            scope = target.get("namespace"), query.get("labelSelector"), query.get("fieldSelector")
            lists[target["resource"], " ".join(filter(None, scope))] += 1
    return lists


def by_resource(lists):
    """Return the counts as text, such as `pods 2, nodes 1`."""
    totals = Counter(resource for resource, _ in lists.elements())
    return ", ".join(f"{resource} {total}" for resource, total in totals.most_common()) or "none"


def await_quiet(lab, running):
    """Wait until the product sends nothing but its Lease's renewals, and computes next to nothing."""

    def is_quiet():
        cpu = running.cpu_seconds
        with lab.audit() as requests:
            time.sleep(_QUIET_SECONDS)
        work = [event for event in requests if event["verb"] != "watch" and _resource(event) != "leases"]
        return not work and running.cpu_seconds - cpu < _QUIET_SECONDS / 10

    running.wait_for(is_quiet, "quiet")


def _resource(event):
    return event.get("objectRef", {}).get("resource")


@contextmanager
def heartbeats(fleet):
    names, turns = fleet.node_names, count()
    with _repeating(lambda: heartbeat(fleet.lab.api, names[next(turns) % fleet.size]), HEARTBEAT_SECONDS / fleet.size):
        yield


def other_people(fleet):
    return _repeating(lambda: _write_as_others(fleet), TURN_SECONDS)


def cost_of_other_people(fleet, running):
    """Return the LISTs and the CPU seconds while only other people and the kubelets write."""
    await_quiet(fleet.lab, running)
    cpu = running.cpu_seconds
    with fleet.lab.audit() as requests, heartbeats(fleet):
        for _ in range(TURNS):
            _write_as_others(fleet)
            time.sleep(TURN_SECONDS)
        # A reaction may be delayed.
        time.sleep(5)
    return lists_in(requests), running.cpu_seconds - cpu


def _write_as_others(fleet):
    api, turn, names = fleet.lab.api, next(_turns), fleet.node_names
    node = names[turn % fleet.size]
    api.label(node, {"example.com/turn": str(turn)})
    api.patch("Node", node, {"metadata": {"annotations": {"example.com/seen": str(turn)}}})
    # The pods keep to one node, since each node that a kubelet serves costs the lab some CPU.
    spec = {"nodeName": names[-1], "containers": [{"name": "main", "image": "web"}]}
    api.create("Pod", f"web-{turn}", JOBS, spec=spec)
    api.delete("Pod", f"web-{turn - 1}", JOBS)


@contextmanager
def _repeating(action, seconds):
    stopped, errors = threading.Event(), []

    def repeat():
        due = time.monotonic()
        try:
            while not stopped.wait((due := due + seconds) - time.monotonic()):
                action()
        except Exception as error:  # noqa: BLE001
            errors.append(error)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
    if errors:
        raise errors[0]
