"""The init containers that validate a stage of a node, or wait until it has been."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from ..._api.cluster_policy import DEFAULTS, ClusterPolicySpec
from ..._api.component import Image
from ..._api.operands import Stage
from ..._api.pods import Resources
from ..._common.data import Json
from . import scripts
from .containers import (
    AS_ROOT,
    BOTH_WAYS,
    CREATE,
    FROM_HOST,
    POD_NAMESPACE,
    PRIVILEGED,
    SELINUX_S0,
    Container,
    Env,
    Mount,
    env_of,
    host,
    shell,
)
from .daemon_set import host_root

DAEMONS_GATE = "gpufleet-await-daemons"
MARKERS = host(scripts.VALIDATIONS, kind=CREATE, propagation=BOTH_WAYS)


def await_daemons(image: Image, resources: Resources) -> Container:
    """NVIDIA's binary trusts a host's nvidia-smi, which works before Fabric Manager does."""
    return Container(
        DAEMONS_GATE,
        image,
        command=shell(scripts.AWAIT_DAEMONS),
        env={"NVIDIA_VISIBLE_DEVICES": "void"},
        mounts=[MARKERS],
        resources=resources,
        security=PRIVILEGED | AS_ROOT,
    )


def validate_driver(spec: ClusterPolicySpec, *, driver_dir_kind: str = "") -> Container:
    """Waits for a working driver, on the host or in a container, and writes driver-ready."""
    driver_dir = spec.host_paths.driver_install_dir
    moved = driver_dir if driver_dir != DEFAULTS.host_paths.driver_install_dir else None
    env: Env = {
        "WITH_WAIT": "true",
        "OPERATOR_NAMESPACE": POD_NAMESPACE,
        "DRIVER_INSTALL_DIR": moved,
        "DRIVER_INSTALL_DIR_CTR_PATH": moved,
    }
    mounts = [
        host_root(spec),
        host(posixpath.join(spec.host_paths.root_fs, "dev/char"), "/host-dev-char"),
        host(driver_dir, kind=driver_dir_kind, propagation=FROM_HOST),
    ]
    return validation_stage(spec, "driver", spec.validator.driver, env, mounts, SELINUX_S0)


def await_toolkit(spec: ClusterPolicySpec, markers: Mount | None = None) -> Container:
    """Holds a pod back until containers on its node can use GPUs."""
    return Container(
        "toolkit-validation",
        spec.validator,
        command=shell(scripts.AWAIT_TOOLKIT),
        env=env_of(spec.validator.toolkit.env),
        mounts=[markers or host("/run/nvidia", kind="Directory", propagation=FROM_HOST)],
        resources=spec.validator.resources,
        security=PRIVILEGED | AS_ROOT,
    )


def validation_stage(
    spec: ClusterPolicySpec,
    component: str,
    stage: Stage,
    env: Env,
    mounts: Sequence[Mount] = (),
    security: Json | None = None,
) -> Container:
    return Container(
        f"{component}-validation",
        spec.validator,
        command=["sh", "-c"],
        args=["nvidia-validator"],
        env={"COMPONENT": component, **env, **env_of(stage.env)},
        mounts=[*mounts, MARKERS],
        resources=spec.validator.resources,
        security=PRIVILEGED | AS_ROOT | (security or {}),
    )
