"""What the parts of NVIDIA's DRA driver have in common."""

from __future__ import annotations

from ..._api.gpu_cluster import DraDriver
from ..._k8s.kinds import DEVICE_CLASS
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from ..base.containers import POD_NAMESPACE, Env
from ..base.operand import Facts

PART_OF = {"app.kubernetes.io/name": "nvidia-dra-driver"}
DOMAINS = "resource.nvidia.com"


def common_env(driver: DraDriver, metrics_port: int) -> Env:
    gates = ",".join(f"{name}={str(is_on).lower()}" for name, is_on in sorted(driver.feature_gates.items()))
    return {
        "HTTP_ENDPOINT": f":{metrics_port}",
        "METRICS_PATH": "/metrics",
        "LOG_VERBOSITY": "4",
        "NAMESPACE": POD_NAMESPACE,
        "NVIDIA_VISIBLE_DEVICES": "void",
        "FEATURE_GATES": gates or None,
    }


def device_class(name: str, facts: Facts, driver: str, **attributes: object) -> Manifest:
    tests = [f"device.attributes['{driver}'].{key} == {value!r}" for key, value in attributes.items()]
    expression = " && ".join([f"device.driver == '{driver}'", *tests])
    return manifest(DEVICE_CLASS.at(facts.dra_version), name, spec={"selectors": [{"cel": {"expression": expression}}]})
