"""Keeps credentials out of results, diffs and progress lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ._data import Path, parts_of, texts_in
from ._options import connection_settings

HIDDEN = "********"

_SECRET_NAME = re.compile(r"(?i)token|passw|secret(?!s$)|credential|[-_]key$|apikey")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_BARE_LOGIN = re.compile(r"^[^/\s]+@")
_KUBECONFIG_SECRET = re.compile(r"token|password|secret|key-data")


def credentials_in(params: Mapping[str, Any]) -> set[str]:
    """The secret values among the connection options and their variables."""
    settings = connection_settings(params)
    headers = settings["proxy_headers"] or {}
    found = [settings["api_key"], settings["password"], headers.get("proxy_basic_auth"), headers.get("basic_auth")]
    found += _kubeconfig_secrets(settings["kubeconfig"])
    return {value.strip() for value in found if isinstance(value, str) and value.strip()}


def _kubeconfig_secrets(value: Any, key: str = "") -> Iterator[Any]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _kubeconfig_secrets(item, str(name))
    elif isinstance(value, list):
        for item in value:
            yield from _kubeconfig_secrets(item, key)
    elif _KUBECONFIG_SECRET.search(key):
        yield value


def scrubbed(value: Any, secrets: set[str]) -> Any:
    """`value` without the given secrets or any URL's login."""
    if isinstance(value, dict):
        return {key: scrubbed(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    for secret in sorted(secrets, key=len, reverse=True):
        value = value.replace(secret, HIDDEN)
    return _URL_LOGIN.sub(f"{HIDDEN}@", value)


def masked_pair(before: Any, after: Any, secrets: set[str]) -> tuple[Any, Any]:
    """Two versions of an object without their secrets. A hidden value that differs is marked as new."""
    known = set(texts_in(before))
    # Where a variable now holds a secret, its old value was one too.
    holders = {one.get("name") for one in parts_of(after) if isinstance(one, dict) and str(one.get("value")) in secrets}

    def mask(value: Any, path: Path, label: str, is_new: bool) -> Any:
        """`label` is what a user called the value: a variable's name, or a ConfigMap's key."""
        if isinstance(value, dict):
            is_files = path[-1:] == ("data",) or path[-2:-1] == ("configMaps",)
            labels = {key: key for key in value} if is_files else {"value": str(value.get("name", ""))}
            return {key: mask(item, (*path, key), labels.get(key, ""), is_new) for key, item in value.items()}
        if isinstance(value, list):
            return [mask(item, path, "", is_new) for item in value]
        if not isinstance(value, str):
            return value
        shown = HIDDEN if label in holders or _SECRET_NAME.search(label) else scrubbed(value, secrets)
        if label.lower().endswith("_proxy"):
            shown = _BARE_LOGIN.sub(f"{HIDDEN}@", shown)
        return f"{shown} (new)" if is_new and shown != value and value not in known else shown

    return mask(before, (), "", False), mask(after, (), "", before is not None)
