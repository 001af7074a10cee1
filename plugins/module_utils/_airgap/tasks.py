"""The airgap_info module, from its options to its result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from .._api.cluster_policy import ClusterPolicySpec
from .._api.gpu_cluster import GpuClusterSpec
from .._common.context import TaskContext
from .._common.data import Json
from .._common.errors import FleetError
from .._common.secrets import redact
from .._common.text import pluralize, truncate_lines
from .._engine.vault import values_of, without_public_values
from .._fleet.fleet import Fleet
from .._fleet.pools import DEFAULT_NAME, read_policy, read_pools
from .._host.base import HostError
from .._host.roles.selection import Request
from .._host.roles.settings import Settings
from .._host.roles.variables import Driver
from .._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER
from .._k8s.snapshot import EmptySnapshot
from .._k8s.views import manifest
from .._values.parse import SpecInput, parse
from .._values.sources import given_input, kind_in, read_source
from .images import driver_pools, images_of
from .packages import ANY_KERNEL, HostDriver, of_driver_container, of_hosts
from .systems import EXAMPLE, System


def run_airgap_info(params: Mapping[str, Any], options: TaskContext) -> Json:
    systems, on_hosts = list(dict.fromkeys(map(System.parse, params["systems"]))), _host_driver(params)
    given = given_input(params, read_source) or SpecInput("spec", {})
    # The images are what was asked for, so a vaulted file's values are hidden only in errors and warnings.
    secrets = without_public_values(values_of(given.contents)) if given.is_vaulted else set()
    try:
        fleet, warnings = _fleet(given, strict=params["strict"])
    except FleetError:
        options.secrets.update(secrets)
        raise
    warnings = redact(truncate_lines(warnings), secrets)
    images, packages = images_of(fleet, systems), list[Json]()
    if on_hosts and not systems:
        raise FleetError(f"The packages depend on the system, so list yours in systems (airgap_systems): {EXAMPLE}.")
    compiles = any(not pool.spec.driver.use_precompiled for pool in driver_pools(fleet))
    for system in systems:
        found = of_driver_container(system) if compiles else []
        warnings += [f"Which packages the driver's image for {system.tag} fetches is not known."] * (found is None)
        for_hosts = of_hosts(system, on_hosts) if on_hosts else []
        warnings += [f"The roles for hosts do not support {system.tag}, so none of theirs is listed."] * (
            for_hosts is None
        )
        packages += (found or []) + (for_hosts or [])
    if fleet.policy.spec.driver.use_nvidia_driver_crd and not (fleet.pools or on_hosts):
        warnings.append("No driver is listed, since the spec leaves that to NVIDIADrivers. Put those into its file.")
    summary = _summary(images, packages)
    return {"changed": False, "images": images, "packages": packages, "summary": summary, "warnings": warnings}


def _host_driver(params: Mapping[str, Any]) -> HostDriver | None:
    try:
        wishes = Driver.read(
            Settings("driver", {key: params[f"driver_{key}"] for key in ("version", "kernel_modules", "source")})
        )
    except HostError as error:
        raise FleetError(str(error)) from error
    request = Request(wishes.version, False, wishes.kernel_modules, wishes.source)
    return HostDriver(request, params["architecture"]) if wishes.version else None


def _fleet(given: SpecInput, *, strict: bool) -> tuple[Fleet, list[str]]:
    """As a first install would read the spec."""
    kind = kind_in(given) or CLUSTER_POLICY
    _, warnings = parse(GpuClusterSpec if kind == GPU_CLUSTER else ClusterPolicySpec, given, strict=strict)
    policy = read_policy(
        EmptySnapshot(), datetime.now(UTC), manifest(kind, DEFAULT_NAME), "", given.data, strict=strict
    )
    return Fleet(policy, read_pools(policy, {pool.name: pool.data for pool in given.pools}, strict=strict)), warnings


def _summary(images: Sequence[Json], packages: Sequence[Json]) -> list[str]:
    lines = [f"{pluralize(len(images), 'image')}:"]
    lines += [f"  {' -> '.join(dict.fromkeys((one['source'], one['mirror'])))}" for one in images]
    groups = defaultdict(list)
    for one in packages:
        notes = ", ".join(filter(None, (one["version"], "if on offer" * one["optional"])))
        groups[one["system"], one["needed_by"], one["repository"]].append(
            f"  {' or '.join(one['names'])}" + f" ({notes})" * bool(notes)
        )
    for (system, who, repository), names in groups.items():
        lines += [f"Packages for {who} on {system}, from {repository}:", *names]
    if any(ANY_KERNEL in name for one in packages for name in one["names"]):
        lines.append(
            f"{ANY_KERNEL} stands for a node's kernel. To have it filled in, write it after the system and a slash."
        )
    return lines
