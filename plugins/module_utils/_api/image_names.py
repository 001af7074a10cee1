"""This module keeps the name and the version of an image together, where a chart moved an operand to another image.

A spec's fields are merged over our defaults one by one. So an old name can meet today's version, or an old version
today's name, and NVIDIA has published neither pair with the operand in it.
"""

from __future__ import annotations

from dataclasses import dataclass

from .component import CLOUD_NATIVE, NVIDIA, Image, ImageT, is_full_reference
from .image_versions import (
    CUDA,
    GFD,
    NVIDIA_REGISTRY,
    STANDALONE_GFD,
    STANDALONE_VALIDATOR,
    VALIDATOR,
    VFIO_MANAGER,
    Program,
    split_reference,
)

_CLOUD_NATIVE_FOLDER = CLOUD_NATIVE.removeprefix(NVIDIA)
_IN_CLOUD_NATIVE = (STANDALONE_VALIDATOR, VFIO_MANAGER)


@dataclass(frozen=True)
class Move:
    """A Move says that an operand was in the image `old`, with a version from `start` up to but not including `end`."""

    old: Program
    new: Program
    start: tuple[int, ...]
    end: tuple[int, ...]

    def program_of(self, reference: str) -> Program:
        return self.old if self.old.is_name_of(reference) else self.new


VALIDATOR_MOVE = Move(STANDALONE_VALIDATOR, VALIDATOR, start=(1,), end=(25, 10))
GFD_MOVE = Move(STANDALONE_GFD, GFD, start=(0,), end=(0, 9))
# These are versions of CUDA.
VFIO_MANAGER_MOVE = Move(CUDA, VFIO_MANAGER, start=(9,), end=(100,))


def with_published_name(image: ImageT, move: Move, default: Image) -> ImageT:
    """Return the image under the name that its version was published with. A full reference is taken as it is."""
    named = move.program_of(image.reference)
    if is_full_reference(image.image) or not named.is_name_of(image.reference):
        return image
    published = _publisher_of(image.reference, move, default)
    if published is None:
        return image
    repository, name, _ = split_reference(image.reference)
    # The image stays on a mirror, since the nodes may reach no other registry. It changes folders there only if the
    # mirror has the old image in the same folder as NVIDIA.
    old_folder = _CLOUD_NATIVE_FOLDER if move.old in _IN_CLOUD_NATIVE else "/nvidia"
    follows_on_mirror = named is move.old and published is move.new and repository.endswith(old_folder)
    if repository in (NVIDIA, CLOUD_NATIVE) or follows_on_mirror:
        repository = repository.removesuffix(_CLOUD_NATIVE_FOLDER)
        if published in _IN_CLOUD_NATIVE:
            repository += _CLOUD_NATIVE_FOLDER
    name = name.removesuffix(named.name) + published.name
    corrected = image.model_copy(update={"repository": repository, "image": name})
    return image if corrected.reference == image.reference else corrected.in_place_of(image.reference)


def _publisher_of(reference: str, move: Move, default: Image) -> Program | None:
    """Return the program whose numbering the tag is in, or None for a digest or a private build's own numbering."""
    version = move.old.version_of(reference) or move.new.version_of(reference)
    if move.start <= version < move.end and move.old.parse_tag(split_reference(reference)[2]):
        return move.old
    is_far_ahead = version[:1] > move.new.parse_tag(default.version)[:1] and not reference.startswith(NVIDIA_REGISTRY)
    return move.new if version >= move.new.parse_tag(move.new.oldest) and not is_far_ahead else None
