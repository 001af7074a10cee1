"""The validator of the nodes for virtual machines."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.operands import Stage
from ..base import scripts
from ..base.containers import FROM_HOST, NODE_NAME, SELINUX_S0, Env, host
from ..base.daemon_set import daemon_set, deploy_label, host_root
from ..base.init_containers import validation_stage
from ..base.operand import Facts, Operand, WantedServiceAccount
from ..base.resources import RUN_PRIVILEGED, rbac_objects, rule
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
        [*rbac_objects(_NAME, facts, local=[RUN_PRIVILEGED], cluster=[rule("", "nodes", "get")]), pods],
        [WantedServiceAccount.fixed(_NAME)],
        enabled=spec.sandbox_workloads.enabled,
    )
