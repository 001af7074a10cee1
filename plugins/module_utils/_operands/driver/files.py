"""The user's files in the driver's containers: module parameters, repositories, certificates and licences."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from ..._api.driver import Driver
from ..base.containers import Mount, config_files
from ..base.operand import Facts
from .operating_systems import FAMILIES


def module_parameters(section: Driver, facts: Facts) -> list[Mount]:
    return all_files(section.kernel_module_config.name, "/drivers", facts)


def package_sources(section: Driver, facts: Facts, os_id: str) -> list[Mount]:
    """These only serve downloads, so a change of their content waits for the pod's next restart."""
    family = FAMILIES.get(os_id)
    if family is None:
        return []
    repositories = all_files(section.repo_config.config_map_name, family.repositories, facts)
    certificates = all_files(section.cert_config.name, family.certificates, facts)
    return [replace(mount, content=None) for mount in repositories + certificates]


def is_package_source(mount_path: str) -> bool:
    return any(posixpath.dirname(mount_path) in family for family in FAMILIES.values())


def vgpu_guest_files(section: Driver, facts: Facts) -> list[Mount]:
    topology = {"nvidia-topologyd.conf": "/etc/nvidia/nvidia-topologyd.conf"}
    mounts = _files(section.virtual_topology.config, topology, facts)
    licensing, token = section.licensing_config, "client_configuration_token.tok"
    paths = {"gridd.conf": "/drivers/gridd.conf"}
    if licensing.nls_enabled:
        paths[token] = f"/drivers/ClientConfigToken/{token}"
    if name := licensing.secret_name:
        source = {"secret": {"secretName": name, "items": [{"key": key, "path": key} for key in paths]}}
        return mounts + [Mount(at, name, source, read_only=True, sub_path=key) for key, at in paths.items()]
    return mounts + _files(licensing.config_map_name, paths, facts)


def _files(name: str, paths: dict[str, str], facts: Facts) -> list[Mount]:
    return config_files(name, facts.config_maps.get(name, {}), paths) if name else []


def all_files(name: str, directory: str, facts: Facts) -> list[Mount]:
    # Naming a key keeps a missing ConfigMap in the pod, where the plan finds and reports it.
    keys = sorted(facts.config_maps.get(name, [name]))
    return _files(name, {key: f"{directory}/{key}" for key in keys}, facts)
