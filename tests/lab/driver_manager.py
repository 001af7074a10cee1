"""This module simulates NVIDIA's k8s-driver-manager v0.12.0 at each start of a driver pod, with its ServiceAccount.

It follows the command uninstall_driver, awkward parts included: the labels are read once at the start and written back
at the end, and an absent label is written as the empty string.
"""

import re
import time
from dataclasses import dataclass

from .api import Refused

CONTAINER = "k8s-driver-manager"
DEPLOY = "nvidia.com/gpu.deploy."
_PAUSED = "paused-for-driver-upgrade"
_DRA_PLUGIN = "dra-driver"
_ALWAYS_WRITTEN = (
    *("operator-validator", "container-toolkit", "device-plugin", "gpu-feature-discovery", "dcgm-exporter", "dcgm"),
    *("nvsm", "sandbox-validator", "sandbox-device-plugin", "vgpu-device-manager"),
    *(_DRA_PLUGIN, "dra-validator", "dcgm-dra", "dcgm-exporter-dra"),
)
_WRITTEN_IF_SET = ("mig-manager", "client")
# The real program waits five minutes for each operand and a minute after finding a host's driver. A kubelet's backoff
# starts at ten seconds.
_OPERAND_SECONDS, _HOST_DRIVER_SECONDS, BACKOFF_SECONDS = 30, 1, 1


class Failed(Exception):
    """The container exits with an error."""


@dataclass
class Kernel:
    """This holds the state of a node that lasts until its next reboot."""

    is_module_loaded: bool = False
    # The driver container leaves this in /run/nvidia/nvidia-driver.state.
    digest: str = ""


def env_of(container):
    return {variable["name"]: variable.get("value", "") for variable in container.get("env", [])}


def _paused(value):
    if value in ("", "false") or _PAUSED in value:
        return value
    return _PAUSED if value == "true" else f"{value}_{_PAUSED}"


def _restored(value):
    return "true" if value == _PAUSED else re.sub(f"{_PAUSED}_?", "", value).strip("_")


def _asks_for_gpu(pod):
    limits = (name for container in pod["spec"]["containers"] for name in container["resources"].get("limits", {}))
    return any(name.startswith(("nvidia.com/gpu", "nvidia.com/mig-")) for name in limits)


def _holds_module(pod):
    has_gpu = _asks_for_gpu(pod) or "resourceClaims" in pod["spec"]
    return has_gpu and pod["status"].get("phase") == "Running"


class DriverManager:
    """This simulates one container through all its restarts. `pods` returns the pods that are on its node now."""

    def __init__(self, api, pod, kernel, pods):
        self._api = api.as_account(pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"])
        self._env = env_of(next(init for init in pod["spec"]["initContainers"] if init["name"] == CONTAINER))
        self._node, self._kernel, self._pods = pod["spec"]["nodeName"], kernel, pods
        self._run, self._retry_at = None, 0
        self.is_done, self.failures = False, 0

    def state(self, machine):
        """Run the program up to its next wait, and return the container's state."""
        if not self.is_done and time.monotonic() >= self._retry_at:
            self._run = self._run or self._uninstall_driver(machine)
            try:
                next(self._run)
            except StopIteration:
                self.is_done = True
            except (Failed, Refused, OSError):
                self._run, self._retry_at = None, time.monotonic() + BACKOFF_SECONDS
                self.failures += 1
        if self.is_done:
            return {"terminated": {"exitCode": 0, "reason": "Completed"}}
        # A kubelet restarts a container at once after its first failure, and backs off from the second on.
        return {"waiting": {"reason": "CrashLoopBackOff"}} if self.failures > 1 and not self._run else {"running": {}}

    def _uninstall_driver(self, machine):
        if machine.has_host_driver:
            self._label({"driver": "pre-installed"})
            yield from self._wait(lambda: False, _HOST_DRIVER_SECONDS)
        metadata = self._api.request("GET", self._api.path("Node", self._node))["metadata"]
        labels = {name: metadata["labels"].get(DEPLOY + name, "") for name in (*_ALWAYS_WRITTEN, *_WRITTEN_IF_SET)}
        labels = {name: value for name, value in labels.items() if value or name in _ALWAYS_WRITTEN}
        has_auto_upgrade = metadata.get("annotations", {}).get("nvidia.com/gpu-driver-upgrade-enabled") == "true"
        may_evict = not has_auto_upgrade and self._env.get("ENABLE_GPU_POD_EVICTION", "true") == "true"
        digest = self._env.get("DRIVER_CONFIG_DIGEST")
        is_same_driver = self._kernel.is_module_loaded and digest and digest == self._kernel.digest
        failure = None
        try:
            yield from self._unload_driver(labels, is_same_driver=is_same_driver, may_evict=may_evict)
        except Failed as error:
            failure = error
        if may_evict and (failure or not is_same_driver):
            self._cordon(False)
        self._label({name: _restored(value) for name, value in labels.items()})
        if failure:
            raise failure

    def _unload_driver(self, labels, *, is_same_driver, may_evict):
        must_unload = self._kernel.is_module_loaded and not is_same_driver
        if self._kernel.is_module_loaded:
            yield from self._pause({name: value for name, value in labels.items() if name != _DRA_PLUGIN})
        if must_unload and may_evict:
            self._cordon(True)
            yield from self._evict_gpu_pods()
        if must_unload and any(map(_holds_module, self._pods())):
            raise Failed
        if labels[_DRA_PLUGIN]:
            yield from self._pause({_DRA_PLUGIN: labels[_DRA_PLUGIN]})
        if must_unload:
            self._kernel.is_module_loaded = False

    def _pause(self, labels):
        self._label({name: _paused(value) for name, value in labels.items()})
        keys = {DEPLOY + name for name in labels}
        yield from self._wait(
            lambda: all(keys.isdisjoint(pod["spec"].get("nodeSelector", {})) for pod in self._pods()), _OPERAND_SECONDS
        )

    def _evict_gpu_pods(self):
        jobs = {pod["metadata"]["uid"]: pod["metadata"] for pod in self._pods() if _asks_for_gpu(pod)}
        if not all(job.get("ownerReferences") for job in jobs.values()):
            raise Failed
        for job in jobs.values():
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": job["name"]}}
            self._api.request("POST", self._api.path("Pod", f"{job['name']}/eviction", job["namespace"]), eviction)
        yield from self._wait(lambda: all(pod["metadata"]["uid"] not in jobs for pod in self._pods()), _OPERAND_SECONDS)

    def _wait(self, condition, seconds):
        end = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > end:
                raise Failed
            yield

    def _label(self, labels):
        self._api.label(self._node, {DEPLOY + name: value for name, value in labels.items()})

    def _cordon(self, is_cordoned):
        self._api.patch("Node", self._node, {"spec": {"unschedulable": is_cordoned or None}})
