"""This module is the task of airgap_info. It contacts no cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from .._api.cluster_policy import ClusterPolicySpec
from .._api.gpu_cluster import GpuClusterSpec
from .._api.warnings import replaced_image_warnings
from .._common.context import TaskContext
from .._common.errors import FleetError
from .._common.secrets import redact
from .._common.text import pluralize, truncate_lines
from .._engine.task import TaskResult
from .._engine.vault import values_of, without_public_values
from .._fleet.fleet import Fleet
from .._fleet.pools import DEFAULT_POLICY_NAME, SpecEdit, read_policy, read_pools
from .._host.base import HostError
from .._host.roles.selection import DriverRequest
from .._host.roles.settings import Settings
from .._host.roles.variables import Driver
from .._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER
from .._k8s.snapshot import EmptySnapshot
from .._k8s.views import manifest
from .._values.parse import SpecInput, parse
from .._values.sources import declared_kind, input_from_params, read_source
from .images import Image, driver_pools, images_of
from .packages import ANY_KERNEL, HostDriver, PackageEntry, driver_container_packages, host_packages
from .systems import SYSTEM_EXAMPLE, System


@dataclass(frozen=True)
class AirgapOptions:
    systems: list[System]
    # This is None unless the hosts get a driver from packages.
    host_driver: HostDriver | None
    given: SpecInput
    strict: bool

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> AirgapOptions:
        systems = list(dict.fromkeys(map(System.parse, params["systems"])))
        variables = {key: params[f"driver_{key}"] for key in ("version", "kernel_modules", "source")}
        try:
            driver = Driver.read(Settings("driver", variables))
        except HostError as error:
            raise FleetError(str(error)) from error
        request = DriverRequest(driver.version, False, driver.kernel_modules, driver.source)
        host_driver = HostDriver(request, params["architecture"]) if driver.version else None
        return cls(
            systems, host_driver, input_from_params(params, read_source) or SpecInput("spec", {}), params["strict"]
        )


@dataclass(kw_only=True)
class AirgapResult(TaskResult):
    images: list[Image]
    packages: list[PackageEntry]
    summary: list[str]


def run_airgap_info(params: Mapping[str, Any], context: TaskContext) -> AirgapResult:
    options = AirgapOptions.from_params(params)
    given = options.given
    # The images are what was asked for, so a vaulted file's values are hidden only in errors and warnings.
    secrets = without_public_values(values_of(given.contents)) if given.is_vaulted else set()
    try:
        fleet, spec_warnings = _read_fleet(given, strict=options.strict)
    except FleetError:
        context.secrets.update(secrets)
        raise
    images = images_of(fleet, options.systems)
    if options.host_driver and not options.systems:
        raise FleetError(
            f"The packages depend on the system, so list yours in systems (airgap_systems): {SYSTEM_EXAMPLE}."
        )
    packages, package_warnings = _list_packages(fleet, options)
    warnings = redact(truncate_lines(spec_warnings), secrets) + package_warnings
    if fleet.policy.spec.driver.use_nvidia_driver_crd and not (fleet.pools or options.host_driver):
        warnings.append("No driver is listed, since the spec leaves that to NVIDIADrivers. Put those into its file.")
    return AirgapResult(images=images, packages=packages, summary=_summarize(images, packages), warnings=warnings)


def _read_fleet(given: SpecInput, *, strict: bool) -> tuple[Fleet, list[str]]:
    """Read the spec as a first install would."""
    kind = declared_kind(given) or CLUSTER_POLICY
    _, warnings = parse(GpuClusterSpec if kind == GPU_CLUSTER else ClusterPolicySpec, given, strict=strict)
    policy = read_policy(
        EmptySnapshot(), datetime.now(UTC), manifest(kind, DEFAULT_POLICY_NAME), "", SpecEdit(given.data), strict=strict
    )
    warnings += replaced_image_warnings(policy.spec)
    return Fleet(
        policy, read_pools(policy, {pool.name: SpecEdit(pool.data) for pool in given.pools}, strict=strict)
    ), warnings


def _list_packages(fleet: Fleet, options: AirgapOptions) -> tuple[list[PackageEntry], list[str]]:
    packages, warnings = [], []
    builds_driver = any(not pool.spec.driver.use_precompiled for pool in driver_pools(fleet))
    for system in options.systems:
        for_container = driver_container_packages(system) if builds_driver else []
        if for_container is None:
            warnings.append(f"Which packages the driver's image for {system.tag} fetches is not known.")
        for_hosts = host_packages(system, options.host_driver) if options.host_driver else []
        if for_hosts is None:
            warnings.append(f"The roles for hosts do not support {system.tag}, so none of theirs is listed.")
        packages += (for_container or []) + (for_hosts or [])
    return packages, warnings


def _summarize(images: Sequence[Image], packages: Sequence[PackageEntry]) -> list[str]:
    lines = [f"{pluralize(len(images), 'image')}:"]
    for image in images:
        lines.append(f"  {image.source}" if image.mirror == image.source else f"  {image.source} -> {image.mirror}")
    groups = defaultdict(list)
    for package in packages:
        groups[package.system, package.needed_by, package.repository].append(_describe_package(package))
    for (system, needed_by, repository), names in groups.items():
        lines += [f"Packages for {needed_by} on {system}, from {repository}:", *names]
    if any(ANY_KERNEL in name for package in packages for name in package.names):
        lines.append(
            f"{ANY_KERNEL} stands for a node's kernel. To have it filled in, write it after the system and a slash."
        )
    return lines


def _describe_package(package: PackageEntry) -> str:
    notes = [package.version] if package.version else []
    if package.optional:
        notes.append("if available")
    names = " or ".join(package.names)
    return f"  {names} ({', '.join(notes)})" if notes else f"  {names}"
