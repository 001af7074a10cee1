"""The driver's section."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from .base import Section
from .component import CLOUD_NATIVE, Helper, Named, Workload, shipped
from .pods import Probe
from .scalars import Count, IntOrPercent, LabelKey, Name, SelectorText, Text

DRIVER_MANAGER = shipped(Helper, f"{CLOUD_NATIVE}/k8s-driver-manager:v0.12.0")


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


class GpuResources(Section):
    """Resource names that do, or do not, mean a GPU, where the rule by name and DeviceClass is wrong."""

    include: list[LabelKey] = []
    exclude: list[LabelKey] = []


class UpgradePolicy(Section):
    """How nodes move to a new driver."""

    auto_upgrade: bool = True
    max_parallel_upgrades: Count = 1
    max_unavailable: IntOrPercent = "25%"
    wait_for_completion: WaitForCompletion = WaitForCompletion.model_construct()
    pod_deletion: PodDeletion = PodDeletion.model_construct()
    drain: Drain = Drain.model_construct()
    topology_key: LabelKey = Field("", description="Nodes with the same value of this label go together, as one.")
    gpu_resources: GpuResources = GpuResources.model_construct()


class Rdma(Section):
    enabled: bool = False
    use_host_mofed: bool = False


class RepoConfig(Section):
    """A ConfigMap of package repository files, for the driver's build."""

    config_map_name: Name = ""


class Licensing(Section):
    """The Secret or ConfigMap that holds a vGPU guest's gridd.conf and client token."""

    secret_name: Name = ""
    config_map_name: Name = ""
    nls_enabled: bool = True


class VirtualTopology(Section):
    """A ConfigMap that holds nvidia-topologyd.conf."""

    config: Name = ""


class Sidecar(Helper):
    """A further kernel module, installed beside the driver."""

    enabled: bool = False
    args: list[Text] = []


class DriverSettings(Workload):
    """What a ClusterPolicy's driver and an NVIDIADriver spell alike."""

    kernel_module_type: Literal["auto", "open", "proprietary"] = "auto"
    use_precompiled: bool = False
    use_open_kernel_modules: bool | None = None
    manager: Helper = DRIVER_MANAGER
    startup_probe: Probe = Probe.model_construct(
        initial_delay_seconds=60, period_seconds=10, timeout_seconds=60, failure_threshold=120
    )
    liveness_probe: Probe | None = None
    readiness_probe: Probe | None = None
    rdma: Rdma = Rdma.model_construct()
    upgrade_policy: UpgradePolicy = UpgradePolicy.model_construct()
    cert_config: Named = Named.model_construct()
    kernel_module_config: Named = Named.model_construct()
    secret_env: Name = ""


class Driver(DriverSettings):
    """The driver container. Switch it off where the hosts have their own driver."""

    enabled: bool = True
    use_nvidia_driver_crd: bool = Field(False, alias="useNvidiaDriverCRD", description="Leave it to NVIDIADrivers.")
    repo_config: RepoConfig = RepoConfig.model_construct()
    licensing_config: Licensing = Licensing.model_construct()
    virtual_topology: VirtualTopology = VirtualTopology.model_construct()


def precompiled_problems(prefix: str, driver: DriverSettings, gds: Sidecar, gdrcopy: Sidecar) -> list[str]:
    clashes = {
        "a digest, because each kernel has its own image": "sha256:" in driver.reference,
        "gds.enabled, which builds against the driver's sources": gds.enabled,
        "gdrcopy.enabled, which builds against the driver's sources": gdrcopy.enabled,
    }
    found = [what for what, is_there in clashes.items() if is_there and driver.use_precompiled]
    return [f"{prefix}usePrecompiled: cannot be used with {what}." for what in found]
