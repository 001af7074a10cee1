"""This module gets a kubeconfig user's credential: from its fields, an exec plugin or an auth provider."""

from __future__ import annotations

import base64
import json
import math
import os
import subprocess
import time
from dataclasses import dataclass, field
from datetime import datetime

import urllib3

from .._common.data import Json, compact, major_minor
from .._common.errors import KUBERNETES_REQUIREMENT, FleetError, missing_package
from .kubeconfig import Entry, read_file

# A token in a file can be rotated. kubectl reads the file again at the same interval.
_TOKEN_RELOAD_SECONDS = 60
_PLUGIN_TIMEOUT_SECONDS = 120
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True)
class Credential:
    """A credential is an Authorization header, a client certificate with its key, or both."""

    authorization: str = field(default="", repr=False)
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)
    # This is a Unix timestamp.
    expires_at: float = math.inf


def load_credential(user: Entry, cluster: Entry, *, persist: bool) -> Credential:
    """Return the user's credential. As in kubectl, an exec plugin runs only if the user has no other one.

    With `persist`, a token that an auth provider refreshes is saved to the kubeconfig.
    """
    fields = user.fields
    certificate, key = user.content("client-certificate"), user.content("client-key")
    authorization = ""
    expires_at = math.inf
    if fields.get("tokenFile"):
        token = read_file(user.path(fields["tokenFile"]), "The token file").decode(errors="replace")
        authorization = f"Bearer {token.strip()}"
        expires_at = time.time() + _TOKEN_RELOAD_SECONDS
    elif fields.get("token"):
        authorization = f"Bearer {str(fields['token']).strip()}"
    elif fields.get("password"):
        headers = urllib3.make_headers(basic_auth=f"{fields.get('username')}:{fields['password']}")
        authorization = headers["authorization"]
    elif fields.get("auth-provider"):
        authorization = _authorization_from_provider(user, persist=persist)
        expires_at = time.time() + _TOKEN_RELOAD_SECONDS
    elif fields.get("exec") and not certificate:
        return _credential_from_plugin(user, cluster)
    return Credential(authorization, certificate, key, expires_at)


def _authorization_from_provider(user: Entry, *, persist: bool) -> str:
    """The `kubernetes` package refreshes an OIDC token, and puts the new one into the user's entry."""
    import kubernetes
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    # An older version keeps the token under another key.
    if major_minor(kubernetes.__version__) < (37, 0):
        raise missing_package("kubernetes", f"too old ({kubernetes.__version__})", KUBERNETES_REQUIREMENT)
    provider = user.fields["auth-provider"]
    config = {
        "users": [{"name": "user", "user": {"auth-provider": provider}}],
        "clusters": [{"name": "cluster", "cluster": {}}],
        "contexts": [{"name": "context", "context": {"cluster": "cluster", "user": "user"}}],
    }
    configuration = Configuration()
    title = f"The kubeconfig's auth-provider {provider.get('name')}"
    try:
        save = user.file.save if persist and user.file else None
        KubeConfigLoader(config, "context", config_persister=save).load_and_set(configuration)
    except Exception as error:  # noqa: BLE001
        # The error can come from any of several libraries, and its text can contain a token.
        raise FleetError(f"{title} gave no token ({type(error).__name__}). Log in again.") from None
    if not configuration.api_key:
        raise FleetError(f"{title} gave no token. Log in again, or use an exec plugin.")
    return str(configuration.api_key["BearerToken"])


def _credential_from_plugin(user: Entry, cluster: Entry) -> Credential:
    plugin = user.fields["exec"]
    title = f"The kubeconfig's exec plugin {plugin.get('command')}"
    if plugin.get("interactiveMode") == "Always":
        raise FleetError(f"{title} needs a terminal (interactiveMode: Always), and a task has none.")
    try:
        process = _run_plugin(plugin, user, cluster)
    except OSError as error:
        hint = " ".join(str(plugin.get("installHint") or "Install it, or put it on PATH.").split())
        raise FleetError(f"{title} cannot be run: {error.strerror}. {hint}") from error
    except subprocess.TimeoutExpired:
        message = f"{title} gave no answer within {_PLUGIN_TIMEOUT_SECONDS} s. Log in with kubectl first."
        raise FleetError(message) from None
    if process.returncode:
        stderr_tail = " ".join(process.stderr.split())[-500:]
        raise FleetError(f"{title} failed with exit code {process.returncode}. {stderr_tail}".strip())
    try:
        return _parse_exec_status(json.loads(process.stdout)["status"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FleetError(f"{title} printed no ExecCredential with a token, or a certificate and its key.") from None


def _run_plugin(plugin: Json, user: Entry, cluster: Entry) -> subprocess.CompletedProcess[str]:
    command = str(plugin.get("command"))
    # As in kubectl, a command with a directory in it is relative to the kubeconfig.
    executable = user.path(command).absolute() if os.sep in command else command
    spec: Json = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec |= compact(cluster=_cluster_info(cluster))
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    variables = {str(variable["name"]): str(variable["value"]) for variable in plugin.get("env") or []}
    return subprocess.run(
        [executable, *map(str, plugin.get("args") or [])],
        env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_PLUGIN_TIMEOUT_SECONDS,
        check=False,
    )


def _cluster_info(cluster: Entry) -> Json:
    names = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    info = {name: cluster.fields.get(name) for name in names}
    info["certificate-authority-data"] = base64.b64encode(cluster.content("certificate-authority")).decode()
    extensions = {item["name"]: item["extension"] for item in cluster.fields.get("extensions") or []}
    return compact(**info, config=extensions.get(_EXEC_EXTENSION))


def _parse_exec_status(status: Json) -> Credential:
    """Return the credential in an ExecCredential's status. Raise ValueError if it holds none."""
    token, expiry = status.get("token"), status.get("expirationTimestamp")
    certificate, key = (status.get(name, "").encode() for name in ("clientCertificateData", "clientKeyData"))
    if not (token or (certificate and key)):
        raise ValueError
    expires_at = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
    return Credential(f"Bearer {token}" if token else "", certificate, key, expires_at)
