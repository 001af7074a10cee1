"""This module finds the images that are too old for any pod that can be built for them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from . import image_versions as versions
from .component import Image, is_full_reference
from .image_versions import Change, Program, predates, split_reference
from .problems import Problem, ProblemReason


@dataclass(frozen=True)
class Requirement:
    """A setting needs a newer image than the pod alone does. `way_out` is the setting that does not."""

    change: Change
    needed_by: str
    way_out: str


@dataclass(frozen=True)
class Pin:
    """A Pin is an image that would be deployed, and the field that sets its version."""

    path: str
    reference: str
    program: Program
    # The strictest requirement comes first.
    requirements: Sequence[Requirement] = ()

    @classmethod
    def of(cls, section_path: str, image: Image, program: Program, *requirements: Requirement) -> Pin:
        field = "image" if is_full_reference(image.image) else "version"
        return cls(f"{section_path}.{field}", image.reference, program, requirements)


def find_old_images(pins: Iterable[Pin]) -> list[Problem]:
    return [Problem(pin.path, ProblemReason.IMAGE_TOO_OLD, message) for pin in pins if (message := _too_old(pin))]


def _too_old(pin: Pin) -> str:
    """Return why the pin cannot work and what to do about it, or an empty string."""
    _, name, tag = split_reference(pin.reference)
    unmet = [requirement for requirement in pin.requirements if predates(pin.reference, requirement.change)]
    has_no_pod = pin.program.is_older(pin.reference, pin.program.oldest)
    if not unmet:
        advice = f"The oldest that works is {pin.program.oldest}. Set that or a newer one, or remove the pin."
        return f"{name}:{tag} is too old. {advice}" if has_no_pod else ""
    strictest = unmet[0]
    message = f"{name}:{tag} is too old for {strictest.needed_by}. The oldest that works is {strictest.change.since}."
    ways_out = " and ".join(requirement.way_out for requirement in unmet)
    if has_no_pod:
        return f"{message} Set that or a newer one, or remove the pin. With {ways_out}, it is {pin.program.oldest}."
    return f"{message} Set that or a newer one, remove the pin, or set {ways_out}."


_NO_CDI = "cdi.enabled: false"
NRI_NEEDS_TOOLKIT = Requirement(versions.TOOLKIT_HAS_NRI_PLUGIN, "the NRI plugin", "cdi.nriPluginEnabled: false")
CDI_NEEDS_PLUGIN = Requirement(versions.PLUGIN_HAS_CDI_CRI, "CDI", _NO_CDI)


def cdi_needs_toolkit(plugin: Image | None, mig_manager: Image | None) -> Requirement:
    """Return the toolkit that has every hook which these two, if they are deployed, name in their CDI specs."""
    hooks = (
        (plugin, versions.PLUGIN_NAMES_NATIVE_CDI_HOOKS, versions.TOOLKIT_USES_NATIVE_CDI),
        (mig_manager, versions.MIG_MANAGER_NAMES_NATIVE_CDI_HOOKS, versions.TOOLKIT_USES_NATIVE_CDI),
        (mig_manager, versions.MIG_MANAGER_NAMES_CUDA_COMPAT_HOOK, versions.TOOLKIT_HAS_CUDA_COMPAT_HOOK),
    )
    for writer, names_hook, has_hook in hooks:
        if writer and not predates(writer.reference, names_hook):
            return Requirement(has_hook, f"CDI with {writer.reference.rpartition('/')[2]}", _NO_CDI)
    return Requirement(versions.TOOLKIT_HAS_CDI_HOOKS, "CDI", _NO_CDI)
