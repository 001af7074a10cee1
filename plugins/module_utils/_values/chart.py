"""Maps the values of the GPU Operator's chart to the spec of a ClusterPolicy or of a GPUCluster."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from .._api.cluster_policy import ClusterPolicySpec
from .._api.gpu_cluster import GpuClusterSpec
from .._api.nvidia_driver import DEFAULT_POOL, as_pool
from .._common.data import Json, dig, merged
from .._common.text import truncate_list
from .._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER
from .parse import SpecInput
from .yaml_file import Document

_POOLS = "driver.nvidiaDriverCRD"
_NFD = "node-feature-discovery"
_NFD_ACCOUNT = f"{_NFD}.master.serviceAccount"

# The spec's path for each value that has another name there.
_MOVED = {
    "driver.upgradePolicy.gpuPodDeletion": "driver.upgradePolicy.podDeletion",
    "driver.nvidiaDriverCRD.enabled": "driver.useNvidiaDriverCRD",
    _NFD_ACCOUNT: "nfd.serviceAccount",
    **{
        f"{_NFD}.{name}": f"nfd.{name}"
        for name in ("image", "imagePullSecrets", "featureGates", "priorityClassName", "master", "worker", "gc")
    },
}


def _under(section: str, names: str) -> list[str]:
    return [f"{section}.{name}" for name in names.split()]


_NFD_PART_EXTRAS = "hostUsers initContainers networkPolicy podDisruptionBudget rbac revisionHistoryLimit"
# Values that have no place in the spec, by the reason.
_WITHOUT_EFFECT = {
    "they configure NVIDIA's operator pod or Helm, and neither is used": [
        *_under("operator", "repository image version imagePullPolicy imagePullSecrets env resources logging"),
        *_under("operator", "priorityClassName nodeSelector tolerations affinity cleanupCRD upgradeCRD defaultGPUMode"),
        "nameOverride",
        "fullnameOverride",
        "global",
    ],
    "the chart does not use it either": ["driver.nvidiaDriverCRD.nodeSelector"],
    "NFD has retired them": [
        *_under(_NFD, "enableNodeFeatureApi tls master.service master.crdController master.featureApi"),
        *(
            path
            for part in ("master", "worker", "gc")
            for path in _under(
                f"{_NFD}.{part}", "healthPort metricsPort livenessProbe.grpc readinessProbe.grpc startupProbe.grpc"
            )
        ),
    ],
    "OpenShift is detected from the cluster": ["platform.openshift"],
    "NFD is deployed without these parts": [
        *_under(_NFD, "nameOverride fullnameOverride namespaceOverride checksumValuesOnly postDeleteCleanup global"),
        *_under(_NFD, "topologyUpdater prometheus"),
        *_under(f"{_NFD}.master", f"{_NFD_PART_EXTRAS} deploymentAnnotations instance nfdApiParallelism"),
        *_under(f"{_NFD}.worker", f"{_NFD_PART_EXTRAS} daemonsetAnnotations ownerRefs"),
        *_under(f"{_NFD}.gc", f"{_NFD_PART_EXTRAS} deploymentAnnotations"),
    ],
}
_CHOICES = [(None, None), (None, False), (True, None), (True, False), (None, True), (False, True)]
_OF_GPU_CLUSTER = [
    *("draDriver", "dcgm", "dcgmExporter", "daemonsets", "psa", "nfd", "configMaps", "imageMirror"),
    *_under("hostPaths", "driverInstallDir kubeletRootDir"),
    *_under("validator", "repository image version imagePullPolicy imagePullSecrets resources serviceAccount"),
    *_under(
        "validator", "nodeSelector tolerations affinity priorityClassName securityContext podSecurityContext podPatch"
    ),
]


def umbrella_key(values: Any) -> str:
    """The key under which an umbrella chart's values hold ours, if they do."""
    keys = (key for key, value in values.items() if isinstance(value, dict)) if isinstance(values, dict) else ()
    return next((key for key in keys if re.fullmatch(r"(?i)(nvidia-?)?gpu-?operator", str(key))), "")


def _ours(values: Document) -> tuple[Document, list[str]]:
    key = umbrella_key(values.data)
    if not key:
        return values, []
    sections = {field.alias for field in ClusterPolicySpec.model_fields.values()}
    problems = [
        f"line {values.at(name).places.line}: {name}: it stands beside {key}, where the chart would not see it."
        for name in values.data
        if name in sections
    ]
    own = values.at(key)
    if own.data.get("enabled") is False:
        problems.append(f"line {own.at('enabled').places.line}: {key}.enabled: the umbrella chart leaves it out.")
    return Document(merged(own.data, {"enabled": None}), own.places), problems


def from_values(document: Document, source: str) -> SpecInput:
    values, problems = _ours(document)
    data, warnings = _unshared(values.data), []
    extra = values.at("extraObjects")
    data.pop("extraObjects", None)
    # The heading that `helm get values` prints reads as a key.
    for heading in ("USER-SUPPLIED VALUES", "COMPUTED VALUES"):
        data.pop(heading, None)
    wants_policy, wants_dra = (_take(data, f"{name}.deployCR") for name in ("clusterPolicy", "gpuCluster"))
    if (wants_policy, wants_dra) not in _CHOICES:
        problems.append("clusterPolicy.deployCR and gpuCluster.deployCR: one must be true, and the other false.")
    if wants_dra is not True and _differs(_take(data, "draDriver"), GpuClusterSpec.model_construct().dra_driver.dump()):
        warnings.append("draDriver has no effect without gpuCluster.deployCR: true.")
    secrets = _take(data, "global.imagePullSecrets")
    if secrets and dig(data, _NFD, "imagePullSecrets") is None:
        _put(data, f"{_NFD}.imagePullSecrets", secrets)
    for reason, paths in _WITHOUT_EFFECT.items():
        if given := [path for path in paths if _take(data, path)]:
            warnings.append(f"These values have no effect ({reason}): {truncate_list(given, 20)}.")
    shared_account = dig(data, *_NFD_ACCOUNT.split("."), "name") or _NFD
    for path in _under(_NFD, "worker.serviceAccount gc.serviceAccount"):
        account = _take(data, path)
        if (
            (dig(account, "name") or shared_account) != shared_account
            or dig(account, "annotations")
            or dig(account, "create")
        ):
            warnings.append(f"{path} has no effect: all parts of NFD use {_NFD_ACCOUNT}.")
    deploys_pool, driver_type = (_take(data, path) for path in _under(_POOLS, "deployDefaultCR driverType"))
    if deploys_pool not in (None, True, False):
        problems.append(f"{_POOLS}.deployDefaultCR: must be true or false.")
    spellings = {}
    for theirs, ours in _MOVED.items():
        value = _take(data, theirs)
        if dig(data, *ours.split(".")) is None and (value is None or _put(data, ours, value)):
            spellings[ours] = theirs
        elif value is not None:
            problems.append(f"{theirs}: it means the same as {ours}, which is set too. Keep one.")
    # What is left of the subchart's values is unknown; under `nfd` it is reported with the nearest name.
    if isinstance(data.get(_NFD), dict):
        for name, value in data.pop(_NFD).items():
            if _put(data, f"nfd.{name}", value):
                spellings[f"nfd.{name}"] = f"{_NFD}.{name}"
    pools = [] if deploys_pool is False else _default_pool(data, driver_type, source)
    # The chart passes on only a true, and the GPU Operator takes none as one.
    if dig(data, "operator", "use_ocp_driver_toolkit") is False:
        _take(data, "operator.use_ocp_driver_toolkit")
    objects = extra.items or [extra] * bool(extra.data)
    found = SpecInput(source, data, problems=problems, warnings=warnings, spellings=spellings, places=values.places)
    whole = replace(found, kind=CLUSTER_POLICY, pools=pools, objects=objects)
    return _for_gpu_cluster(whole) if wants_dra is True else whole


def _for_gpu_cluster(given: SpecInput) -> SpecInput:
    rest, data, problems = given.data, dict[str, Any](), list(given.problems)
    has_driver = dig(rest, "driver", "enabled") not in (False, "false")
    if has_driver and dig(rest, "driver", "useNvidiaDriverCRD") not in (True, "true"):
        problems.append(f"{_POOLS}.enabled: must be true for a GPUCluster, unless driver.enabled is false.")
    for path in _OF_GPU_CLUSTER:
        if (value := _take(rest, path)) is not None:
            _put(data, path, value)
    if not has_driver and (policy := _take(rest, "driver.upgradePolicy")):
        data["upgradePolicy"] = policy
    spellings = {"upgradePolicy": "driver.upgradePolicy", **given.spellings}
    others = SpecInput(given.source, rest, spellings=given.spellings, places=given.places)
    return replace(given, data=data, problems=problems, spellings=spellings, kind=GPU_CLUSTER, rest=others)


def _differs(given: Any, default: Any) -> bool:
    if isinstance(given, dict):
        return any(_differs(value, dig(default, key)) for key, value in given.items())
    return given not in (None, "", [], default)


def _default_pool(spec: Json, driver_type: Any, source: str) -> list[SpecInput]:
    if dig(spec, "driver", "useNvidiaDriverCRD") not in (True, "true") or spec["driver"].get("enabled") is False:
        return []
    data = {**as_pool(spec), "default": True, "driverType": driver_type}
    return [SpecInput(source, data, DEFAULT_POOL, spellings={"driverType": f"{_POOLS}.driverType"})]


def _unshared(value: Any) -> Any:
    """A copy in which each use of a YAML alias is a mapping of its own, so that taking from one spares the others."""
    return {key: _unshared(item) for key, item in value.items()} if isinstance(value, dict) else value


def _take(data: Json, path: str) -> Any:
    """Remove the value at `path` and return it. Mappings that this leaves empty go too."""
    key, _, rest = path.partition(".")
    if not rest:
        return data.pop(key, None)
    if not isinstance(data.get(key), dict):
        return None
    value = _take(data[key], rest)
    if not data[key]:
        del data[key]
    return value


def _put(data: Json, path: str, value: Any) -> bool:
    *parents, last = path.split(".")
    for key in parents:
        if data.get(key) is None:
            data[key] = {}
        data = data[key]
        if not isinstance(data, dict):
            return False
    return data.setdefault(last, value) is value
