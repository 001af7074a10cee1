"""The validator, and the init containers with which other operands wait for it."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from .._data import Json
from .._spec.cluster_policy import DEFAULTS, ClusterPolicySpec
from .._spec.component import Image
from .._spec.operands import Stage, Validator
from .._spec.pods import Resources
from . import scripts
from .containers import (
    AS_ROOT,
    BOTH_WAYS,
    CREATE,
    FROM_HOST,
    NODE_NAME,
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
from .daemon_set import daemon_set, deploy_label, host_root, runtime_class
from .operand import Account, Facts, Operand
from .resources import READ, READ_NODES, RUN_PRIVILEGED, rights, rule

VALIDATOR = "validator"
DAEMONS_GATE = "gpufleet-await-daemons"
# NVIDIA's binary looks for the DaemonSet by this name, and runs its test pods as this account.
_NAME = "nvidia-operator-validator"
MARKERS = host(scripts.VALIDATIONS, kind=CREATE, propagation=BOTH_WAYS)
_WRITE = f"create {READ} update patch delete"


def validator(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.validator
    runs_test_pod: Env = {
        "WITH_WAIT": "false",
        "NODE_NAME": NODE_NAME,
        "OPERATOR_NAMESPACE": POD_NAMESPACE,
        "VALIDATOR_IMAGE": section.reference,
        "VALIDATOR_IMAGE_PULL_POLICY": section.image_pull_policy,
        "VALIDATOR_IMAGE_PULL_SECRETS": ",".join(section.image_pull_secrets) or None,
        "VALIDATOR_RUNTIME_CLASS": runtime_class(spec, facts),
    }
    stages = [
        await_daemons(section, section.resources),
        validate_driver(spec),
        validation_stage(spec, "toolkit", section.toolkit, {"WITH_WAIT": "false", "NVIDIA_VISIBLE_DEVICES": "all"}),
        validation_stage(spec, "cuda", section.cuda, runs_test_pod),
    ]
    if spec.device_plugin.enabled:
        env = {**runs_test_pod, "WITH_WORKLOAD": "false", "MIG_STRATEGY": spec.mig.strategy}
        stages.append(validation_stage(spec, "plugin", section.plugin, env))
    main = holding(_NAME, section, scripts.STOP_VALIDATOR)
    account = Account.chosen("validator", section.service_account, _NAME)
    for_test_pods = [] if account.name == _NAME else [Account.fixed(_NAME)]
    return Operand(
        VALIDATOR,
        [
            *rights(
                _NAME,
                facts,
                local=[RUN_PRIVILEGED, rule("", "pods", _WRITE), rule("apps", "daemonsets", READ)],
                cluster=[READ_NODES, rule("nvidia.com", "clusterpolicies/finalizers nvidiadrivers/finalizers", _WRITE)],
            ),
            daemon_set(
                _NAME,
                spec,
                facts,
                section,
                nodes=deploy_label("operator-validator"),
                selector={"app.kubernetes.io/part-of": "gpu-operator"},
                init=stages,
                containers=[main],
                host_network=section.host_network,
                gpus_for="toolkit-validation",
            ),
        ],
        [account, *for_test_pods],
    )


def holding(name: str, section: Validator, on_stop: str) -> Container:
    """Keeps a pod ready once its stages have passed."""
    return Container(
        name,
        section,
        command=["sh", "-c"],
        args=section.args or [scripts.HOLD_VALIDATOR],
        env=env_of(section.env),
        mounts=[MARKERS],
        resources=section.resources,
        security=PRIVILEGED | AS_ROOT,
        more={"lifecycle": {"preStop": {"exec": {"command": shell(on_stop)}}}},
    )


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
