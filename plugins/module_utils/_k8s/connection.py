"""Finds credentials the way kubernetes.core does: options, then K8S_AUTH_* variables, then kubeconfig or the pod's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import quote
from urllib.request import getproxies

import urllib3

from .._common.context import ClusterInfo, TaskContext
from .._common.data import Json
from .._common.errors import FleetError
from .auth import credential_of
from .client import Client
from .kubeconfig import DEFAULT_PATH, Context, Entry, load_context
from .options import ConnectionOptions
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
def connect(options: ConnectionOptions, task_context: TaskContext) -> Iterator[Client]:
    if isinstance(task_context, ConnectedContext):
        yield task_context.client
        return
    if options.api_timeout <= 0:
        raise FleetError("api_timeout must be above 0. Nothing was changed.")
    endpoint = _endpoint(options)
    is_verified = endpoint.verifies_tls and endpoint.host.startswith("https://")
    task_context.on_connect(ClusterInfo(endpoint.context, endpoint.server, is_verified))
    # After a `kubectl config use-context`, the same file would give another cluster or user.
    pinned = replace(options, context=endpoint.context or options.context)
    client = Client(endpoint, partial(_endpoint, pinned), options.api_timeout, task_context)
    try:
        yield client
    finally:
        client.close()


def _endpoint(options: ConnectionOptions) -> Endpoint:
    context = _context(options)
    cluster = _with_files(context.cluster, ca_cert=options.ca_cert)
    user = _with_login(
        _with_files(context.user, client_cert=options.client_cert, client_key=options.client_key), options
    )
    host = str(options.host or cluster.fields.get("server") or "").rstrip("/")
    if not host:
        raise FleetError(f"The cluster of the kubeconfig's context {context.name} has no server.")
    host = host if "://" in host else f"https://{host}"
    verifies_tls = options.validate_certs
    if verifies_tls is None:
        verifies_tls = cluster.fields.get("insecure-skip-tls-verify") is not True
    return Endpoint(
        host=host,
        context=context.name,
        login=partial(credential_of, user, cluster, persist=bool(options.persist_config)),
        headers=_impersonation(user.fields, options),
        verifies_tls=verifies_tls,
        authority=cluster.content("certificate-authority") if verifies_tls else b"",
        server_name=cluster.fields.get("tls-server-name") or "",
        proxy=_proxy(host, options.proxy or cluster.fields.get("proxy-url"), options.no_proxy),
        proxy_headers=urllib3.make_headers(**(options.proxy_headers or {})),
    )


def _context(options: ConnectionOptions) -> Context:
    has_login = options.api_key or options.password or options.client_key
    if options.host and has_login and not options.kubeconfig:
        return Context("", Entry({}), Entry({}))
    source = options.kubeconfig or os.environ.get("KUBECONFIG")
    if isinstance(source, str) and "\n" in source:
        raise FleetError("kubeconfig must be a path or a mapping. For a kubeconfig's text, add the from_yaml filter.")
    address, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not (source or options.context) and address and (_POD_FILES / "token").is_file():
        server = f"https://[{address}]:{port}" if ":" in address else f"https://{address}:{port}"
        cluster = {"server": server, "certificate-authority": _POD_FILES / "ca.crt"}
        return Context("", Entry(cluster), Entry({"tokenFile": _POD_FILES / "token"}))
    return load_context(source or DEFAULT_PATH, options.context)


def _with_files(entry: Entry, **paths: str | None) -> Entry:
    fields = dict(entry.fields)
    for option, path in paths.items():
        if not path:
            continue
        if not os.path.isfile(path):
            raise FleetError(f"{option} must be the path of a file, and there is none at the one given.")
        fields |= {_FILES[option]: os.path.abspath(path), f"{_FILES[option]}-data": None}
    return replace(entry, fields=fields)


def _with_login(user: Entry, options: ConnectionOptions) -> Entry:
    if not (options.api_key or options.password):
        return user
    login = {"token": options.api_key, "username": options.username, "password": options.password}
    return replace(user, fields={**user.fields, **login, "tokenFile": None})


def _impersonation(user: Json, options: ConnectionOptions) -> list[tuple[str, str]]:
    """The options win over the kubeconfig's `as` and `as-groups`, as kubectl's flags do."""
    values = {
        "Impersonate-User": [options.impersonate_user or user.get("as")],
        "Impersonate-Uid": [user.get("as-uid")],
        "Impersonate-Group": options.impersonate_groups or user.get("as-groups") or [],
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
