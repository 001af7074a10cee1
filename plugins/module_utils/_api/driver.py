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
    #: Also evict pods that have no controller. `podDeletion.force` overrides `karpenter.sh/do-not-disrupt` too.
    force: bool = False
    #: After this long, a run stops waiting for a blocked node. `0` is no limit.
    timeout_seconds: Count = 300
    #: Also evict pods that have an `emptyDir`, as many have for `/dev/shm`.
    delete_empty_dir: bool = False


class Drain(PodDeletion):
    #: Drain the node if its GPU pods cannot be evicted.
    enable: bool = False
    #: The other pods that the drain evicts. If it is empty, all are evicted.
    pod_selector: SelectorText = ""


class WaitForCompletion(Section):
    #: The pods to wait for, as for `kubectl -l`.
    pod_selector: SelectorText = ""
    #: After this long, they are evicted. `0` is no limit.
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

    #: Resource names that mean a GPU.
    include: list[LabelKey] = []
    #: Resource names that do not.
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

    #: Whether the `cluster` playbook and the operator upgrade drivers. The `upgrade` playbook does so either way.
    auto_upgrade: bool = True
    #: How many nodes may be in progress at once, after the first has succeeded. A job's nodes count as one. `0` is no
    #: limit.
    max_parallel_upgrades: Count = 1
    #: How many nodes may be in progress, cordoned or NotReady, whoever caused that. A percentage is rounded up.
    max_unavailable: IntOrPercent = "25%"
    #: These pods may finish before their node is drained.
    wait_for_completion: WaitForCompletion = WaitForCompletion.model_construct()
    #: How GPU pods are evicted. In chart values it is `gpuPodDeletion`.
    pod_deletion: PodDeletion = PodDeletion.model_construct()
    #: A full drain, as a fallback.
    drain: Drain = Drain.model_construct()
    topology_key: LabelKey = Field(
        "", description="Nodes with the same value of this label are upgraded together, and count as one."
    )
    gpu_resources: GpuResources = GpuResources.model_construct()
    #: An example is `[1, "10%"]`. A percentage is rounded up.
    waves: Waves = Field([], description="These are running totals of nodes. The rest is the last wave.")
    soak: TimeSpan = Field("", description="A wave must stay healthy for this long before the next starts.")
    #: A percentage is rounded down. No failure is tolerated before a node has succeeded, or of a canary.
    max_failures: IntOrPercent = Field(0, description="This many failed nodes do not halt a rollout.")
    #: An example is `Sat 02:00-06:00 Europe/Berlin`.
    windows: list[WindowText] = Field([], description="Nodes start only at these times, if there are any.")
    #: An example is `2027-03-01/2027-03-14`.
    freezes: list[FreezeText] = Field([], description="No node starts on these dates.")
    jobs: JobPolicy = JobPolicy.model_construct()
    health_checks: HealthChecks = Field([], description="A node returns to service only if these pass, in order.")


class Rdma(Section):
    #: Load `nvidia_peermem` from a container in the driver's pod.
    enabled: bool = False
    #: The host has MOFED or DOCA-OFED, so no driver pod of the Network Operator is awaited.
    use_host_mofed: bool = False


class RepoConfig(Section):
    """This ConfigMap holds the package repository files that the driver's build uses."""

    #: The ConfigMap's name.
    config_map_name: Name = ""


class Licensing(Section):
    """This Secret or ConfigMap holds a vGPU guest's gridd.conf and client token."""

    #: The Secret's name.
    secret_name: Name = ""
    #: The ConfigMap's name, if there is no Secret.
    config_map_name: Name = ""
    #: Mount the client token of the NVIDIA License System too.
    nls_enabled: bool = True


class VirtualTopology(Section):
    """This ConfigMap holds nvidia-topologyd.conf."""

    #: The ConfigMap's name.
    config: Name = ""


class Sidecar(HelperContainer):
    """This container installs an additional kernel module beside the driver."""

    #: Add the container to the driver's pod. A precompiled driver cannot have one.
    enabled: bool = False
    #: Arguments for the container.
    args: list[Text] = []


class DriverSettings(OperandSettings):
    """These fields are the same in a ClusterPolicy's driver section and in an NVIDIADriver."""

    #: With `auto`, the driver's installer chooses the modules that suit the GPUs.
    kernel_module_type: Literal["auto", "open", "proprietary"] = "auto"
    #: Use an image that is built for each kernel. NVIDIA tags those by branch, so `version` is such as `"580"`.
    use_precompiled: bool = False
    #: It has no effect. Use `kernelModuleType`.
    use_open_kernel_modules: bool | None = None
    #: NVIDIA's driver manager runs first in the driver's pod. It stops the other operands and unloads the old driver.
    manager: HelperContainer = DRIVER_MANAGER
    #: This limits how long the driver may take to build and load. Raise `failureThreshold` for a slow build.
    startup_probe: Probe = Probe.model_construct(
        initial_delay_seconds=60, period_seconds=10, timeout_seconds=60, failure_threshold=120
    )
    #: If set, the driver's container gets a liveness probe with this timing.
    liveness_probe: Probe | None = None
    #: If set, it gets a readiness probe with this timing.
    readiness_probe: Probe | None = None
    #: GPUDirect RDMA.
    rdma: Rdma = Rdma.model_construct()
    upgrade_policy: UpgradePolicy = UpgradePolicy.model_construct()
    #: A ConfigMap with CA certificates for the package repositories.
    cert_config: ObjectReference = ObjectReference.model_construct()
    #: A ConfigMap with options for the kernel modules, in files such as `nvidia.conf`.
    kernel_module_config: ObjectReference = ObjectReference.model_construct()
    #: A Secret whose entries become the driver's environment variables.
    secret_env: Name = ""


class Driver(DriverSettings):
    """The driver container installs the NVIDIA driver. Disable it if the hosts have their own driver."""

    #: With `false`, no driver pod runs.
    enabled: bool = True
    #: In chart values it is `driver.nvidiaDriverCRD.enabled`.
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
