"""The driver: one DaemonSet for each operating system among the GPU nodes, and for each kernel if precompiled."""

from __future__ import annotations

import json
from dataclasses import replace

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.driver import Driver
from ..._api.pods import Probe
from ..._common.data import Json, checksum, compact, merged
from ..._k8s.kinds import DAEMON_SET, Key
from ..._k8s.names import PREFIX
from ..._k8s.objects import Manifest
from ..base import scripts
from ..base.containers import (
    COMPONENT,
    CREATE,
    FROM_HOST,
    NODE_NAME,
    PRIVILEGED,
    RUN_NVIDIA,
    SELINUX_S0,
    Container,
    before_stopping,
    env_of,
    field_ref,
    host,
    secret_env,
    shell,
    true_if,
)
from ..base.daemon_set import GPU_PRESENT, ON_DELETE, daemon_set, deploy_label
from ..base.operand import DriverDaemonSet, Facts, Layer, Operand, WantedServiceAccount
from ..base.placement import DAEMON_SET_NAME, KERNEL_LABEL, POLICY_POOL, Placement, kernel_label
from ..base.resources import READ, READ_VERSION, RUN_PRIVILEGED, rbac_objects, rule
from .files import is_package_source, module_parameters, package_sources, vgpu_guest_files
from .gpu_direct import MELLANOX, module_env, rdma_env, runtime_env, sidecars
from .install import CONTAINER, DIGEST, installed_by
from .manager import clearing_the_node
from .openshift import driver_containers
from .operating_systems import FAMILIES, image_for, os_id_of, precompiled_mounts, subscription_mounts

DRIVER = "driver"
# On a DaemonSet with certificate or repository files. One without it was written by release 0.1.0.
CHECKSUM_ALIASES = PREFIX + "checksum-aliases"

_NAME = "nvidia-driver"
# NVIDIA's validator finds the driver by this value of the label.
NVIDIA_DRIVER_COMPONENT = _NAME
_CLUSTER_RIGHTS = [
    READ_VERSION,
    rule("", "nodes", f"{READ} patch update"),
    rule("", "pods", READ),
    rule("", "pods/eviction", "create"),
    rule("resource.k8s.io", "resourceclaims", "get list"),
    rule("apps", "daemonsets", "get"),
]


def driver(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    """The ClusterPolicy's own. Once pools take over, it lasts until its last node has moved."""
    kept = kept_sets(facts)
    return Operand(
        DRIVER,
        [*driver_rights(_NAME, facts), *daemon_sets(spec, facts)],
        [WantedServiceAccount.chosen("driver", spec.driver.service_account, _NAME)],
        enabled=spec.has_own_driver or (spec.driver.use_nvidia_driver_crd and bool(kept)),
        layer=Layer.DRIVER,
        blocked=obstacle(spec.driver, facts),
        kept=kept,
    )


def driver_rights(name: str, facts: Facts) -> list[Manifest]:
    return rbac_objects(name, facts, local=[RUN_PRIVILEGED], cluster=_CLUSTER_RIGHTS)


def daemon_sets(spec: ClusterPolicySpec, facts: Facts) -> list[Manifest]:
    return [_daemon_set(spec, facts, one) for one in facts.driver_sets if not one.is_kept]


def kept_sets(facts: Facts) -> list[Key]:
    return [Key(DAEMON_SET, facts.namespace, one.name) for one in facts.driver_sets if one.is_kept]


def obstacle(section: Driver, facts: Facts) -> str:
    """Going ahead without these settings would install a driver that the user did not ask for."""
    compiling = [one.placement.os_tag for one in facts.driver_sets if not (one.is_kept or one.placement.kernel)]
    unknown = [system for system in compiling if os_id_of(system) not in FAMILIES]
    if unknown and (section.repo_config.config_map_name or section.cert_config.name):
        return f"where repository and certificate files go on {unknown[0]} is unknown. Unset repoConfig and certConfig."
    return ""


def _daemon_set(spec: ClusterPolicySpec, facts: Facts, which: DriverDaemonSet) -> Manifest:
    placement, is_pool = which.placement, which.placement.pool != POLICY_POOL
    nodes = {**deploy_label(DRIVER), **placement.labels}
    labels = {COMPONENT: NVIDIA_DRIVER_COMPONENT, "nvidia.com/precompiled": str(bool(placement.kernel)).lower()}
    if is_pool:
        nodes[GPU_PRESENT] = "true"
        labels["nvidia.com/node.os-version"] = placement.os_tag
        if placement.kernel:
            labels[KERNEL_LABEL] = _kernel_labels(facts)[placement.kernel]
    containers = [_installer(spec, facts, placement), *sidecars(spec, facts, placement)]
    containers = [_aliased(one, which.aliases.get(one.image.reference)) for one in containers]
    containers = [
        replace(container, checksum_aliases=which.checksum_aliases.get(container.name, {})) for container in containers
    ]
    if facts.openshift:
        containers = driver_containers(spec, facts.openshift, placement, containers)
    if placement.rhcos:
        labels["openshift.driver-toolkit"] = "true"

    def build(digest: str) -> Manifest:
        manager, installer = (replace(one, env={**one.env, DIGEST: digest}) for one in (_manager(spec), containers[0]))
        return daemon_set(
            which.name,
            spec,
            facts,
            _placed_by_us(spec.driver),
            nodes=nodes,
            selector={"app": DAEMON_SET_NAME} if placement.kernel and not is_pool else None,
            labels=labels,
            annotations={"kubectl.kubernetes.io/default-container": CONTAINER},
            strategy=ON_DELETE,
            init=[manager],
            containers=[installer, *containers[1:]],
            hostPID=True,
            affinity=_alone_among([_NAME, "nvidia-vgpu-manager"] if is_pool else [_NAME]),
        )

    digest = checksum(installed_by(build("")["spec"]["template"]["spec"]))
    finished = build(which.aliases.get(digest, digest))
    if which.checksum_aliases or any(is_package_source(mount.at) for mount in containers[0].mounts):
        note = json.dumps(which.checksum_aliases, sort_keys=True)
        return finished.with_metadata(annotations={CHECKSUM_ALIASES: note})
    return finished


def _kernel_labels(facts: Facts) -> dict[str, str]:
    """By kernel. A DaemonSet that exists keeps its value."""
    values = {live.placement.kernel: live.kernel_label for live in facts.driver_sets if live.kernel_label}
    for kernel in sorted({driver_set.placement.kernel for driver_set in facts.driver_sets} - {"", *values}):
        values[kernel] = kernel_label(kernel, values.values())
    return values


def _aliased(container: Container, reference: str | None) -> Container:
    return replace(container, image=container.image.model_copy(update={"image": reference})) if reference else container


def _placed_by_us(section: Driver) -> Driver:
    """The plan turns the choice of nodes into labels of ours, which change only after a drain."""
    return section.model_copy(
        update={"node_selector": {}, "affinity": merged(section.affinity, {"nodeAffinity": None})}
    )


def _alone_among(components: list[str]) -> Json:
    """A node's next driver waits until the last one's pod is gone."""
    term = {
        "labelSelector": {"matchExpressions": [{"key": COMPONENT, "operator": "In", "values": components}]},
        "topologyKey": "kubernetes.io/hostname",
    }
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def _manager(spec: ClusterPolicySpec) -> Container:
    settings = {
        "ENABLE_GPU_POD_EVICTION": "true",
        "ENABLE_AUTO_DRAIN": "false",
        "DRAIN_USE_FORCE": "false",
        "DRAIN_POD_SELECTOR_LABEL": "",
        "DRAIN_TIMEOUT_SECONDS": "0s",
        "DRAIN_DELETE_EMPTYDIR_DATA": "false",
        **rdma_env(spec),
    }
    return replace(clearing_the_node(spec, spec.driver.manager, settings, MELLANOX), resources=spec.driver.resources)


def _installer(spec: ClusterPolicySpec, facts: Facts, placement: Placement) -> Container:
    section, os_id = spec.driver, os_id_of(placement.os_tag)
    for_the_build = [
        *subscription_mounts(os_id, facts.runtime, has_own_repositories=bool(section.repo_config.config_map_name)),
        *package_sources(section, facts, os_id),
    ]
    network_sources = "/run/mellanox/drivers/usr/src"
    on_host = "/usr/src" if section.rdma.enabled and section.rdma.use_host_mofed else network_sources
    return Container(
        CONTAINER,
        image_for(section, placement.build),
        command=shell(scripts.START_DRIVER, _NAME),
        args=section.args or ["init"],
        env={
            **runtime_env(placement),
            "NODE_NAME": NODE_NAME,
            "NODE_IP": field_ref("status.hostIP"),
            "KERNEL_MODULE_TYPE": section.kernel_module_type,
            "OPEN_KERNEL_MODULES_ENABLED": true_if(section.kernel_module_type == "open"),
            **rdma_env(spec),
            **module_env(spec),
            **env_of(section.env),
        },
        mounts=[
            RUN_NVIDIA,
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
            *module_parameters(section, facts),
            *(precompiled_mounts(os_id) if placement.kernel else for_the_build),
            *vgpu_guest_files(section, facts),
        ],
        resources=section.resources,
        security=PRIVILEGED | SELINUX_S0,
        more={
            "envFrom": secret_env(section.secret_env),
            "startupProbe": _probe(section.startup_probe, shell(scripts.PROBE_DRIVER)),
            "livenessProbe": _probe(section.liveness_probe, ["nvidia-smi"]),
            "readinessProbe": _probe(section.readiness_probe, ["nvidia-smi"]),
            **before_stopping(*shell(scripts.STOP_DRIVER)),
        },
    )


def _probe(timing: Probe | None, command: list[str]) -> Json | None:
    return {"exec": {"command": command}, **compact(**timing.dump())} if timing else None
