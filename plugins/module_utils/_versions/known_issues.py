"""This module lists the combinations that are known to go wrong. Their date is AS_OF in data.py."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from .data import SECURITY_FLOORS
from .model import Setup
from .numbers import driver_branch, is_at_least, is_below, is_one_of, numbers_of


class KnownIssue(NamedTuple):
    name: str
    applies: Callable[[Setup], bool]
    # A name in braces is a field of Setup.
    message: str
    remediation: str
    source: str
    is_confirmed: bool = True


def _has_product(setup: Setup, *words: str) -> bool:
    return any(gpu.is_product(*words) for gpu in setup.gpus)


def _has_old_hopper_vbios(setup: Setup) -> bool:
    """The parts of a VBIOS version are hexadecimal, and have two digits each, so they compare as text."""
    versions = (gpu.vbios.upper() for gpu in setup.gpus if gpu.family == "hopper")
    return any(re.fullmatch(r"96(\.[0-9A-F]{2}){3,}", vbios) and vbios < "96.00.68.00" for vbios in versions)


def _container_enables_cdmm(setup: Setup) -> bool:
    is_coherent = _has_product(setup, "GH200") or _has_product(setup, "GB200")
    is_new_enough = driver_branch(setup.driver) >= 580 and not is_below(setup.driver, "580.65.06")
    return is_coherent and setup.has_driver_container and is_new_enough


def _is_rtx_pro_6000_server(setup: Setup) -> bool:
    return _has_product(setup, "RTX", "PRO", "6000", "SERVER")


_DRIVER_NOTES = "the release notes of driver 580.126.09"
_PLATFORM_PAGE = "the GPU Operator's page on platform support"
_OLD_VBIOS = "Driver {driver} does not initialise a Hopper GPU of subrevision 3 with a VBIOS below 96.00.68.00."
# The first toolkits without these issues are below the security floor, so they are no way out.
_SAFE_TOOLKIT = max((floor.first_fixed for floor in SECURITY_FLOORS if floor.component == "toolkit"), key=numbers_of)
_UPDATE_TOOLKIT = f"Use toolkit {_SAFE_TOOLKIT} or later."
_UPDATE_VBIOS = "The VBIOS here is that old, and NVML does not show the subrevision. Update the VBIOS first."

KNOWN_ISSUES = (
    KnownIssue(
        "hopper-vbios",
        lambda setup: driver_branch(setup.driver) == 580 and _has_old_hopper_vbios(setup),
        _OLD_VBIOS,
        _UPDATE_VBIOS,
        _DRIVER_NOTES,
    ),
    KnownIssue(
        "hopper-vbios-after-580",
        lambda setup: driver_branch(setup.driver) > 580 and _has_old_hopper_vbios(setup),
        _OLD_VBIOS,
        _UPDATE_VBIOS,
        "users' reports",
        is_confirmed=False,
    ),
    KnownIssue(
        "old-dcgm",
        lambda setup: driver_branch(setup.driver) >= 580 and is_below(setup.dcgm or setup.exporters_dcgm, "4.3"),
        "DCGM below 4.3 is incompatible with driver 580, and reportedly with later branches.",
        "Use a newer DCGM, or an exporter that has one.",
        _DRIVER_NOTES,
    ),
    KnownIssue(
        "doca-ofed-kernel",
        lambda setup: setup.has_doca_ofed and setup.kernel.startswith("6.12.0-55.29.1.el10_0"),
        "With doca-ofed, kernel {kernel} has no ib_umad, so Fabric Manager fails.",
        "Boot another kernel.",
        _DRIVER_NOTES,
    ),
    KnownIssue(
        "cdmm-gdrcopy",
        lambda setup: (setup.asks_for_cdmm or _container_enables_cdmm(setup)) and is_below(setup.gdrcopy, "2.5.1"),
        "GDRCopy {gdrcopy} does not support CDMM, the mode in which the driver manages the GPUs' memory.",
        "Use GDRCopy 2.5.1 or later.",
        _DRIVER_NOTES,
    ),
    KnownIssue(
        "exporter-metrics",
        lambda setup: is_at_least(setup.exporter, "4.9") and not setup.has_own_counters,
        "From 4.9.0 on, the DCGM exporter's default metrics have other names and units, so alerts can go quiet.",
        "Change your queries, or pin a counters file with dcgmExporter.config.",
        "SUSE AI's notes and users' reports",
        is_confirmed=False,
    ),
    KnownIssue(
        "exporter-dcgm",
        lambda setup: is_at_least(setup.exporter, "4.9") and is_below(setup.dcgm, "4.7"),
        "DCGM exporter {exporter} does not start with the standalone DCGM {dcgm}.",
        "Use DCGM 4.7 or later.",
        "users' reports",
        is_confirmed=False,
    ),
    KnownIssue(
        "mig-beside-whole-gpus",
        lambda setup: (
            setup.has_mig
            and setup.has_whole_gpus
            and is_one_of(setup.driver, "570.124.06", "570.133.20", "570.148.08", "570.158.01")
        ),
        "With driver {driver}, pods stay Pending on a node that has both MIG devices and whole GPUs.",
        "Use driver 570.172.08 or later.",
        "the release notes of GPU Operator 25.3.2",
    ),
    KnownIssue(
        "cdmm-mig-gds",
        lambda setup: _container_enables_cdmm(setup) and (setup.has_mig or setup.has_gds),
        "On GH200 and GB200, driver container {driver} turns CDMM on, which did not work with MIG or GDS in 580.65.06.",
        "Look in this driver's release notes whether that still holds, or do without MIG and GDS there.",
        "the release notes of GPU Operator 25.3.2",
    ),
    KnownIssue(
        "b200",
        lambda setup: (
            setup.has_driver_container and _has_product(setup, "B200") and is_below(setup.driver, "570.133.20")
        ),
        "Driver container {driver} does not support the HGX B200.",
        "Use driver 570.133.20 or later.",
        _PLATFORM_PAGE,
    ),
    KnownIssue(
        "rtx-pro-6000",
        lambda setup: _is_rtx_pro_6000_server(setup) and is_below(setup.driver, "575.57.08"),
        "Driver {driver} does not support the RTX PRO 6000 Blackwell Server Edition.",
        "Use driver 575.57.08 or later.",
        _PLATFORM_PAGE,
    ),
    KnownIssue(
        "rtx-pro-6000-mig",
        lambda setup: _is_rtx_pro_6000_server(setup) and setup.has_mig and is_one_of(setup.driver, "575.57.08"),
        "Driver {driver} does not support MIG on the RTX PRO 6000 Blackwell Server Edition.",
        "Use a later driver.",
        _PLATFORM_PAGE,
    ),
    KnownIssue(
        "toolkit-imports",
        lambda setup: setup.runtime.startswith("containerd") and is_one_of(setup.toolkit, "1.18.0"),
        "Container toolkit {toolkit} overwrites the imports in containerd's configuration.",
        _UPDATE_TOOLKIT,
        "the release notes of GPU Operator 25.10",
    ),
    KnownIssue(
        "toolkit-k3s",
        lambda setup: bool(re.search(r"\+(k3s|rke2)", setup.kubelet)) and is_one_of(setup.toolkit, "1.17.0"),
        "Container toolkit {toolkit} does not start on RKE2 or K3s.",
        _UPDATE_TOOLKIT,
        "the release notes of GPU Operator 24.9.0",
    ),
    KnownIssue(
        "plugin-ibverbs",
        lambda setup: is_one_of(setup.device_plugin, "0.19.2"),
        "Device plugin {device_plugin} puts every ibverbs device into GPU containers, which disturbs NCCL.",
        "Use v0.19.3 or later.",
        "the release notes of GPU Operator 26.3.3",
    ),
    KnownIssue(
        "plugin-ibverbs-before-0.19.2",
        lambda setup: is_one_of(setup.device_plugin, "0.19.0", "0.19.1"),
        "Device plugin {device_plugin} puts every ibverbs device into GPU containers, which disturbs NCCL.",
        "Use v0.19.3 or later.",
        "users' reports",
        is_confirmed=False,
    ),
    KnownIssue(
        "mig-manager-rhel8",
        lambda setup: (
            is_at_least(setup.mig_manager, "0.13.1")
            and setup.os.partition(".")[0] == "rhel8"
            and not setup.has_driver_container
        ),
        "MIG manager {mig_manager} fails on the glibc of RHEL 8 where the host has its own driver.",
        "Use MIG manager v0.12.3, or a driver container.",
        "the release notes of GPU Operator 26.3.0",
    ),
    KnownIssue(
        "gfd-selinux",
        lambda setup: setup.lacks_gfd_labels_under_selinux,
        "While SELinux is enforcing, GFD's feature files can leave a node without its MIG label and its MIG manager.",
        "Set USE_NODE_FEATURE_API=true in gfd.env.",
        "the release notes of GPU Operator 25.10.1",
    ),
    KnownIssue(
        "peermem-restart",
        lambda setup: setup.keeps_modules_with_rdma,
        "With RDMA, nvidia-peermem can fail when a driver pod restarts unchanged.",
        "Set FORCE_REINSTALL=true in the driver's manager.env.",
        "the release notes of GPU Operator 26.3.0",
    ),
    KnownIssue(
        "user-namespace",
        lambda setup: setup.has_gpu_pod_in_user_namespace,
        "A pending GPU pod has hostUsers: false, with which its container cannot be created.",
        "Remove that field from the pod.",
        "the release notes of GPU Operator 26.3.1",
    ),
    KnownIssue(
        "dra-kubernetes",
        lambda setup: setup.has_dra and is_below(setup.kubelet, "1.34.2"),
        "NVIDIA does not support a GPUCluster on Kubernetes {kubelet}.",
        "Use Kubernetes 1.34.2 or later.",
        "the release notes of GPU Operator 26.7.0",
    ),
    KnownIssue(
        "dra-driver",
        lambda setup: setup.has_dra and 0 < driver_branch(setup.driver) < 580,
        "NVIDIA does not support a GPUCluster with driver {driver}.",
        "Use branch 580 or later.",
        "the release notes of GPU Operator 26.7.0",
    ),
)
