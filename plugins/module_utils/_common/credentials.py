"""This module masks whatever looks like a credential in a text that another program has written."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from .secrets import REDACTED, redact


class Shape(NamedTuple):
    # The pattern is tried only on a text that has one of these words, which are in lower case.
    words: str
    # A match is masked except for its first group.
    pattern: str


_QUOTED_OR_BARE = r"""(?:"[^"\n]{1,4000}"|'[^'\n]{1,4000}'|\S+)"""
_CREDENTIAL_WORD = r"(?:token|passw(?:or)?d|passphrase|secret|credentials?|api-?key|_key|_pass|_pwd)"
# Go joins an error to its cause with a colon, as in "failed to fetch oauth token: 401 Unauthorized".
_NO_ERROR = r"(?!(?:unexpected|failed|Get|Post|[45]\d\d) )"
_SHAPES = [
    Shape(*fields)
    for fields in (
        # A registry redirects to a signed URL, whose query is as good as a password.
        ("://", r"""(://[^\s?"]{1,2000}\?)(?:[^\s"\\]|\\(?!"))+"""),
        ("private", r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[\s\S]*?(?=-----END|\Z)"),
        ("private", r"(?m)(^|\s)[A-Za-z0-9+/]{60,76}={0,2}$"),
        ("eyj", r"()eyJ[\w-]{8,}(?:\.[\w-]*){0,4}"),
        ("akia asia aiza", r"()\b(?:A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,})"),
        (
            "nvapi- ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- hf_ xox hvs. sk- dckr_pat_",
            r"()\b(?:nvapi-|gh[pousr]_|github_pat_|glpat-|hf_|xox[abprs]-|hvs\.|sk-|dckr_pat_)[\w-]{16,}",
        ),
        ("authorization", r"""(?i)(authorization["']?[:=] *["']?(?:(?:bearer|basic|token) +)?)[^\s"']+"""),
        ("bearer", r"(?i)(\bbearer +)[\w.~+/=-]{16,}"),
        (
            "token pass secret credential key _pwd",
            rf"""(?i)({_CREDENTIAL_WORD}\\?["']?(?:=|: *+{_NO_ERROR})"""
            rf"|--[a-z-]{{0,30}}{_CREDENTIAL_WORD} +){_QUOTED_OR_BARE}",
        ),
        ("sig", r"(?i)([?&](?:sig|[\w-]{0,20}signature)=)[^\s&]+"),
        # NVIDIA's driver script gives Ubuntu Pro's token to this command.
        ("attach", r"(\bpro attach(?: --[\w-]+){0,5} +)(?!-)\S+"),
        ("curl", r"((?: -[uU]| --(?:proxy-)?user) +)[^\s:]{1,200}:\S+"),
        # A proxy is often given without a scheme.
        ("@", r"""((?:^|[\s="'])[\w.%+-]{1,200}:)(?!//)[^\s@"']{1,200}(?=@(?!sha256:))"""),
    )
]


def mask_credentials(text: str) -> str:
    """Return the text without the queries and passwords of URLs, and without anything else shaped like a credential."""
    return mask_shapes(redact(text, set()), _SHAPES)


def mask_shapes(text: str, shapes: Iterable[Shape]) -> str:
    lowered = text.lower()
    for words, pattern in shapes:
        if any(word in lowered for word in words.split()):
            text = re.sub(pattern, rf"\1{REDACTED}", text)
    return text
