"""This module connects to the API server.

It looks for settings in the same order as kubernetes.core: the task's options, the K8S_AUTH_* variables, and then a
kubeconfig or the pod's ServiceAccount.
"""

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
from .auth import load_credential
from .client import Client
from .kubeconfig import DEFAULT_PATH, Context, Entry, load_context
from .options import ConnectionOptions
from .transport import Endpoint

_POD_FILES = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# This maps each option that names a file to the kubeconfig's field for the same file.
_FILE_FIELDS = {"ca_cert": "certificate-authority", "client_cert": "client-certificate", "client_key": "client-key"}
# As in kubectl, a proxy from the environment is not used for these addresses.
_LOOPBACK = "localhost,127.0.0.0/8,::1"


@dataclass(frozen=True, kw_only=True)
class ConnectedContext(TaskContext):
    """A task in this context reuses an open client, which saves TLS handshakes and perhaps an exec plugin's run."""

    client: Client


@contextmanager
def connect(options: ConnectionOptions, task_context: TaskContext) -> Iterator[Client]:
    """Yield a client for the options and close it afterwards, or yield the one that the context already has."""
    if isinstance(task_context, ConnectedContext):
        yield task_context.client
        return
    if options.api_timeout <= 0:
        raise FleetError("api_timeout must be above 0. Nothing was changed.")
    endpoint = _build_endpoint(options)
    is_verified = endpoint.verifies_tls and endpoint.host.startswith("https://")
    task_context.on_connect(ClusterInfo(endpoint.context, endpoint.server, is_verified))
    # After a `kubectl config use-context`, the same file would give another cluster or user.
    pinned_options = replace(options, context=endpoint.context or options.context)
    client = Client(endpoint, partial(_build_endpoint, pinned_options), options.api_timeout, task_context)
    try:
        yield client
    finally:
        client.close()


def _build_endpoint(options: ConnectionOptions) -> Endpoint:
    """Return the endpoint of the kubeconfig's context, with the options laid over it."""
    context = _find_context(options)
    cluster = _with_file_options(context.cluster, ca_cert=options.ca_cert)
    user = _with_file_options(context.user, client_cert=options.client_cert, client_key=options.client_key)
    user = _with_login_options(user, options)
    host = str(options.host or cluster.fields.get("server") or "").rstrip("/")
    if not host:
        raise FleetError(f"The cluster of the kubeconfig's context {context.name} has no server.")
    if "://" not in host:
        host = f"https://{host}"
    verifies_tls = options.validate_certs
    if verifies_tls is None:
        verifies_tls = cluster.fields.get("insecure-skip-tls-verify") is not True
    return Endpoint(
        host=host,
        context=context.name,
        login=partial(load_credential, user, cluster, persist=bool(options.persist_config)),
        headers=_impersonation_headers(user.fields, options),
        verifies_tls=verifies_tls,
        ca_certificate=cluster.content("certificate-authority") if verifies_tls else b"",
        server_name=cluster.fields.get("tls-server-name") or "",
        proxy=_choose_proxy(host, options.proxy or cluster.fields.get("proxy-url"), options.no_proxy),
        proxy_headers=urllib3.make_headers(**(options.proxy_headers or {})),
    )


def _find_context(options: ConnectionOptions) -> Context:
    has_login = options.api_key or options.password or options.client_key
    if options.host and has_login and not options.kubeconfig:
        return Context("", Entry({}), Entry({}))
    source = options.kubeconfig or os.environ.get("KUBECONFIG")
    if isinstance(source, str) and "\n" in source:
        raise FleetError("kubeconfig must be a path or a mapping. For a kubeconfig's text, add the from_yaml filter.")
    if not (source or options.context) and (in_cluster := _in_cluster_context()):
        return in_cluster
    return load_context(source or DEFAULT_PATH, options.context)


def _in_cluster_context() -> Context | None:
    """Return a context for the pod's ServiceAccount, or None if this process does not run in a pod that has one."""
    address = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    token_file = _POD_FILES / "token"
    if not address or not token_file.is_file():
        return None
    server = f"https://[{address}]:{port}" if ":" in address else f"https://{address}:{port}"
    cluster = {"server": server, "certificate-authority": _POD_FILES / "ca.crt"}
    return Context("", Entry(cluster), Entry({"tokenFile": token_file}))


def _with_file_options(entry: Entry, **paths: str | None) -> Entry:
    fields = dict(entry.fields)
    for option, path in paths.items():
        if not path:
            continue
        if not os.path.isfile(path):
            raise FleetError(f"{option} must be the path of a file, and the given path is not.")
        fields |= {_FILE_FIELDS[option]: os.path.abspath(path), f"{_FILE_FIELDS[option]}-data": None}
    return replace(entry, fields=fields)


def _with_login_options(user: Entry, options: ConnectionOptions) -> Entry:
    if not (options.api_key or options.password):
        return user
    login = {"token": options.api_key, "username": options.username, "password": options.password}
    return replace(user, fields={**user.fields, **login, "tokenFile": None})


def _impersonation_headers(user: Json, options: ConnectionOptions) -> list[tuple[str, str]]:
    """The options win over the kubeconfig's `as` and `as-groups`, as kubectl's flags do."""
    values = {
        "Impersonate-User": [options.impersonate_user or user.get("as")],
        "Impersonate-Uid": [user.get("as-uid")],
        "Impersonate-Group": options.impersonate_groups or user.get("as-groups") or [],
    }
    for key, extra in (user.get("as-user-extra") or {}).items():
        values[f"Impersonate-Extra-{quote(key, safe='')}"] = extra
    return [(header, str(value)) for header, items in values.items() for value in items if value]


def _choose_proxy(host: str, configured_proxy: str | None, no_proxy: str | None) -> str:
    """Return the proxy for the host, or an empty string. A configured proxy wins over the environment's."""
    if configured_proxy:
        proxy, bypassed = configured_proxy, no_proxy
    else:
        environment = getproxies()
        proxy = environment.get(host.partition(":")[0]) or ""
        bypassed = f"{no_proxy or environment.get('no', '')},{_LOOPBACK}"
    if not (proxy and bypassed):
        return proxy
    # requests is slow to import, and only a run behind a proxy needs it.
    from requests.utils import should_bypass_proxies

    return "" if should_bypass_proxies(host, bypassed) else proxy
