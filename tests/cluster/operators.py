"""This module runs the operator's loop in a thread, with its role's modules and its ServiceAccount's permissions."""

import json
import threading
import time
from contextlib import AbstractContextManager

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from plugins.module_utils._ansible import argument_specs
from plugins.module_utils._ansible.entry import run_task
from plugins.module_utils._common.context import TaskContext
from plugins.modules import replay

from ..lab.ansible import ROOT
from ..lab.api import eventually
from ..lab.control_plane import reserve_port
from .support import Module

NAME = "gpufleet-operator"
# The message for a 403 starts with this. A test in test_faults.py holds the two together.
PERMISSION_DENIED = "Permission is missing"


def roles_modules():
    """Return the modules that the operator role replays, without the options that are templates."""
    tasks = yaml.safe_load((ROOT / "roles/operator/tasks/foreground.yml").read_text())
    (entries,) = (task["gpufleet.nvidia.replay"]["modules"] for task in tasks if "gpufleet.nvidia.replay" in task)
    return [
        {name: {key: value for key, value in options.items() if "{{" not in str(value)}}
        for entry in entries
        for name, options in entry.items()
    ]


def call_replay(context, **params):
    params = argument_specs.validate_arguments(argument_specs.REPLAY_ARGS, params, "replay")
    return run_task(replay.load_task, params, context)


def fetch(port, path):
    return urllib3.request("GET", f"http://127.0.0.1:{port}{path}", retries=False)


def metrics_at(port):
    """Return each series' value, by its name with its labels."""
    rows = (line.rsplit(maxsplit=1) for line in fetch(port, "/metrics").data.decode().splitlines() if line[0] != "#")
    return {name.removeprefix("gpu_operator_"): float(value) for name, value in rows}


def holder(api):
    """Return the identity that holds the operator's Lease, or None."""
    return (api.get("Lease", NAME, "kube-system") or {"spec": {}})["spec"].get("holderIdentity")


def state_of(api, kind="ClusterPolicy", name="cluster-policy"):
    """Return the status' state and error message, or an empty string if the status is for an older spec."""
    resource = api.get(kind, name)
    conditions = resource.get("status", {}).get("conditions", [])
    if not conditions or conditions[0]["observedGeneration"] != resource["metadata"]["generation"]:
        return ""
    return f"{resource['status']['state']} {conditions[1]['message']}".strip()


def details_of(api, reason, kind="ClusterPolicy", name="cluster-policy"):
    """Return the entries of the resource's `status.details` that have this reason."""
    details = api.get(kind, name).get("status", {}).get("details", [])
    return [detail for detail in details if detail["reason"] == reason]


def await_detail(api, reason, *resource):
    """Wait until the resource's status has this reason, and return the first entry that does."""
    return eventually(lambda: details_of(api, reason, *resource), f"the status to have {reason}")[0]


def await_ready(api, *resource):
    eventually(lambda: state_of(api, *resource) == "ready", "the status to say ready")


class Operator:
    def __init__(self, lab, **params):
        self._lab = lab
        self.lines, self.result, self._stop = [], None, ""
        self.port = params.setdefault("listen_port", reserve_port())

        def serve():
            self.result = call_replay(TaskContext(progress=self._record_line, stop_reason=lambda: self._stop), **params)

        self._thread = threading.Thread(target=serve, daemon=True)
        self._thread.start()

    def _record_line(self, line):
        print(line)
        self.lines.append(line.partition(" ")[2])

    def lines_with(self, text):
        return [line for line in self.lines if text in line]

    def await_line(self, text, times=1):
        return eventually(lambda: self.lines_with(text)[times - 1 :], f"the line {text!r}")[0]

    @property
    def metrics(self):
        return metrics_at(self.port)

    def series(self, name, *labels):
        """Return the values of a metric, by the values of these labels."""
        families = text_string_to_metric_families(fetch(self.port, "/metrics").data.decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return {tuple(sample.labels[label] for label in labels): sample.value for sample in samples}

    @property
    def passes(self):
        return self.metrics["reconciliation_total"]

    def settled(self, seconds=1.0, *, at_least=1):
        """Wait until the operator has reconciled and then only renews its Lease for `seconds`. Return its passes.

        A pass that reads from the cache makes no request, so only `at_least` waits for one that is slow.
        """
        self.await_line("serving /healthz")
        eventually(lambda: self.passes >= at_least, f"pass {at_least}")
        while True:
            before = self.passes
            with self._lab.audit() as requests:
                time.sleep(seconds)
            if self.passes == before and all("/leases" in event["requestURI"] for event in requests):
                return before

    def stop(self):
        self._stop = "The test is over."
        self._thread.join(60)
        return self.result


class Operators(AbstractContextManager):
    def __init__(self, lab, directory, namespace="gpu-operator"):
        self._lab, self._namespace, self._started = lab, namespace, []
        lab.api.delete("Lease", NAME, "kube-system")
        Module("_operator", lab)(deployment={"image": "none", "replicas": 0, "namespace": namespace})
        self.token_file, self.kubeconfig = directory / "token", directory / "operator.kubeconfig"
        self.issue_token()
        config = json.loads(lab.plane.kubeconfig().read_text())
        config["users"][0]["user"] = {"tokenFile": str(self.token_file)}
        self.kubeconfig.write_text(json.dumps(config))

    def issue_token(self, **spec):
        token = self._lab.api.token_of(NAME, self._namespace, **spec)
        self.token_file.write_text(token)
        return token

    def __call__(self, **params):
        self._started.append(
            Operator(self._lab, **{"kubeconfig": str(self.kubeconfig), "modules": roles_modules(), **params})
        )
        return self._started[-1]

    def __exit__(self, *_):
        results = [operator.stop() for operator in self._started]
        self._lab.api.delete("Lease", NAME, "kube-system")
        Module("_operator", self._lab)(deployment={}, state="absent")
        assert all(results)
        assert not [line for operator in self._started for line in operator.lines_with(PERMISSION_DENIED)]
