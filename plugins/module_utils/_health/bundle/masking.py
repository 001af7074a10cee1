"""This module masks secrets in free text: the values that a bundle withholds, and whatever looks like a credential."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Set
from typing import Any
from urllib.parse import quote, unquote

from ..._common.credentials import Shape, mask_credentials, mask_shapes
from ..._common.data import walk_strings
from ..._common.secrets import MIN_SECRET_LENGTH, redact
from ..._engine.vault import without_public_values

SECRET_NAME = re.compile(r"(?i)token|passw|passphrase|secret|credential|auth|[-_]key\b|apikey")
# A shorter line or word of a value would also match ordinary text.
_MIN_PART_LENGTH = 8
_WORD = re.compile(r"[^\s\"'=,;:&@{}]+")
# A shorter word counts if it mixes capitals, small letters and digits, as no ordinary word or quantity does.
_SHORT_PASSWORD = re.compile(r"(?!\d+[KMGT]i?B?$)(?=.*[A-Z])(?=.*[a-z])(?=.*\d).{6,}")
# A password may have an @ of its own, and a list may have several URLs, so it can end at the last @ or at the first.
_URL_PASSWORDS = [
    re.compile(rf"""(?:://|^|[\s="',])[^\s/:@="',]{{0,200}}:(?!//)({password})@(?!sha256:)""")
    for password in (r"\S{1,999}", r"[^\s@]{1,999}")
]
# A failed health check's message quotes a user's program, which may have been given any Secret.
_HEALTH_CHECK_OUTPUT = Shape(
    "health", r"(?s)(its health check \S+ .{0,2000}?(?:Its log ends:|[Ii]t exited with \d+\.) ).*"
)
# Events and container states with these reasons quote what a probe, a hook or the container has printed.
QUOTING_REASONS = (
    *("Unhealthy", "ProbeWarning", "FailedPostStartHook", "FailedPreStopHook"),
    *("PostStartHookError", "StartError"),
)
_CONTAINER_OUTPUT = Shape(" ".join(QUOTING_REASONS).lower(), rf"(?s)(\b(?:{'|'.join(QUOTING_REASONS)})\)?[:.] ).*")


class Secrets:
    """This collects the values that were withheld, and those that are known to be harmless."""

    def __init__(self) -> None:
        self._certain: set[str] = set()
        self._possible: set[str] = set()
        self._public: set[str] = set()

    def add(self, value: str, *, is_certain: bool) -> None:
        """A value that is not certain to be secret is masked unless it is also declared public."""
        (self._certain if is_certain else self._possible).add(value)

    def declare_public(self, values: Iterable[str]) -> None:
        self._public.update(values)

    def masker(self, defaults: Set[str], *, masks_output: bool = False) -> Masker:
        """`defaults` are the collection's own values, which are no secret wherever they come from.

        With `masks_output`, some secrets are not known, so no text keeps what it quotes of a container's output.
        """
        harmless = {part for value in defaults for part in _parts(value)}
        public = {part for value in self._public for part in _parts(value)}
        possible = {part for value in self._possible - self._public - defaults for part in _parts(value)}
        certain = {part for value in self._certain - defaults for part in _parts(value, is_certain=True)}
        return Masker(without_public_values(certain | (possible - public)) - harmless, masks_output=masks_output)


class Masker:
    def __init__(self, secrets: Set[str], *, masks_output: bool = False) -> None:
        self._quotations = [_HEALTH_CHECK_OUTPUT, _CONTAINER_OUTPUT] if masks_output else [_HEALTH_CHECK_OUTPUT]
        # A program prints a part of a URL as it was given, or decoded.
        long_enough = (secret for secret in {*secrets, *map(unquote, secrets)} if len(secret) >= MIN_SECRET_LENGTH)
        self._spellings = {spelling for secret in long_enough for spelling in _spellings(secret)}

    def mask(self, value: Any) -> Any:
        """Return a text or JSON data with the secrets replaced by asterisks."""
        # One pattern of all the secrets would take minutes on a large log, and a plain search is fast.
        text = "\n".join(walk_strings(value))
        found = {spelling for spelling in self._spellings if spelling in text}
        return self._mask_shapes(redact(value, found))

    def _mask_shapes(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._mask_shapes(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask_shapes(item) for item in value]
        return mask_credentials(mask_shapes(value, self._quotations)) if isinstance(value, str) else value


def _parts(value: str, *, is_certain: bool = False) -> Iterator[str]:
    """Yield the value and the parts of it that a program may print alone, such as a flag's value or a password."""
    yield value.strip()
    for line in map(str.strip, value.splitlines()):
        if len(line) >= _MIN_PART_LENGTH:
            yield line
        for pattern in _URL_PASSWORDS if "@" in line else ():
            yield from pattern.findall(line)
        for word in _WORD.finditer(line):
            is_assigned = line[max(word.start() - 3, 0) : word.start()].rstrip("\"' ").endswith(("=", ":"))
            is_random = any(map(str.isdigit, word[0])) and any(map(str.isalpha, word[0]))
            is_long = len(word[0]) >= _MIN_PART_LENGTH
            if (is_certain or is_assigned or is_random) if is_long else _SHORT_PASSWORD.match(word[0]):
                yield word[0]
            # An error names a repository's host without its path.
            host = word[0].lstrip("/").partition("/")[0]
            if is_certain and "." in host and len(host) >= _MIN_PART_LENGTH:
                yield host


def _spellings(secret: str) -> set[str]:
    """Return the secret as it is, and as JSON, Go, Python, a URL, base64 and a shell's trace have it."""
    as_json = json.dumps(secret, ensure_ascii=False)[1:-1]
    spellings = {
        secret,
        as_json,
        json.dumps(secret)[1:-1],
        re.sub("[<>&]", lambda letter: f"\\u{ord(letter[0]):04x}", as_json),
        repr(secret)[1:-1],
        secret.replace("'", "'\\''"),
        quote(secret, safe="", errors="replace"),
    }
    if len(secret) >= _MIN_PART_LENGTH:
        spellings.add(b64encode(secret.encode(errors="replace")).decode().rstrip("="))
    return spellings
