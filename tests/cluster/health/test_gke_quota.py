"""GKE admits critical pods only to a namespace with a ResourceQuota for them. That takes an API server of its own."""

import json

from ...lab.api import eventually
from ...lab.control_plane import ControlPlane
from ...lab.lab import running_lab
from ..support import DRIVER_ONLY, Module
from .diagnoses import Diagnosis, await_agreement, await_diagnoses

CRITICAL = [
    {"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical", "system-cluster-critical"]}
]


class LimitedControlPlane(ControlPlane):
    def _spawn(self, name, *flags):
        if name == "kube-apiserver":
            version = {"apiVersion": "apiserver.config.k8s.io/v1"}
            limits = {"limitedResources": [{"resource": "pods", "matchScopes": CRITICAL}]}
            plugin = {
                "name": "ResourceQuota",
                "configuration": {**version, "kind": "ResourceQuotaConfiguration", **limits},
            }
            admission = {**version, "kind": "AdmissionConfiguration", "plugins": [plugin]}
            (self.directory / "admission.json").write_text(json.dumps(admission))
            flags += ("--admission-control-config-file=admission.json",)
        super()._spawn(name, *flags)


def test_the_quota_that_the_next_step_describes_lets_the_pods_start():
    with running_lab(LimitedControlPlane, single_threaded=True) as lab:
        policy, doctor = Module("cluster_policy", lab), Module("fleet_info", lab)
        lab.add_gpu_nodes(1)
        policy(spec=DRIVER_ONLY)

        refused = Diagnosis("broken", "driver", "PodCreationFailed", "insufficient quota to match these scopes")
        (node,) = await_diagnoses(doctor, {"gpu-0": refused})["nodes"]
        assert all(word in node["next_step"] for word in ("ResourceQuota", "gpu-operator", *CRITICAL[0]["values"]))
        await_agreement(doctor, policy)

        spec = {"hard": {"pods": "100"}, "scopeSelector": {"matchExpressions": CRITICAL}}
        lab.api.create("ResourceQuota", "critical", spec=spec)
        eventually(lambda: policy()["ready"])
