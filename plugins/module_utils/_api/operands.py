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
    data: ConfigMapData = {}

    @property
    def files(self) -> dict[str, str]:
        return self.data


class PluginConfig(FilesConfig):
    """This holds named configurations (time slicing, MPS). The node label nvidia.com/device-plugin.config picks one."""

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

    default: Literal["all-disabled", ""] = "all-disabled"


METRICS_FILE = "dcgm-metrics.csv"


class MetricsConfig(InlineConfig):
    """The key dcgm-metrics.csv lists the metrics to export."""

    data: Text = ""

    @property
    def files(self) -> dict[str, str]:
        return {METRICS_FILE: self.data.rstrip("\n") + "\n"} if self.data else {}


class ValidationStage(Section):
    env: list[EnvVar] = []


_DEFAULT_STAGE = ValidationStage.model_construct()


class Validator(OperandSettings):
    """The validator checks on each node that the driver, the toolkit, CUDA and the device plugin work."""

    driver: ValidationStage = _DEFAULT_STAGE
    toolkit: ValidationStage = _DEFAULT_STAGE
    cuda: ValidationStage = _DEFAULT_STAGE
    plugin: ValidationStage = _DEFAULT_STAGE
    vfio_pci: ValidationStage = Field(_DEFAULT_STAGE, alias="vfioPCI")
    vgpu_manager: ValidationStage = _DEFAULT_STAGE
    vgpu_devices: ValidationStage = _DEFAULT_STAGE


class Toolkit(OptionalOperand):
    """The container toolkit configures each node's container runtime to give GPUs to containers."""

    install_dir: HostPath = "/usr/local/nvidia"


class Mps(Section):
    root: HostPath = "/run/nvidia/mps"


class DevicePlugin(OptionalOperand):
    """The device plugin advertises each node's GPUs to its kubelet."""

    config: PluginConfig = PluginConfig.model_construct()
    mps: Mps = Mps.model_construct()


class MigManager(OptionalOperand):
    """The MIG manager partitions GPUs according to the node label nvidia.com/mig.config."""

    config: MigConfig = MigConfig.model_construct()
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

    enabled: bool = True
    interval: Duration = "15s"
    scrape_timeout: Duration = ""
    honor_labels: bool = False
    additional_labels: Labels = {}
    relabelings: list[Relabeling] = []


class Service(Section):
    type: Annotated[Text, one_of("ClusterIP", "NodePort", "LoadBalancer")] = "ClusterIP"
    internal_traffic_policy: Annotated[Text, one_of("Cluster", "Local")] = "Cluster"


class JobMapping(Section):
    enabled: bool = False
    directory: HostPath = "/var/lib/dcgm-exporter/job-mapping"


class DcgmExporter(OptionalOperand):
    """The DCGM exporter serves GPU metrics to Prometheus."""

    annotations: Annotations = {}
    config: MetricsConfig = MetricsConfig.model_construct()
    host_pid: bool = Field(False, alias="hostPID")
    hpc_job_mapping: JobMapping = JobMapping.model_construct()
    enable_pod_labels: bool = False
    enable_pod_uid: bool = Field(False, alias="enablePodUID")
    pod_label_allowlist_regex: list[Text] = []
    service: Service = Service.model_construct()
    service_monitor: ServiceMonitor = ServiceMonitor.model_construct(scrape_timeout="10s")
