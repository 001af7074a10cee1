"""This module defines the spec of a GPUCluster, which allocates GPUs through Dynamic Resource Allocation."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, field_validator

from . import image_versions as versions
from .base import Section
from .cluster_policy import (
    CONFIG_MAPS_DESCRIPTION,
    DEFAULTS,
    VALIDATOR_IMAGE,
    ClusterPolicySpec,
    DaemonSets,
    HostPaths,
    NodeDirectories,
)
from .component import IMAGE_FIELDS, NVIDIA, Image, PodSettings, ServiceAccount, Toggle, with_default_image
from .driver import UpgradePolicy
from .image_checks import Pin, find_old_images
from .image_names import VALIDATOR_MOVE, with_published_name
from .nfd import Nfd
from .operands import Dcgm, DcgmExporter
from .pods import EnvVar, Resources
from .problems import Problem
from .scalars import ConfigMapData, DnsLabel, Mirror, Name, NonZeroPort, Text, matching

GPU_CLUSTER_NAME = "gpu-cluster"
_DEFAULT_SERVICE_ACCOUNT = ServiceAccount.model_construct()
_FeatureGate = Annotated[Text, matching(r"(?a)\w+", "the name of a feature gate")]


class ContainerSettings(Section):
    #: Further environment variables.
    env: list[EnvVar] = []
    resources: Resources = Resources.model_construct()


class HealthCheck(Section):
    #: Serve the health check, and probe it.
    enabled: bool = True
    #: Its port, if not the plugin's default.
    port: NonZeroPort | None = None


class KubeletPlugin(ContainerSettings):
    #: The plugin's gRPC health check.
    healthcheck: HealthCheck = HealthCheck.model_construct()


class Gpus(Section):
    #: The container that publishes a node's GPUs and prepares their claims.
    kubelet_plugin: KubeletPlugin = KubeletPlugin.model_construct()


class Controller(ContainerSettings, PodSettings):
    service_account: ServiceAccount = _DEFAULT_SERVICE_ACCOUNT


class ComputeDomains(Section):
    """These settings control ComputeDomains, which provide multi-node NVLink."""

    #: Run the controller, and the kubelet plugin for channels.
    enabled: bool = True
    #: The controller, which starts each domain's daemons.
    controller: Controller = Controller.model_construct()
    #: The container that prepares the claims of channels.
    kubelet_plugin: KubeletPlugin = KubeletPlugin.model_construct()
    additional_namespaces: list[DnsLabel] = Field(
        [], description="The controller also looks for daemons here. Namespaces with daemons are added automatically."
    )


class DraDriver(Image, PodSettings):
    """This section configures NVIDIA's DRA driver. Its ServiceAccount and pod settings apply to the kubelet plugins."""

    #: The DRA driver's feature gates, such as `NVMLDeviceHealthCheck`.
    feature_gates: dict[_FeatureGate, bool] = {}
    #: The allocation of GPUs.
    gpus: Gpus = Gpus.model_construct()
    compute_domains: ComputeDomains = ComputeDomains.model_construct()
    service_account: ServiceAccount = _DEFAULT_SERVICE_ACCOUNT


class DraValidator(Image, PodSettings):
    """The validator checks that a claim gets a working GPU. The plugins use its image to check the driver."""

    resources: Resources = Resources.model_construct()
    service_account: ServiceAccount = _DEFAULT_SERVICE_ACCOUNT


class GpuClusterSpec(Section):
    """A GPUCluster describes the GPU software on the cluster's nodes. NVIDIADrivers or the hosts provide drivers."""

    host_paths: NodeDirectories = NodeDirectories.model_construct()
    daemonsets: DaemonSets = DEFAULTS.daemonsets
    #: Pod Security admission. If enabled, the namespace is labelled as privileged.
    psa: Toggle = DEFAULTS.psa
    nfd: Nfd = DEFAULTS.nfd
    #: In chart values, list them under `extraObjects`.
    config_maps: dict[Name, ConfigMapData] = Field({}, description=CONFIG_MAPS_DESCRIPTION)
    image_mirror: Mirror = ""
    #: In chart values it is `driver.upgradePolicy`.
    upgrade_policy: UpgradePolicy = Field(
        DEFAULTS.driver.upgrade_policy, description="This policy applies to nodes that no NVIDIADriver selects."
    )

    dra_driver: DraDriver = with_default_image(DraDriver, f"{NVIDIA}/dra-driver-nvidia-gpu:v0.5.0")
    validator: DraValidator = with_default_image(DraValidator, VALIDATOR_IMAGE)
    dcgm: Dcgm = DEFAULTS.dcgm
    dcgm_exporter: DcgmExporter = DEFAULTS.dcgm_exporter

    @field_validator("validator")
    @classmethod
    def _use_published_name(cls, image: Image) -> Image:
        return with_published_name(image, VALIDATOR_MOVE, DEFAULTS.validator)

    def find_conflicts(self) -> list[Problem]:
        pins = [Pin.of("validator", self.validator, VALIDATOR_MOVE.program_of(self.validator.reference))]
        if self.dcgm.enabled:
            pins.append(Pin.of("dcgm", self.dcgm, versions.DCGM))
        if self.dcgm_exporter.enabled:
            pins.append(Pin.of("dcgmExporter", self.dcgm_exporter, versions.DCGM_EXPORTER))
        return find_old_images(pins) + self.nfd.find_conflicts()

    def as_policy(self) -> ClusterPolicySpec:
        """Return the shared settings as a ClusterPolicy that uses NVIDIADrivers, so that the same code serves both."""
        shared = {
            name: getattr(self, name)
            for name in ("daemonsets", "psa", "nfd", "config_maps", "image_mirror", "dcgm", "dcgm_exporter")
        }
        driver = DEFAULTS.driver.model_copy(
            update={"use_nvidia_driver_crd": True, "upgrade_policy": self.upgrade_policy}
        )
        paths = HostPaths.model_construct(**dict(self.host_paths))
        validator_image = {name: getattr(self.validator, name) for name in IMAGE_FIELDS}
        validator = DEFAULTS.validator.model_copy(update=validator_image).in_place_of(self.validator.replaced_reference)
        return DEFAULTS.model_copy(update={**shared, "driver": driver, "host_paths": paths, "validator": validator})
