"""The sections of the operands that serve containers."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .base import Section
from .component import Component, Named, Workload
from .pods import EnvVar
from .scalars import Annotations, Count, Duration, FileName, Files, HostPath, Labels, Text, one_of


class InlineConfig(Named):
    """A ConfigMap of your own or, with create: true, one that is made from data."""

    create: bool = False

    @property
    def files(self) -> dict[str, str]:
        return {}

    @model_validator(mode="after")
    def _can_be_created(self) -> Self:
        if self.create and self.files and not self.name:
            raise ValueError("create: true needs a name for the ConfigMap")
        return self


class FilesConfig(InlineConfig):
    data: Files = {}

    @property
    def files(self) -> dict[str, str]:
        return self.data


class PluginConfig(FilesConfig):
    """Named configurations (time slicing, MPS). A node picks one with the label nvidia.com/device-plugin.config."""

    default: FileName = ""

    @model_validator(mode="after")
    def _has_its_default(self) -> Self:
        if self.create and not self.data:
            raise ValueError("create: true needs data")
        if self.create and self.default and self.default not in self.data:
            raise ValueError(f"default is {self.default!r}, but data only has {', '.join(self.data)}")
        return self


class MigConfig(FilesConfig):
    """MIG layouts, under the key config.yaml. New nodes are labelled with the default, unless that is empty."""

    keeps_empty: ClassVar[tuple[str, ...]] = ("default",)

    default: Literal["all-disabled", ""] = "all-disabled"


METRICS_FILE = "dcgm-metrics.csv"


class MetricsConfig(InlineConfig):
    """The metrics to export, under the key dcgm-metrics.csv."""

    data: Text = ""

    @property
    def files(self) -> dict[str, str]:
        return {METRICS_FILE: self.data.rstrip("\n") + "\n"} if self.data else {}


class Stage(Section):
    env: list[EnvVar] = []


_STAGE = Stage.model_construct()


class Validator(Workload):
    """Proves on each node that the driver, the toolkit, CUDA and the device plugin work."""

    driver: Stage = _STAGE
    toolkit: Stage = _STAGE
    cuda: Stage = _STAGE
    plugin: Stage = _STAGE
    vfio_pci: Stage = Field(_STAGE, alias="vfioPCI")
    vgpu_manager: Stage = _STAGE
    vgpu_devices: Stage = _STAGE


class Toolkit(Component):
    """Makes the node's container runtime able to hand out GPUs."""

    install_dir: HostPath = "/usr/local/nvidia"


class Mps(Section):
    root: HostPath = "/run/nvidia/mps"


class DevicePlugin(Component):
    """Advertises each node's GPUs to its kubelet."""

    config: PluginConfig = PluginConfig.model_construct()
    mps: Mps = Mps.model_construct()


class MigManager(Component):
    """Partitions GPUs as the node label nvidia.com/mig.config asks."""

    config: MigConfig = MigConfig.model_construct()
    gpu_clients_config: Named = Named.model_construct()


class Dcgm(Component):
    """A DCGM host engine of its own, instead of the one inside the exporter."""

    host_port: int | None = None


_RELABEL_ACTIONS = "replace keep drop hashmod labelmap labeldrop labelkeep lowercase uppercase keepequal dropequal"
_ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Relabeling(Section):
    keeps_empty: ClassVar[tuple[str, ...]] = ("replacement", "separator")

    action: Annotated[Text, _ANY_CASE, one_of(*_RELABEL_ACTIONS.split())] = "replace"
    source_labels: list[Text] = []
    separator: Text | None = None
    regex: Text = ""
    modulus: Count | None = None
    target_label: Text = ""
    replacement: Text | None = None


class ServiceMonitor(Section):
    """Made only where the Prometheus operator's CRD exists."""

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


class DcgmExporter(Component):
    """Serves GPU metrics to Prometheus."""

    annotations: Annotations = {}
    config: MetricsConfig = MetricsConfig.model_construct()
    host_pid: bool = Field(False, alias="hostPID")
    hpc_job_mapping: JobMapping = JobMapping.model_construct()
    enable_pod_labels: bool = False
    enable_pod_uid: bool = Field(False, alias="enablePodUID")
    pod_label_allowlist_regex: list[Text] = []
    service: Service = Service.model_construct()
    service_monitor: ServiceMonitor = ServiceMonitor.model_construct(scrape_timeout="10s")
