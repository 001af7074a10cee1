"""This module defines the connection options, which have the names and variables that kubernetes.core has."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._common.data import Json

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


# A repr would show the credentials.
@dataclass(frozen=True, kw_only=True, repr=False)
class ConnectionOptions:
    kubeconfig: str | Json | None
    context: str | None
    host: str | None
    api_key: str | None
    username: str | None
    password: str | None
    validate_certs: bool | None
    ca_cert: str | None
    client_cert: str | None
    client_key: str | None
    proxy: str | None
    no_proxy: str | None
    proxy_headers: Mapping[str, Any] | None
    persist_config: bool | None
    impersonate_user: str | None
    impersonate_groups: Sequence[str] | None
    api_timeout: float

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> ConnectionOptions:
        """Take each option that is left out from its K8S_AUTH_* variable, under its name or an alias."""
        is_other_server = _names_another_server(params)
        values = {}
        for name, spec in CONNECTION.items():
            if params.get(name) not in (None, ""):
                values[name] = params[name]
            elif is_other_server and "proxy" not in name:
                values[name] = None
            else:
                values[name] = _from_environment(name, spec)
        return cls(**values)

    @property
    def credentials(self) -> set[str]:
        """Return the values that must reach no output."""
        headers = self.proxy_headers or {}
        values = [self.api_key, self.password, headers.get("proxy_basic_auth"), headers.get("basic_auth")]
        values += _kubeconfig_secrets(self.kubeconfig)
        return {value.strip() for value in values if isinstance(value, str) and value.strip()}


def _names_another_server(params: Mapping[str, Any]) -> bool:
    """The variables describe the server in K8S_AUTH_HOST. A task that names another must not get its credentials."""
    from_environment = os.environ.get("K8S_AUTH_HOST", "").rstrip("/")
    if not from_environment:
        return False
    if host := str(params.get("host") or "").rstrip("/"):
        return host != from_environment
    return bool(params.get("kubeconfig") or params.get("context"))


def _from_environment(name: str, spec: Mapping[str, Any]) -> Any:
    if "options" in spec:
        parts = {key: _from_environment(f"{name}_{key}", part) for key, part in spec["options"].items()}
        return parts if any(parts.values()) else None
    values = (os.environ.get(f"K8S_AUTH_{spelling.upper()}") for spelling in (name, *spec.get("aliases", ())))
    value = next(filter(None, values), None)
    if value is None:
        return None
    if spec["type"] == "bool":
        return value.lower() not in ("0", "false", "no", "off")
    if spec["type"] == "path":
        return os.path.expanduser(value)
    if spec["type"] == "list":
        return [item for item in value.split(",") if item]
    return value


def _kubeconfig_secrets(value: Any, key: str = "") -> Iterator[Any]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _kubeconfig_secrets(item, str(name))
    elif isinstance(value, list):
        for item in value:
            yield from _kubeconfig_secrets(item, key)
    elif _KUBECONFIG_SECRET.search(key):
        yield value
