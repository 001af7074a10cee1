"""The containers beside the driver that load GPUDirect's kernel modules: RDMA, Storage and GDRCopy."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.driver import Sidecar
from ..._common.data import Json
from ..base import scripts
from ..base.containers import (
    CREATE,
    FROM_HOST,
    PRIVILEGED,
    RUN_NVIDIA,
    SELINUX_S0,
    Container,
    Env,
    env_of,
    host,
    secret_env,
    shell,
    true_if,
)
from ..base.operand import Facts
from ..base.placement import POLICY_POOL, Placement
from .files import module_parameters, package_sources
from .install import GDRCOPY, GDS, PEERMEM
from .operating_systems import image_for, os_id_of

MELLANOX = host("/run/mellanox/drivers", kind=CREATE, propagation=FROM_HOST)
_LOGS = [host("/var/log"), host("/dev/log", read_only=True)]
_PATIENT = {"initialDelaySeconds": 10, "periodSeconds": 10, "timeoutSeconds": 10, "failureThreshold": 120}


def rdma_env(spec: ClusterPolicySpec) -> Env:
    rdma = spec.driver.rdma
    return {
        "GPU_DIRECT_RDMA_ENABLED": true_if(rdma.enabled),
        "USE_HOST_MOFED": true_if(rdma.enabled and rdma.use_host_mofed),
    }


def module_env(spec: ClusterPolicySpec) -> Env:
    return {"GDS_ENABLED": true_if(spec.gds.enabled), "GDRCOPY_ENABLED": true_if(spec.gdrcopy.enabled)}


def runtime_env(placement: Placement) -> Env:
    """Keeps NVIDIA's runtime from wanting a driver for its own container. The GPU Operator sets it in pools."""
    return {"NVIDIA_VISIBLE_DEVICES": None if placement.pool == POLICY_POOL else "void"}


def sidecars(spec: ClusterPolicySpec, facts: Facts, placement: Placement) -> list[Container]:
    os_tag = placement.os_tag

    def builder(name: str, section: Sidecar, program: str, module: str) -> Container:
        return Container(
            name,
            image_for(section, os_tag),
            command=shell(scripts.AFTER_DRIVER, program),
            args=section.args or ["install"],
            env=env_of(section.env),
            mounts=[
                host("/run/nvidia", kind=CREATE, propagation=FROM_HOST),
                *_LOGS,
                *package_sources(spec.driver, facts, os_id_of(os_tag)),
            ],
            resources=spec.driver.resources,
            security=PRIVILEGED | SELINUX_S0,
            more={
                "envFrom": secret_env(spec.driver.secret_env),
                "startupProbe": {"exec": {"command": shell(scripts.PROBE_MODULE, module)}, **_PATIENT},
            },
        )

    containers = [_peermem(spec, facts, placement)] if spec.driver.rdma.enabled else []
    if spec.gds.enabled:
        containers.append(builder(GDS, spec.gds, "nvidia-gds-driver", "nvidia_fs"))
    if spec.gdrcopy.enabled:
        containers.append(builder(GDRCOPY, spec.gdrcopy, "nvidia-gdrcopy-driver", "gdrdrv"))
    return containers


def _peermem(spec: ClusterPolicySpec, facts: Facts, placement: Placement) -> Container:
    """Reinstalling the network driver unloads nvidia-peermem. One failed probe restarts this, which loads it again."""
    loaded: Json = {"exec": {"command": ["sh", "-c", "nvidia-driver probe_nvidia_peermem"]}}
    vigilant = {"initialDelaySeconds": 30, "periodSeconds": 30, "timeoutSeconds": 10, "failureThreshold": 1}
    return Container(
        PEERMEM,
        image_for(spec.driver, placement.build),
        command=["nvidia-driver"],
        args=["reload_nvidia_peermem"],
        env={**runtime_env(placement), "USE_HOST_MOFED": true_if(spec.driver.rdma.use_host_mofed)},
        mounts=[
            RUN_NVIDIA,
            MELLANOX,
            *_LOGS,
            *module_parameters(spec.driver, facts),
        ],
        resources=spec.driver.resources,
        security=PRIVILEGED | SELINUX_S0,
        more={"startupProbe": loaded | _PATIENT, "livenessProbe": loaded | vigilant},
    )
