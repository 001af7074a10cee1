"""Finds the secret values among a task's connection options."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

OptionSpecs = dict[str, dict[str, Any]]

CONNECTION: OptionSpecs = {
    "kubeconfig": {"type": "raw", "no_log": True},
    "context": {"type": "str"},
    "host": {"type": "str"},
    "api_key": {"type": "str", "no_log": True},
    "username": {"type": "str"},
    "password": {"type": "str", "no_log": True},
    "validate_certs": {"type": "bool", "aliases": ["verify_ssl"]},
    "ca_cert": {"type": "path", "aliases": ["ssl_ca_cert"]},
    "client_cert": {"type": "path", "aliases": ["cert_file"]},
    "client_key": {"type": "path", "aliases": ["key_file"], "no_log": False},
    "proxy": {"type": "str"},
    "no_proxy": {"type": "str"},
    "proxy_headers": {
        "type": "dict",
        "options": {
            "proxy_basic_auth": {"type": "str", "no_log": True},
            "basic_auth": {"type": "str", "no_log": True},
            "user_agent": {"type": "str"},
        },
    },
    "persist_config": {"type": "bool"},
    "impersonate_user": {"type": "str"},
    "impersonate_groups": {"type": "list", "elements": "str"},
    "api_timeout": {"type": "int", "default": 30},
}

_KUBECONFIG_SECRET = re.compile(r"token|password|secret|key-data")


def connection_settings(params: Mapping[str, Any]) -> dict[str, Any]:
    """The connection options, with those left out taken from K8S_AUTH_* under their name or an alias.

    Variables that name a server describe that one. A task that names another gets neither it nor its login.
    """
    settings = {name: params.get(name) for name in CONNECTION}
    theirs, ours = (str(host or "").rstrip("/") for host in (os.environ.get("K8S_AUTH_HOST"), settings["host"]))
    is_elsewhere = theirs and (ours != theirs if ours else settings["kubeconfig"] or settings["context"])
    for name, option in CONNECTION.items():
        if settings[name] in (None, ""):
            settings[name] = None if is_elsewhere and "proxy" not in name else _from_environment(name, option)
    return settings


def _from_environment(name: str, option: Mapping[str, Any]) -> Any:
    if "options" in option:
        parts = {key: _from_environment(f"{name}_{key}", part) for key, part in option["options"].items()}
        return parts if any(parts.values()) else None
    values = (os.environ.get(f"K8S_AUTH_{spelling.upper()}") for spelling in (name, *option.get("aliases", ())))
    value = next(filter(None, values), None)
    if value and option["type"] == "bool":
        return value.lower() not in ("0", "false", "no", "off")
    if value and option["type"] == "path":
        return os.path.expanduser(value)
    return [item for item in value.split(",") if item] if value and option["type"] == "list" else value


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
