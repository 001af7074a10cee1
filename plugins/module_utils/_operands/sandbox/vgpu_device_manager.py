"""The vGPU device manager, which splits a node's GPUs as its nvidia.com/vgpu.config label asks."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..base import scripts
from ..base.containers import AS_ROOT, NODE_NAME, POD_NAMESPACE, PRIVILEGED, SYS, Container, config_dir, env_of, shell
from ..base.daemon_set import daemon_set, deploy_label, host_root
from ..base.init_containers import MARKERS
from ..base.operand import Facts, Operand, WantedServiceAccount
from ..base.resources import READ, READ_VERSION, RUN_PRIVILEGED, config_map, rbac_objects, rule
from ..toolkit import driver_root
from .vgpu_types import default_configs

_NAME, _SHIPPED = "nvidia-vgpu-device-manager", "default-vgpu-devices-config"


def vgpu_device_manager(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section, is_enabled = spec.vgpu_device_manager, spec.sandbox_workloads.enabled and spec.vgpu_device_manager.enabled
    name = section.config.name or _SHIPPED
    is_shipped = is_enabled and name == _SHIPPED and name not in spec.defined_config_maps
    files = {"config.yaml": default_configs()} if is_shipped else facts.config_maps.get(name, {})
    gate = Container(
        "vgpu-manager-validation",
        spec.validator,
        command=shell(scripts.AWAIT_VGPU_MANAGER),
        mounts=[MARKERS],
        security=PRIVILEGED | AS_ROOT,
    )
    main = Container(
        _NAME,
        section,
        args=section.args,
        env={
            "NODE_NAME": NODE_NAME,
            "NAMESPACE": POD_NAMESPACE,
            "CONFIG_FILE": "/vgpu-config/config.yaml",
            "DEFAULT_VGPU_CONFIG": section.config.default,
            **env_of(section.env),
        },
        mounts=[host_root(spec, read_only=False), driver_root(spec), SYS, config_dir(name, files, "/vgpu-config")],
        resources=section.resources,
    )
    pods = daemon_set(
        _NAME,
        spec,
        facts,
        section,
        nodes=deploy_label("vgpu-device-manager"),
        init=[gate],
        containers=[main],
    )
    local, cluster = [RUN_PRIVILEGED, rule("", "pods", READ)], [READ_VERSION, rule("", "nodes", f"{READ} update")]
    return Operand(
        "vgpu-device-manager",
        [
            *rbac_objects(_NAME, facts, local=local, cluster=cluster),
            *[config_map(name, facts, files)] * is_shipped,
            pods,
        ],
        [WantedServiceAccount.chosen("vgpuDeviceManager", section.service_account, _NAME)],
        enabled=is_enabled,
        holds_gpus=True,
    )
