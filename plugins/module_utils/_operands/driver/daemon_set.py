"""This module builds the driver DaemonSets: one for each operating system, and for each kernel if precompiled."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.driver import Driver
from ..._api.pods import Probe
from ..._common.data import Json, checksum, merged
from ..._engine.conditions import Condition, Reason
from ..._k8s.kinds import DAEMON_SET, Key
from ..._k8s.names import PREFIX
from ..._k8s.objects import Manifest
from ..._k8s.views import DaemonSet
from ..base import scripts
from ..base.containers import (
    COMPONENT_LABEL,
    DEFAULT_CONTAINER_ANNOTATION,
    DIRECTORY_OR_CREATE,
    HOST_TO_CONTAINER,
    NODE_NAME,
    PRIVILEGED,
    RUN_NVIDIA,
    SELINUX_S0,
    Container,
    env_of,
    field_ref,
    host_path,
    pre_stop_hook,
    probe,
    secret_env,
    shell,
    true_if,
)
from ..base.daemon_set import GPU_PRESENT_LABEL, ON_DELETE, daemon_set, deploy_label
from ..base.operand import DriverDaemonSet, Facts, Layer, Operand, WantedServiceAccount
from ..base.placement import DAEMON_SET_NAME, KERNEL_LABEL, POLICY_POOL, Placement, kernel_label, pod_placement
from ..base.resources import READ, READ_CLUSTER_VERSION, RUN_PRIVILEGED, rbac_objects, rule
from .files import FIRMWARE_MOUNTS, is_package_source, module_parameter_mounts, package_source_mounts, vgpu_guest_mounts
from .gpu_direct import MELLANOX_DRIVERS, module_env, rdma_env, runtime_env, sidecars
from .install import CONFIG_DIGEST_ENV, DRIVER_CONTAINER, installed_config
from .manager import driver_manager_container
from .openshift import adapt_to_openshift
from .operating_systems import OS_FAMILIES, os_id_of, precompiled_mounts, subscription_mounts, with_tag_suffix

DRIVER = "driver"
# A DaemonSet that mounts certificate or repository files has this annotation, unless release 0.1.0 wrote it.
CHECKSUM_ALIASES = PREFIX + "checksum-aliases"

_NAME = "nvidia-driver"
# NVIDIA's validator finds the driver by this value of the component label.
NVIDIA_DRIVER_COMPONENT = _NAME
_CLUSTER_RULES = [
    READ_CLUSTER_VERSION,
    rule("", "nodes", f"{READ} patch update"),
    rule("", "pods", READ),
    rule("", "pods/eviction", "create"),
    rule("resource.k8s.io", "resourceclaims", "get list"),
    rule("apps", "daemonsets", "get"),
]


def driver(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    """Return the ClusterPolicy's own driver. After a switch to pools, it stays until its last node has moved."""
    kept = kept_daemon_sets(facts)
    return Operand(
        DRIVER,
        [*driver_rbac(_NAME, facts), *daemon_sets(spec, facts)],
        [WantedServiceAccount.from_spec("driver", spec.driver.service_account, _NAME)],
        enabled=spec.has_own_driver or (spec.driver.use_nvidia_driver_crd and bool(kept)),
        layer=Layer.DRIVER,
        blocked_reason=blocked_reason(spec.driver, facts),
        kept_workloads=kept,
    )


def driver_rbac(name: str, facts: Facts) -> list[Manifest]:
    return rbac_objects(name, facts, role_rules=[RUN_PRIVILEGED], cluster_rules=_CLUSTER_RULES)


def daemon_sets(spec: ClusterPolicySpec, facts: Facts) -> list[Manifest]:
    return [_daemon_set(spec, facts, driver_set) for driver_set in facts.driver_daemon_sets if not driver_set.is_kept]


def driver_daemon_sets_in(operands: Iterable[Operand]) -> dict[Placement, DaemonSet]:
    """Return the driver DaemonSets among the enabled operands, by the placement that each serves."""
    drivers = (operand for operand in operands if operand.enabled and operand.layer == Layer.DRIVER)
    built = (obj for operand in drivers for obj in operand.objects if isinstance(obj, DaemonSet))
    return {placement: obj for obj in built if (placement := pod_placement(obj.pod_spec))}


def kept_daemon_sets(facts: Facts) -> list[Key]:
    return [
        Key(DAEMON_SET, facts.namespace, driver_set.name)
        for driver_set in facts.driver_daemon_sets
        if driver_set.is_kept
    ]


def blocked_reason(section: Driver, facts: Facts) -> Condition | None:
    """Return why the driver cannot be deployed as specified."""
    if not (section.repo_config.config_map_name or section.cert_config.name):
        return None
    for driver_set in facts.driver_daemon_sets:
        os_tag = driver_set.placement.os_tag
        compiles_on_node = not (driver_set.is_kept or driver_set.placement.kernel)
        # Ignoring these settings would install a driver that the user did not ask for.
        if compiles_on_node and os_id_of(os_tag) not in OS_FAMILIES:
            message = f"the directories for repository and certificate files on {os_tag} are unknown."
            return Condition.stalled(Reason.OS_UNSUPPORTED, "", message, "Unset repoConfig and certConfig.")
    return None


def _daemon_set(spec: ClusterPolicySpec, facts: Facts, driver_set: DriverDaemonSet) -> Manifest:
    placement = driver_set.placement
    is_pool = placement.pool != POLICY_POOL
    node_selector = {**deploy_label(DRIVER), **placement.labels}
    if is_pool:
        node_selector[GPU_PRESENT_LABEL] = "true"
    labels = _pod_labels(facts, placement)
    installer, *other_containers = _containers(spec, facts, driver_set)

    def build(digest: str) -> Manifest:
        return daemon_set(
            driver_set.name,
            spec,
            facts,
            _without_node_selection(spec.driver),
            node_selector=node_selector,
            selector={"app": DAEMON_SET_NAME} if placement.kernel and not is_pool else None,
            labels=labels,
            annotations={DEFAULT_CONTAINER_ANNOTATION: DRIVER_CONTAINER},
            strategy=ON_DELETE,
            init_containers=[_with_digest(_driver_manager(spec), digest)],
            containers=[_with_digest(installer, digest), *other_containers],
            hostPID=True,
            affinity=_anti_affinity([_NAME, "nvidia-vgpu-manager"] if is_pool else [_NAME]),
        )

    # The digest covers the finished pod, including a podPatch, so the DaemonSet is first built without it.
    digest = checksum(installed_config(build("").pod_spec))
    workload = build(driver_set.aliases.get(digest, digest))
    if driver_set.checksum_aliases or any(is_package_source(mount.mount_path) for mount in installer.mounts):
        aliases = json.dumps(driver_set.checksum_aliases, sort_keys=True)
        return workload.with_metadata(annotations={CHECKSUM_ALIASES: aliases})
    return workload


def _pod_labels(facts: Facts, placement: Placement) -> dict[str, str]:
    labels = {
        COMPONENT_LABEL: NVIDIA_DRIVER_COMPONENT,
        "nvidia.com/precompiled": "true" if placement.kernel else "false",
    }
    if placement.pool != POLICY_POOL:
        labels["nvidia.com/node.os-version"] = placement.os_tag
        if placement.kernel:
            labels[KERNEL_LABEL] = _kernel_labels(facts)[placement.kernel]
    if placement.rhcos:
        labels["openshift.driver-toolkit"] = "true"
    return labels


def _kernel_labels(facts: Facts) -> dict[str, str]:
    """Return a distinct label value for each kernel. An existing DaemonSet keeps its value."""
    values = {
        driver_set.placement.kernel: driver_set.kernel_label
        for driver_set in facts.driver_daemon_sets
        if driver_set.kernel_label
    }
    for kernel in sorted(driver_set.placement.kernel for driver_set in facts.driver_daemon_sets):
        if kernel and kernel not in values:
            values[kernel] = kernel_label(kernel, values.values())
    return values


def _containers(spec: ClusterPolicySpec, facts: Facts, driver_set: DriverDaemonSet) -> list[Container]:
    """Return the containers of the driver pod, with the installer first."""
    placement = driver_set.placement
    containers = [_installer(spec, facts, placement), *sidecars(spec, facts, placement)]
    containers = [_with_aliases(container, driver_set) for container in containers]
    if facts.openshift:
        return adapt_to_openshift(spec, facts.openshift, placement, containers)
    return containers


def _with_aliases(container: Container, driver_set: DriverDaemonSet) -> Container:
    image = container.image
    if alias := driver_set.aliases.get(image.reference):
        image = image.model_copy(update={"image": alias})
    return replace(container, image=image, checksum_aliases=driver_set.checksum_aliases.get(container.name, {}))


def _with_digest(container: Container, digest: str) -> Container:
    return replace(container, env={**container.env, CONFIG_DIGEST_ENV: digest})


def _without_node_selection(section: Driver) -> Driver:
    """Drop the user's node selection, which the planner turns into placement labels that change only after a drain."""
    return section.model_copy(
        update={"node_selector": {}, "affinity": merged(section.affinity, {"nodeAffinity": None})}
    )


def _anti_affinity(components: list[str]) -> Json:
    """Return an anti-affinity that makes a node's next driver pod wait until the previous one is gone."""
    term = {
        "labelSelector": {"matchExpressions": [{"key": COMPONENT_LABEL, "operator": "In", "values": components}]},
        "topologyKey": "kubernetes.io/hostname",
    }
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def _driver_manager(spec: ClusterPolicySpec) -> Container:
    env = {
        "ENABLE_GPU_POD_EVICTION": "true",
        "ENABLE_AUTO_DRAIN": "false",
        "DRAIN_USE_FORCE": "false",
        "DRAIN_POD_SELECTOR_LABEL": "",
        "DRAIN_TIMEOUT_SECONDS": "0s",
        "DRAIN_DELETE_EMPTYDIR_DATA": "false",
        **rdma_env(spec),
    }
    return replace(
        driver_manager_container(spec, spec.driver.manager, env, MELLANOX_DRIVERS), resources=spec.driver.resources
    )


def _installer(spec: ClusterPolicySpec, facts: Facts, placement: Placement) -> Container:
    section = spec.driver
    os_id = os_id_of(placement.os_tag)
    build_mounts = [
        *subscription_mounts(os_id, facts.runtime, has_own_repositories=bool(section.repo_config.config_map_name)),
        *package_source_mounts(section, facts, os_id),
    ]
    mofed_sources = "/run/mellanox/drivers/usr/src"
    host_mofed_sources = "/usr/src" if section.rdma.enabled and section.rdma.use_host_mofed else mofed_sources
    return Container(
        DRIVER_CONTAINER,
        with_tag_suffix(section, placement.tag_suffix),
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
            host_path("/run/nvidia-fabricmanager", path_type=DIRECTORY_OR_CREATE),
            host_path("/run/nvidia-topologyd", path_type=DIRECTORY_OR_CREATE),
            host_path("/var/log"),
            host_path("/dev/log"),
            host_path("/etc/os-release", "/host-etc/os-release", read_only=True),
            MELLANOX_DRIVERS,
            host_path(host_mofed_sources, mofed_sources, path_type=DIRECTORY_OR_CREATE, propagation=HOST_TO_CONTAINER),
            host_path("/sys/devices/system", path_type="Directory"),
            *FIRMWARE_MOUNTS,
            *module_parameter_mounts(section.kernel_module_config.name, facts),
            *(precompiled_mounts(os_id) if placement.kernel else build_mounts),
            *vgpu_guest_mounts(section, facts),
        ],
        resources=section.resources,
        security_context=PRIVILEGED | SELINUX_S0,
        extra_fields={
            "envFrom": secret_env(section.secret_env),
            "startupProbe": _exec_probe(section.startup_probe, shell(scripts.PROBE_DRIVER)),
            "livenessProbe": _exec_probe(section.liveness_probe, ["nvidia-smi"]),
            "readinessProbe": _exec_probe(section.readiness_probe, ["nvidia-smi"]),
            **pre_stop_hook(*shell(scripts.STOP_DRIVER)),
        },
    )


def _exec_probe(timing: Probe | None, command: list[str]) -> Json | None:
    return probe({"exec": {"command": command}}, timing) if timing else None
