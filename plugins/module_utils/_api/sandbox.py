"""This module defines the sections of the operands that serve virtual machines and Kata Containers."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator

from .base import Section
from .component import HelperContainer, ObjectReference, OptionalOperand, Toggle
from .driver import DRIVER_MANAGER
from .scalars import Labels, Text


class SandboxWorkloads(Toggle):
    default_workload: Literal["container", "vm-passthrough", "vm-vgpu"] = "container"
    mode: Literal["kubevirt", "kata"] = "kubevirt"


class VfioManager(OptionalOperand):
    driver_manager: HelperContainer = DRIVER_MANAGER


class VgpuManager(VfioManager):
    kernel_module_config: ObjectReference = ObjectReference.model_construct()


class VgpuConfig(ObjectReference):
    default: Text = "default"


class VgpuDeviceManager(OptionalOperand):
    config: VgpuConfig = VgpuConfig.model_construct()


# Ansible's YAML reads a bare `on` or `off` as a boolean.
_ON_OR_OFF = BeforeValidator(lambda value: ("on" if value else "off") if isinstance(value, bool) else value)


class CcManager(OptionalOperand):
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
