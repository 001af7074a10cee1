"""This module builds the driver's sidecars, which load the kernel modules for GPUDirect RDMA, Storage and GDRCopy."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.driver import Sidecar
from ..._common.data import Json
from ..base import scripts
from ..base.containers import (
    DIRECTORY_OR_CREATE,
    HOST_TO_CONTAINER,
    PRIVILEGED,
    RUN_NVIDIA,
    SELINUX_S0,
    Container,
    Env,
    env_of,
    host_path,
    secret_env,
    shell,
    true_if,
)
from ..base.operand import Facts
from ..base.placement import POLICY_POOL, Placement
from .files import module_parameter_mounts, package_source_mounts
from .install import GDRCOPY_CONTAINER, GDS_CONTAINER, PEERMEM_CONTAINER
from .operating_systems import os_id_of, with_tag_suffix

MELLANOX_DRIVERS = host_path("/run/mellanox/drivers", path_type=DIRECTORY_OR_CREATE, propagation=HOST_TO_CONTAINER)
_LOG_MOUNTS = [host_path("/var/log"), host_path("/dev/log", read_only=True)]
_STARTUP_TIMING = {"initialDelaySeconds": 10, "periodSeconds": 10, "timeoutSeconds": 10, "failureThreshold": 120}


def rdma_env(spec: ClusterPolicySpec) -> Env:
    rdma = spec.driver.rdma
    return {
        "GPU_DIRECT_RDMA_ENABLED": true_if(rdma.enabled),
        "USE_HOST_MOFED": true_if(rdma.enabled and rdma.use_host_mofed),
    }


def module_env(spec: ClusterPolicySpec) -> Env:
    return {"GDS_ENABLED": true_if(spec.gds.enabled), "GDRCOPY_ENABLED": true_if(spec.gdrcopy.enabled)}


def runtime_env(placement: Placement) -> Env:
    """Return the environment that keeps NVIDIA's runtime from injecting a driver into the driver's own container.

    The GPU Operator sets it only for an NVIDIADriver.
    """
    return {"NVIDIA_VISIBLE_DEVICES": None if placement.pool == POLICY_POOL else "void"}


def sidecars(spec: ClusterPolicySpec, facts: Facts, placement: Placement) -> list[Container]:
    os_tag = placement.os_tag

    def module_sidecar(name: str, section: Sidecar, program: str, module: str) -> Container:
        return Container(
            name,
            with_tag_suffix(section, os_tag),
            command=shell(scripts.START_AFTER_DRIVER, program),
            args=section.args or ["install"],
            env=env_of(section.env),
            mounts=[
                host_path("/run/nvidia", path_type=DIRECTORY_OR_CREATE, propagation=HOST_TO_CONTAINER),
                *_LOG_MOUNTS,
                *package_source_mounts(spec.driver, facts, os_id_of(os_tag)),
            ],
            resources=spec.driver.resources,
            security_context=PRIVILEGED | SELINUX_S0,
            extra_fields={
                "envFrom": secret_env(spec.driver.secret_env),
                "startupProbe": {"exec": {"command": shell(scripts.PROBE_MODULE, module)}, **_STARTUP_TIMING},
            },
        )

    containers = [_peermem(spec, facts, placement)] if spec.driver.rdma.enabled else []
    if spec.gds.enabled:
        containers.append(module_sidecar(GDS_CONTAINER, spec.gds, "nvidia-gds-driver", "nvidia_fs"))
    if spec.gdrcopy.enabled:
        containers.append(module_sidecar(GDRCOPY_CONTAINER, spec.gdrcopy, "nvidia-gdrcopy-driver", "gdrdrv"))
    return containers


def _peermem(spec: ClusterPolicySpec, facts: Facts, placement: Placement) -> Container:
    """Return the sidecar that loads nvidia-peermem.

    Reinstalling the network driver unloads the module. One failed probe restarts the sidecar, which loads it again.
    """
    probe_handler: Json = {"exec": {"command": ["sh", "-c", "nvidia-driver probe_nvidia_peermem"]}}
    liveness_timing = {"initialDelaySeconds": 30, "periodSeconds": 30, "timeoutSeconds": 10, "failureThreshold": 1}
    return Container(
        PEERMEM_CONTAINER,
        with_tag_suffix(spec.driver, placement.tag_suffix),
        command=["nvidia-driver"],
        args=["reload_nvidia_peermem"],
        env={**runtime_env(placement), "USE_HOST_MOFED": true_if(spec.driver.rdma.use_host_mofed)},
        mounts=[
            RUN_NVIDIA,
            MELLANOX_DRIVERS,
            *_LOG_MOUNTS,
            *module_parameter_mounts(spec.driver.kernel_module_config.name, facts),
        ],
        resources=spec.driver.resources,
        security_context=PRIVILEGED | SELINUX_S0,
        extra_fields={
            "startupProbe": probe_handler | _STARTUP_TIMING,
            "livenessProbe": probe_handler | liveness_timing,
        },
    )
