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
_WHOLE_MAPS = ("nodeSelector", "affinity", "updateStrategy", "data")


@dataclass(frozen=True)
class KeptSettings:
    # These came from the defaults of the GPU Operator's release.
    defaults: tuple[Path, ...] = ()
    # The user had chosen these.
    chosen: tuple[Path, ...] = ()

    @classmethod
    def of(cls, resource: Manifest) -> KeptSettings:
        """Read the resource's annotation. One that is absent or malformed reads as empty."""
        record = resource.json_annotation(KEPT_SETTINGS)
        try:
            return cls(read_paths(record.get("defaults", ())), read_paths(record.get("chosen", ())))
        except TypeError:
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
    if dig(stored, *path) is None:
        return False
    *section, field = path
    if field in IMAGE_FIELDS:
        return _leaves_image_field_open(field, dig(given, *section), dig(stored, *section))
    parents = (path[:length] for length in range(1, len(path)))
    return not (_has_key(given, path) or any(_replaces_whole(parent, given, stored) for parent in parents))


def _leaves_image_field_open(field: str, given: Json | None, stored: Json) -> bool:
    """The chart's own values have "" for a version that it fills in. A full reference excludes the other fields."""
    named = [name for name in IMAGE_FIELDS if is_set(dig(given, name))]
    has_full_reference = is_full_reference(dig(given, "image")) or is_full_reference(stored.get("image"))
    return not named if has_full_reference else field not in named


def _replaces_whole(path: Path, given: Json, stored: Json) -> bool:
    """Most maps merge with what is kept. The kept rest of these would change the meaning of what the file says."""
    if path[-1] in _WHOLE_MAPS:
        return _has_key(given, path)
    if path[-1] != "config" or not _has_key(given, path):
        return False
    name = (*path, "name")
    return dig(given, *path) is None or (_has_key(given, name) and dig(given, *name) != dig(stored, *name))


def _has_key(given: Json, path: Path) -> bool:
    """A key with null or "" counts too, since that is how Helm's users switch a setting off."""
    parent = dig(given, *path[:-1])
    return isinstance(parent, dict) and path[-1] in parent
