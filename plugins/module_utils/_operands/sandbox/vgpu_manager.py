"""This module builds the vGPU manager, which is the driver of a node whose GPUs are split among virtual machines."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._engine.conditions import Condition, Reason
from ..base.containers import (
    DEFAULT_CONTAINER_ANNOTATION,
    PRIVILEGED,
    RUN_NVIDIA,
    SELINUX_S0,
    Container,
    env_of,
    host_path,
)
from ..base.daemon_set import daemon_set, deploy_label
from ..base.operand import Facts, Layer, Operand, WantedServiceAccount
from ..base.resources import RUN_PRIVILEGED, rbac_objects, rule
from ..driver.files import FIRMWARE_MOUNTS, module_parameter_mounts
from ..driver.operating_systems import with_tag_suffix
from .common import DRIVER_MANAGER_RULES, driver_manager

_NAME = "nvidia-vgpu-manager"


def vgpu_manager(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.vgpu_manager
    systems = facts.vgpu_systems
    main_container = Container(
        f"{_NAME}-ctr",
        with_tag_suffix(section, systems[0] if systems else "unknown"),
        command=["nvidia-driver"],
        args=section.args or ["init"],
        env={"OPENSHIFT_VERSION": facts.openshift.version if facts.openshift else None, **env_of(section.env)},
        mounts=[
            RUN_NVIDIA,
            host_path("/var/log", path_type="Directory"),
            host_path("/dev/log"),
            host_path("/dev/vfio", path_type="Directory"),
            host_path("/etc/os-release", "/host-etc/os-release"),
            host_path("/sys/fs/cgroup", path_type="Directory"),
            *FIRMWARE_MOUNTS,
            *module_parameter_mounts(section.kernel_module_config.name, facts),
        ],
        resources=section.resources,
        security_context=PRIVILEGED | SELINUX_S0,
    )
    workload = daemon_set(
        f"{_NAME}-daemonset",
        spec,
        facts,
        section,
        node_selector=deploy_label("vgpu-manager"),
        annotations={DEFAULT_CONTAINER_ANNOTATION: main_container.name},
        init_containers=[driver_manager(spec, section)],
        containers=[main_container],
        hostPID=True,
        hostIPC=True,
    )
    cluster_rules = [*DRIVER_MANAGER_RULES, rule("apps", "daemonsets", "get")]
    return Operand(
        "vgpu-manager",
        [*rbac_objects(_NAME, facts, role_rules=[RUN_PRIVILEGED], cluster_rules=cluster_rules), workload],
        [WantedServiceAccount.from_spec("vgpuManager", section.service_account, _NAME)],
        # The image depends on the nodes' operating system, so it cannot be chosen until there is a vGPU node.
        enabled=spec.sandbox_workloads.enabled and section.enabled and bool(systems),
        layer=Layer.RUNTIME,
        blocked_reason=_blocked_reason(facts),
        holds_gpus=True,
    )


def _blocked_reason(facts: Facts) -> Condition | None:
    if "" in facts.vgpu_systems:
        message = "NFD has not reported the operating system of each vGPU node, so no image can be chosen."
        return Condition.stalled(Reason.OS_UNKNOWN, "", message)
    if len(facts.vgpu_systems) > 1:
        message = f"its nodes run {' and '.join(facts.vgpu_systems)}, but its image supports only one."
        return Condition.stalled(Reason.OS_UNSUPPORTED, "", message, "Use one operating system on all vGPU nodes.")
    return None
