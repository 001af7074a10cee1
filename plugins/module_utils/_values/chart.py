"""This module converts the values of the GPU Operator's chart to the spec of a ClusterPolicy or a GPUCluster."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._api.cluster_policy import ClusterPolicySpec
from .._api.gpu_cluster import GpuClusterSpec
from .._api.nvidia_driver import DEFAULT_POOL, pool_spec_from_policy
from .._api.problems import Problem, ProblemReason, SourceFileError
from .._common.data import Json, dig, merged
from .._common.text import MAX_LISTED, truncate_list
from .._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER
from .chart_keys import CHART_NAME, NFD_SUBCHART
from .parse import SpecInput
from .yaml_file import Document, parse_documents

# The heading that `helm get values` prints is parsed as a key.
HELM_HEADINGS = ("USER-SUPPLIED VALUES", "COMPUTED VALUES")
_DRIVER_CRD = "driver.nvidiaDriverCRD"
_NFD = NFD_SUBCHART
_NFD_SERVICE_ACCOUNT = f"{_NFD}.master.serviceAccount"

# This maps a chart value's path to its path in the spec, where the two differ.
_RENAMED = {
    "driver.upgradePolicy.gpuPodDeletion": "driver.upgradePolicy.podDeletion",
    "driver.nvidiaDriverCRD.enabled": "driver.useNvidiaDriverCRD",
    _NFD_SERVICE_ACCOUNT: "nfd.serviceAccount",
    **{
        f"{_NFD}.{name}": f"nfd.{name}"
        for name in ("image", "imagePullSecrets", "featureGates", "priorityClassName", "master", "worker", "gc")
    },
}
# This maps a value's path in earlier charts to its path today.
_EARLIER_PATHS = {
    "driver.use_ocp_driver_toolkit": "operator.use_ocp_driver_toolkit",
    f"{_NFD}.config": f"{_NFD}.worker.config",
    f"{_NFD}.serviceAccount": _NFD_SERVICE_ACCOUNT,
    f"{_NFD}.topologyGC": f"{_NFD}.gc",
}


def _paths_under(section: str, names: str) -> list[str]:
    """Return the path under `section` of each of the space-separated names."""
    return [f"{section}.{name}" for name in names.split()]


_IGNORED_IN_NFD_COMPONENTS = "hostUsers initContainers networkPolicy podDisruptionBudget rbac revisionHistoryLimit"
# The spec has no fields for these chart values. Each key is the explanation in the warning.
_IGNORED_VALUES = {
    "they configure NVIDIA's operator pod or Helm, and neither is used": [
        *_paths_under("operator", "repository image version imagePullPolicy imagePullSecrets env resources logging"),
        *_paths_under(
            "operator", "priorityClassName nodeSelector tolerations affinity cleanupCRD upgradeCRD defaultGPUMode"
        ),
        "nameOverride",
        "fullnameOverride",
        "global",
    ],
    "OpenShift is detected from the cluster": ["platform.openshift"],
}
_IGNORED_NFD_VALUES = {
    "NFD has retired them": [
        *_paths_under(_NFD, "enableNodeFeatureApi tls master.service master.crdController master.featureApi"),
        *_paths_under(_NFD, "nodeFeatureRule podAnnotations podSecurityContext rbac service sources"),
        *_paths_under(_NFD, "master.featureRulesController master.resourceLabels worker.configmapName"),
        f"{_NFD}.gc.serviceAccountName",
        *(
            path
            for component in ("master", "worker", "gc")
            for path in _paths_under(
                f"{_NFD}.{component}", "healthPort metricsPort livenessProbe.grpc readinessProbe.grpc startupProbe.grpc"
            )
        ),
    ],
    "NFD is deployed without these parts": [
        *_paths_under(
            _NFD, "nameOverride fullnameOverride namespaceOverride checksumValuesOnly postDeleteCleanup global"
        ),
        *_paths_under(_NFD, "topologyUpdater prometheus"),
        *_paths_under(
            f"{_NFD}.master", f"{_IGNORED_IN_NFD_COMPONENTS} deploymentAnnotations instance nfdApiParallelism"
        ),
        *_paths_under(f"{_NFD}.worker", f"{_IGNORED_IN_NFD_COMPONENTS} daemonsetAnnotations ownerRefs"),
        *_paths_under(f"{_NFD}.gc", f"{_IGNORED_IN_NFD_COMPONENTS} deploymentAnnotations"),
    ],
}
# These are the valid pairs of clusterPolicy.deployCR and gpuCluster.deployCR. None means unset.
_VALID_DEPLOY_CR = [(None, None), (None, False), (True, None), (True, False), (None, True), (False, True)]
# A GPUCluster has fields for these values.
_GPU_CLUSTER_VALUES = [
    *("draDriver", "dcgm", "dcgmExporter", "daemonsets", "psa", "nfd", "configMaps", "imageMirror"),
    *_paths_under("hostPaths", "driverInstallDir kubeletRootDir"),
    *_paths_under("validator", "repository image version imagePullPolicy imagePullSecrets resources serviceAccount"),
    *_paths_under(
        "validator", "nodeSelector tolerations affinity priorityClassName securityContext podSecurityContext podPatch"
    ),
]


def umbrella_key(values: Any) -> str:
    """Return the key under which an umbrella chart's values hold the GPU Operator's, or "" if there is none."""
    if not isinstance(values, dict):
        return ""
    for key, value in values.items():
        if isinstance(value, dict) and CHART_NAME.fullmatch(str(key)):
            return str(key)
    return ""


def from_values(document: Document, source: str) -> SpecInput:
    """Convert chart values to the input for a ClusterPolicy, or for a GPUCluster if gpuCluster.deployCR is true."""
    values, problems = _unwrap_umbrella(document)
    # Each step below removes or moves the values that the spec lacks. What remains in `data` is the spec.
    data = _expand_aliases(values.data)
    data.pop("extraObjects", None)
    for heading in HELM_HEADINGS:
        data.pop(heading, None)
    _update_earlier_values(data)

    deploy_policy = _pop_path(data, "clusterPolicy.deployCR")
    deploy_gpu_cluster = _pop_path(data, "gpuCluster.deployCR")
    if (deploy_policy, deploy_gpu_cluster) not in _VALID_DEPLOY_CR:
        paths = "clusterPolicy.deployCR and gpuCluster.deployCR"
        problems.append(Problem(paths, ProblemReason.CONFLICT, "one must be true, and the other false."))
    is_gpu_cluster = deploy_gpu_cluster is True

    warnings = []
    if not is_gpu_cluster:
        dra_driver = _pop_path(data, "draDriver")
        if _overrides_default(dra_driver, GpuClusterSpec.model_construct().dra_driver.dump()):
            warnings.append("draDriver has no effect without gpuCluster.deployCR: true.")
    pull_secrets = _pop_path(data, "global.imagePullSecrets")
    if pull_secrets and dig(data, _NFD, "imagePullSecrets") is None:
        _set_if_absent(data, f"{_NFD}.imagePullSecrets", pull_secrets)
    warnings += _drop_ignored_values(data, _IGNORED_VALUES)
    nfd_warnings = _drop_ignored_values(data, _IGNORED_NFD_VALUES) + _drop_nfd_service_accounts(data)

    deploy_default_pool = _pop_path(data, f"{_DRIVER_CRD}.deployDefaultCR")
    driver_type = _pop_path(data, f"{_DRIVER_CRD}.driverType")
    pool_selector = _pop_path(data, f"{_DRIVER_CRD}.nodeSelector")
    if deploy_default_pool not in (None, True, False):
        problems.append(Problem(f"{_DRIVER_CRD}.deployDefaultCR", ProblemReason.WRONG_TYPE, "must be true or false."))
    source_paths, conflicts = _move_renamed_values(data)
    pools = [] if deploy_default_pool is False else _default_pool(data, driver_type, pool_selector, source)
    # The chart passes this value on only if it is true, and the GPU Operator treats an unset value as true.
    if dig(data, "operator", "use_ocp_driver_toolkit") is False:
        _pop_path(data, "operator.use_ocp_driver_toolkit")

    spec_input = SpecInput(
        source,
        data,
        problems=problems + conflicts,
        warnings=warnings + nfd_warnings,
        nfd_warnings=nfd_warnings,
        source_paths=source_paths,
        pools=pools,
        kind=CLUSTER_POLICY,
        source_map=values.source_map,
        extra_objects=_extra_objects(values),
    )
    return _as_gpu_cluster(spec_input) if is_gpu_cluster else spec_input


def _unwrap_umbrella(values: Document) -> tuple[Document, list[Problem]]:
    """Return the GPU Operator's part of an umbrella chart's values. Other values are returned unchanged."""
    key = umbrella_key(values.data)
    if not key:
        return values, []
    spec_sections = {field.alias for field in ClusterPolicySpec.model_fields.values()}
    problems = []
    for name in values.data:
        if name in spec_sections:
            message = f"is outside {key}, so the chart would not see it. Move it under {key}."
            problems.append(Problem(name, ProblemReason.UNKNOWN_FIELD, message, values.at(name).line))
    subchart = values.at(key)
    enabled = subchart.at("enabled")
    if enabled.data is False:
        message = "is false, so the umbrella chart does not install the GPU Operator."
        problems.append(Problem(f"{key}.enabled", ProblemReason.INVALID_VALUE, message, enabled.line))
    return Document(merged(subchart.data, {"enabled": None}), subchart.source_map), problems


def _update_earlier_values(data: Json) -> None:
    """Rewrite the values of earlier charts as today's. If a value has both spellings, today's wins, as in Helm."""
    for earlier_path, path in _EARLIER_PATHS.items():
        earlier, current = _pop_path(data, earlier_path), dig(data, *path.split("."))
        if isinstance(earlier, dict) and isinstance(current, dict):
            earlier = merged(earlier, _pop_path(data, path))
        if earlier not in (None, ""):
            _set_if_absent(data, path, earlier)
    # Up to chart 1.9, the configuration of NFD's worker was YAML text. Validation reports text that is no mapping.
    text = dig(data, _NFD, "worker", "config")
    if isinstance(text, str):
        with suppress(SourceFileError):
            documents = parse_documents(text, "")
            if len(documents) <= 1:
                data[_NFD]["worker"]["config"] = documents[0].data if documents else None


def _drop_ignored_values(data: Json, paths_by_explanation: dict[str, list[str]]) -> list[str]:
    """Remove the listed values from `data`, and return warnings for those that were set."""
    warnings = []
    for explanation, paths in paths_by_explanation.items():
        set_paths = []
        for path in paths:
            value = _pop_path(data, path)
            # A part that is switched off is not missed.
            if value and dig(value, "enable") is not False:
                set_paths.append(path)
        if set_paths:
            warnings.append(f"These values have no effect ({explanation}): {truncate_list(set_paths, MAX_LISTED)}.")
    return warnings


def _drop_nfd_service_accounts(data: Json) -> list[str]:
    """Remove the ServiceAccounts of NFD's worker and gc, and return warnings for those that are not the master's."""
    shared_name = dig(data, *_NFD_SERVICE_ACCOUNT.split("."), "name") or _NFD
    warnings = []
    for path in _paths_under(_NFD, "worker.serviceAccount gc.serviceAccount"):
        service_account = _pop_path(data, path)
        name = dig(service_account, "name") or shared_name
        if name != shared_name or dig(service_account, "annotations") or dig(service_account, "create"):
            warnings.append(f"{path} has no effect: all parts of NFD use {_NFD_SERVICE_ACCOUNT}.")
    return warnings


def _move_renamed_values(data: Json) -> tuple[dict[str, str], list[Problem]]:
    """Move values to their paths in the spec. Return the chart's path for each spec path, and any conflicts."""
    source_paths, conflicts = {}, []
    for chart_path, spec_path in _RENAMED.items():
        value = _pop_path(data, chart_path)
        is_vacant = dig(data, *spec_path.split(".")) is None
        if value is None:
            if is_vacant:
                source_paths[spec_path] = chart_path
        elif is_vacant and _set_if_absent(data, spec_path, value):
            source_paths[spec_path] = chart_path
        else:
            message = f"means the same as {spec_path}, which is also set. Keep one."
            conflicts.append(Problem(chart_path, ProblemReason.CONFLICT, message))
    # The subchart's remaining values are unknown. Moving them under `nfd` lets `parse` suggest the nearest name.
    if isinstance(data.get(_NFD), dict):
        for name, value in data.pop(_NFD).items():
            if _set_if_absent(data, f"nfd.{name}", value):
                source_paths[f"nfd.{name}"] = f"{_NFD}.{name}"
    return source_paths, conflicts


def _extra_objects(values: Document) -> list[Document]:
    """Return the items of extraObjects. A value that is not a list counts as one object."""
    extra_objects = values.at("extraObjects")
    if not extra_objects.data:
        return []
    return extra_objects.items or [extra_objects]


def _as_gpu_cluster(policy: SpecInput) -> SpecInput:
    """Split a ClusterPolicy's input into a GPUCluster's spec and the values that only a ClusterPolicy has."""
    remaining, problems = policy.data, list(policy.problems)
    has_driver = dig(remaining, "driver", "enabled") not in (False, "false")
    if has_driver and not _uses_driver_crd(remaining):
        message = "must be true for a GPUCluster, unless driver.enabled is false."
        problems.append(Problem(f"{_DRIVER_CRD}.enabled", ProblemReason.CONFLICT, message))
    data: Json = {}
    for path in _GPU_CLUSTER_VALUES:
        value = _pop_path(remaining, path)
        if value is not None:
            _set_if_absent(data, path, value)
    if not has_driver:
        upgrade_policy = _pop_path(remaining, "driver.upgradePolicy")
        if upgrade_policy:
            data["upgradePolicy"] = upgrade_policy
    return replace(
        policy,
        data=data,
        problems=problems,
        source_paths={"upgradePolicy": "driver.upgradePolicy", **policy.source_paths},
        kind=GPU_CLUSTER,
        policy_only_values=SpecInput(
            policy.source, remaining, source_paths=policy.source_paths, source_map=policy.source_map
        ),
    )


def _uses_driver_crd(spec: Json) -> bool:
    return dig(spec, "driver", "useNvidiaDriverCRD") in (True, "true")


def _overrides_default(value: Any, default: Any) -> bool:
    if isinstance(value, dict):
        return any(_overrides_default(item, dig(default, key)) for key, item in value.items())
    return value not in (None, "", [], default)


def _default_pool(spec: Json, driver_type: Any, node_selector: Any, source: str) -> list[SpecInput]:
    """Return the default NVIDIADriver that the chart would create, in a list that is empty if it creates none."""
    if not _uses_driver_crd(spec) or spec["driver"].get("enabled") is False:
        return []
    data = {**pool_spec_from_policy(spec), "default": True, "driverType": driver_type}
    if node_selector:
        # The charts before v26.7 give the pool this selector, and a pool that takes all remaining nodes has none.
        data |= {"default": False, "nodeSelector": node_selector}
    source_paths = {name: f"{_DRIVER_CRD}.{name}" for name in ("driverType", "nodeSelector")}
    return [SpecInput(source, data, DEFAULT_POOL, source_paths=source_paths)]


def _expand_aliases(value: Any) -> Any:
    """Copy every mapping, so that removing a value from one use of a YAML alias leaves the other uses intact."""
    if isinstance(value, dict):
        return {key: _expand_aliases(item) for key, item in value.items()}
    return value


def _pop_path(data: Json, path: str) -> Any:
    """Remove and return the value at a dotted path. Parent mappings that are left empty are removed too."""
    key, _, subpath = path.partition(".")
    if not subpath:
        return data.pop(key, None)
    if not isinstance(data.get(key), dict):
        return None
    value = _pop_path(data[key], subpath)
    if not data[key]:
        del data[key]
    return value


def _set_if_absent(data: Json, path: str, value: Any) -> bool:
    """Set the value at a dotted path unless another value is in the way, and return whether it is now there."""
    *parent_keys, last_key = path.split(".")
    for key in parent_keys:
        if data.get(key) is None:
            data[key] = {}
        data = data[key]
        if not isinstance(data, dict):
            return False
    return data.setdefault(last_key, value) is value
