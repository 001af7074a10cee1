"""This module builds the VFIO manager, which binds a node's GPUs to vfio-pci for passthrough to virtual machines."""

from __future__ import annotations

from ..._api import image_versions as versions
from ..._api.cluster_policy import ClusterPolicySpec
from ..base import scripts
from ..base.containers import PRIVILEGED, SELINUX_S0, SYS, Container, env_of, host_path, pre_stop_hook, shell
from ..base.daemon_set import daemon_set, deploy_label
from ..base.operand import Facts, Layer, Operand, WantedServiceAccount
from ..base.resources import RUN_PRIVILEGED, rbac_objects
from .common import DRIVER_MANAGER_RULES, driver_manager, resources_or_default

_NAME = "nvidia-vfio-manager"


def vfio_manager(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.vfio_manager
    if versions.CUDA.is_name_of(section.reference):
        # The charts up to 25.10 run this operand in an image that has no vfio-manage.
        vfio_manage = shell(scripts.MANAGE_VFIO)
        command = shell(scripts.RUN_AND_HOLD, *vfio_manage)
    else:
        vfio_manage, command = ["vfio-manage"], shell(scripts.BIND_VFIO)
    main_container = Container(
        _NAME,
        section,
        command=command,
        args=section.args or ["bind", "--all"],
        env={"HOST_ROOT": "/host", **env_of(section.env)},
        mounts=[
            host_path(spec.host_paths.root_fs, "/host"),
            host_path("/lib/modules", path_type="Directory", read_only=True),
            SYS,
        ],
        resources=resources_or_default(section.resources),
        security_context=PRIVILEGED | SELINUX_S0,
        extra_fields=pre_stop_hook(*vfio_manage, "unbind", "--all"),
    )
    workload = daemon_set(
        _NAME,
        spec,
        facts,
        section,
        node_selector=deploy_label("vfio-manager"),
        selector={"app": None, "name": _NAME},
        init_containers=[driver_manager(spec, section)],
        containers=[main_container],
    )
    return Operand(
        "vfio-manager",
        [*rbac_objects(_NAME, facts, role_rules=[RUN_PRIVILEGED], cluster_rules=DRIVER_MANAGER_RULES), workload],
        [WantedServiceAccount.from_spec("vfioManager", section.service_account, _NAME)],
        enabled=spec.sandbox_workloads.enabled and section.enabled,
        layer=Layer.RUNTIME,
        holds_gpus=True,
    )
