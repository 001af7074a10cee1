"""This module adds what OpenShift needs: SCCs, RBAC for its Prometheus, its proxy, and the Driver Toolkit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.component import Image
from ..._k8s.kinds import CONFIG_MAP, SCC, SERVICE_ACCOUNT
from ..._k8s.objects import Manifest
from ..._k8s.views import DaemonSet, manifest
from ..base import scripts
from ..base.containers import PRIVILEGED, SELINUX_S0, Container, Mount, empty_dir, shell
from ..base.operand import Facts, OpenShift, Operand
from ..base.placement import Placement
from ..base.resources import READ, rbac_objects, rule
from .gpu_direct import module_env
from .install import DRIVER_CONTAINER, GDRCOPY_CONTAINER, GDS_CONTAINER

_TRUSTED_CA = "gpu-operator-trusted-ca"
_PROMETHEUS = "prometheus-k8s"
_SHARED_DIR = empty_dir(scripts.TOOLKIT_DIRECTORY)
_TOOLKIT_ARGS = {
    DRIVER_CONTAINER: "nv-ctr-run-with-dtk",
    GDS_CONTAINER: "nv-fs-ctr-run-with-dtk",
    GDRCOPY_CONTAINER: "gdrcopy-ctr-run-with-dtk",
}
_BUILD_MOUNT_PATHS = ("/var/log", "/run/mellanox/drivers/usr/src", "/host-etc/os-release")


def openshift(_spec: ClusterPolicySpec, facts: Facts) -> Operand:
    role, binding = rbac_objects(_PROMETHEUS, facts, role_rules=[rule("", "services endpoints pods", READ)])
    subject = {"kind": SERVICE_ACCOUNT.name, "name": _PROMETHEUS, "namespace": "openshift-monitoring"}
    objects = [role, Manifest(binding, subjects=[subject])]
    if facts.openshift and facts.openshift.has_trusted_ca:
        # OpenShift injects the CA bundle into a ConfigMap with this label.
        labels = {"config.openshift.io/inject-trusted-cabundle": "true"}
        objects.append(manifest(CONFIG_MAP, _TRUSTED_CA, facts.namespace, labels=labels))
    return Operand("openshift", objects, enabled=bool(facts.openshift))


def with_sccs(operand: Operand, facts: Facts) -> Operand:
    """On OpenShift, return the operand with an SCC for each ServiceAccount that its DaemonSets run as.

    The planner fills in the users of an SCC, as it does the subjects of a binding.
    """
    if not facts.openshift:
        return operand
    in_use = (operand.service_account_of(obj) for obj in operand.objects if isinstance(obj, DaemonSet))
    service_accounts = {service_account.default_name: service_account for service_account in in_use}
    sccs = [_privileged_scc(name) for name in service_accounts]
    return replace(operand, objects=[*sccs, *operand.objects], runs_as={**service_accounts, **operand.runs_as})


def _privileged_scc(name: str) -> Manifest:
    scc = manifest(
        SCC,
        name,
        allowHostDirVolumePlugin=True,
        allowHostIPC=True,
        allowHostNetwork=True,
        allowHostPID=True,
        allowHostPorts=True,
        allowPrivilegeEscalation=True,
        allowPrivilegedContainer=True,
        allowedCapabilities=["*"],
        allowedUnsafeSysctls=["*"],
        seccompProfiles=["*"],
        volumes=["*"],
        fsGroup={"type": "RunAsAny"},
        runAsUser={"type": "RunAsAny"},
        seLinuxContext={"type": "RunAsAny"},
        supplementalGroups={"type": "RunAsAny"},
    )
    # `manifest` would drop a false value, but an SCC requires this field.
    return Manifest(scc, readOnlyRootFilesystem=False)


def adapt_to_openshift(
    spec: ClusterPolicySpec, openshift_facts: OpenShift, placement: Placement, containers: Sequence[Container]
) -> list[Container]:
    """Adapt the driver's containers to OpenShift. The installer must be the first of them."""
    installer, *sidecars = containers
    env = {"OPENSHIFT_VERSION": openshift_facts.version or None, **openshift_facts.proxy, **installer.env}
    ca_bundle = {"name": _TRUSTED_CA, "items": [{"key": "ca-bundle.crt", "path": "tls-ca-bundle.pem"}]}
    ca_mount = Mount("/etc/pki/ca-trust/extracted/pem", _TRUSTED_CA, {"configMap": ca_bundle}, read_only=True)
    installer = replace(installer, env=env)
    if openshift_facts.has_trusted_ca:
        installer = replace(installer, mounts=[*installer.mounts, ca_mount])
    if placement.rhcos:
        return _with_driver_toolkit(spec, openshift_facts, placement, [installer, *sidecars])
    return [installer, *sidecars]


def _with_driver_toolkit(
    spec: ClusterPolicySpec, openshift_facts: OpenShift, placement: Placement, containers: Sequence[Container]
) -> list[Container]:
    """Add the Driver Toolkit's container, and make the driver's containers use the modules that it builds."""
    installer = containers[0]
    image = (openshift_facts.toolkit_images or {}).get(placement.rhcos)
    # Without a Driver Toolkit for this version, NVIDIA's image falls back on the cluster's entitlements.
    fallback_env = {} if image else {"RHCOS_IMAGE_MISSING": "true", "RHCOS_VERSION": placement.rhcos}
    toolkit = Container(
        "openshift-driver-toolkit-ctr",
        Image.model_construct(image=image) if image else installer.image,
        command=shell(scripts.BUILD_IN_TOOLKIT),
        env={"RHCOS_VERSION": placement.rhcos, "NVIDIA_VISIBLE_DEVICES": "void", **module_env(spec), **fallback_env},
        mounts=[_SHARED_DIR, *(mount for mount in installer.mounts if mount.mount_path in _BUILD_MOUNT_PATHS)],
        resources=installer.resources,
        security_context=PRIVILEGED | SELINUX_S0,
    )

    def use_toolkit(container: Container) -> Container:
        if container.name not in _TOOLKIT_ARGS:
            return container
        command = ["ocp_dtk_entrypoint"]
        if container is installer:
            command = shell(scripts.START_DRIVER, *command)
        args = [_TOOLKIT_ARGS[container.name]]
        return replace(
            container,
            command=command,
            args=args,
            env={**container.env, **fallback_env},
            mounts=[*container.mounts, _SHARED_DIR],
        )

    return [*map(use_toolkit, containers), toolkit]
