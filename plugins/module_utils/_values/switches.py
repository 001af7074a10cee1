"""This module recognises an unknown key that is meant to switch the driver or the toolkit off."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Any

from .chart_keys import sections, words_of
from .yaml_file import Document, Location

# These two operands change the host, so a warning would come too late.
_OPERANDS = ("driver", "toolkit")
_FILLERS = ("nvidia", "gpu", "cuda", "container", "is", "use")
_ON_WORDS = ("enabled", "install", "deploy", "create", "managed")
_OFF_WORDS = ("disabled", "skip", "no", "host", "preinstalled")
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "disabled")
_MAX_WORDS = 6


def switches_operand_off(location: Location, entry: Document) -> bool:
    """Return whether the unknown entry at `location` says so, as `Driver: {enabled: false}` does."""
    if location[0] in sections() and location[0] not in _OPERANDS:
        # The validator's `driver`, for example, is not the driver.
        return False
    return any(_says_off(path, node.data) for path, node in entry.walk(location=location))


def _says_off(location: Location, value: Any) -> bool:
    if not isinstance(value, str | int) or (text := str(value).lower()) not in (*_TRUE, *_FALSE):
        return False
    meanings = _meanings(location[-1])
    if meanings.isdisjoint(_OPERANDS):
        # A switch at the top level has lost its indentation, or is meant for all operands.
        subject = _meanings(location[-2]) if len(location) > 1 else set(_OPERANDS)
        if not meanings or subject.isdisjoint(_OPERANDS):
            return False
        meanings |= subject
    return "" not in meanings and text in (_FALSE if meanings.isdisjoint(_OFF_WORDS) else _TRUE)


def _meanings(key: int | str) -> set[str]:
    """Return the known word that each word of a key resembles, with "" for a word that resembles none."""
    words = [word for word in words_of(str(key))[:_MAX_WORDS] if word not in _FILLERS]
    known = (*_OPERANDS, *_ON_WORDS, *_OFF_WORDS)
    return {"".join(get_close_matches(word, known, n=1, cutoff=0.8)) for word in words}
