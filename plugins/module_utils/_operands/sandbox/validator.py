"""This module builds the validator for the nodes that run virtual machines."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.operands import ValidationStage
from ..base import scripts
from ..base.containers import HOST_TO_CONTAINER, NODE_NAME, SELINUX_S0, Env, host_path
from ..base.daemon_set import daemon_set, deploy_label, host_root
from ..base.init_containers import validation_stage
from ..base.operand import Facts, Operand, WantedServiceAccount
from ..base.resources import RUN_PRIVILEGED, rbac_objects, rule
from ..validator import sleep_container

_NAME = "nvidia-sandbox-validator"


def sandbox_validator(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.validator
    wait_env: Env = {"WITH_WAIT": "true", "NODE_NAME": NODE_NAME}
    env: Env = {**wait_env, "DEFAULT_GPU_WORKLOAD_CONFIG": spec.sandbox_workloads.default_workload}
    driver_mount = host_path(spec.host_paths.driver_install_dir, "/run/nvidia/driver", propagation=HOST_TO_CONTAINER)
    stages = []
    if spec.cc_manager.enabled:
        stages.append(
            validation_stage(
                spec, "cc-manager", ValidationStage.model_construct(), wait_env, security_context=SELINUX_S0
            )
        )
    stages += [
        validation_stage(spec, "vfio-pci", section.vfio_pci, env, [host_root(spec)], SELINUX_S0),
        validation_stage(spec, "vgpu-manager", section.vgpu_manager, env, [host_root(spec), driver_mount], SELINUX_S0),
        validation_stage(spec, "vgpu-devices", section.vgpu_devices, env),
    ]
    main_container = sleep_container(_NAME, section, scripts.STOP_SANDBOX_VALIDATOR)
    workload = daemon_set(
        _NAME,
        spec,
        facts,
        section,
        node_selector=deploy_label("sandbox-validator"),
        selector={"app.kubernetes.io/part-of": "gpu-operator"},
        init_containers=stages,
        containers=[main_container],
    )
    return Operand(
        "sandbox-validator",
        [*rbac_objects(_NAME, facts, role_rules=[RUN_PRIVILEGED], cluster_rules=[rule("", "nodes", "get")]), workload],
        [WantedServiceAccount.fixed(_NAME)],
        enabled=spec.sandbox_workloads.enabled,
    )
