"""Finds credentials the way kubernetes.core does: options, then K8S_AUTH_* variables, then kubeconfig or the pod's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import urllib3
import yaml

from .._errors import FleetError
from .._options import CONNECTION, connection_settings
from .._run import Run
from .client import Client
from .library import Configuration, config

# The client library's name for each option that it takes as it is.
_PASSED_ON = {
    "validate_certs": "verify_ssl",
    "ca_cert": "ssl_ca_cert",
    "client_cert": "cert_file",
    "client_key": "key_file",
    "proxy": "proxy",
    "no_proxy": "no_proxy",
}


@dataclass(frozen=True, kw_only=True)
class Connected(Run):
    """A run on a connection that outlasts it. A new one takes TLS handshakes, and perhaps a credential helper."""

    client: Client


@contextmanager
def connect(params: Mapping[str, Any], run: Run) -> Iterator[Client]:
    if isinstance(run, Connected):
        yield run.client
        return
    settings = connection_settings(params)
    if settings["api_timeout"] <= 0:
        raise FleetError("api_timeout must be above 0. Nothing was changed.")
    # The library writes a kubeconfig's keys to files and removes them at exit, which a forked worker never reaches.
    with TemporaryDirectory(prefix="gpufleet-") as key_files:
        client = Client(partial(_configure, settings, key_files), _headers(settings), settings["api_timeout"], run)
        try:
            yield client
        finally:
            client.close()


def _configure(settings: Mapping[str, Any], key_files: str) -> Configuration:
    configuration = Configuration()
    has_login = any(settings[name] for name in ("api_key", "password", "client_key"))
    if not (settings["host"] and has_login) or settings["kubeconfig"]:
        _load(settings, configuration, key_files)
    if host := settings["host"]:
        configuration.host = (host if "://" in host else f"https://{host}").rstrip("/")
    for option, attribute in _PASSED_ON.items():
        if (value := settings[option]) is not None:
            if CONNECTION[option]["type"] == "path" and not os.path.isfile(value):
                raise FleetError(f"{option} must be the path of a file, and there is none at the one given.")
            setattr(configuration, attribute, value)
    if settings["proxy_headers"]:
        configuration.proxy_headers = urllib3.make_headers(**settings["proxy_headers"])
    if settings["api_key"] or settings["password"]:
        basic = urllib3.make_headers(basic_auth=f"{settings['username']}:{settings['password']}")["authorization"]
        # A token read from a file ends in a newline, which no header may hold.
        configuration.api_key = {
            "BearerToken": f"Bearer {settings['api_key'].strip()}" if settings["api_key"] else basic
        }
        configuration.refresh_api_key_hook = None
    return configuration


def _load(settings: Mapping[str, Any], configuration: Configuration, key_files: str) -> None:
    source = settings["kubeconfig"] or os.environ.get("KUBECONFIG")
    options = {
        "context": settings["context"],
        "client_configuration": configuration,
        "persist_config": bool(settings["persist_config"]),
        "temp_file_path": key_files,
    }
    if isinstance(source, str) and "\n" in source:
        raise FleetError("kubeconfig must be a path or a mapping. For a kubeconfig's text, add the from_yaml filter.")
    name = "The kubeconfig" if isinstance(source, dict) else f"The kubeconfig {source or '~/.kube/config'}"
    try:
        if isinstance(source, dict):
            config.load_kube_config_from_dict(source, **options)
        elif not source and not settings["context"] and "KUBERNETES_SERVICE_HOST" in os.environ and _in_pod():
            config.load_incluster_config(configuration)
        else:
            config.load_kube_config(source or "~/.kube/config", **options)
    except config.ConfigException as error:
        way = "Set kubeconfig, or host and api_key, or their K8S_AUTH_* variables."
        raise FleetError(f"{name} cannot be used: {str(error).rstrip('.')}. {way}") from error
    except (yaml.YAMLError, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        # These quote the file, and the file holds credentials.
        raise FleetError(f"{name} cannot be read as one ({type(error).__name__}).") from None


def _in_pod() -> bool:
    return os.path.isfile("/var/run/secrets/kubernetes.io/serviceaccount/token")


def _headers(settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    user = [("Impersonate-User", settings["impersonate_user"])] if settings["impersonate_user"] else []
    return user + [("Impersonate-Group", group) for group in settings["impersonate_groups"] or []]
