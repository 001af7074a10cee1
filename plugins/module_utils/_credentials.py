"""Finds the secret values among a task's connection options."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ._options import connection_settings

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
