"""This module builds the vGPU device manager, which splits a node's GPUs as its nvidia.com/vgpu.config label asks."""

from __future__ import annotations

from ..._api import image_versions as versions
from ..._api.cluster_policy import ClusterPolicySpec
from ..base import scripts
from ..base.containers import (
    AS_ROOT,
    NODE_NAME,
    POD_NAMESPACE,
    PRIVILEGED,
    SYS,
    Container,
    config_map_mount,
    env_of,
    shell,
)
from ..base.daemon_set import daemon_set, deploy_label, driver_root, host_root
from ..base.init_containers import MARKERS_BIDIRECTIONAL
from ..base.operand import Facts, Operand, WantedServiceAccount
from ..base.resources import READ, READ_CLUSTER_VERSION, RUN_PRIVILEGED, config_map, rbac_objects, rule
from .vgpu_types import default_configs

_NAME = "nvidia-vgpu-device-manager"
_DEFAULT_CONFIG_NAME = "default-vgpu-devices-config"


def vgpu_device_manager(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.vgpu_device_manager
    is_enabled = spec.sandbox_workloads.enabled and section.enabled
    config_name = section.config.name or _DEFAULT_CONFIG_NAME
    uses_default_config = (
        is_enabled and config_name == _DEFAULT_CONFIG_NAME and config_name not in spec.defined_config_maps
    )
    files = facts.config_maps.get(config_name, {})
    if uses_default_config:
        with_gfx = not versions.predates(section.reference, versions.VGPU_DEVICE_MANAGER_PARSES_GFX)
        files = {"config.yaml": default_configs(with_gfx=with_gfx)}
    await_vgpu_manager = Container(
        "vgpu-manager-validation",
        spec.validator,
        command=shell(scripts.AWAIT_VGPU_MANAGER),
        mounts=[MARKERS_BIDIRECTIONAL],
        security_context=PRIVILEGED | AS_ROOT,
    )
    main_container = Container(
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
        mounts=[
            host_root(spec, read_only=False),
            driver_root(spec.host_paths.driver_install_dir),
            SYS,
            config_map_mount(config_name, files, "/vgpu-config"),
        ],
        resources=section.resources,
    )
    workload = daemon_set(
        _NAME,
        spec,
        facts,
        section,
        node_selector=deploy_label("vgpu-device-manager"),
        init_containers=[await_vgpu_manager],
        containers=[main_container],
    )
    role_rules = [RUN_PRIVILEGED, rule("", "pods", READ)]
    cluster_rules = [READ_CLUSTER_VERSION, rule("", "nodes", f"{READ} update")]
    objects = rbac_objects(_NAME, facts, role_rules=role_rules, cluster_rules=cluster_rules)
    if uses_default_config:
        objects.append(config_map(config_name, facts, files))
    return Operand(
        "vgpu-device-manager",
        [*objects, workload],
        [WantedServiceAccount.from_spec("vgpuDeviceManager", section.service_account, _NAME)],
        enabled=is_enabled,
        holds_gpus=True,
    )
