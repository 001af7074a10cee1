"""This module defines the sections of the operands that serve virtual machines and Kata Containers."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator

from .base import Section
from .component import HelperContainer, ObjectReference, OptionalOperand, Toggle
from .driver import DRIVER_MANAGER
from .scalars import Labels, Text


class SandboxWorkloads(Toggle):
    #: The workload of nodes without the label `nvidia.com/gpu.workload.config`.
    default_workload: Literal["container", "vm-passthrough", "vm-vgpu"] = "container"
    #: Whether KubeVirt or Kata Containers runs the virtual machines.
    mode: Literal["kubevirt", "kata"] = "kubevirt"


class VfioManager(OptionalOperand):
    #: NVIDIA's driver manager, which first unloads the node's driver.
    driver_manager: HelperContainer = DRIVER_MANAGER


class VgpuManager(VfioManager):
    #: A ConfigMap with options for the kernel modules.
    kernel_module_config: ObjectReference = ObjectReference.model_construct()


class VgpuConfig(ObjectReference):
    #: The configuration for nodes without the label `nvidia.com/vgpu.config`.
    default: Text = "default"


class VgpuDeviceManager(OptionalOperand):
    #: A ConfigMap with your own vGPU configurations.
    config: VgpuConfig = VgpuConfig.model_construct()


# Ansible's YAML reads a bare `on` or `off` as a boolean.
_ON_OR_OFF = BeforeValidator(lambda value: ("on" if value else "off") if isinstance(value, bool) else value)


class CcManager(OptionalOperand):
    #: The mode for nodes without the label `nvidia.com/cc.mode`.
    default_mode: Annotated[Literal["on", "off", "devtools"], _ON_OR_OFF] = "on"


class KataArtifacts(Section):
    url: Text
    pull_secret: Text = ""


class KataRuntimeClass(Section):
    name: Text
    artifacts: KataArtifacts
    node_selector: Labels = {}


class KataConfig(Section):
    artifacts_dir: Text = ""
    runtime_classes: list[KataRuntimeClass] = []


class KataManager(OptionalOperand):
    config: KataConfig = KataConfig.model_construct()
