"""Many clusters in one play, each an inventory host with an API server and a token of its own."""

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
    """Prints the figures, and returns what is over its limit."""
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

        own = sum(_label_in(plane) == name for name, plane in planes.items())
        strangers, spans = sum(map(_failed_logins, planes.values())), list(map(_span, planes.values()))
    failed = re.findall(r"(?m)^(\w+) +: ok=.* failed=1", cost.printed)
    at_once = max(sum(first <= moment <= last for first, last in spans) for moment, _ in spans)
    print(f"\n{CLUSTERS} clusters in one play, of which the first is down\n")
    print("| CPU | Installed with their own spec | Most at once | Refused logins | Failed |\n|---|---|---|---|---|")
    print(f"| {cost.cpu:.1f} s | {own} | {at_once} | {strangers} | {', '.join(failed)} |")
    return ["many clusters"] * ((own, strangers, failed) != (CLUSTERS - 1, 0, ["cluster0"]) or at_once < CLUSTERS / 2)


def _label_in(plane):
    return plane.api().get("ClusterPolicy", "cluster-policy")["spec"]["daemonsets"]["labels"]["cluster"]


def _failed_logins(plane):
    metrics = plane.api().request("GET", "/metrics")["message"].decode()
    return sum(map(int, re.findall(r'(?m)^authentication_attempts\{result="(?:error|failure)"\} (\d+)', metrics)))


def _span(plane):
    times = [json.loads(line)["requestReceivedTimestamp"] for line in plane.audit_log.read_text().splitlines()]
    return min(times), max(times)
