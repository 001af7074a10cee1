"""Finds credentials the way kubernetes.core does: options, then K8S_AUTH_* variables, then kubeconfig or the pod's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import getproxies

import urllib3

from .._common.context import ClusterInfo, TaskContext
from .._common.data import Json
from .._common.errors import FleetError
from .auth import credential_of
from .client import Client
from .kubeconfig import DEFAULT_PATH, Context, Entry, load_context
from .options import connection_settings
from .transport import Endpoint

_POD_FILES = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# By option, the kubeconfig's field for the same file.
_FILES = {"ca_cert": "certificate-authority", "client_cert": "client-certificate", "client_key": "client-key"}
# As in kubectl, a proxy from the environment is not used for these.
_LOOPBACK = "localhost,127.0.0.0/8,::1"


@dataclass(frozen=True, kw_only=True)
class ConnectedContext(TaskContext):
    """A run on a connection that outlasts it. A new one takes TLS handshakes, and perhaps a credential helper."""

    client: Client


@contextmanager
def connect(params: Mapping[str, Any], run: TaskContext) -> Iterator[Client]:
    if isinstance(run, ConnectedContext):
        yield run.client
        return
    settings = connection_settings(params)
    if settings["api_timeout"] <= 0:
        raise FleetError("api_timeout must be above 0. Nothing was changed.")
    endpoint = _endpoint(settings)
    is_verified = endpoint.verifies_tls and endpoint.host.startswith("https://")
    run.on_connect(ClusterInfo(endpoint.context, endpoint.server, is_verified))
    # After a `kubectl config use-context`, the same file would give another cluster or user.
    pinned = {**settings, "context": endpoint.context or settings["context"]}
    client = Client(endpoint, partial(_endpoint, pinned), settings["api_timeout"], run)
    try:
        yield client
    finally:
        client.close()


def _endpoint(settings: Mapping[str, Any]) -> Endpoint:
    context = _context(settings)
    cluster = _with_files(context.cluster, settings, "ca_cert")
    user = _with_login(_with_files(context.user, settings, "client_cert", "client_key"), settings)
    host = str(settings["host"] or cluster.fields.get("server") or "").rstrip("/")
    if not host:
        raise FleetError(f"The cluster of the kubeconfig's context {context.name} has no server.")
    host = host if "://" in host else f"https://{host}"
    verifies_tls = settings["validate_certs"]
    if verifies_tls is None:
        verifies_tls = cluster.fields.get("insecure-skip-tls-verify") is not True
    return Endpoint(
        host=host,
        context=context.name,
        login=partial(credential_of, user, cluster, persist=bool(settings["persist_config"])),
        headers=_impersonation(user.fields, settings),
        verifies_tls=verifies_tls,
        authority=cluster.content("certificate-authority") if verifies_tls else b"",
        server_name=cluster.fields.get("tls-server-name") or "",
        proxy=_proxy(host, settings["proxy"] or cluster.fields.get("proxy-url"), settings["no_proxy"]),
        proxy_headers=urllib3.make_headers(**(settings["proxy_headers"] or {})),
    )


def _context(settings: Mapping[str, Any]) -> Context:
    has_login = any(settings[name] for name in ("api_key", "password", "client_key"))
    if settings["host"] and has_login and not settings["kubeconfig"]:
        return Context("", Entry({}), Entry({}))
    source = settings["kubeconfig"] or os.environ.get("KUBECONFIG")
    if isinstance(source, str) and "\n" in source:
        raise FleetError("kubeconfig must be a path or a mapping. For a kubeconfig's text, add the from_yaml filter.")
    address, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not (source or settings["context"]) and address and (_POD_FILES / "token").is_file():
        server = f"https://[{address}]:{port}" if ":" in address else f"https://{address}:{port}"
        cluster = {"server": server, "certificate-authority": _POD_FILES / "ca.crt"}
        return Context("", Entry(cluster), Entry({"tokenFile": _POD_FILES / "token"}))
    return load_context(source or DEFAULT_PATH, settings["context"])


def _with_files(entry: Entry, settings: Mapping[str, Any], *options: str) -> Entry:
    fields = dict(entry.fields)
    for option in filter(settings.get, options):
        if not os.path.isfile(settings[option]):
            raise FleetError(f"{option} must be the path of a file, and there is none at the one given.")
        fields |= {_FILES[option]: os.path.abspath(settings[option]), f"{_FILES[option]}-data": None}
    return replace(entry, fields=fields)


def _with_login(user: Entry, settings: Mapping[str, Any]) -> Entry:
    if not (settings["api_key"] or settings["password"]):
        return user
    login = {"token": settings["api_key"], "username": settings["username"], "password": settings["password"]}
    return replace(user, fields={**user.fields, **login, "tokenFile": None})


def _impersonation(user: Json, settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The options win over the kubeconfig's `as` and `as-groups`, as kubectl's flags do."""
    values = {
        "Impersonate-User": [settings["impersonate_user"] or user.get("as")],
        "Impersonate-Uid": [user.get("as-uid")],
        "Impersonate-Group": settings["impersonate_groups"] or user.get("as-groups") or [],
    }
    for key, extra in (user.get("as-user-extra") or {}).items():
        values[f"Impersonate-Extra-{quote(key, safe='')}"] = extra
    return [(header, str(value)) for header, items in values.items() for value in items if value]


def _proxy(host: str, chosen: str | None, no_proxy: str | None) -> str:
    ambient = {} if chosen else getproxies()
    proxy = chosen or ambient.get(host.partition(":")[0]) or ""
    bypassed = no_proxy if chosen else f"{no_proxy or ambient.get('no', '')},{_LOOPBACK}"
    if not (proxy and bypassed):
        return proxy
    # It takes long to import, and only a run behind a proxy needs it.
    from requests.utils import should_bypass_proxies

    return "" if should_bypass_proxies(host, bypassed) else proxy
