"""This module defines the driver's settings and its upgrade policy."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from .base import Section
from .component import CLOUD_NATIVE, HelperContainer, ObjectReference, OperandSettings, with_default_image
from .health_check import HealthChecks
from .pods import Probe
from .problems import Problem, ProblemReason
from .scalars import Count, IntOrPercent, LabelKey, Name, SelectorText, Text
from .schedule import FreezeText, TimeSpan, WindowText

DRIVER_MANAGER = with_default_image(HelperContainer, f"{CLOUD_NATIVE}/k8s-driver-manager:v0.12.0")


class PodDeletion(Section):
    force: bool = False
    timeout_seconds: Count = 300
    delete_empty_dir: bool = False


class Drain(PodDeletion):
    enable: bool = False
    pod_selector: SelectorText = ""


class WaitForCompletion(Section):
    pod_selector: SelectorText = ""
    timeout_seconds: Count = 0
    max_waiting: Count = Field(0, description="This many further nodes may be cordoned while their jobs finish.")


class JobPolicy(Section):
    """These settings limit what a rollout does to jobs. A job is the pods that lose their work together."""

    together: bool = Field(True, description="A job's nodes start together, and count as one parallel upgrade.")
    group_by: list[LabelKey] = Field([], description="Pods with the same value of one of these labels are one job.")
    max_interruptions: Count = Field(1, description="One rollout may interrupt a job this often.")
    notice: TimeSpan = Field("", description="A job is told this long before it is evicted.")


class GpuResources(Section):
    """These lists override which resource names count as GPUs, where detection by name and DeviceClass is wrong."""

    include: list[LabelKey] = []
    exclude: list[LabelKey] = []


def _validate_waves(waves: list[int | str]) -> list[int | str]:
    """A count cannot be compared with a percentage before the size of the pool is known."""
    counts = [wave for wave in waves if isinstance(wave, int)]
    percentages = [int(wave.removesuffix("%")) for wave in waves if isinstance(wave, str)]
    for totals in (counts, percentages):
        if 0 in totals or totals != sorted(set(totals)):
            raise ValueError('must be running totals that grow, such as [1, 5, "50%"]')
    return waves


Waves = Annotated[list[IntOrPercent], AfterValidator(_validate_waves)]


class UpgradePolicy(Section):
    """This policy controls how nodes are upgraded to a new driver."""

    auto_upgrade: bool = True
    max_parallel_upgrades: Count = 1
    max_unavailable: IntOrPercent = "25%"
    wait_for_completion: WaitForCompletion = WaitForCompletion.model_construct()
    pod_deletion: PodDeletion = PodDeletion.model_construct()
    drain: Drain = Drain.model_construct()
    topology_key: LabelKey = Field(
        "", description="Nodes with the same value of this label are upgraded together, and count as one."
    )
    gpu_resources: GpuResources = GpuResources.model_construct()
    waves: Waves = Field([], description="These are running totals of nodes. The rest is the last wave.")
    soak: TimeSpan = Field("", description="A wave must stay healthy for this long before the next starts.")
    max_failures: IntOrPercent = Field(0, description="This many failed nodes do not halt a rollout.")
    windows: list[WindowText] = Field([], description="Nodes start only at these times, if there are any.")
    freezes: list[FreezeText] = Field([], description="No node starts on these dates.")
    jobs: JobPolicy = JobPolicy.model_construct()
    health_checks: HealthChecks = Field([], description="A node returns to service only if these pass, in order.")


class Rdma(Section):
    enabled: bool = False
    use_host_mofed: bool = False


class RepoConfig(Section):
    """This ConfigMap holds the package repository files that the driver's build uses."""

    config_map_name: Name = ""


class Licensing(Section):
    """This Secret or ConfigMap holds a vGPU guest's gridd.conf and client token."""

    secret_name: Name = ""
    config_map_name: Name = ""
    nls_enabled: bool = True


class VirtualTopology(Section):
    """This ConfigMap holds nvidia-topologyd.conf."""

    config: Name = ""


class Sidecar(HelperContainer):
    """This container installs an additional kernel module beside the driver."""

    enabled: bool = False
    args: list[Text] = []


class DriverSettings(OperandSettings):
    """These fields are the same in a ClusterPolicy's driver section and in an NVIDIADriver."""

    kernel_module_type: Literal["auto", "open", "proprietary"] = "auto"
    use_precompiled: bool = False
    use_open_kernel_modules: bool | None = None
    manager: HelperContainer = DRIVER_MANAGER
    startup_probe: Probe = Probe.model_construct(
        initial_delay_seconds=60, period_seconds=10, timeout_seconds=60, failure_threshold=120
    )
    liveness_probe: Probe | None = None
    readiness_probe: Probe | None = None
    rdma: Rdma = Rdma.model_construct()
    upgrade_policy: UpgradePolicy = UpgradePolicy.model_construct()
    cert_config: ObjectReference = ObjectReference.model_construct()
    kernel_module_config: ObjectReference = ObjectReference.model_construct()
    secret_env: Name = ""


class Driver(DriverSettings):
    """The driver container installs the NVIDIA driver. Disable it if the hosts have their own driver."""

    enabled: bool = True
    use_nvidia_driver_crd: bool = Field(
        False, alias="useNvidiaDriverCRD", description="If true, NVIDIADrivers deploy the driver instead."
    )
    repo_config: RepoConfig = RepoConfig.model_construct()
    licensing_config: Licensing = Licensing.model_construct()
    virtual_topology: VirtualTopology = VirtualTopology.model_construct()


def precompiled_conflicts(path_prefix: str, driver: DriverSettings, gds: Sidecar, gdrcopy: Sidecar) -> list[Problem]:
    """Return a problem for each setting that a precompiled driver does not support."""
    if not driver.use_precompiled:
        return []
    unsupported = []
    if "sha256:" in driver.reference:
        unsupported.append("a digest, because each kernel has its own image")
    if gds.enabled:
        unsupported.append("gds.enabled, which builds against the driver's sources")
    if gdrcopy.enabled:
        unsupported.append("gdrcopy.enabled, which builds against the driver's sources")
    return [
        Problem(f"{path_prefix}usePrecompiled", ProblemReason.CONFLICT, f"cannot be used with {setting}.")
        for setting in unsupported
    ]
