"""This module defines Facts, which a builder takes beside the spec, and Operand, which it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from ..._api.component import ServiceAccount
from ..._engine.conditions import Condition
from ..._k8s.kinds import Key
from ..._k8s.objects import Manifest
from .placement import Placement

# This is the content of a ConfigMap, which maps file names to their text.
Files = Mapping[str, str]


@dataclass(frozen=True)
class DriverDaemonSet:
    """A DriverDaemonSet describes the DaemonSet for a group of nodes that need the same driver image."""

    name: str
    placement: Placement
    # A kept DaemonSet is no longer in the spec, but nodes still run its pods.
    is_kept: bool = False
    # This maps our digests and images to the equivalent ones that the nodes had before a takeover.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # For each container, this maps our checksums to those that release 0.1.0 wrote for the same files.
    checksum_aliases: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # This is the value of the kernel label in the existing pod template of a precompiled driver.
    kernel_label: str = ""


@dataclass(frozen=True)
class OpenShift:
    """This class holds the facts that only an OpenShift cluster has."""

    version: str
    # These environment variables configure the cluster-wide proxy, which may have its own CA bundle.
    proxy: Mapping[str, str] = field(default_factory=dict)
    has_trusted_ca: bool = False
    # This maps RHCOS versions to Driver Toolkit images. It is None if the cluster has no Driver Toolkit.
    toolkit_images: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Facts:
    """Facts hold what the builders need to know about the cluster."""

    namespace: str
    runtime: str = "containerd"
    # This maps the names of ConfigMaps to the content that they will have after this run.
    config_maps: Mapping[str, Files] = field(default_factory=dict)
    driver_daemon_sets: Sequence[DriverDaemonSet] = ()
    needs_nfd: bool = False
    has_service_monitors: bool = False
    # This is k3s, rke2 or microk8s if every GPU node runs that distribution's containerd.
    distribution: str = ""
    openshift: OpenShift | None = None
    # These are the operating systems of the nodes that need the vGPU manager.
    vgpu_systems: Sequence[str] = ()
    # NFD's selectors contain the name of a Helm release, and the names of its objects share a prefix.
    nfd_instance: str = "gpu-operator"
    nfd_name: str = "gpu-operator-node-feature-discovery"
    # Only a GPUCluster has an API version for claims, and additional namespaces with ComputeDomain daemons.
    dra_version: str = ""
    daemon_namespaces: Sequence[str] = ()


@dataclass(frozen=True)
class WantedServiceAccount:
    """This class describes a ServiceAccount that an operand needs. `option` is its path in the spec."""

    name: str
    default_name: str
    option: str
    create: bool = True
    annotations: Mapping[str, str] = field(default_factory=dict)
    is_fixed: bool = False

    @classmethod
    def fixed(cls, name: str) -> WantedServiceAccount:
        """Return a ServiceAccount that the user cannot configure."""
        return cls(name, name, "", is_fixed=True)

    @classmethod
    def from_spec(cls, section_path: str, settings: ServiceAccount, default_name: str) -> WantedServiceAccount:
        """Return the ServiceAccount that the user configured in the section at `section_path`."""
        option = f"{section_path}.serviceAccount." if section_path else "serviceAccount."
        create = settings.create is not False
        return cls(settings.name or default_name, default_name, option, create, settings.annotations)


class Layer(IntEnum):
    """The pods of a layer need the lower layers both to start and to stop, so teardown begins at the top."""

    DRIVER = 0
    RUNTIME = 1
    CLIENT = 2


@dataclass(frozen=True)
class Operand:
    """An Operand is a group of objects that are deployed, checked for readiness and removed together."""

    name: str
    objects: Sequence[Manifest]
    # A disabled operand still lists its ServiceAccounts, so that one that belongs to the user is handed over.
    service_accounts: Sequence[WantedServiceAccount] = ()
    enabled: bool = True
    layer: Layer = Layer.CLIENT
    # If this is set, the operand's workloads are not updated, and it says why.
    blocked_reason: Condition | None = None
    # These workloads are no longer desired, but are not pruned yet.
    kept_workloads: Sequence[Key] = ()
    # This maps the name of a workload or a binding to its ServiceAccount. The default is the first in the list.
    runs_as: Mapping[str, WantedServiceAccount] = field(default_factory=dict)
    # These objects are applied before the workloads, in addition to their RBAC and what their pods refer to.
    depends_on: Sequence[Key] = ()
    # This is true if a restart of the operand's pod takes the GPUs away from the node's virtual machines.
    holds_gpus: bool = False
    # A restart of these DaemonSets disrupts GPU jobs. They are OnDelete, and their pods are replaced on idle nodes.
    idle_only: Sequence[str] = ()

    def service_account_of(self, obj: Manifest) -> WantedServiceAccount:
        return self.runs_as.get(obj.name, self.service_accounts[0])
