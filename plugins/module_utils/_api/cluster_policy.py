"""This module defines the spec of a ClusterPolicy, with the defaults of the GPU Operator's chart."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from . import image_versions as versions
from .base import Section
from .component import CLOUD_NATIVE, NVIDIA, Image, OptionalOperand, Toggle, is_full_reference, with_default_image
from .driver import Driver, Sidecar, precompiled_conflicts
from .image_checks import CDI_NEEDS_PLUGIN, NRI_NEEDS_TOOLKIT, Pin, Requirement, cdi_needs_toolkit, find_old_images
from .image_names import GFD_MOVE, VALIDATOR_MOVE, VFIO_MANAGER_MOVE, with_published_name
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
# Earlier charts had the operands of these fields in other images.
_MOVES = {
    "validator": VALIDATOR_MOVE,
    "node_status_exporter": VALIDATOR_MOVE,
    "gfd": GFD_MOVE,
    "vfio_manager": VFIO_MANAGER_MOVE,
}


class NodeDirectories(Section):
    """These are the directories of the driver and the kubelet on each node."""

    #: The directory in which the operands find the driver's files.
    driver_install_dir: HostPath = "/run/nvidia/driver"
    #: The kubelet's directory. Set it if your kubelets run with another `--root-dir`.
    kubelet_root_dir: HostPath = "/var/lib/kubelet"


class HostPaths(NodeDirectories):
    """These are the root file system and the directories of the driver and the kubelet on each node."""

    #: The path of the node's root file system.
    root_fs: HostPath = Field("/", alias="rootFS")


def _reject_zero(value: str) -> str:
    if parse_int_or_percent(value) in (0, "0%"):
        raise ValueError("must not be 0, or no pod could ever be replaced")
    return value


class RollingUpdate(Section):
    #: How many of an operand's pods may be down at once, as a count or a percentage.
    max_unavailable: Annotated[Text, AfterValidator(_reject_zero)] = "1"


class DaemonSets(Section):
    """These settings apply to the DaemonSets of all NVIDIA operands. Labels and annotations never restart a pod."""

    #: Labels for the DaemonSets and their pods. One that would replace a selector's label, such as `app`, gives a
    #: warning instead.
    labels: Labels = {}
    #: Annotations for the DaemonSets and their pods.
    annotations: Annotations = {}
    #: Your list replaces the default, so keep `nvidia.com/gpu` in it if your nodes have that taint. NFD has its own
    #: tolerations.
    tolerations: list[Toleration] = [GPU_TOLERATION]
    #: The pods' PriorityClass.
    priority_class_name: Name = "system-node-critical"
    #: The pods' security context.
    pod_security_context: PodSecurityContext | None = None
    #: With `OnDelete`, outdated pods stay until you delete them. Driver pods always wait for an upgrade.
    update_strategy: Literal["RollingUpdate", "OnDelete"] = "RollingUpdate"
    #: The limit of a rolling update.
    rolling_update: RollingUpdate = RollingUpdate.model_construct()


class OperatorMetrics(Section):
    service_monitor: ServiceMonitor | None = None


class Operator(Section):
    #: The name of the RuntimeClass for NVIDIA's container runtime.
    runtime_class: DnsLabel = "nvidia"
    labels: Labels = {}
    annotations: Annotations = {}
    metrics: OperatorMetrics | None = None
    #: On OpenShift, `false` builds drivers without the driver toolkit. As with the chart, a `false` in chart values has
    #: no effect.
    use_ocp_driver_toolkit: bool | None = Field(None, alias="use_ocp_driver_toolkit")
    default_runtime: Text = ""
    init_container: Image | None = None


class Cdi(Section):
    """These settings control whether GPUs are injected into containers through the Container Device Interface."""

    #: Inject GPUs through CDI. The charts up to 25.3 had this off.
    enabled: bool = True
    #: Inject them through the toolkit's NRI plugin, which leaves the runtime's configuration alone. It needs
    #: `cdi.enabled` and the toolkit.
    nri_plugin_enabled: bool = False
    #: Only a toolkit before v1.18.0, or a device plugin of that age, still honours this. Use `cdi.enabled`.
    default: bool | None = None


class Mig(Section):
    """These settings control how MIG devices are advertised."""

    #: `single` offers them as `nvidia.com/gpu`, and `mixed` under each profile's name, such as
    #: `nvidia.com/mig-1g.10gb`.
    strategy: Literal["none", "single", "mixed"] = "single"


class ClusterPolicySpec(Section):
    """A ClusterPolicy describes the GPU software that runs on the cluster's nodes."""

    host_paths: HostPaths = HostPaths.model_construct()
    #: Settings that the chart keeps in the GPU Operator's own section.
    operator: Operator = Operator.model_construct()
    daemonsets: DaemonSets = DaemonSets.model_construct()
    cdi: Cdi = Cdi.model_construct()
    mig: Mig = Mig.model_construct()
    #: Pod Security admission. If enabled, the namespace is labelled as privileged. Disabling it, or uninstalling,
    #: restores the earlier labels.
    psa: Toggle = Toggle.model_construct()
    psp: Toggle | None = None
    nfd: Nfd = Nfd.model_construct()
    #: In chart values, list them under `extraObjects`.
    config_maps: dict[Name, ConfigMapData] = Field({}, description=CONFIG_MAPS_DESCRIPTION)
    image_mirror: Mirror = ""

    driver: Driver = with_default_image(Driver, f"{NVIDIA}/driver:595.91.07")
    #: GPUDirect Storage. A container in the driver's pod installs its kernel module.
    gds: Sidecar = with_default_image(Sidecar, f"{CLOUD_NATIVE}/nvidia-fs:2.29.4")
    #: GDRCopy. A container in the driver's pod installs its kernel module.
    gdrcopy: Sidecar = with_default_image(Sidecar, f"{CLOUD_NATIVE}/gdrdrv:v2.6")
    toolkit: Toolkit = with_default_image(Toolkit, f"{NVIDIA}/k8s/container-toolkit:v1.20.0")
    validator: Validator = with_default_image(Validator, VALIDATOR_IMAGE)
    device_plugin: DevicePlugin = with_default_image(DevicePlugin, _PLUGIN_IMAGE)
    #: GPU feature discovery labels each node with its GPUs' product, count and driver.
    gfd: OptionalOperand = with_default_image(OptionalOperand, _PLUGIN_IMAGE)
    dcgm: Dcgm = with_default_image(Dcgm, f"{CLOUD_NATIVE}/dcgm:4.6.0-1-ubuntu24.04", enabled=False)
    dcgm_exporter: DcgmExporter = with_default_image(DcgmExporter, f"{NVIDIA}/k8s/dcgm-exporter:4.6.0-4.8.3-distroless")
    mig_manager: MigManager = with_default_image(MigManager, f"{CLOUD_NATIVE}/k8s-mig-manager:v0.15.0")
    #: This exports the validator's results on each node to Prometheus.
    node_status_exporter: OptionalOperand = with_default_image(OptionalOperand, VALIDATOR_IMAGE, enabled=False)

    #: GPUs for virtual machines. The operands below it run only if this is enabled.
    sandbox_workloads: SandboxWorkloads = SandboxWorkloads.model_construct()
    #: This installs the vGPU host driver. You build its image, so set `repository` and `version`.
    vgpu_manager: VgpuManager = VgpuManager.model_construct(image="vgpu-manager", enabled=False)
    #: This creates the vGPU devices of a node.
    vgpu_device_manager: VgpuDeviceManager = with_default_image(
        VgpuDeviceManager, f"{CLOUD_NATIVE}/vgpu-device-manager:v0.5.0"
    )
    #: This binds a node's GPUs to VFIO, for passthrough.
    vfio_manager: VfioManager = with_default_image(VfioManager, f"{CLOUD_NATIVE}/k8s-driver-manager:v0.12.0")
    #: This offers GPUs and vGPUs to KubeVirt.
    sandbox_device_plugin: OptionalOperand = with_default_image(
        OptionalOperand, f"{NVIDIA}/kubevirt-gpu-device-plugin:v1.6.0"
    )
    #: This offers GPUs to Kata Containers.
    kata_sandbox_device_plugin: OptionalOperand = with_default_image(
        OptionalOperand, f"{CLOUD_NATIVE}/nvidia-sandbox-device-plugin:v0.0.5"
    )
    #: This sets the GPUs' confidential-computing mode, for Kata Containers.
    cc_manager: CcManager = with_default_image(CcManager, f"{CLOUD_NATIVE}/k8s-cc-manager:v0.4.3")
    kata_manager: KataManager = KataManager.model_construct(enabled=False)

    @field_validator(*_MOVES)
    @classmethod
    def _use_published_name(cls, image: Image, info: ValidationInfo) -> Image:
        name = str(info.field_name)
        return with_published_name(image, _MOVES[name], cls.model_fields[name].default)

    def find_conflicts(self) -> list[Problem]:
        problems = find_old_images([*self._container_pins(), *self._sandbox_pins()]) + self.nfd.find_conflicts()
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

    def _container_pins(self) -> list[Pin]:
        """Return the images that would be deployed for container workloads."""
        toolkit_needs = [NRI_NEEDS_TOOLKIT] if self.cdi.nri_plugin_enabled else []
        plugin_needs = []
        if self.cdi.enabled:
            cdi_writers = (section if section.enabled else None for section in (self.device_plugin, self.mig_manager))
            toolkit_needs.append(cdi_needs_toolkit(*cdi_writers))
            plugin_needs.append(CDI_NEEDS_PLUGIN)
        exporter = self.node_status_exporter
        pins = [Pin.of("validator", self.validator, VALIDATOR_MOVE.program_of(self.validator.reference))]
        if self.has_own_driver:
            pins.append(Pin.of("driver.manager", self.driver.manager, versions.DRIVER_MANAGER))
        optional: tuple[tuple[str, OptionalOperand, versions.Program, list[Requirement]], ...] = (
            ("toolkit", self.toolkit, versions.TOOLKIT, toolkit_needs),
            ("devicePlugin", self.device_plugin, versions.DEVICE_PLUGIN, plugin_needs),
            ("gfd", self.gfd, GFD_MOVE.program_of(self.gfd.reference), []),
            ("dcgm", self.dcgm, versions.DCGM, []),
            ("dcgmExporter", self.dcgm_exporter, versions.DCGM_EXPORTER, []),
            ("migManager", self.mig_manager, versions.MIG_MANAGER, []),
            ("nodeStatusExporter", exporter, VALIDATOR_MOVE.program_of(exporter.reference), []),
        )
        return pins + [
            Pin.of(path, image, program, *needs) for path, image, program, needs in optional if image.enabled
        ]

    def _sandbox_pins(self) -> list[Pin]:
        """Return the images that would be deployed for virtual machines."""
        if not self.sandbox_workloads.enabled:
            return []
        optional: list[tuple[str, OptionalOperand, versions.Program]] = [
            ("vfioManager", self.vfio_manager, VFIO_MANAGER_MOVE.program_of(self.vfio_manager.reference)),
            ("vgpuDeviceManager", self.vgpu_device_manager, versions.VGPU_DEVICE_MANAGER),
        ]
        if self.sandbox_workloads.mode == "kata":
            optional.append(("kataSandboxDevicePlugin", self.kata_sandbox_device_plugin, versions.KATA_PLUGIN))
            optional.append(("ccManager", self.cc_manager, versions.CC_MANAGER))
        else:
            optional.append(("sandboxDevicePlugin", self.sandbox_device_plugin, versions.KUBEVIRT_PLUGIN))
        pins = [Pin.of(path, image, program) for path, image, program in optional if image.enabled]
        for path, section in (("vfioManager", self.vfio_manager), ("vgpuManager", self.vgpu_manager)):
            if section.enabled:
                pins.append(Pin.of(f"{path}.driverManager", section.driver_manager, versions.DRIVER_MANAGER))
        return pins

    @property
    def uses_cdi_annotations(self) -> bool:
        """Return whether CDI works as under the charts up to 25.3, where NVIDIA's runtime injects the devices."""
        if not self.cdi.enabled:
            return False
        if self.toolkit.enabled:
            return versions.predates(self.toolkit.reference, versions.TOOLKIT_USES_NATIVE_CDI)
        # The version of a host's toolkit is unknown. Those charts always stored cdi.default beside their plugin.
        has_old_plugin = versions.predates(self.device_plugin.reference, versions.PLUGIN_NAMES_NATIVE_CDI_HOOKS)
        return has_old_plugin and self.cdi.default is not None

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
