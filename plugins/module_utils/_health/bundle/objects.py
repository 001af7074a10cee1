"""This module copies objects for a bundle. A text is kept only if its field is listed here as harmless."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from ..._common.data import Json, compact, walk_strings, walk_values
from ..._common.secrets import REDACTED
from ..._fleet.gpu_resources import is_gpu_resource_name
from ..._k8s.views import Pod
from .masking import SECRET_NAME, Secrets

# These identify something. They are shown anyway, so an equal value of a variable is not masked in logs.
_IDENTIFIERS = """name namespace nodeName generateName image repository version tag mountPath hostPath.path
    secretName serviceAccount serviceAccountName runtimeClass runtimeClassName priorityClassName configMapName"""
_KUBERNETES_FIELDS = """apiVersion kind uid resourceVersion finalizers type status reason message phase state key
    keys operator effect values taints.value tolerations.value topologyKey address podCIDR podCIDRs providerID ip
    hostIP podIP imageID containerID imagePullPolicy pullPolicy restartPolicy dnsPolicy schedulerName
    preemptionPolicy qosClass terminationMessagePath terminationMessagePolicy mountPropagation subPath items.path
    medium sizeLimit fieldPath protocol port scheme add drop maxUnavailable maxSurge component host
    reportingComponent reportingInstance action recursiveReadOnly resourceClaimName resourceClaimTemplateName driver
    string health resourceID"""
_OUR_FIELDS = """imagePullSecrets pullSecret secretEnv imageMirror driverType kernelModuleType defaultRuntime
    defaultWorkload default strategy mode allocationMode updateStrategy installDir driverInstallDir kubeletRootDir
    rootFS root artifactsDir directory podSelector nodeSelector groupBy include exclude interval timeout notice soak
    waves windows freezes maxFailures order canary pool node nodes pod pods jobs firstNode acceptedFailures checksum
    progress subject remediation doneHosts dueHosts unwatchedHosts sickNodes soakingSince revertsPodsSince
    scrapeTimeout internalTrafficPolicy defaultMode seLinuxOptions.level"""
_IDENTIFYING = frozenset(_IDENTIFIERS.split())
_KEPT = _IDENTIFYING.union(_KUBERNETES_FIELDS.split(), _OUR_FIELDS.split())
_TIME_FIELD = re.compile(r"\w+(Time|Timestamp|At)|timeAdded")
# These map names to labels, quantities or versions.
_KEPT_MAPS = {"labels", "matchLabels", "nodeSelector", "nodeInfo", "capacity", "allocatable", "limits", "requests"}
# Users choose the keys inside these, so a key there says nothing about its value.
_FREE_FORM = {
    *("args", "command", "extraArgs", "httpHeaders", "options", "volumeAttributes"),
    *("data", "binaryData", "stringData", "configMaps", "master.config", "worker.config"),
}
_DROPPED = ("managedFields", "images", "allocatedResources")
# These annotations hold states, times and checksums, which the report quotes too.
_MACHINE_ANNOTATION = re.compile(r"[^/]*(gpufleet\.nvidia|nvidia\.com|kubernetes\.io|k8s\.io)/")


def sanitized(obj: Json, secrets: Secrets) -> Json:
    """Return a copy of the object without anything that could be secret, and add what was withheld to `secrets`."""
    return dict(_copy(obj, "", "", secrets))


def _copy(value: Any, parent: str, key: str, secrets: Secrets) -> Any:
    fields = {key, f"{parent}.{key}"}
    if fields & _FREE_FORM:
        return _withhold(value, secrets)
    if isinstance(value, list):
        return [_copy(item, parent, key, secrets) for item in value]
    if isinstance(value, dict):
        if key == "annotations":
            return {name: _withhold_annotation(name, text, secrets) for name, text in value.items()}
        if key in _KEPT_MAPS and not any(isinstance(item, dict | list) for item in value.values()):
            secrets.declare_public(walk_strings(value))
            return dict(value)
        if key == "env" and "value" in value:
            name = str(value.get("name", ""))
            return {"name": name, "value": _withhold(value["value"], secrets, name)}
        return {name: _copy(item, key, name, secrets) for name, item in value.items() if name not in _DROPPED}
    if not isinstance(value, str):
        return value
    if fields & _IDENTIFYING:
        secrets.declare_public([value])
    return value if fields & _KEPT or _TIME_FIELD.fullmatch(key) else _withhold(value, secrets, key)


def _withhold(value: Any, secrets: Secrets, name: str = "") -> Any:
    for text in walk_strings(value):
        secrets.add(text, is_certain=bool(SECRET_NAME.search(name)))
    return REDACTED if value else value


def _withhold_annotation(name: str, text: Any, secrets: Secrets) -> str:
    if not _MACHINE_ANNOTATION.match(name):
        _withhold(text, secrets, name)
    # A stored copy of a spec may have earlier values, which a pod that still runs has printed.
    with suppress(ValueError, TypeError, RecursionError):
        for part in walk_values(json.loads(text)):
            if isinstance(part, dict):
                _copy({key: part[key] for key in part.keys() & {"env", "args", "command"}}, "", "", secrets)
    return REDACTED


def job_summary(pod: Pod) -> Json | None:
    """Return all that a bundle says of a user's pod, or None if the pod asks for no GPU."""
    requests = [
        {name: amount}
        for container in pod.pod_spec.all_containers
        for name, amount in (container.requests | container.limits).items()
        if is_gpu_resource_name(name)
    ]
    claims = [claim["name"] for claim in pod["spec"].get("resourceClaims", [])]
    if pod.has_finished or not (requests or claims):
        return None
    owner = f"{pod.controller.kind}/{pod.controller.name}" if pod.controller else ""
    return compact(pod=pod.qualified_name, owner=owner, gpu_requests=requests, resource_claims=claims)


def host_summary(fact: Json) -> Json:
    """Return the fact of gpu_facts without the names of processes, which can be whole command lines."""
    gpus = [
        gpu | {"processes": [{"pid": entry["pid"], "memory": entry["memory"]} for entry in gpu["processes"]]}
        if gpu.get("processes")
        else gpu
        for gpu in fact["gpus"]
    ]
    keys = ("hostname", "has_gpu", "working_gpus", "conditions", "driver", "nvml", "pci", "needs", "kernel_log")
    return {key: fact[key] for key in keys if key in fact} | {"gpus": gpus}
