"""This module holds what the components of NVIDIA's DRA driver share."""

from __future__ import annotations

from ..._api.gpu_cluster import DraDriver
from ..base.containers import POD_NAMESPACE, Env

# These are the names of the operands.
CONTROLLER, KUBELET_PLUGIN, DRA_VALIDATOR = "dra-controller", "dra-driver", "dra-validator"
APP_NAME_LABEL = {"app.kubernetes.io/name": "nvidia-dra-driver"}
COMPUTE_DOMAIN_GROUP = "resource.nvidia.com"


def common_env(driver: DraDriver, metrics_port: int) -> Env:
    feature_gates = ",".join(
        f"{name}={str(is_enabled).lower()}" for name, is_enabled in sorted(driver.feature_gates.items())
    )
    return {
        "HTTP_ENDPOINT": f":{metrics_port}",
        "METRICS_PATH": "/metrics",
        "LOG_VERBOSITY": "4",
        "NAMESPACE": POD_NAMESPACE,
        "NVIDIA_VISIBLE_DEVICES": "void",
        "FEATURE_GATES": feature_gates or None,
    }
