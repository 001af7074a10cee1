"""The ClusterPolicy, with the defaults of the GPU Operator's chart."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from .base import Section
from .component import CLOUD_NATIVE, NVIDIA, Component, Image, Switch, is_whole_reference, shipped
from .driver import Driver, Sidecar, precompiled_problems
from .nfd import GPU_TOLERATION, Nfd
from .operands import Dcgm, DcgmExporter, DevicePlugin, InlineConfig, MigManager, ServiceMonitor, Toolkit, Validator
from .pods import PodSecurityContext, Toleration
from .sandbox import CcManager, KataManager, SandboxWorkloads, VfioManager, VgpuDeviceManager, VgpuManager
from .scalars import Annotations, Files, HostPath, Labels, Mirror, Name, ShortName, Text, int_or_percent

CHART_VERSION = "v26.7.0"
VALIDATOR_IMAGE = f"{NVIDIA}/gpu-operator:{CHART_VERSION}"
_PLUGIN_IMAGE = f"{NVIDIA}/k8s-device-plugin:v0.20.0"


class NodeDirectories(Section):
    """Where things are on the nodes."""

    driver_install_dir: HostPath = "/run/nvidia/driver"
    kubelet_root_dir: HostPath = "/var/lib/kubelet"


class HostPaths(NodeDirectories):
    """Where things are on the nodes, and where their root is."""

    root_fs: HostPath = Field("/", alias="rootFS")


def _lets_a_rollout_move(value: str) -> str:
    if int_or_percent(value) in (0, "0%"):
        raise ValueError("must not be 0, or no pod could ever be replaced")
    return value


class RollingUpdate(Section):
    max_unavailable: Annotated[Text, AfterValidator(_lets_a_rollout_move)] = "1"


class DaemonSets(Section):
    """Settings for the DaemonSets of all NVIDIA operands. Labels and annotations never restart a pod."""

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
    runtime_class: ShortName = "nvidia"
    labels: Labels = {}
    annotations: Annotations = {}
    metrics: OperatorMetrics | None = None
    use_ocp_driver_toolkit: bool | None = Field(None, alias="use_ocp_driver_toolkit")
    default_runtime: Text = ""
    init_container: Image | None = None


class Cdi(Section):
    """The Container Device Interface, as the way to hand GPUs to containers."""

    enabled: bool = True
    nri_plugin_enabled: bool = False
    default: bool | None = None


class Mig(Section):
    """How MIG devices are advertised."""

    strategy: Literal["none", "single", "mixed"] = "single"


class ClusterPolicySpec(Section):
    """The GPU software that runs on the cluster's nodes."""

    host_paths: HostPaths = HostPaths.model_construct()
    operator: Operator = Operator.model_construct()
    daemonsets: DaemonSets = DaemonSets.model_construct()
    cdi: Cdi = Cdi.model_construct()
    mig: Mig = Mig.model_construct()
    psa: Switch = Switch.model_construct()
    psp: Switch | None = None
    nfd: Nfd = Nfd.model_construct()
    config_maps: dict[Name, Files] = Field({}, description="Further ConfigMaps to make, as name: data.")
    image_mirror: Mirror = ""

    driver: Driver = shipped(Driver, f"{NVIDIA}/driver:595.91.07")
    gds: Sidecar = shipped(Sidecar, f"{CLOUD_NATIVE}/nvidia-fs:2.29.4")
    gdrcopy: Sidecar = shipped(Sidecar, f"{CLOUD_NATIVE}/gdrdrv:v2.6")
    toolkit: Toolkit = shipped(Toolkit, f"{NVIDIA}/k8s/container-toolkit:v1.20.0")
    validator: Validator = shipped(Validator, VALIDATOR_IMAGE)
    device_plugin: DevicePlugin = shipped(DevicePlugin, _PLUGIN_IMAGE)
    gfd: Component = shipped(Component, _PLUGIN_IMAGE)
    dcgm: Dcgm = shipped(Dcgm, f"{CLOUD_NATIVE}/dcgm:4.6.0-1-ubuntu24.04", enabled=False)
    dcgm_exporter: DcgmExporter = shipped(DcgmExporter, f"{NVIDIA}/k8s/dcgm-exporter:4.6.0-4.8.3-distroless")
    mig_manager: MigManager = shipped(MigManager, f"{CLOUD_NATIVE}/k8s-mig-manager:v0.15.0")
    node_status_exporter: Component = shipped(Component, VALIDATOR_IMAGE, enabled=False)

    sandbox_workloads: SandboxWorkloads = SandboxWorkloads.model_construct()
    vgpu_manager: VgpuManager = VgpuManager.model_construct(image="vgpu-manager", enabled=False)
    vgpu_device_manager: VgpuDeviceManager = shipped(VgpuDeviceManager, f"{CLOUD_NATIVE}/vgpu-device-manager:v0.5.0")
    vfio_manager: VfioManager = shipped(VfioManager, f"{CLOUD_NATIVE}/k8s-driver-manager:v0.12.0")
    sandbox_device_plugin: Component = shipped(Component, f"{NVIDIA}/kubevirt-gpu-device-plugin:v1.6.0")
    kata_sandbox_device_plugin: Component = shipped(Component, f"{CLOUD_NATIVE}/nvidia-sandbox-device-plugin:v0.0.5")
    cc_manager: CcManager = shipped(CcManager, f"{CLOUD_NATIVE}/k8s-cc-manager:v0.4.3")
    kata_manager: KataManager = KataManager.model_construct(enabled=False)

    def contradictions(self) -> list[str]:
        found = precompiled_problems("driver.", self.driver, self.gds, self.gdrcopy) if self.has_own_driver else []
        if self.cdi.nri_plugin_enabled and not (self.cdi.enabled and self.toolkit.enabled):
            found.append("cdi.nriPluginEnabled: it needs cdi.enabled and toolkit.enabled.")
        vgpu = self.vgpu_manager
        if (
            self.sandbox_workloads.enabled
            and vgpu.enabled
            and not (is_whole_reference(vgpu.image) or (vgpu.repository and vgpu.version))
        ):
            found.append("vgpuManager: NVIDIA publishes no image of it, so give the repository and version of yours.")
        return found

    @property
    def has_own_driver(self) -> bool:
        return self.driver.enabled and not self.driver.use_nvidia_driver_crd

    @property
    def inline_configs(self) -> dict[str, InlineConfig]:
        """The sections that can define a ConfigMap, by their path."""
        return {
            "devicePlugin.config": self.device_plugin.config,
            "dcgmExporter.config": self.dcgm_exporter.config,
            "migManager.config": self.mig_manager.config,
        }

    @property
    def defined_config_maps(self) -> dict[str, dict[str, str]]:
        """The data of each ConfigMap that the spec itself defines. Sections that give the same name share one."""
        defined = dict(self.config_maps)
        for config in self.inline_configs.values():
            if config.create and config.files:
                defined[config.name] = {**defined.get(config.name, {}), **config.files}
        return defined


DEFAULTS = ClusterPolicySpec.model_construct()
DEFAULT_DATA = DEFAULTS.dump()
