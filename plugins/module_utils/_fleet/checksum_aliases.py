"""Migrates the driver DaemonSets of release 0.1.0, whose checksums also cover certificate and repository files.

Their checksum stays in use for as long as the other files are the same. So no pod becomes due for an upgrade, and the
digest that NVIDIA's driver manager compares stays the same.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from .._common.data import Json, dig
from .._k8s.names import FIELD_MANAGER
from .._k8s.objects import Manifest, files_of
from .._k8s.pod_spec import PodSpec
from .._k8s.views import DaemonSet
from .._operands.base.containers import CONFIG_CHECKSUM_ENV, files_checksum
from .._operands.base.operand import Files
from .._operands.driver.daemon_set import CHECKSUM_ALIASES
from .._operands.driver.files import is_package_source


class _MountedFile(NamedTuple):
    path: str
    config_map: Manifest
    content: Files


def checksum_aliases(daemon_set: DaemonSet, config_maps: Mapping[str, Manifest]) -> dict[str, dict[str, str]]:
    """By container and by today's checksum of its files, the checksum that the release wrote."""
    with suppress(KeyError, AttributeError, TypeError, ValueError):
        noted = json.loads(daemon_set.annotations[CHECKSUM_ALIASES])
        return {container: dict(aliases) for container, aliases in noted.items()}
    aliases, pod_spec = {}, daemon_set.pod_spec
    for container in pod_spec.containers:
        written = container.env_values.get(CONFIG_CHECKSUM_ENV)
        files = _mounted_files(container, pod_spec, config_maps)
        installed = [file for file in files if not is_package_source(file.path)]
        if not written or len(installed) == len(files):
            continue
        # The checksum cannot say which of the files has changed since, but the times of the writes can.
        is_unchanged = written == files_checksum([file.content for file in files]) or all(
            _last_write(file.config_map) <= _our_last_apply(daemon_set) for file in installed
        )
        if is_unchanged:
            aliases[container["name"]] = {files_checksum([file.content for file in installed]): written}
    return aliases


def _mounted_files(container: Json, pod_spec: PodSpec, config_maps: Mapping[str, Manifest]) -> list[_MountedFile]:
    sources = {volume["name"]: volume.get("configMap") for volume in pod_spec.get("volumes", [])}
    files = []
    for mount in container.get("volumeMounts", []):
        if (source := sources.get(mount["name"])) and "subPath" in mount:
            config_map = config_maps.get(source["name"], Manifest())
            keys = {item["key"] for item in source.get("items", [])}
            data = files_of(config_map)
            files.append(_MountedFile(mount["mountPath"], config_map, {key: data[key] for key in keys & data.keys()}))
    return files


def _last_write(obj: Manifest) -> str:
    return str(max((entry.get("time", "") for entry in dig(obj, "metadata", "managedFields") or []), default=""))


def _our_last_apply(obj: Manifest) -> str:
    entries = dig(obj, "metadata", "managedFields") or []
    ours = (entry for entry in entries if (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Apply"))
    return str(dig(next(ours, None), "time") or "")
