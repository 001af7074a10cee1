"""These tests check which names of extended resources count as an NVIDIA GPU."""

import pytest

from plugins.module_utils._fleet.gpu_resources import is_gpu_resource_name

GPU_RESOURCES = """nvidia.com/gpu nvidia.com/gpu.shared nvidia.com/mig-1g.5gb nvidia.com/pgpu nvidia.com/GA102GL_A10
    nvidia.com/a100 nvidia.com/gpumem volcano.sh/vgpu-number aliyun.com/gpu-mem tencent.com/vcuda-core
    nvidia.com/gpu-ib example.net/gpu koordinator.sh/gpu-core deviceclass.resource.kubernetes.io/gpu.nvidia.com"""
OTHER_RESOURCES = """rdma/hca_shared_devices_a nvidia.com/mlnx_sriov_rdma nvidia.com/hostdev nvidia.com/roce_gdr
    example.com/gpu_rdma_vf vpc.amazonaws.com/efa example.com/gpudirect amd.com/gpu gpu.intel.com/i915
    devices.kubevirt.io/kvm"""


@pytest.mark.parametrize(
    ("resources", "expected"), [(GPU_RESOURCES, True), (OTHER_RESOURCES, False)], ids=["GPUs", "others"]
)
def test_gpus_are_told_from_other_devices_by_resource_name(resources, expected):
    assert [name for name in resources.split() if is_gpu_resource_name(name) != expected] == []
