"""This module defines the spec of a ClusterPolicy, with the defaults of the GPU Operator's chart."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from .base import Section
from .component import CLOUD_NATIVE, NVIDIA, Image, OptionalOperand, Toggle, is_full_reference, with_default_image
from .driver import Driver, Sidecar, precompiled_conflicts
from .nfd import GPU_TOLERATION, Nfd
from .operands import Dcgm, DcgmExporter, DevicePlugin, InlineConfig, MigManager, ServiceMonitor, Toolkit, Validator
from .pods import PodSecurityContext, Toleration
from .problems import Problem, ProblemReason
from .sandbox import CcManager, KataManager, SandboxWorkloads, VfioManager, VgpuDeviceManager, VgpuManager
from .scalars import Annotations, ConfigMapData, DnsLabel, HostPath, Labels, Mirror, Name, Text, parse_int_or_percent

CHART_VERSION = "v26.7.0"
VALIDATOR_IMAGE = f"{NVIDIA}/gpu-operator:{CHART_VERSION}"
CONFIG_MAPS_DESCRIPTION = "These additional ConfigMaps are created. Each key is a name, and its value is the data."
_PLUGIN_IMAGE = f"{NVIDIA}/k8s-device-plugin:v0.20.0"


class NodeDirectories(Section):
    """These are the directories of the driver and the kubelet on each node."""

    driver_install_dir: HostPath = "/run/nvidia/driver"
    kubelet_root_dir: HostPath = "/var/lib/kubelet"


class HostPaths(NodeDirectories):
    """These are the root file system and the directories of the driver and the kubelet on each node."""

    root_fs: HostPath = Field("/", alias="rootFS")


def _reject_zero(value: str) -> str:
    if parse_int_or_percent(value) in (0, "0%"):
        raise ValueError("must not be 0, or no pod could ever be replaced")
    return value


class RollingUpdate(Section):
    max_unavailable: Annotated[Text, AfterValidator(_reject_zero)] = "1"


class DaemonSets(Section):
    """These settings apply to the DaemonSets of all NVIDIA operands. Labels and annotations never restart a pod."""

    labels: Labels = {}
    annotations: Annotations = {}
    tolerations: list[Toleration] = [GPU_TOLERATION]
    priority_class_name: Name = "system-node-critical"
    pod_security_context: PodSecurityContext | None = None
    update_strategy: Literal["RollingUpdate", "OnDelete"] = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate.model_construct()


class OperatorMetrics(Section):
    service_monitor: ServiceMonitor | None = None


class Operator(Section):
    runtime_class: DnsLabel = "nvidia"
    labels: Labels = {}
    annotations: Annotations = {}
    metrics: OperatorMetrics | None = None
    use_ocp_driver_toolkit: bool | None = Field(None, alias="use_ocp_driver_toolkit")
    default_runtime: Text = ""
    init_container: Image | None = None


class Cdi(Section):
    """These settings control whether GPUs are injected into containers through the Container Device Interface."""

    enabled: bool = True
    nri_plugin_enabled: bool = False
    default: bool | None = None


class Mig(Section):
    """These settings control how MIG devices are advertised."""

    strategy: Literal["none", "single", "mixed"] = "single"


class ClusterPolicySpec(Section):
    """A ClusterPolicy describes the GPU software that runs on the cluster's nodes."""

    host_paths: HostPaths = HostPaths.model_construct()
    operator: Operator = Operator.model_construct()
    daemonsets: DaemonSets = DaemonSets.model_construct()
    cdi: Cdi = Cdi.model_construct()
    mig: Mig = Mig.model_construct()
    psa: Toggle = Toggle.model_construct()
    psp: Toggle | None = None
    nfd: Nfd = Nfd.model_construct()
    config_maps: dict[Name, ConfigMapData] = Field({}, description=CONFIG_MAPS_DESCRIPTION)
    image_mirror: Mirror = ""

    driver: Driver = with_default_image(Driver, f"{NVIDIA}/driver:595.91.07")
    gds: Sidecar = with_default_image(Sidecar, f"{CLOUD_NATIVE}/nvidia-fs:2.29.4")
    gdrcopy: Sidecar = with_default_image(Sidecar, f"{CLOUD_NATIVE}/gdrdrv:v2.6")
    toolkit: Toolkit = with_default_image(Toolkit, f"{NVIDIA}/k8s/container-toolkit:v1.20.0")
    validator: Validator = with_default_image(Validator, VALIDATOR_IMAGE)
    device_plugin: DevicePlugin = with_default_image(DevicePlugin, _PLUGIN_IMAGE)
    gfd: OptionalOperand = with_default_image(OptionalOperand, _PLUGIN_IMAGE)
    dcgm: Dcgm = with_default_image(Dcgm, f"{CLOUD_NATIVE}/dcgm:4.6.0-1-ubuntu24.04", enabled=False)
    dcgm_exporter: DcgmExporter = with_default_image(DcgmExporter, f"{NVIDIA}/k8s/dcgm-exporter:4.6.0-4.8.3-distroless")
    mig_manager: MigManager = with_default_image(MigManager, f"{CLOUD_NATIVE}/k8s-mig-manager:v0.15.0")
    node_status_exporter: OptionalOperand = with_default_image(OptionalOperand, VALIDATOR_IMAGE, enabled=False)

    sandbox_workloads: SandboxWorkloads = SandboxWorkloads.model_construct()
    vgpu_manager: VgpuManager = VgpuManager.model_construct(image="vgpu-manager", enabled=False)
    vgpu_device_manager: VgpuDeviceManager = with_default_image(
        VgpuDeviceManager, f"{CLOUD_NATIVE}/vgpu-device-manager:v0.5.0"
    )
    vfio_manager: VfioManager = with_default_image(VfioManager, f"{CLOUD_NATIVE}/k8s-driver-manager:v0.12.0")
    sandbox_device_plugin: OptionalOperand = with_default_image(
        OptionalOperand, f"{NVIDIA}/kubevirt-gpu-device-plugin:v1.6.0"
    )
    kata_sandbox_device_plugin: OptionalOperand = with_default_image(
        OptionalOperand, f"{CLOUD_NATIVE}/nvidia-sandbox-device-plugin:v0.0.5"
    )
    cc_manager: CcManager = with_default_image(CcManager, f"{CLOUD_NATIVE}/k8s-cc-manager:v0.4.3")
    kata_manager: KataManager = KataManager.model_construct(enabled=False)

    def find_conflicts(self) -> list[Problem]:
        problems = []
        if self.has_own_driver:
            problems += precompiled_conflicts("driver.", self.driver, self.gds, self.gdrcopy)
        if self.cdi.nri_plugin_enabled and not (self.cdi.enabled and self.toolkit.enabled):
            message = "requires cdi.enabled and toolkit.enabled to be true."
            problems.append(Problem("cdi.nriPluginEnabled", ProblemReason.CONFLICT, message))
        vgpu = self.vgpu_manager
        has_vgpu_image = is_full_reference(vgpu.image) or (vgpu.repository and vgpu.version)
        if self.sandbox_workloads.enabled and vgpu.enabled and not has_vgpu_image:
            message = "NVIDIA publishes no vGPU manager image. Set repository and version to those of your own."
            problems.append(Problem("vgpuManager", ProblemReason.REQUIRED, message))
        return problems

    @property
    def has_own_driver(self) -> bool:
        """Return whether the ClusterPolicy deploys the driver itself, and not through NVIDIADrivers."""
        return self.driver.enabled and not self.driver.use_nvidia_driver_crd

    @property
    def inline_configs(self) -> dict[str, InlineConfig]:
        """Return the sections that can define a ConfigMap, keyed by their path."""
        return {
            "devicePlugin.config": self.device_plugin.config,
            "dcgmExporter.config": self.dcgm_exporter.config,
            "migManager.config": self.mig_manager.config,
        }

    @property
    def defined_config_maps(self) -> dict[str, dict[str, str]]:
        """Return the data of each ConfigMap that the spec defines. Sections that use the same name share one."""
        config_maps = dict(self.config_maps)
        for config in self.inline_configs.values():
            if config.create and config.files:
                config_maps[config.name] = {**config_maps.get(config.name, {}), **config.files}
        return config_maps


DEFAULTS = ClusterPolicySpec.model_construct()
DEFAULT_DATA = DEFAULTS.dump()
