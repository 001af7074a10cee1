"""This module simulates NVIDIA's device plugin with its health check, and what a kubelet makes of its reports."""

from typing import NamedTuple

CONTAINER = "nvidia-device-plugin"
# The plugin takes these for errors of an application.
_SKIPPED_XIDS = (0, 13, 31, 43, 45, 68, 109)
_OFF_THE_BUS = 79
_GPU = "GPU-00000000-0000-0000-0000-000000000007"


class _RaisedXid(NamedTuple):
    xid: int
    boots: int
    # This is the UID of the plugin's pod that was running then.
    plugin: str


class DevicePlugins:
    def __init__(self, api, log_server):
        self._api, self._log_server = api, log_server
        # These have what was last published of each node's GPUs, and its Xid, by the node's UID.
        self._offered, self._raised = {}, {}

    def sync(self, node, machine, pod):
        """`pod` is the plugin's, if that is ready. Without it, the capacity stays and none is allocatable."""
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        plugin = pod["metadata"]["uid"] if pod else ""
        if uid not in self._raised or self._raised[uid].xid != machine.xid:
            self._raised[uid] = _RaisedXid(machine.xid, machine.boots, plugin)
        if not (pod or uid in self._offered):
            return
        raised = self._raised[uid]
        is_present = raised.xid not in _SKIPPED_XIDS and raised.boots == machine.boots
        is_marked = is_present and raised.plugin == plugin
        found = machine.gpus - (is_present and not is_marked and raised.xid == _OFF_THE_BUS)
        offer = (found, found - max(machine.unhealthy_gpus, is_marked)) if pod else (self._offered[uid][0], 0)
        if offer == self._offered.get(uid):
            return
        capacity, allocatable = ({"nvidia.com/gpu": str(count)} for count in offer)
        status = {"capacity": capacity, "allocatable": allocatable}
        if pod and is_marked:
            self._log_server.logs[pod["metadata"]["namespace"], pod["metadata"]["name"], CONTAINER] = _log(raised.xid)
            status |= self._log_server.node_status
        self._api.patch("Node", f"{name}/status", {"status": status})
        self._offered[uid] = offer


def _log(xid):
    return (
        "Starting Plugins.\n"
        f"XidCriticalError: Xid={xid} on Device={_GPU}; marking device as unhealthy.\n"
        f"'nvidia.com/gpu' device marked unhealthy: {_GPU}"
    )
