"""This module mounts files into the driver: firmware, module parameters, repositories, certificates and licences."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from ..._api.driver import Driver
from ..base.containers import DIRECTORY_OR_CREATE, Mount, config_map_file_mounts, host_path
from ..base.operand import Facts
from .operating_systems import OS_FAMILIES

FIRMWARE_MOUNTS = (
    host_path("/sys/module/firmware_class/parameters/path"),
    host_path("/run/nvidia/driver/lib/firmware", "/lib/firmware", path_type=DIRECTORY_OR_CREATE),
)


def module_parameter_mounts(config_map_name: str, facts: Facts) -> list[Mount]:
    return _mount_all_keys(config_map_name, "/drivers", facts)


def package_source_mounts(section: Driver, facts: Facts, os_id: str) -> list[Mount]:
    """Mount the user's repository and certificate files.

    They only affect downloads, so they are left out of the checksum, and a change applies at the pod's next restart.
    """
    family = OS_FAMILIES.get(os_id)
    if family is None:
        return []
    repositories = _mount_all_keys(section.repo_config.config_map_name, family.repositories_dir, facts)
    certificates = _mount_all_keys(section.cert_config.name, family.certificates_dir, facts)
    return [replace(mount, content=None) for mount in repositories + certificates]


def is_package_source(mount_path: str) -> bool:
    """Return whether a mount path is that of a repository or certificate file."""
    return any(posixpath.dirname(mount_path) in family for family in OS_FAMILIES.values())


def vgpu_guest_mounts(section: Driver, facts: Facts) -> list[Mount]:
    topology = {"nvidia-topologyd.conf": "/etc/nvidia/nvidia-topologyd.conf"}
    mounts = _mount_keys(section.virtual_topology.config, topology, facts)
    licensing = section.licensing_config
    token = "client_configuration_token.tok"
    paths = {"gridd.conf": "/drivers/gridd.conf"}
    if licensing.nls_enabled:
        paths[token] = f"/drivers/ClientConfigToken/{token}"
    if name := licensing.secret_name:
        source = {"secret": {"secretName": name, "items": [{"key": key, "path": key} for key in paths]}}
        return mounts + [
            Mount(mount_path, name, source, read_only=True, sub_path=key) for key, mount_path in paths.items()
        ]
    return mounts + _mount_keys(licensing.config_map_name, paths, facts)


def _mount_keys(name: str, paths: dict[str, str], facts: Facts) -> list[Mount]:
    return config_map_file_mounts(name, facts.config_maps.get(name, {}), paths) if name else []


def _mount_all_keys(name: str, directory: str, facts: Facts) -> list[Mount]:
    # A placeholder key keeps a missing ConfigMap in the pod spec, where the planner finds and reports it.
    keys = sorted(facts.config_maps.get(name, [name]))
    return _mount_keys(name, {key: f"{directory}/{key}" for key in keys}, facts)
