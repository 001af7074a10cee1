"""This module defines what the checks of versions are given, and what they return."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from .gpus import Gpu


class Setup(NamedTuple):
    """This is what one node or host runs, or is about to. Whatever is absent or not known is empty."""

    gpus: tuple[Gpu, ...] = ()
    driver: str = ""
    kernel_modules: str = ""
    # The node runs this driver until it gets the other.
    previous_driver: str = ""
    has_driver_container: bool = False

    toolkit: str = ""
    device_plugin: str = ""
    mig_manager: str = ""
    gdrcopy: str = ""
    # This is a DCGM of its own, and the next is the one inside the exporter's image.
    dcgm: str = ""
    exporters_dcgm: str = ""
    exporter: str = ""

    # This has the form of a driver image's tag, such as rhel8.10.
    os: str = ""
    kernel: str = ""
    kubelet: str = ""
    runtime: str = ""

    has_gds: bool = False
    has_dra: bool = False
    has_mig: bool = False
    has_whole_gpus: bool = False
    has_own_counters: bool = False
    has_doca_ofed: bool = False
    # The driver's option NVreg_CoherentGPUMemoryMode is set to `driver`.
    asks_for_cdmm: bool = False
    # The driver pod has nvidia-peermem, and leaves loaded modules in place when it restarts unchanged.
    keeps_modules_with_rdma: bool = False
    # SELinux is enforcing, GFD writes feature files, and the node has none of its labels.
    lacks_gfd_labels_under_selinux: bool = False
    has_gpu_pod_in_user_namespace: bool = False


class Reason(Enum):
    """Results publish these values. The Reason in `_engine` has each of them too."""

    DRIVER_UNSUPPORTED = "DriverUnsupported"
    KERNEL_MODULES_UNSUPPORTED = "KernelModulesUnsupported"
    END_OF_LIFE = "EndOfLife"
    END_OF_LIFE_NEAR = "EndOfLifeNear"
    BELOW_SECURITY_FLOOR = "BelowSecurityFloor"
    KNOWN_ISSUE = "KnownIssue"
    CUDA_DOWNGRADE = "CudaDowngrade"


class Advice(NamedTuple):
    reason: Reason
    # The message is a whole sentence, and names no node.
    message: str
    remediation: str
    # The driver cannot run on the GPUs, so it must not be installed.
    blocks: bool = False

    @property
    def explanation(self) -> str:
        return f"{self.message} {self.remediation}"

    def as_dict(self) -> dict[str, object]:
        return {**self._asdict(), "reason": self.reason.value}


def caveat(is_confirmed: bool) -> str:
    """Return what a message adds if it rests on a fact from third parties."""
    return "" if is_confirmed else " NVIDIA has not confirmed that."
