"""What OpenShift needs beyond Kubernetes: SCCs, its Prometheus, its proxy, and the toolkit that builds drivers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.component import Image
from ..._k8s.kinds import CONFIG_MAP, SCC, SERVICE_ACCOUNT
from ..._k8s.objects import Manifest
from ..._k8s.views import DaemonSet, manifest
from ..base import scripts
from ..base.containers import PRIVILEGED, SELINUX_S0, Container, Mount, scratch, shell
from ..base.operand import Facts, OpenShift, Operand
from ..base.placement import Placement
from ..base.resources import READ, rbac_objects, rule
from .gpu_direct import module_env
from .install import CONTAINER, GDRCOPY, GDS

_TRUSTED_CA, _PROMETHEUS = "gpu-operator-trusted-ca", "prometheus-k8s"
_SHARED = scratch(scripts.TOOLKIT_DIRECTORY)
_WITH_TOOLKIT = {CONTAINER: "nv-ctr-run-with-dtk", GDS: "nv-fs-ctr-run-with-dtk", GDRCOPY: "gdrcopy-ctr-run-with-dtk"}
_FOR_THE_BUILD = ("/var/log", "/run/mellanox/drivers/usr/src", "/host-etc/os-release")


def openshift(_spec: ClusterPolicySpec, facts: Facts) -> Operand:
    role, binding = rbac_objects(_PROMETHEUS, facts, local=[rule("", "services endpoints pods", READ)])
    subject = {"kind": SERVICE_ACCOUNT.name, "name": _PROMETHEUS, "namespace": "openshift-monitoring"}
    objects = [role, Manifest(binding, subjects=[subject])]
    if facts.openshift and facts.openshift.has_trusted_ca:
        # The label has OpenShift fill it.
        labels = {"config.openshift.io/inject-trusted-cabundle": "true"}
        objects.append(manifest(CONFIG_MAP, _TRUSTED_CA, facts.namespace, labels=labels))
    return Operand("openshift", objects, enabled=bool(facts.openshift))


def admitted(operand: Operand, facts: Facts) -> Operand:
    """With an SCC for each account that runs on nodes. The plan fills in its users, as it does a binding's subjects."""
    if not facts.openshift:
        return operand
    used = (operand.account_of(obj) for obj in operand.objects if isinstance(obj, DaemonSet))
    accounts = {account.default_name: account for account in used}
    constraints = [_constraints(name) for name in accounts]
    return replace(operand, objects=[*constraints, *operand.objects], runs_as={**accounts, **operand.runs_as})


def _constraints(name: str) -> Manifest:
    allowed = "HostDirVolumePlugin HostIPC HostNetwork HostPID HostPorts PrivilegeEscalation PrivilegedContainer"
    return Manifest(
        {
            **manifest(SCC, name),
            **{f"allow{what}": True for what in allowed.split()},
            **{what: ["*"] for what in ("allowedCapabilities", "allowedUnsafeSysctls", "seccompProfiles", "volumes")},
            **{what: {"type": "RunAsAny"} for what in ("fsGroup", "runAsUser", "seLinuxContext", "supplementalGroups")},
            "readOnlyRootFilesystem": False,
        }
    )


def driver_containers(
    spec: ClusterPolicySpec, cluster: OpenShift, placement: Placement, containers: Sequence[Container]
) -> list[Container]:
    """The driver's, whose installer is the first, as they run on OpenShift."""
    installer, *others = containers
    env = {"OPENSHIFT_VERSION": cluster.version or None, **cluster.proxy, **installer.env}
    bundle = {"name": _TRUSTED_CA, "items": [{"key": "ca-bundle.crt", "path": "tls-ca-bundle.pem"}]}
    authorities = Mount("/etc/pki/ca-trust/extracted/pem", _TRUSTED_CA, {"configMap": bundle}, read_only=True)
    installer = replace(installer, env=env, mounts=[*installer.mounts, *[authorities] * cluster.has_trusted_ca])
    if not placement.rhcos:
        return [installer, *others]
    image = (cluster.toolkit_images or {}).get(placement.rhcos)
    # Without a toolkit for this version, NVIDIA's image falls back on the cluster's entitlements.
    lack = {} if image else {"RHCOS_IMAGE_MISSING": "true", "RHCOS_VERSION": placement.rhcos}
    toolkit = Container(
        "openshift-driver-toolkit-ctr",
        Image.model_construct(image=image) if image else installer.image,
        command=shell(scripts.BUILD_IN_TOOLKIT),
        env={"RHCOS_VERSION": placement.rhcos, "NVIDIA_VISIBLE_DEVICES": "void", **module_env(spec), **lack},
        mounts=[_SHARED, *(mount for mount in installer.mounts if mount.at in _FOR_THE_BUILD)],
        resources=installer.resources,
        security=PRIVILEGED | SELINUX_S0,
    )

    def with_toolkit(one: Container) -> Container:
        if one.name not in _WITH_TOOLKIT:
            return one
        command = shell(scripts.START_DRIVER, "ocp_dtk_entrypoint") if one is installer else ["ocp_dtk_entrypoint"]
        args = [_WITH_TOOLKIT[one.name]]
        return replace(one, command=command, args=args, env={**one.env, **lack}, mounts=[*one.mounts, _SHARED])

    return [*map(with_toolkit, (installer, *others)), toolkit]
