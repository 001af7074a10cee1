"""This module simulates the kubelets of all nodes, and what NVIDIA's and NFD's containers would do on them.

No container runs. A pod turns ready only after the operand that it waits for, and takes a moment to stop.
"""

import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import urllib3

from . import recorder
from .api import Refused, eventually
from .check_programs import LogServer, run_check
from .device_plugin import CONTAINER as _PLUGIN
from .device_plugin import DevicePlugins
from .dra_controller import Controller
from .dra_plugin import Plugins
from .driver_manager import CONTAINER as MANAGER
from .driver_manager import DriverManager, Kernel, env_of
from .machines import NFD, Machine

_REQUEST_ERRORS = (Refused, urllib3.exceptions.HTTPError, OSError)
_DRIVER, _TOOLKIT = "nvidia-driver-ctr", "nvidia-container-toolkit-ctr"
_MIG, _CHECK_LABEL = "nvidia.com/mig.config", "gpufleet.nvidia/health-check"
_NFD_RECORD = "nfd.node.kubernetes.io/feature-labels"


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    is_up = any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
    return is_up and "deletionTimestamp" not in pod["metadata"]


def _version(obj):
    return int(obj["metadata"]["resourceVersion"])


def _container_names(specs):
    return {container["name"] for spec in specs for container in spec["containers"]}


def _has_image(pod, text):
    return any(text in container["image"] for container in pod["spec"]["containers"])


def _crashes(container, machine, is_init):
    never_starts = machine.crashing in container["image"] or machine.crashing == container["name"]
    return never_starts or (machine.crashed in container["image"] and not is_init)


def _failed_runs(count):
    return {"restartCount": count, "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}}}


class Kubelets:
    def __init__(self, api, certificate):
        self._log_server = LogServer(certificate)
        self._device_plugins, self._recorder = DevicePlugins(api, self._log_server), recorder.Recorder(api)
        # This has when each run of a container began and ended.
        self._times = {}
        self._api, self._plugins = api, Plugins(api)
        self._cache = {"Pod": {}, "Node": {}, "DaemonSet": {}}
        self._versions = dict.fromkeys(self._cache, 0)
        self._events = None
        self._reported = {}
        self._since = {}
        # The keys are the UID of a node or of a driver pod, together with the node's boot count.
        self._kernels, self._managers = defaultdict(Kernel), {}
        self._has_events = threading.Event()
        self._stopped = threading.Event()

    def start(self):
        for kind in self._cache:
            threading.Thread(target=self._watch, args=(kind,), daemon=True).start()
        for loop in (self._run_kubelets, self._run_domain_controller):
            threading.Thread(target=loop, daemon=True).start()

    def stop(self):
        self._stopped.set()
        self._log_server.shutdown()

    @contextmanager
    def recording(self):
        """Yield the objects as they are now, and a list that collects the events from now on."""
        self._catch_up()
        self._events = events = []
        try:
            yield {kind: dict(objects) for kind, objects in self._cache.items()}, events
            self._catch_up()
        finally:
            self._events = None

    def _catch_up(self):
        for kind in ("Node", "Pod"):
            newest = max((_version(item) for item in self._api.list(kind, "")), default=0)
            eventually(lambda kind=kind, newest=newest: self._versions[kind] >= newest, f"the watch on {kind}s")

    def _watch(self, kind):
        while not self._stopped.wait(0.05):
            with suppress(*_REQUEST_ERRORS):
                listed = self._list(kind)
                self._cache[kind] = {item["metadata"]["uid"]: item for item in listed["items"]}
                self._versions[kind] = _version(listed)
                for event in self._api.watch(kind, listed["metadata"]["resourceVersion"]):
                    if event["type"] == "ERROR":
                        break
                    self._take_event(kind, event)

    def _list(self, kind):
        return self._api.request("GET", self._api.path(kind, "", ""))

    def _take_event(self, kind, event):
        objects, uid = self._cache[kind], event["object"]["metadata"]["uid"]
        objects[uid] = event["object"]
        if event["type"] == "DELETED":
            del objects[uid]
        if (events := self._events) is not None:
            events.append(event)
        self._versions[kind] = _version(event["object"])
        self._has_events.set()

    def _run_kubelets(self):
        while not self._stopped.wait(0.01):
            self._has_events.wait(0.05)
            self._has_events.clear()
            pods = defaultdict(list)
            for pod in list(self._cache["Pod"].values()):
                pods[pod["spec"].get("nodeName")].append(pod)
            deployed = _container_names(
                ds["spec"]["template"]["spec"] for ds in list(self._cache["DaemonSet"].values())
            )
            running = _container_names(pod["spec"] for group in pods.values() for pod in group if is_ready(pod))
            for node in list(self._cache["Node"].values()):
                name = node["metadata"]["name"]
                readiness = (condition for condition in node["status"]["conditions"] if condition["type"] == "Ready")
                if name in pods and all(condition["status"] == "True" for condition in readiness):
                    self._sync_node(node, pods[name], deployed, has_nfd_master="master" in running)

    def _run_domain_controller(self):
        while not self._stopped.wait(0.15):
            pods = list(self._cache["Pod"].values())
            for pod in pods:
                command = pod["spec"]["containers"][0].get("command", [])
                if is_ready(pod) and command[:1] == ["compute-domain-controller"]:
                    with suppress(*_REQUEST_ERRORS):
                        Controller(self._api, pod).reconcile(pods)

    def _sync_node(self, node, pods, deployed, has_nfd_master):
        machine = Machine.of(node)
        if machine.boots != int(node["status"]["nodeInfo"]["bootID"] or 0):
            with suppress(*_REQUEST_ERRORS):
                self._boot(node, machine, pods)
            return
        kernel = self._kernels[node["metadata"]["uid"], machine.boots]
        running = _container_names(pod["spec"] for pod in pods if is_ready(pod))
        # Where no DaemonSet provides the driver or the toolkit, the host has its own.
        running |= {_DRIVER, _TOOLKIT} - deployed
        if node["metadata"]["labels"].get("nvidia.com/gpu.deploy.driver", "true") != "true":
            running.add(_DRIVER)
        passed = {"driver-validation": _DRIVER in running, "toolkit-validation": {_DRIVER, _TOOLKIT} <= running}
        passed["plugin-validation"] = _PLUGIN in running
        held = {pod["metadata"]["uid"] for pod in pods if "resourceClaims" in pod["spec"]}
        with suppress(*_REQUEST_ERRORS):
            self._publish(node, machine, running, has_nfd_master)
            plugins = (pod for pod in pods if is_ready(pod) and _PLUGIN in _container_names([pod["spec"]]))
            self._device_plugins.sync(node, machine, next(plugins, None))
            held = self._plugins.sync(node, machine, pods, running)
        for pod in (pod for pod in pods if pod["metadata"]["uid"] not in held):
            with suppress(*_REQUEST_ERRORS):
                if "deletionTimestamp" in pod["metadata"]:
                    self._terminate(pod, machine)
                elif pod["status"].get("phase") == "Running" and _CHECK_LABEL in pod["metadata"].get("labels", {}):
                    self._run_check(node, pod, machine)
                elif pod["status"].get("phase") not in ("Succeeded", "Failed"):
                    self._sync_pod(pod, machine, passed, kernel)

    def _boot(self, node, machine, pods):
        for pod in filter(is_ready, pods):
            metadata = pod["metadata"]
            down = {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": machine.timestamp}]}
            self._api.patch("Pod", f"{metadata['name']}/status", {"status": down}, metadata["namespace"])
            self._reported.pop(metadata["uid"], None)
            self._since.pop((metadata["uid"], "starting"), None)
        booted = {"status": {"nodeInfo": {"bootID": str(machine.boots)}}}
        self._api.patch("Node", f"{node['metadata']['name']}/status", booted)

    def _manager_of(self, pod, machine, kernel):
        def pods_on_node():
            return [other for other in list(self._cache["Pod"].values()) if other["spec"].get("nodeName") == node]

        key, node = (pod["metadata"]["uid"], machine.boots), pod["spec"]["nodeName"]
        if key not in self._managers:
            self._managers[key] = DriverManager(self._api, pod, kernel, pods_on_node)
        return self._managers[key]

    def _has_lasted(self, pod, phase, seconds):
        now = time.monotonic()
        return now - self._since.setdefault((pod["metadata"]["uid"], phase), now) >= seconds

    def _terminate(self, pod, machine):
        metadata = pod["metadata"]
        if _has_image(pod, machine.unkillable):
            if machine.timestamp > metadata["deletionTimestamp"]:
                self._recorder.warn(pod, machine, *recorder.NOT_KILLED)
        elif self._has_lasted(pod, "stopping", machine.stop_seconds):
            # A Job with a podFailurePolicy keeps its finalizer on the pod until the kubelet has reported its end.
            if metadata.get("finalizers") and pod["status"].get("phase") not in ("Succeeded", "Failed"):
                self._api.patch(
                    "Pod", f"{metadata['name']}/status", {"status": {"phase": "Failed"}}, metadata["namespace"]
                )
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self._api.delete("Pod", metadata["name"], metadata["namespace"], **options)

    def _sync_pod(self, pod, machine, passed, kernel):
        metadata = pod["metadata"]
        if is_ready(pod) and not _has_image(pod, machine.crashed):
            return
        statuses, blocked = {"initContainerStatuses": [], "containerStatuses": []}, False
        lacks_handler = machine.uncreated == "RuntimeClass" and "runtimeClassName" in pod["spec"]
        lacks_volume = _has_image(pod, machine.unmountable)
        has_sandbox = not (lacks_handler or lacks_volume or machine.uncreated == "all")
        if lacks_handler or lacks_volume:
            self._recorder.warn(pod, machine, *(recorder.NO_VOLUME if lacks_volume else recorder.NO_HANDLER))
        for group, is_init in (("initContainers", True), ("containers", False)):
            for container in pod["spec"].get(group, []):
                state, ready, history = {"running": {}}, False, {"restartCount": 0}
                if blocked:
                    state = {"waiting": {"reason": "PodInitializing"}}
                elif not has_sandbox:
                    state = {"waiting": {"reason": "PodInitializing" if is_init else "ContainerCreating"}}
                elif machine.unpullable in container["image"]:
                    state = {"waiting": {"reason": "ImagePullBackOff"}}
                    self._recorder.warn(pod, machine, *recorder.not_pulled(container["image"]))
                elif _crashes(container, machine, is_init):
                    state, history = {"waiting": {"reason": "CrashLoopBackOff"}}, _failed_runs(2)
                elif machine.stuck == container["name"]:
                    if "startupProbe" in container:
                        self._recorder.warn(pod, machine, *recorder.not_started(machine.probe_output))
                elif container["name"] == MANAGER:
                    manager = self._manager_of(pod, machine, kernel)
                    state, ready = manager.state(machine), manager.is_done
                    if manager.failures:
                        history = _failed_runs(manager.failures)
                elif not is_init:
                    ready = self._has_lasted(pod, "starting", machine.start_seconds)
                    if ready and container["name"] == _DRIVER:
                        kernel.is_module_loaded, kernel.digest = True, env_of(container).get("DRIVER_CONFIG_DIGEST")
                elif passed.get(container["name"], True):
                    state, ready = {"terminated": {"exitCode": 0, "reason": "Completed"}}, True
                elif container["name"] == "plugin-validation" and machine.has_validator_given_up:
                    state, history = {"waiting": {"reason": "CrashLoopBackOff"}}, _failed_runs(2)
                blocked = blocked or (is_init and not ready)
                identity = {"name": container["name"], "image": container["image"], "imageID": ""}
                started = "running" in state and (ready or "startupProbe" not in container)
                status = {**identity, **history, "ready": ready, "started": started, "state": state}
                statuses[f"{group[:-1]}Statuses"].append(self._with_times(status, pod, machine))
        if self._reported.get(metadata["uid"]) == statuses:
            return
        is_up = all(status["ready"] for status in statuses["containerStatuses"])
        earlier = {(entry["type"], entry["status"]): entry for entry in pod["status"].get("conditions", [])}
        conditions = [
            earlier.get(
                (name, str(value)), {"type": name, "status": str(value), "lastTransitionTime": machine.timestamp}
            )
            for name, value in (("Ready", is_up), ("PodReadyToStartContainers", has_sandbox))
        ]
        status = {**statuses, "phase": "Pending" if blocked else "Running", "conditions": conditions}
        status["startTime"] = pod["status"].get("startTime", machine.timestamp)
        # Without the resourceVersion, a patch from a stale copy would make a finished pod run again.
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
        self._api.patch("Pod", f"{metadata['name']}/status", patch, metadata["namespace"])
        self._reported[metadata["uid"]] = statuses

    def _with_times(self, status, pod, machine):
        """Each run of a container keeps the times at which it was first seen running, and first seen ended."""
        timed = dict(status)
        for field, run in (("lastState", status["restartCount"] - 1), ("state", status["restartCount"])):
            for kind, state in status.get(field, {}).items():
                key = pod["metadata"]["uid"], machine.boots, status["name"], run
                names = {"waiting": (), "running": ("startedAt",), "terminated": ("startedAt", "finishedAt")}[kind]
                times = {name: self._times.setdefault((*key, name), machine.timestamp) for name in names}
                timed[field] = {kind: state | times}
        return timed

    def _run_check(self, node, pod, machine):
        metadata, container = pod["metadata"], pod["spec"]["containers"][0]
        log, exit_code = run_check(container, machine)
        self._log_server.logs[metadata["namespace"], metadata["name"], container["name"]] = log
        if node["status"].get("daemonEndpoints") != self._log_server.node_status["daemonEndpoints"]:
            self._api.patch("Node", f"{node['metadata']['name']}/status", {"status": self._log_server.node_status})
        elif exit_code is not None:
            ended = {"terminated": {"exitCode": exit_code, "reason": "Error" if exit_code else "Completed"}}
            status = {
                "phase": "Failed" if exit_code else "Succeeded",
                "conditions": [{"type": "Ready", "status": "False"}],
                "containerStatuses": [{**pod["status"]["containerStatuses"][0], "ready": False, "state": ended}],
            }
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
            self._api.patch("Pod", f"{metadata['name']}/status", patch, metadata["namespace"])

    def _publish(self, node, machine, running, has_nfd_master):
        """Write the labels that NFD, GPU feature discovery and the MIG manager would publish."""
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        if "worker" in running and has_nfd_master:
            labels = machine.nfd_labels | (machine.gfd_labels if "gpu-feature-discovery" in running else {})
            if not labels.items() <= node["metadata"]["labels"].items():
                record = {_NFD_RECORD: ",".join(sorted(key.removeprefix(NFD) for key in labels))}
                self._api.patch("Node", name, {"metadata": {"uid": uid, "labels": labels, "annotations": record}})
        labels = node["metadata"]["labels"]
        if "nvidia-mig-manager" in running and _MIG in labels and labels.get(f"{_MIG}.state") != machine.mig_state:
            self._api.label(name, {f"{_MIG}.state": machine.mig_state})
