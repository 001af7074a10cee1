"""This module warns about settings that are accepted but have no effect, so that none is ignored silently."""

from __future__ import annotations

from collections.abc import Collection

from .._common.data import Path, changed_paths
from .._common.text import MAX_LISTED, truncate_list
from . import image_versions as versions
from .cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from .component import NVIDIA
from .driver import DriverSettings
from .nvidia_driver import NvidiaDriverSpec

# These tables map a setting's path to the explanation in its warning.
RETIRED = {
    "cdi.default": "use cdi.enabled",
    "dcgm.hostPort": "the exporter reaches DCGM through its Service",
    "driver.useOpenKernelModules": "use driver.kernelModuleType",
    "kataManager": "the GPU Operator does not deploy it either",
    "operator.defaultRuntime": "the runtime is read from the nodes",
    "operator.initContainer": "init containers use the validator's image",
    "psp": "Kubernetes has no PodSecurityPolicy any more",
}

_OPERATOR_POD = "the operator role's variables configure the operator's pod"
NOT_USED = dict.fromkeys(("operator.annotations", "operator.labels", "operator.metrics"), _OPERATOR_POD)


def is_unused(path: Path) -> bool:
    """Return whether a path of a ClusterPolicy lies in a setting that has no effect."""
    return any(".".join(path[:length]) in RETIRED | NOT_USED for length in (1, 2))


def policy_warnings(spec: ClusterPolicySpec, old_defaults: Collection[Path] = ()) -> list[str]:
    """Return a warning for each setting of a ClusterPolicy that differs from its default but has no effect.

    The user never set the `old_defaults`, which a takeover keeps for the GPU Operator's return.
    """
    paths = changed_paths(DEFAULT_DATA, spec.dump())
    changed = [".".join(path) + "." for path in paths if not any(path[: len(old)] == old for old in old_defaults)]
    if spec.uses_cdi_annotations:
        # Those older images still honour it.
        changed = [path for path in changed if path != "cdi.default."]
    warnings = replaced_image_warnings(spec) + _older_image_warnings(spec)
    for settings, status in ((RETIRED, "is retired"), (NOT_USED, "is not used")):
        for path, explanation in settings.items():
            if any(changed_path.startswith(f"{path}.") for changed_path in changed):
                warnings.append(f"{path} {status} and has no effect: {explanation}.")
    for path, config in spec.inline_configs.items():
        if config.files and not config.create:
            warnings.append(f"{path}.data has no effect without {path}.create: true.")
        if config.create and not config.files:
            warnings.append(f"{path}.create has no effect without {path}.data.")
    if spec.device_plugin.config.default and not spec.device_plugin.config.name:
        warnings.append("devicePlugin.config.default has no effect without devicePlugin.config.name.")
    if spec.has_own_driver:
        warnings += _precompiled_tag_warnings("driver.", spec.driver)
    return warnings


def replaced_image_warnings(spec: ClusterPolicySpec) -> list[str]:
    """Return a notice for each deployed image that is not the one that its fields and our defaults add up to."""
    sections = (
        ("validator", spec.validator, True),
        ("nodeStatusExporter", spec.node_status_exporter, spec.node_status_exporter.enabled),
        ("gfd", spec.gfd, spec.gfd.enabled),
        ("vfioManager", spec.vfio_manager, spec.sandbox_workloads.enabled and spec.vfio_manager.enabled),
    )
    warnings = []
    for path, image, is_deployed in sections:
        if not (is_deployed and image.replaced_reference):
            continue
        notice = f"{path}: NVIDIA has not published it as {image.replaced_reference}, so {image.reference} is used."
        if not image.reference.startswith(versions.NVIDIA_REGISTRY):
            notice += " Make sure that your registry has that image."
        warnings.append(f"{notice} For another, set repository, image and version, or a full reference in image.")
    return warnings


def _older_image_warnings(spec: ClusterPolicySpec) -> list[str]:
    """Return a warning for each setting that its operand's image is too old to know."""
    exporter = spec.dcgm_exporter
    exporter_settings = (
        ("enablePodLabels", exporter.enable_pod_labels, versions.EXPORTER_HAS_POD_LABELS),
        ("enablePodUID", exporter.enable_pod_uid, versions.EXPORTER_HAS_POD_UID),
        ("podLabelAllowlistRegex", exporter.pod_label_allowlist_regex, versions.EXPORTER_HAS_LABEL_ALLOWLIST),
    )
    warnings = [
        f"dcgmExporter.{name} has no effect with an exporter older than {change.since}."
        for name, value, change in exporter_settings
        if exporter.enabled and value and versions.predates(exporter.reference, change)
    ]
    one_port = versions.NFD_HAS_ONE_HTTP_PORT
    if versions.predates(spec.nfd.image.reference, one_port):
        warnings += [
            f"nfd.{role}.port has no effect with an NFD older than {one_port.since}."
            for role in ("master", "worker", "gc")
            if getattr(spec.nfd, role).port != DEFAULT_DATA["nfd"][role]["port"]
        ]
    return warnings


def gpu_cluster_warnings(policy_only: ClusterPolicySpec, *, has_pool: bool) -> list[str]:
    """Return a warning that lists the chart values which are set, but which only a ClusterPolicy would use."""
    unused = set()
    for path in changed_paths(DEFAULT_DATA, policy_only.dump()):
        selects_driver_source = path in (("driver", "enabled"), ("driver", "useNvidiaDriverCRD"))
        is_used_by_pool = has_pool and path[0] in ("driver", "gds", "gdrcopy")
        if not selects_driver_source and not is_used_by_pool:
            unused.add(".".join(path[:2]))
    if not unused:
        return []
    return [f"These values have no effect with a GPUCluster: {truncate_list(sorted(unused), MAX_LISTED)}."]


def pool_warnings(spec: NvidiaDriverSpec) -> list[str]:
    """Return a warning for each setting of an NVIDIADriver that will not work as the user expects."""
    warnings = _precompiled_tag_warnings("", spec)
    if spec.use_open_kernel_modules and spec.kernel_module_type != "open":
        warnings.append("useOpenKernelModules is retired and has no effect: use kernelModuleType.")
    if spec.node_affinity:
        warnings.append("nodeAffinity has no effect, as with the GPU Operator: use nodeSelector.")
    return warnings


def _precompiled_tag_warnings(path_prefix: str, driver: DriverSettings) -> list[str]:
    if driver.use_precompiled and driver.repository == NVIDIA and "." in driver.version:
        branch = driver.version.partition(".")[0]
        return [
            f"{path_prefix}version is {driver.version}, but NVIDIA tags precompiled drivers by branch, as {branch}."
        ]
    return []
