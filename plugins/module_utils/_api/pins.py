"""Keeps the driver's images where they are, so that a newer collection never upgrades a driver by itself."""

from __future__ import annotations

from collections.abc import Sequence

from .._common.data import Json, Path, dig, merged, nested
from .base import is_set
from .component import IMAGE_FIELDS, is_whole_reference

POLICY_IMAGES = (("driver",), ("driver", "manager"), ("gds",), ("gdrcopy",))
POOL_IMAGES = ((), ("manager",), ("gds",), ("gdrcopy",))


def with_pins(given: Json, stored: Json, defaults: Json, images: Sequence[Path]) -> tuple[Json, list[str]]:
    """`given`, with the image fields that it leaves out taken from `stored`, or else from `defaults`.

    The warnings name each kept value that is not this release's default.
    """
    warnings = []
    for path in images:
        chosen, kept, default = (_image_fields(dig(spec, *path)) for spec in (given, stored, defaults))
        if is_whole_reference(chosen.get("image")):
            continue
        pins = default | kept
        if is_whole_reference(kept.get("image")):
            pins = default if chosen else kept
        patch: Json = {name: value for name, value in pins.items() if name not in chosen}
        warnings += [
            f"{'.'.join((*path, name))} is not set, so the stored {value} is kept. The default is {default[name]}."
            for name, value in patch.items()
            if value != default[name]
        ]
        given = merged(given, nested(path, patch | chosen))
    return given, warnings


def _image_fields(section: object) -> Json:
    fields = {name: dig(section, name) for name in IMAGE_FIELDS if is_set(dig(section, name))}
    image = str(fields.get("image"))
    # NVIDIA's CRD fills in the image nvcr.io/nvidia/driver, which holds its repository.
    if "repository" not in fields and "/" in image and "." in image.partition("/")[0] and not is_whole_reference(image):
        fields["repository"], _, fields["image"] = image.rpartition("/")
    return fields
