"""The VFIO manager, which binds a node's GPUs to vfio-pci so that each can be passed to a virtual machine."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..base import scripts
from ..base.containers import PRIVILEGED, SELINUX_S0, SYS, Container, before_stopping, env_of, host, shell
from ..base.daemon_set import daemon_set, deploy_label
from ..base.operand import Facts, Layer, Operand, WantedServiceAccount
from ..base.resources import RUN_PRIVILEGED, rbac_objects
from .common import MANAGER_RIGHTS, driver_manager, or_small

_NAME = "nvidia-vfio-manager"


def vfio_manager(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.vfio_manager
    main = Container(
        _NAME,
        section,
        command=shell(scripts.BIND_VFIO),
        args=section.args or ["bind", "--all"],
        env={"HOST_ROOT": "/host", **env_of(section.env)},
        mounts=[host(spec.host_paths.root_fs, "/host"), host("/lib/modules", kind="Directory", read_only=True), SYS],
        resources=or_small(section.resources),
        security=PRIVILEGED | SELINUX_S0,
        more=before_stopping("vfio-manage", "unbind", "--all"),
    )
    pods = daemon_set(
        _NAME,
        spec,
        facts,
        section,
        nodes=deploy_label("vfio-manager"),
        selector={"app": None, "name": _NAME},
        init=[driver_manager(spec, section)],
        containers=[main],
    )
    return Operand(
        "vfio-manager",
        [*rbac_objects(_NAME, facts, local=[RUN_PRIVILEGED], cluster=MANAGER_RIGHTS), pods],
        [WantedServiceAccount.chosen("vfioManager", section.service_account, _NAME)],
        enabled=spec.sandbox_workloads.enabled and section.enabled,
        layer=Layer.RUNTIME,
        holds_gpus=True,
    )
