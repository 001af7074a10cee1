"""What a builder is given, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from ..._api.component import ServiceAccount
from ..._k8s.kinds import Key
from ..._k8s.objects import Manifest
from .placement import Placement

Files = Mapping[str, str]


@dataclass(frozen=True)
class DriverDaemonSet:
    """The DaemonSet of the nodes that need the same driver image."""

    name: str
    placement: Placement
    # The spec no longer describes it, but nodes still run it.
    is_kept: bool = False
    # The digests and images that stand for ours, since its nodes had them before a takeover.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # By container, the checksums that stand for ours, since release 0.1.0 wrote them for the same files.
    checksum_aliases: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # What its live pod template calls a precompiled driver's kernel.
    kernel_label: str = ""


@dataclass(frozen=True)
class OpenShift:
    version: str
    # The cluster's proxy as variables, and whether that has an authority of its own.
    proxy: Mapping[str, str] = field(default_factory=dict)
    has_trusted_ca: bool = False
    # The driver toolkit's image by RHCOS version. None where the cluster has no toolkit.
    toolkit_images: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Facts:
    """What builders need to know of the cluster."""

    namespace: str
    runtime: str = "containerd"
    # By name, as they will be once this run is over.
    config_maps: Mapping[str, Files] = field(default_factory=dict)
    driver_sets: Sequence[DriverDaemonSet] = ()
    needs_nfd: bool = False
    has_service_monitors: bool = False
    # k3s, rke2 or microk8s, where all GPU nodes run its own containerd.
    distribution: str = ""
    openshift: OpenShift | None = None
    # The operating systems of the nodes that the vGPU manager is for.
    vgpu_systems: Sequence[str] = ()
    # The Helm release in NFD's selectors, and what the names of its objects start with.
    nfd_instance: str = "gpu-operator"
    nfd_name: str = "gpu-operator-node-feature-discovery"
    # For a GPUCluster: the API version of claims, and the other namespaces in which its controller finds daemons.
    dra_version: str = ""
    daemon_namespaces: Sequence[str] = ()


@dataclass(frozen=True)
class WantedServiceAccount:
    """A ServiceAccount that an operand wants. `option` is where the user chooses it."""

    name: str
    default_name: str
    option: str
    create: bool = True
    annotations: Mapping[str, str] = field(default_factory=dict)
    is_fixed: bool = False

    @classmethod
    def fixed(cls, name: str) -> WantedServiceAccount:
        """One whose name the user cannot choose."""
        return cls(name, name, "", is_fixed=True)

    @classmethod
    def chosen(cls, section: str, choice: ServiceAccount, default_name: str) -> WantedServiceAccount:
        option = f"{section}.serviceAccount.".removeprefix(".")
        return cls(choice.name or default_name, default_name, option, choice.create is not False, choice.annotations)


class Layer(IntEnum):
    """A layer's pods need the layers below it, to stop as well as to start. Teardown goes from the top."""

    DRIVER = 0
    RUNTIME = 1
    CLIENT = 2


@dataclass(frozen=True)
class Operand:
    """Objects that are deployed, judged and removed together."""

    name: str
    objects: Sequence[Manifest]
    # A disabled operand still lists them, so that a user's is handed back.
    accounts: Sequence[WantedServiceAccount] = ()
    enabled: bool = True
    layer: Layer = Layer.CLIENT
    # Why its workloads have to stay as they are, if they do.
    blocked: str = ""
    # Workloads that are no longer wanted, but stay as they are for now.
    kept: Sequence[Key] = ()
    # By the name of a workload or a binding, where its account is not the first.
    runs_as: Mapping[str, WantedServiceAccount] = field(default_factory=dict)
    # What has to be written before its workloads, beyond their rights and what their pods name.
    needs: Sequence[Key] = ()
    # Whether a restart of its pod takes the GPUs from the node's virtual machines.
    holds_gpus: bool = False
    # The DaemonSets whose restart harms a node's GPU jobs. They are OnDelete, and a run replaces pods on idle nodes.
    idle_only: Sequence[str] = ()

    def account_of(self, obj: Manifest) -> WantedServiceAccount:
        return self.runs_as.get(obj.name, self.accounts[0])
