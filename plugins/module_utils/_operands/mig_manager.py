"""This module builds the MIG manager, which partitions a node's GPUs as its nvidia.com/mig.config label asks."""

from __future__ import annotations

from functools import lru_cache

from .._api import image_versions as versions
from .._api.cluster_policy import ClusterPolicySpec
from .base import scripts
from .base.containers import (
    CDI_SPECS,
    NODE_NAME,
    POD_NAME,
    POD_NAMESPACE,
    SYS,
    Container,
    config_map_mount,
    env_of,
    shell,
)
from .base.daemon_set import ON_DELETE, daemon_set, deploy_label, driver_root, host_root
from .base.init_containers import MARKERS, MARKERS_FROM_HOST, await_toolkit
from .base.operand import Facts, Files, Operand, WantedServiceAccount
from .base.resources import READ, RUN_PRIVILEGED, as_yaml, config_map, rbac_objects, rule
from .mig_profiles import default_layouts
from .toolkit import cdi_env

MIG_MANAGER_NAME = "nvidia-mig-manager"
_DEFAULT_LAYOUTS_NAME = "default-mig-parted-config"
_DEFAULT_CLIENTS_NAME = "default-gpu-clients"
# These systemd services hold a GPU open, so the manager stops them while it partitions the GPU.
_HOST_SERVICES = "nvsm nvsm-mqtt nvsm-core nvsm-api-gateway nvsm-notifier nv_peer_mem nvidia-dcgm dcgm dcgm-exporter"


@lru_cache(maxsize=4)
def _default_config_maps(image: str) -> dict[str, Files]:
    services = [f"{name}.service" for name in _HOST_SERVICES.split()]
    return {
        _DEFAULT_LAYOUTS_NAME: {"config.yaml": default_layouts(image)},
        _DEFAULT_CLIENTS_NAME: {"clients.yaml": as_yaml({"version": "v1", "systemd-services": services})},
    }


def mig_manager(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.mig_manager
    layouts_name = section.config.name or _DEFAULT_LAYOUTS_NAME
    clients_name = section.gpu_clients_config.name or _DEFAULT_CLIENTS_NAME
    # Older policies refer to the default ConfigMaps by name.
    defaults = {
        name: files
        for name, files in _default_config_maps(section.reference).items()
        if name in (layouts_name, clients_name) and name not in spec.defined_config_maps
    }
    files_by_name = {**facts.config_maps, **defaults}
    if section.config.name or versions.predates(section.reference, versions.MIG_MANAGER_DERIVES_LAYOUTS):
        config_variable, config_file = "CONFIG_FILE", "config.yaml"
        items = None
    else:
        # Without a user's layouts, the manager derives them from the hardware and falls back on the default file.
        config_variable, config_file = "DEFAULT_CONFIG_FILE", "config-default.yaml"
        items = {"config.yaml": config_file}
    main_container = Container(
        MIG_MANAGER_NAME,
        section,
        command=shell(scripts.START_MIG_MANAGER, MIG_MANAGER_NAME),
        args=section.args,
        env={
            "NODE_NAME": NODE_NAME,
            "POD_NAME": POD_NAME,
            "POD_NAMESPACE": POD_NAMESPACE,
            config_variable: f"/mig-parted-config/{config_file}",
            "GPU_CLIENTS_FILE": "/gpu-clients/clients.yaml",
            "DEFAULT_GPU_CLIENTS_NAMESPACE": POD_NAMESPACE,
            **cdi_env(spec),
            **env_of(section.env),
        },
        mounts=[
            MARKERS,
            host_root(spec, read_only=False),
            driver_root(spec.host_paths.driver_install_dir),
            SYS,
            CDI_SPECS,
            config_map_mount(layouts_name, files_by_name.get(layouts_name, {}), "/mig-parted-config", items=items),
            config_map_mount(clients_name, files_by_name.get(clients_name, {}), "/gpu-clients"),
        ],
        resources=section.resources,
    )
    return Operand(
        "mig-manager",
        [
            *rbac_objects(
                MIG_MANAGER_NAME,
                facts,
                role_rules=[
                    RUN_PRIVILEGED,
                    rule("", "pods", f"{READ} delete"),
                    rule("", "configmaps", "create get list update patch"),
                ],
                cluster_rules=[rule("", "nodes", f"{READ} update patch"), rule("", "pods", "list")],
            ),
            *(config_map(name, facts, files) for name, files in defaults.items()),
            daemon_set(
                MIG_MANAGER_NAME,
                spec,
                facts,
                section,
                node_selector=deploy_label("mig-manager"),
                init_containers=[await_toolkit(spec, MARKERS_FROM_HOST)],
                containers=[main_container],
                hostPID=True,
                hostIPC=True,
                strategy=ON_DELETE,
                gpu_container=MIG_MANAGER_NAME,
            ),
        ],
        [WantedServiceAccount.from_spec("migManager", section.service_account, MIG_MANAGER_NAME)],
        enabled=section.enabled,
        # The manager applies the node's layout when it starts, without evicting any pod first.
        idle_only=[MIG_MANAGER_NAME],
    )
