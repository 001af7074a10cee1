"""The driver: one DaemonSet for each operating system among the GPU nodes."""

from __future__ import annotations

from dataclasses import replace

from .._data import Json, checksum, compact
from .._objects import PREFIX, Manifest
from .._spec.cluster_policy import ClusterPolicySpec
from .._spec.driver import Driver
from .._spec.pods import Probe
from . import scripts
from .containers import (
    BOTH_WAYS,
    CREATE,
    FROM_HOST,
    NODE_NAME,
    POD_NAMESPACE,
    PRIVILEGED,
    SELINUX_S0,
    Container,
    env_of,
    field_ref,
    host,
    secret_env,
    shell,
    true_if,
)
from .daemon_set import ON_DELETE, daemon_set, deploy_label, host_root
from .driver_files import module_parameters, package_sources, vgpu_guest_files
from .driver_install import CONTAINER, DIGEST, installed_by
from .driver_os import FAMILIES, image_for, os_id_of, subscription_mounts
from .gpu_direct import MELLANOX, module_env, rdma_env, sidecars
from .operand import Account, DriverPool, Facts, Layer, Operand
from .resources import READ, RUN_PRIVILEGED, rights, rule

DRIVER = "driver"
DAEMON_SET_NAME = "nvidia-driver-daemonset"
# We write this label and keep it. A pod that selected on NFD's labels would be deleted whenever they flicker.
OS_LABEL = PREFIX + "driver-os"

_NAME = "nvidia-driver"
# NVIDIA's validator finds the driver by this label.
_COMPONENT = "app.kubernetes.io/component"
_ONE_DRIVER_A_NODE = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {
                "labelSelector": {"matchExpressions": [{"key": _COMPONENT, "operator": "In", "values": [_NAME]}]},
                "topologyKey": "kubernetes.io/hostname",
            }
        ]
    }
}
_RUN_NVIDIA = host("/run/nvidia", kind=CREATE, propagation=BOTH_WAYS)
_CLUSTER_RIGHTS = [
    rule("config.openshift.io", "clusterversions", "get list"),
    rule("", "nodes", f"{READ} patch update"),
    rule("", "pods", READ),
    rule("", "pods/eviction", "create"),
    rule("resource.k8s.io", "resourceclaims", "get list"),
    rule("apps", "daemonsets", "get"),
]


def driver(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.driver
    return Operand(
        DRIVER,
        [
            *rights(_NAME, facts, local=[RUN_PRIVILEGED], cluster=_CLUSTER_RIGHTS),
            *(_daemon_set(spec, facts, pool) for pool in facts.driver_pools),
        ],
        [Account.chosen("driver", section.service_account, _NAME)],
        enabled=section.enabled,
        layer=Layer.DRIVER,
        blocked=_obstacle(section, facts),
    )


def _obstacle(section: Driver, facts: Facts) -> str:
    """Going ahead without these settings would install a driver that the user did not ask for."""
    if section.use_precompiled or section.use_nvidia_driver_crd:
        option = "usePrecompiled" if section.use_precompiled else "useNvidiaDriverCRD"
        return f"driver.{option} is not built yet, so the driver is left as it is. Unset it, or disable the driver."
    unknown = [pool.os_tag for pool in facts.driver_pools if os_id_of(pool.os_tag) not in FAMILIES]
    if unknown and (section.repo_config.config_map_name or section.cert_config.name):
        return f"where repository and certificate files go on {unknown[0]} is unknown. Unset repoConfig and certConfig."
    return ""


def _daemon_set(spec: ClusterPolicySpec, facts: Facts, pool: DriverPool) -> Manifest:
    def build(digest: str) -> Manifest:
        containers = (_manager(spec), _installer(spec, facts, pool))
        manager, installer = (replace(one, env={**one.env, DIGEST: digest}) for one in containers)
        return daemon_set(
            pool.daemon_set,
            spec,
            facts,
            nodes={**deploy_label(DRIVER), OS_LABEL: pool.os_tag},
            labels={_COMPONENT: _NAME, "nvidia.com/precompiled": "false"},
            annotations={"kubectl.kubernetes.io/default-container": CONTAINER},
            strategy=ON_DELETE,
            init=[manager],
            containers=[installer, *sidecars(spec, facts, pool.os_tag)],
            host_network=spec.driver.host_network,
            hostPID=True,
            affinity=_ONE_DRIVER_A_NODE,
        )

    return build(checksum(installed_by(build("")["spec"]["template"]["spec"])))


def _manager(spec: ClusterPolicySpec) -> Container:
    """Clears the node of an earlier driver."""
    return Container(
        "k8s-driver-manager",
        spec.driver.manager,
        command=["driver-manager"],
        args=["uninstall_driver"],
        env={
            "NODE_NAME": NODE_NAME,
            "OPERATOR_NAMESPACE": POD_NAMESPACE,
            "NVIDIA_VISIBLE_DEVICES": "void",
            "ENABLE_GPU_POD_EVICTION": "true",
            "ENABLE_AUTO_DRAIN": "false",
            "DRAIN_USE_FORCE": "false",
            "DRAIN_POD_SELECTOR_LABEL": "",
            "DRAIN_TIMEOUT_SECONDS": "0s",
            "DRAIN_DELETE_EMPTYDIR_DATA": "false",
            **rdma_env(spec),
            **env_of(spec.driver.manager.env),
        },
        mounts=[_RUN_NVIDIA, host_root(spec), host("/sys", kind="Directory"), MELLANOX],
        resources=spec.driver.resources,
    )


def _installer(spec: ClusterPolicySpec, facts: Facts, pool: DriverPool) -> Container:
    section, os_id = spec.driver, os_id_of(pool.os_tag)
    network_sources = "/run/mellanox/drivers/usr/src"
    on_host = "/usr/src" if section.rdma.enabled and section.rdma.use_host_mofed else network_sources
    return Container(
        CONTAINER,
        image_for(section, pool.os_tag),
        command=shell(scripts.START_DRIVER, _NAME),
        args=section.args or ["init"],
        env={
            "NODE_NAME": NODE_NAME,
            "NODE_IP": field_ref("status.hostIP"),
            "KERNEL_MODULE_TYPE": section.kernel_module_type,
            "OPEN_KERNEL_MODULES_ENABLED": true_if(section.kernel_module_type == "open"),
            **rdma_env(spec),
            **module_env(spec),
            **env_of(section.env),
        },
        mounts=[
            _RUN_NVIDIA,
            host("/run/nvidia-fabricmanager", kind=CREATE),
            host("/run/nvidia-topologyd", kind=CREATE),
            host("/var/log"),
            host("/dev/log"),
            host("/etc/os-release", "/host-etc/os-release", read_only=True),
            MELLANOX,
            host(on_host, network_sources, kind=CREATE, propagation=FROM_HOST),
            host("/sys/devices/system", kind="Directory"),
            host("/sys/module/firmware_class/parameters/path"),
            host("/run/nvidia/driver/lib/firmware", "/lib/firmware", kind=CREATE),
            *subscription_mounts(os_id, facts.runtime, has_own_repositories=bool(section.repo_config.config_map_name)),
            *module_parameters(section, facts),
            *package_sources(section, facts, os_id),
            *vgpu_guest_files(section, facts),
        ],
        resources=section.resources,
        security=PRIVILEGED | SELINUX_S0,
        more={
            "envFrom": secret_env(section.secret_env),
            "startupProbe": _probe(section.startup_probe, shell(scripts.PROBE_DRIVER)),
            "livenessProbe": _probe(section.liveness_probe, ["nvidia-smi"]),
            "readinessProbe": _probe(section.readiness_probe, ["nvidia-smi"]),
            "lifecycle": {"preStop": {"exec": {"command": shell(scripts.STOP_DRIVER)}}},
        },
    )


def _probe(timing: Probe | None, command: list[str]) -> Json | None:
    return {"exec": {"command": command}, **compact(**timing.dump())} if timing else None
