"""Keeps the driver's images where they are, so that a newer collection never upgrades a driver by itself."""

from __future__ import annotations

from .._data import Json, dig, merged
from .base import is_set
from .cluster_policy import DEFAULT_DATA
from .component import IMAGE_FIELDS, is_whole_reference

_PINNED = (("driver",), ("driver", "manager"), ("gds",), ("gdrcopy",))


def with_pins(given: Json, stored: Json) -> tuple[Json, list[str]]:
    """`given`, with the image fields that it leaves out taken from `stored`, or else from the defaults.

    The warnings name each kept value that is not this release's default.
    """
    warnings = []
    for path in _PINNED:
        chosen, kept, default = (_image_fields(dig(spec, *path)) for spec in (given, stored, DEFAULT_DATA))
        if is_whole_reference(chosen.get("image")):
            continue
        pins = default | kept
        if is_whole_reference(kept.get("image")):
            pins = default if chosen else kept
        patch: Json = {name: value for name, value in pins.items() if name not in chosen}
        warnings += [
            f"{'.'.join(path)}.{name} is not set, so the stored {value} is kept. The default is {default[name]}."
            for name, value in patch.items()
            if value != default[name]
        ]
        for key in reversed(path):
            patch = {key: patch}
        given = merged(given, patch)
    return given, warnings


def _image_fields(section: object) -> Json:
    return {name: dig(section, name) for name in IMAGE_FIELDS if is_set(dig(section, name))}
