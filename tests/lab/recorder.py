"""This module simulates a kubelet's recorder of Events, which counts the repeats of one in a single object."""

import uuid

# This has the kubelet's words for each failure, and the seconds after which it tries again.
NO_HANDLER = (
    "FailedCreatePodSandBox",
    "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to get sandbox runtime: "
    'no runtime for "nvidia" is configured',
    13,
)
NO_VOLUME = ("FailedMount", 'MountVolume.SetUp failed for volume "config" : secret "config" not found', 60)
NOT_KILLED = (
    "FailedKillPod",
    'error killing pod: failed to "KillContainer": rpc error: code = DeadlineExceeded desc = context deadline exceeded',
    60,
)


def not_started(output):
    return "Unhealthy", f"Startup probe failed: {output}", 10


def not_pulled(image):
    return "Failed", f'Failed to pull image "{image}": rpc error: code = NotFound desc = {image}: not found', 300


class Recorder:
    def __init__(self, api):
        self._api = api
        # This has the Event's name, and when it was first and last written, by the pod's UID and the message.
        self._written = {}

    def warn(self, pod, machine, reason, message, interval):
        """Call this for as long as the failure lasts. It is counted once for each interval on the machine's clock."""
        metadata, now = pod["metadata"], machine.now
        key = metadata["uid"], message
        if key not in self._written:
            name = f"{metadata['name']}.{uuid.uuid4().hex[:16]}"
            self._api.create(
                "Event",
                name,
                metadata["namespace"],
                involvedObject={"kind": "Pod", **{field: metadata[field] for field in ("namespace", "name", "uid")}},
                source={"component": "kubelet", "host": pod["spec"]["nodeName"]},
                type="Warning",
                reason=reason,
                message=message,
                count=1,
                firstTimestamp=machine.timestamp,
                lastTimestamp=machine.timestamp,
            )
            self._written[key] = name, now, now
        name, first, last = self._written[key]
        if (now - last).total_seconds() >= interval:
            repeats = {"count": 1 + int((now - first).total_seconds() / interval), "lastTimestamp": machine.timestamp}
            self._api.patch("Event", name, repeats, metadata["namespace"])
            self._written[key] = name, first, now
