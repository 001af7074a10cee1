"""This module pins the driver's images, so that a newer collection never upgrades a driver by itself."""

from __future__ import annotations

from collections.abc import Sequence

from .._common.data import Json, Path, dig, merged, nested
from .base import is_set
from .component import IMAGE_FIELDS, is_full_reference

# These are the paths of the pinned images in a ClusterPolicy and in an NVIDIADriver.
POLICY_IMAGES = (("driver",), ("driver", "manager"), ("gds",), ("gdrcopy",))
POOL_IMAGES = ((), ("manager",), ("gds",), ("gdrcopy",))


def pin_images(given: Json, stored: Json, defaults: Json, images: Sequence[Path]) -> tuple[Json, list[str]]:
    """Return `given` with its unset image fields taken from `stored`, or else from `defaults`.

    Also return a warning for each pinned value that differs from this release's default.
    """
    warnings = []
    for path in images:
        given_image = _image_fields(dig(given, *path))
        stored_image = _image_fields(dig(stored, *path))
        default_image = _image_fields(dig(defaults, *path))
        if is_full_reference(given_image.get("image")):
            continue
        if is_full_reference(stored_image.get("image")):
            # A full reference cannot be combined with a repository or a version that the user gives now.
            fallback = default_image if given_image else stored_image
        else:
            fallback = default_image | stored_image
        pins = {name: value for name, value in fallback.items() if name not in given_image}
        for name, value in pins.items():
            if value != default_image[name]:
                field = ".".join((*path, name))
                warnings.append(
                    f"{field} is not set, so the stored {value} is kept. The default is {default_image[name]}."
                )
        given = merged(given, nested(path, pins | given_image))
    return given, warnings


def _image_fields(section: object) -> Json:
    """Return those of a section's repository, image and version that are set."""
    fields = {name: dig(section, name) for name in IMAGE_FIELDS if is_set(dig(section, name))}
    image = str(fields.get("image"))
    # NVIDIA's CRD defaults the image to nvcr.io/nvidia/driver, which includes the repository.
    starts_with_registry = "/" in image and "." in image.partition("/")[0]
    if "repository" not in fields and starts_with_registry and not is_full_reference(image):
        fields["repository"], _, fields["image"] = image.rpartition("/")
    return fields
