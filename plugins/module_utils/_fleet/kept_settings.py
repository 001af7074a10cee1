"""This module remembers the settings that a takeover found and the user's file does not name.

A file replaces the stored spec, so without this record our defaults would change them. The record has only their
paths. The values are in the stored spec, where `kubectl edit` can change them and a diff hides the secret ones.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass

from .._api.base import is_set
from .._api.component import IMAGE_FIELDS, is_full_reference
from .._common.data import Json, Path, dig, merged, only_paths
from .._k8s.names import PREFIX
from .._k8s.objects import Manifest

KEPT_SETTINGS = PREFIX + "kept-settings"


@dataclass(frozen=True)
class KeptSettings:
    # These came from the defaults of the GPU Operator's release.
    defaults: tuple[Path, ...] = ()
    # The user had chosen these.
    chosen: tuple[Path, ...] = ()

    @classmethod
    def of(cls, resource: Manifest) -> KeptSettings:
        """Read the resource's annotation. One that is absent or malformed reads as empty."""
        try:
            record = json.loads(resource.annotations.get(KEPT_SETTINGS, "{}"))
            return cls(read_paths(record.get("defaults", ())), read_paths(record.get("chosen", ())))
        except (AttributeError, TypeError, ValueError):
            return cls()

    @property
    def paths(self) -> tuple[Path, ...]:
        return (*self.chosen, *self.defaults)

    @property
    def annotation(self) -> dict[str, str | None]:
        """Return the annotation as a merge patch, which removes it once nothing is kept."""
        record = json.dumps({"defaults": sorted(self.defaults), "chosen": sorted(self.chosen)})
        return {KEPT_SETTINGS: record if self.paths else None}

    def left_open_by(self, given: Json, stored: Json) -> KeptSettings:
        """Return the settings that `given` does not decide. The others belong to the user's file from now on."""
        return KeptSettings(
            tuple(path for path in self.defaults if _is_left_open(path, given, stored)),
            tuple(path for path in self.chosen if _is_left_open(path, given, stored)),
        )

    def added_to(self, given: Json, stored: Json) -> Json:
        return merged(given, only_paths(stored, self.paths))


def read_paths(lists: Iterable[Iterable[object]]) -> tuple[Path, ...]:
    """Read paths from JSON, which has them as lists."""
    return tuple(filter(None, (tuple(map(str, keys)) for keys in lists)))


def _is_left_open(path: Path, given: Json, stored: Json) -> bool:
    if is_set(dig(given, *path)) or dig(stored, *path) is None:
        return False
    *section, field = path
    return not (field in IMAGE_FIELDS and _names_another_image(dig(given, *section), dig(stored, *section)))


def _names_another_image(given: Json | None, stored: Json) -> bool:
    """One image's repository or version says nothing about another image, and a full reference cannot be mixed."""
    if is_set(dig(given, "image")):
        return bool(dig(given, "image") != stored.get("image"))
    return is_full_reference(stored.get("image")) and any(is_set(dig(given, field)) for field in IMAGE_FIELDS)
