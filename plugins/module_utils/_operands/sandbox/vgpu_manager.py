"""The vGPU manager: the driver of a node whose GPUs are split among virtual machines."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..base.containers import CREATE, PRIVILEGED, RUN_NVIDIA, SELINUX_S0, Container, env_of, host
from ..base.daemon_set import daemon_set, deploy_label
from ..base.operand import Facts, Layer, Operand, WantedServiceAccount
from ..base.resources import RUN_PRIVILEGED, rbac_objects, rule
from ..driver.files import all_files
from ..driver.operating_systems import image_for
from .common import MANAGER_RIGHTS, driver_manager

_NAME = "nvidia-vgpu-manager"


def vgpu_manager(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section, systems = spec.vgpu_manager, facts.vgpu_systems
    main = Container(
        f"{_NAME}-ctr",
        image_for(section, systems[0] if systems else "unknown"),
        command=["nvidia-driver"],
        args=section.args or ["init"],
        env={"OPENSHIFT_VERSION": facts.openshift.version if facts.openshift else None, **env_of(section.env)},
        mounts=[
            RUN_NVIDIA,
            host("/var/log", kind="Directory"),
            host("/dev/log"),
            host("/dev/vfio", kind="Directory"),
            host("/etc/os-release", "/host-etc/os-release"),
            host("/sys/fs/cgroup", kind="Directory"),
            host("/sys/module/firmware_class/parameters/path"),
            host("/run/nvidia/driver/lib/firmware", "/lib/firmware", kind=CREATE),
            *all_files(section.kernel_module_config.name, "/drivers", facts),
        ],
        resources=section.resources,
        security=PRIVILEGED | SELINUX_S0,
    )
    pods = daemon_set(
        f"{_NAME}-daemonset",
        spec,
        facts,
        section,
        nodes=deploy_label("vgpu-manager"),
        annotations={"kubectl.kubernetes.io/default-container": main.name},
        init=[driver_manager(spec, section)],
        containers=[main],
        hostPID=True,
        hostIPC=True,
    )
    cluster = [*MANAGER_RIGHTS, rule("apps", "daemonsets", "get")]
    return Operand(
        "vgpu-manager",
        [*rbac_objects(_NAME, facts, local=[RUN_PRIVILEGED], cluster=cluster), pods],
        [WantedServiceAccount.chosen("vgpuManager", section.service_account, _NAME)],
        # Without a node, nothing says which system its image is for.
        enabled=spec.sandbox_workloads.enabled and section.enabled and bool(systems),
        layer=Layer.RUNTIME,
        blocked=_obstacle(facts),
        holds_gpus=True,
    )


def _obstacle(facts: Facts) -> str:
    if "" in facts.vgpu_systems:
        return "NFD has not reported the operating system of each vGPU node, so no image can be chosen."
    if len(facts.vgpu_systems) > 1:
        return f"its nodes run {' and '.join(facts.vgpu_systems)}, and its one image suits only one. Make them alike."
    return ""
