"""Measure one play for many clusters. Each is an inventory host with its own API server and token."""

import json
import re
from contextlib import ExitStack

from ..lab.control_plane import ControlPlane

CLUSTERS = 20
_PLAY = {
    "hosts": "all",
    "connection": "local",
    "gather_facts": False,
    "module_defaults": {"group/gpufleet.nvidia.cluster": {"kubeconfig": "{{ kubeconfig }}", "api_timeout": 60}},
    "tasks": [
        {
            "gpufleet.nvidia.cluster_policy": {
                "spec": {"daemonsets": {"labels": {"cluster": "{{ inventory_hostname }}"}}},
                # No controller runs, so a DaemonSet never settles.
                "wait_timeout": 20,
            }
        }
    ],
}


def measure(_lab, playbook, directory):
    """Print the figures, and return the names of the cases that exceed a limit."""
    with ExitStack() as stack:
        planes = {}
        for name in (f"cluster{index}" for index in range(CLUSTERS)):
            (directory / name).mkdir()
            planes[name] = plane = ControlPlane(directory / name)
            stack.callback(plane.stop)
            plane.start_server()
        hosts = {name: {"kubeconfig": str(plane.kubeconfig())} for name, plane in planes.items()}
        (directory / "clusters.json").write_text(json.dumps({"all": {"hosts": hosts}}))
        (directory / "clusters.yml").write_text(json.dumps([_PLAY]))
        planes.pop("cluster0").stop()

        cost = playbook("-i", "clusters.json", "clusters.yml", f"--forks={CLUSTERS}", fails=True)

        installed = sum(_cluster_label(plane) == name for name, plane in planes.items())
        refused_logins = sum(map(_failed_logins, planes.values()))
        spans = [_request_time_span(plane) for plane in planes.values()]
    failed = re.findall(r"(?m)^(\w+) +: ok=.* failed=1", cost.printed)
    at_once = max(sum(first <= moment <= last for first, last in spans) for moment, _ in spans)
    print(f"\n{CLUSTERS} clusters in one play, of which the first is down\n")
    print("| CPU | Installed with their own spec | Most at once | Refused logins | Failed |\n|---|---|---|---|---|")
    print(f"| {cost.cpu:.1f} s | {installed} | {at_once} | {refused_logins} | {', '.join(failed)} |")
    is_correct = (installed, refused_logins, failed) == (CLUSTERS - 1, 0, ["cluster0"])
    return [] if is_correct and at_once >= CLUSTERS / 2 else ["many clusters"]


def _cluster_label(plane):
    return plane.api().get("ClusterPolicy", "cluster-policy")["spec"]["daemonsets"]["labels"]["cluster"]


def _failed_logins(plane):
    metrics = plane.api().request("GET", "/metrics")["message"].decode()
    return sum(map(int, re.findall(r'(?m)^authentication_attempts\{result="(?:error|failure)"\} (\d+)', metrics)))


def _request_time_span(plane):
    times = [json.loads(line)["requestReceivedTimestamp"] for line in plane.audit_log.read_text().splitlines()]
    return min(times), max(times)
