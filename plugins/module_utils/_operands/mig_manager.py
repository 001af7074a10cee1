"""The MIG manager, which partitions a node's GPUs as its nvidia.com/mig.config label asks."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from .._api.cluster_policy import ClusterPolicySpec
from .base import scripts
from .base.containers import (
    CREATE,
    FROM_HOST,
    NODE_NAME,
    POD_NAME,
    POD_NAMESPACE,
    SYS,
    Container,
    config_dir,
    env_of,
    host,
    shell,
)
from .base.daemon_set import ON_DELETE, daemon_set, deploy_label, host_root
from .base.init_containers import await_toolkit
from .base.operand import Facts, Files, Operand, WantedServiceAccount
from .base.resources import READ, RUN_PRIVILEGED, as_yaml, config_map, rbac_objects, rule
from .mig_profiles import default_layouts
from .toolkit import CDI_SPECS, cdi_env, driver_root

_NAME = "nvidia-mig-manager"
_LAYOUTS = "default-mig-parted-config"
_CLIENTS = "default-gpu-clients"
# Host services that hold a GPU open, and are stopped while it is partitioned.
_HOST_SERVICES = "nvsm nvsm-mqtt nvsm-core nvsm-api-gateway nvsm-notifier nv_peer_mem nvidia-dcgm dcgm dcgm-exporter"


@cache
def _shipped() -> dict[str, Files]:
    services = [f"{name}.service" for name in _HOST_SERVICES.split()]
    return {
        _LAYOUTS: {"config.yaml": default_layouts()},
        _CLIENTS: {"clients.yaml": as_yaml({"version": "v1", "systemd-services": services})},
    }


def mig_manager(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.mig_manager
    layouts, clients = section.config.name or _LAYOUTS, section.gpu_clients_config.name or _CLIENTS
    # Older policies name the default ConfigMaps outright.
    shipped = {
        name: files
        for name, files in _shipped().items()
        if name in (layouts, clients) and name not in spec.defined_config_maps
    }
    contents = {**facts.config_maps, **shipped}
    # Given no layouts of the user's, the manager derives them from the hardware and falls back on these.
    variable, file = (
        ("CONFIG_FILE", "config.yaml") if section.config.name else ("DEFAULT_CONFIG_FILE", "config-default.yaml")
    )
    only = None if section.config.name else {"config.yaml": file}
    markers = host(scripts.VALIDATIONS, kind=CREATE)
    main = Container(
        _NAME,
        section,
        command=shell(scripts.START_MIG_MANAGER, _NAME),
        args=section.args,
        env={
            "NODE_NAME": NODE_NAME,
            "POD_NAME": POD_NAME,
            "POD_NAMESPACE": POD_NAMESPACE,
            variable: f"/mig-parted-config/{file}",
            "GPU_CLIENTS_FILE": "/gpu-clients/clients.yaml",
            "DEFAULT_GPU_CLIENTS_NAMESPACE": POD_NAMESPACE,
            **cdi_env(spec),
            **env_of(section.env),
        },
        mounts=[
            markers,
            host_root(spec, read_only=False),
            driver_root(spec),
            SYS,
            CDI_SPECS,
            config_dir(layouts, contents.get(layouts, {}), "/mig-parted-config", only=only),
            config_dir(clients, contents.get(clients, {}), "/gpu-clients"),
        ],
        resources=section.resources,
    )
    return Operand(
        "mig-manager",
        [
            *rbac_objects(
                _NAME,
                facts,
                local=[
                    RUN_PRIVILEGED,
                    rule("", "pods", f"{READ} delete"),
                    rule("", "configmaps", "create get list update patch"),
                ],
                cluster=[rule("", "nodes", f"{READ} update patch"), rule("", "pods", "list")],
            ),
            *(config_map(name, facts, files) for name, files in shipped.items()),
            daemon_set(
                _NAME,
                spec,
                facts,
                section,
                nodes=deploy_label("mig-manager"),
                init=[await_toolkit(spec, replace(markers, propagation=FROM_HOST))],
                containers=[main],
                hostPID=True,
                hostIPC=True,
                strategy=ON_DELETE,
                gpus_for=_NAME,
            ),
        ],
        [WantedServiceAccount.chosen("migManager", section.service_account, _NAME)],
        enabled=section.enabled,
        # It applies the node's layout when it starts, and evicts nothing first.
        idle_only=[_NAME],
    )
