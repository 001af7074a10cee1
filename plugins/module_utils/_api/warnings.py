"""Warnings for settings that are accepted but do nothing, so that none is ignored silently."""

from __future__ import annotations

from .._common.data import changed_paths
from .._common.text import truncate_list
from .cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from .component import NVIDIA
from .driver import DriverSettings
from .nvidia_driver import NvidiaDriverSpec

RETIRED = {
    "cdi.default": "cdi.enabled decides alone",
    "dcgm.hostPort": "the exporter reaches DCGM through its Service",
    "driver.useOpenKernelModules": "use driver.kernelModuleType",
    "kataManager": "the GPU Operator does not deploy it either",
    "operator.defaultRuntime": "the runtime is read from the nodes",
    "operator.initContainer": "init containers use the validator's image",
    "psp": "Kubernetes has no PodSecurityPolicy any more",
}

_OPERATOR_POD = "the operator's pod is described by the variables of the operator role"
NOT_USED = dict.fromkeys(("operator.annotations", "operator.labels", "operator.metrics"), _OPERATOR_POD)


def policy_warnings(spec: ClusterPolicySpec) -> list[str]:
    """One warning for each such setting that differs from its default."""
    chosen = [".".join(path) + "." for path in changed_paths(DEFAULT_DATA, spec.dump())]
    found = [
        f"{path} {verdict} and has no effect: {advice}."
        for table, verdict in ((RETIRED, "is retired"), (NOT_USED, "is not used"))
        for path, advice in table.items()
        if any(setting.startswith(f"{path}.") for setting in chosen)
    ]
    for path, config in spec.inline_configs.items():
        if config.files and not config.create:
            found.append(f"{path}.data has no effect without {path}.create: true.")
        if config.create and not config.files:
            found.append(f"{path}.create has no effect without {path}.data.")
    if spec.device_plugin.config.default and not spec.device_plugin.config.name:
        found.append("devicePlugin.config.default has no effect without devicePlugin.config.name.")
    return found + (_unpublished("driver.", spec.driver) if spec.has_own_driver else [])


def gpu_cluster_warnings(rest: ClusterPolicySpec, *, has_pool: bool) -> list[str]:
    """For the chart's values that a GPUCluster has no place for. The default pool takes those of the driver."""
    switches = {("driver", "enabled"), ("driver", "useNvidiaDriverCRD")}
    changed = (path for path in changed_paths(DEFAULT_DATA, rest.dump()) if path not in switches)
    unused = [".".join(path[:2]) for path in changed if not (has_pool and path[0] in ("driver", "gds", "gdrcopy"))]
    return [f"These values have no effect with a GPUCluster: {truncate_list(sorted(set(unused)), 20)}."] * bool(unused)


def pool_warnings(spec: NvidiaDriverSpec) -> list[str]:
    found = _unpublished("", spec)
    if spec.use_open_kernel_modules is not None:
        found.append("useOpenKernelModules is retired and has no effect: use kernelModuleType.")
    if spec.node_affinity:
        found.append("nodeAffinity has no effect, as with the GPU Operator: use nodeSelector.")
    return found


def _unpublished(prefix: str, driver: DriverSettings) -> list[str]:
    if driver.use_precompiled and driver.repository == NVIDIA and "." in driver.version:
        branch = driver.version.partition(".")[0]
        return [f"{prefix}version is {driver.version}, but NVIDIA tags precompiled drivers by branch, as {branch}."]
    return []
