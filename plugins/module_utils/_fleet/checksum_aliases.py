"""This module keeps the config checksums that release 0.1.0 wrote into driver DaemonSets.

That release also hashed certificate and repository files, which today's checksum leaves out. The old checksum stays in
use until one of the other files changes. So no pod needs an upgrade, and NVIDIA's driver manager sees the same digest.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from .._k8s.names import FIELD_MANAGER
from .._k8s.objects import Manifest, files_of
from .._k8s.pod_spec import ContainerSpec, PodSpec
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
    """Return, for each container, a map from today's checksum of its files to the one that release 0.1.0 wrote."""
    # An annotation that is absent or damaged is worked out again from the DaemonSet.
    with suppress(KeyError, AttributeError, TypeError, ValueError):
        recorded = json.loads(daemon_set.annotations[CHECKSUM_ALIASES])
        return {container: dict(aliases) for container, aliases in recorded.items()}
    aliases = {}
    pod_spec = daemon_set.pod_spec
    for container in pod_spec.containers:
        old_checksum = container.env_values.get(CONFIG_CHECKSUM_ENV)
        all_files = _mounted_files(container, pod_spec, config_maps)
        hashed_files = [file for file in all_files if not is_package_source(file.path)]
        if not old_checksum or len(hashed_files) == len(all_files):
            continue
        # A checksum that differs does not tell which file has changed, but the times of the writes do.
        if old_checksum == _checksum_of(all_files) or _are_older_than(hashed_files, daemon_set):
            aliases[container.name] = {_checksum_of(hashed_files): old_checksum}
    return aliases


def _mounted_files(
    container: ContainerSpec, pod_spec: PodSpec, config_maps: Mapping[str, Manifest]
) -> list[_MountedFile]:
    """Return the single files that the container mounts from ConfigMaps."""
    volumes = pod_spec.config_map_volumes
    files = []
    for mount in container.volume_mounts:
        volume = volumes.get(mount["name"])
        if volume and "subPath" in mount:
            config_map = config_maps.get(volume.name, Manifest())
            data = files_of(config_map)
            content = {key: data[key] for key in volume.required_keys if key in data}
            files.append(_MountedFile(mount["mountPath"], config_map, content))
    return files


def _checksum_of(files: list[_MountedFile]) -> str:
    return files_checksum([file.content for file in files])


def _are_older_than(files: list[_MountedFile], daemon_set: DaemonSet) -> bool:
    """Return whether none of the files' ConfigMaps was written after we last applied the DaemonSet."""
    return all(_last_write_time(file.config_map) <= _our_last_apply_time(daemon_set) for file in files)


def _last_write_time(obj: Manifest) -> str:
    return str(max((entry.get("time", "") for entry in obj.managed_fields), default=""))


def _our_last_apply_time(obj: Manifest) -> str:
    for entry in obj.managed_fields:
        if entry["manager"] == FIELD_MANAGER and entry["operation"] == "Apply":
            return str(entry.get("time") or "")
    return ""
