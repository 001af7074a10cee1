"""This module defines the sections of the operands that serve container workloads."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .base import Section
from .component import ObjectReference, OperandSettings, OptionalOperand
from .pods import EnvVar
from .scalars import Annotations, ConfigMapData, Count, Duration, FileName, HostPath, Labels, Text, one_of


class InlineConfig(ObjectReference):
    """This names an existing ConfigMap or, with create: true, one that is created from data."""

    #: Create the ConfigMap from `data`.
    create: bool = False

    @property
    def files(self) -> dict[str, str]:
        return {}

    @model_validator(mode="after")
    def _require_name_to_create(self) -> Self:
        if self.create and self.files and not self.name:
            raise ValueError("create: true needs a name for the ConfigMap")
        return self


class FilesConfig(InlineConfig):
    #: The ConfigMap's entries.
    data: ConfigMapData = {}

    @property
    def files(self) -> dict[str, str]:
        return self.data


class PluginConfig(FilesConfig):
    """This holds named configurations (time slicing, MPS). The node label nvidia.com/device-plugin.config picks one."""

    #: The entry for nodes without that label.
    default: FileName = ""

    @model_validator(mode="after")
    def _require_data_to_create(self) -> Self:
        if self.create and not self.data:
            raise ValueError("create: true needs data")
        if self.create and self.default and self.default not in self.data:
            raise ValueError(f"default is {self.default!r}, but data only has {', '.join(self.data)}")
        return self


class MigConfig(FilesConfig):
    """The key config.yaml holds the MIG layouts. New nodes are labelled with the default layout, if it is not empty."""

    allows_empty: ClassVar[tuple[str, ...]] = ("default",)

    #: The layout for MIG-capable nodes that have no label yet.
    default: Literal["all-disabled", ""] = "all-disabled"


METRICS_FILE = "dcgm-metrics.csv"


class MetricsConfig(InlineConfig):
    """The key dcgm-metrics.csv lists the metrics to export."""

    #: The content of that key.
    data: Text = ""

    @property
    def files(self) -> dict[str, str]:
        return {METRICS_FILE: self.data.rstrip("\n") + "\n"} if self.data else {}


class ValidationStage(Section):
    #: Environment variables for this stage.
    env: list[EnvVar] = []


_DEFAULT_STAGE = ValidationStage.model_construct()


class Validator(OperandSettings):
    """The validator checks on each node that the driver, the toolkit, CUDA and the device plugin work."""

    #: The check of the driver.
    driver: ValidationStage = _DEFAULT_STAGE
    #: The check of the container toolkit.
    toolkit: ValidationStage = _DEFAULT_STAGE
    #: The check that runs a CUDA program.
    cuda: ValidationStage = _DEFAULT_STAGE
    #: The check that the node offers GPUs.
    plugin: ValidationStage = _DEFAULT_STAGE
    #: The check that the GPUs are bound to VFIO.
    vfio_pci: ValidationStage = Field(_DEFAULT_STAGE, alias="vfioPCI")
    #: The check of the vGPU manager.
    vgpu_manager: ValidationStage = _DEFAULT_STAGE
    #: The check that vGPU devices exist.
    vgpu_devices: ValidationStage = _DEFAULT_STAGE


class Toolkit(OptionalOperand):
    """The container toolkit configures each node's container runtime to give GPUs to containers."""

    #: The directory on each node into which the toolkit is installed.
    install_dir: HostPath = "/usr/local/nvidia"


class Mps(Section):
    #: The directory on each node for the MPS daemon's pipes and logs.
    root: HostPath = "/run/nvidia/mps"


class DevicePlugin(OptionalOperand):
    """The device plugin advertises each node's GPUs to its kubelet."""

    config: PluginConfig = PluginConfig.model_construct()
    #: The MPS daemon runs on nodes whose configuration shares GPUs by MPS.
    mps: Mps = Mps.model_construct()


class MigManager(OptionalOperand):
    """The MIG manager partitions GPUs according to the node label nvidia.com/mig.config."""

    config: MigConfig = MigConfig.model_construct()
    #: A ConfigMap that lists the host's services to stop while a layout changes.
    gpu_clients_config: ObjectReference = ObjectReference.model_construct()


class Dcgm(OptionalOperand):
    """This operand runs a standalone DCGM host engine, which replaces the one embedded in the exporter."""

    host_port: int | None = None


_RELABEL_ACTIONS = "replace keep drop hashmod labelmap labeldrop labelkeep lowercase uppercase keepequal dropequal"
_TO_LOWER_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Relabeling(Section):
    allows_empty: ClassVar[tuple[str, ...]] = ("replacement", "separator")

    action: Annotated[Text, _TO_LOWER_CASE, one_of(*_RELABEL_ACTIONS.split())] = "replace"
    source_labels: list[Text] = []
    separator: Text | None = None
    regex: Text = ""
    modulus: Count | None = None
    target_label: Text = ""
    replacement: Text | None = None


class ServiceMonitor(Section):
    """The ServiceMonitor is created only if the Prometheus operator's CRD exists."""

    #: Create the ServiceMonitor.
    enabled: bool = True
    #: How often Prometheus scrapes.
    interval: Duration = "15s"
    #: How long a scrape may take.
    scrape_timeout: Duration = ""
    #: Keep the exporter's labels where they collide with the target's.
    honor_labels: bool = False
    #: The labels by which your Prometheus selects the ServiceMonitor.
    additional_labels: Labels = {}
    #: The endpoint's relabelings.
    relabelings: list[Relabeling] = []


class Service(Section):
    #: The Service's type.
    type: Annotated[Text, one_of("ClusterIP", "NodePort", "LoadBalancer")] = "ClusterIP"
    #: With `Local`, a client reaches only the exporter of its own node.
    internal_traffic_policy: Annotated[Text, one_of("Cluster", "Local")] = "Cluster"


class JobMapping(Section):
    #: Read the job mapping.
    enabled: bool = False
    #: The directory on each node in which your scheduler writes the job of each GPU.
    directory: HostPath = "/var/lib/dcgm-exporter/job-mapping"


class DcgmExporter(OptionalOperand):
    """The DCGM exporter serves GPU metrics to Prometheus."""

    #: Annotations for the exporter's pods.
    annotations: Annotations = {}
    config: MetricsConfig = MetricsConfig.model_construct()
    #: Run the pod in the node's PID namespace.
    host_pid: bool = Field(False, alias="hostPID")
    #: This labels metrics with the jobs of a scheduler such as Slurm.
    hpc_job_mapping: JobMapping = JobMapping.model_construct()
    #: Add the labels of a GPU's pod to its metrics.
    enable_pod_labels: bool = False
    #: Add the UID of a GPU's pod to its metrics.
    enable_pod_uid: bool = Field(False, alias="enablePodUID")
    #: Add only the pod labels that match one of these.
    pod_label_allowlist_regex: list[Text] = []
    #: The exporter's Service.
    service: Service = Service.model_construct()
    service_monitor: ServiceMonitor = ServiceMonitor.model_construct(scrape_timeout="10s")
