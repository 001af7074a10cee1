"""The GPUCluster: the stack that hands out GPUs by Dynamic Resource Allocation."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from .base import Section
from .cluster_policy import DEFAULTS, VALIDATOR_IMAGE, ClusterPolicySpec, DaemonSets, HostPaths, NodeDirectories
from .component import NVIDIA, Image, PodSettings, ServiceAccount, Switch, shipped
from .driver import UpgradePolicy
from .nfd import Nfd
from .operands import Dcgm, DcgmExporter
from .pods import EnvVar, Resources
from .scalars import Files, FixedPort, Mirror, Name, ShortName, Text, matching

GPU_CLUSTER_NAME = "gpu-cluster"
_ACCOUNT = ServiceAccount.model_construct()
_Gate = Annotated[Text, matching(r"(?a)\w+", "the name of a feature gate")]


class Part(Section):
    env: list[EnvVar] = []
    resources: Resources = Resources.model_construct()


class HealthCheck(Section):
    enabled: bool = True
    port: FixedPort | None = None


class KubeletPlugin(Part):
    healthcheck: HealthCheck = HealthCheck.model_construct()


class Gpus(Section):
    kubelet_plugin: KubeletPlugin = KubeletPlugin.model_construct()


class Controller(Part, PodSettings):
    service_account: ServiceAccount = _ACCOUNT


class ComputeDomains(Section):
    """Multi-node NVLink."""

    enabled: bool = True
    controller: Controller = Controller.model_construct()
    kubelet_plugin: KubeletPlugin = KubeletPlugin.model_construct()
    additional_namespaces: list[ShortName] = Field(
        [], description="Where else the controller looks for daemons. Namespaces that hold some are found anyway."
    )


class DraDriver(Image, PodSettings):
    """NVIDIA's DRA driver. The account and the settings for pods are those of the kubelet plugins."""

    feature_gates: dict[_Gate, bool] = {}
    gpus: Gpus = Gpus.model_construct()
    compute_domains: ComputeDomains = ComputeDomains.model_construct()
    service_account: ServiceAccount = _ACCOUNT


class DraValidator(Image, PodSettings):
    """Proves on each node that a claim yields a working GPU. Its image also checks the driver for the plugins."""

    resources: Resources = Resources.model_construct()
    service_account: ServiceAccount = _ACCOUNT


class GpuClusterSpec(Section):
    """The GPU software that runs on the cluster's nodes. Drivers come from NVIDIADrivers or from the hosts."""

    host_paths: NodeDirectories = NodeDirectories.model_construct()
    daemonsets: DaemonSets = DEFAULTS.daemonsets
    psa: Switch = DEFAULTS.psa
    nfd: Nfd = DEFAULTS.nfd
    config_maps: dict[Name, Files] = Field({}, description="Further ConfigMaps to make, as name: data.")
    image_mirror: Mirror = ""
    upgrade_policy: UpgradePolicy = Field(DEFAULTS.driver.upgrade_policy, description="For nodes that are in no pool.")

    dra_driver: DraDriver = shipped(DraDriver, f"{NVIDIA}/dra-driver-nvidia-gpu:v0.5.0")
    validator: DraValidator = shipped(DraValidator, VALIDATOR_IMAGE)
    dcgm: Dcgm = DEFAULTS.dcgm
    dcgm_exporter: DcgmExporter = DEFAULTS.dcgm_exporter

    def as_policy(self) -> ClusterPolicySpec:
        """What it shares with a ClusterPolicy that leaves the driver to pools, so that one code serves both."""
        shared = {
            name: getattr(self, name)
            for name in ("daemonsets", "psa", "nfd", "config_maps", "image_mirror", "dcgm", "dcgm_exporter")
        }
        driver = DEFAULTS.driver.model_copy(
            update={"use_nvidia_driver_crd": True, "upgrade_policy": self.upgrade_policy}
        )
        paths = HostPaths.model_construct(**dict(self.host_paths))
        return DEFAULTS.model_copy(update={**shared, "driver": driver, "host_paths": paths})
