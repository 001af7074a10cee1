"""This module builds the init containers that validate a component of a node, or wait until it is validated."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from ..._api.cluster_policy import DEFAULTS, ClusterPolicySpec
from ..._api.component import Image
from ..._api.operands import ValidationStage
from ..._api.pods import Resources
from ..._common.data import Json
from . import scripts
from .containers import (
    AS_ROOT,
    BIDIRECTIONAL,
    DIRECTORY_OR_CREATE,
    HOST_TO_CONTAINER,
    POD_NAMESPACE,
    PRIVILEGED,
    RUN_NVIDIA_FROM_HOST,
    SELINUX_S0,
    Container,
    Env,
    Mount,
    env_of,
    host_path,
    shell,
)
from .daemon_set import host_root

AWAIT_DAEMONS_CONTAINER = "gpufleet-await-daemons"
# These all mount the directory of marker files, such as driver-ready. They differ only in mount propagation.
MARKERS = host_path(scripts.VALIDATIONS, path_type=DIRECTORY_OR_CREATE)
MARKERS_FROM_HOST = host_path(scripts.VALIDATIONS, path_type=DIRECTORY_OR_CREATE, propagation=HOST_TO_CONTAINER)
MARKERS_BIDIRECTIONAL = host_path(scripts.VALIDATIONS, path_type=DIRECTORY_OR_CREATE, propagation=BIDIRECTIONAL)


def await_daemons(image: Image, resources: Resources) -> Container:
    """Return an init container that waits for the driver's daemons.

    NVIDIA's validator trusts a host's nvidia-smi, which works before Fabric Manager does.
    """
    return Container(
        AWAIT_DAEMONS_CONTAINER,
        image,
        command=shell(scripts.AWAIT_DAEMONS),
        env={"NVIDIA_VISIBLE_DEVICES": "void"},
        mounts=[MARKERS_BIDIRECTIONAL],
        resources=resources,
        security_context=PRIVILEGED | AS_ROOT,
    )


def validate_driver(spec: ClusterPolicySpec, *, driver_dir_type: str = "") -> Container:
    """Return an init container that waits for a working host or container driver, and writes driver-ready."""
    driver_dir = spec.host_paths.driver_install_dir
    custom_driver_dir = driver_dir if driver_dir != DEFAULTS.host_paths.driver_install_dir else None
    env: Env = {
        "WITH_WAIT": "true",
        "OPERATOR_NAMESPACE": POD_NAMESPACE,
        "DRIVER_INSTALL_DIR": custom_driver_dir,
        "DRIVER_INSTALL_DIR_CTR_PATH": custom_driver_dir,
    }
    mounts = [
        host_root(spec),
        host_path(posixpath.join(spec.host_paths.root_fs, "dev/char"), "/host-dev-char"),
        host_path(driver_dir, path_type=driver_dir_type, propagation=HOST_TO_CONTAINER),
    ]
    return validation_stage(spec, "driver", spec.validator.driver, env, mounts, SELINUX_S0)


def await_toolkit(spec: ClusterPolicySpec, markers: Mount | None = None) -> Container:
    """Return an init container that waits until containers on the node can use GPUs."""
    return Container(
        "toolkit-validation",
        spec.validator,
        command=shell(scripts.AWAIT_TOOLKIT),
        env=env_of(spec.validator.toolkit.env),
        mounts=[markers or RUN_NVIDIA_FROM_HOST],
        resources=spec.validator.resources,
        security_context=PRIVILEGED | AS_ROOT,
    )


def validation_stage(
    spec: ClusterPolicySpec,
    component: str,
    stage: ValidationStage,
    env: Env,
    mounts: Sequence[Mount] = (),
    security_context: Json | None = None,
) -> Container:
    """Return an init container that runs NVIDIA's validator for one component."""
    return Container(
        f"{component}-validation",
        spec.validator,
        command=["sh", "-c"],
        args=["nvidia-validator"],
        env={"COMPONENT": component, **env, **env_of(stage.env)},
        mounts=[*mounts, MARKERS_BIDIRECTIONAL],
        resources=spec.validator.resources,
        security_context=PRIVILEGED | AS_ROOT | (security_context or {}),
    )
