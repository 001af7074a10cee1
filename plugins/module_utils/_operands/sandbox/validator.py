"""The validator of the nodes for virtual machines."""

from __future__ import annotations

from ..._spec.cluster_policy import ClusterPolicySpec
from ..._spec.operands import Stage
from .. import scripts
from ..containers import (
    FROM_HOST,
    NODE_NAME,
    SELINUX_S0,
    Env,
    host,
)
from ..daemon_set import daemon_set, deploy_label, host_root
from ..gates import validation_stage
from ..operand import Account, Facts, Operand
from ..resources import RUN_PRIVILEGED, rights, rule
from ..validator import holding

_NAME = "nvidia-sandbox-validator"


def sandbox_validator(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.validator
    waiting: Env = {"WITH_WAIT": "true", "NODE_NAME": NODE_NAME}
    env: Env = {**waiting, "DEFAULT_GPU_WORKLOAD_CONFIG": spec.sandbox_workloads.default_workload}
    driver = host(spec.host_paths.driver_install_dir, "/run/nvidia/driver", propagation=FROM_HOST)
    stages = [
        *[validation_stage(spec, "cc-manager", Stage.model_construct(), waiting, (), SELINUX_S0)]
        * spec.cc_manager.enabled,
        validation_stage(spec, "vfio-pci", section.vfio_pci, env, [host_root(spec)], SELINUX_S0),
        validation_stage(spec, "vgpu-manager", section.vgpu_manager, env, [host_root(spec), driver], SELINUX_S0),
        validation_stage(spec, "vgpu-devices", section.vgpu_devices, env),
    ]
    main = holding(_NAME, section, scripts.STOP_SANDBOX_VALIDATOR)
    pods = daemon_set(
        _NAME,
        spec,
        facts,
        section,
        nodes=deploy_label("sandbox-validator"),
        selector={"app.kubernetes.io/part-of": "gpu-operator"},
        init=stages,
        containers=[main],
    )
    return Operand(
        "sandbox-validator",
        [*rights(_NAME, facts, local=[RUN_PRIVILEGED], cluster=[rule("", "nodes", "get")]), pods],
        [Account.fixed(_NAME)],
        enabled=spec.sandbox_workloads.enabled,
    )
