"""This module opens the connection pool for one API server, with its TLS settings and its proxy."""

from __future__ import annotations

import ssl
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import urllib3

from .._common.errors import FleetError, missing_package
from .auth import Credential

# Each watch has a connection too, and urllib3 logs a warning for each that the pool has no room to keep.
_POOL_SIZE = 200


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """An endpoint holds everything that it takes to reach an API server and log in to it."""

    host: str
    # This is the name of the kubeconfig's context, if one is used.
    context: str = ""
    login: Callable[[], Credential]
    # These are the Impersonate-* headers.
    headers: Sequence[tuple[str, str]] = ()
    verifies_tls: bool = True
    # If this is empty, the system's CAs are trusted.
    ca_certificate: bytes = b""
    server_name: str = ""
    proxy: str = field(default="", repr=False)
    proxy_headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def server(self) -> str:
        """Return the URL without a user name or password, so that messages can show it."""
        scheme, separator, rest = self.host.partition("://")
        return scheme + separator + rest.rpartition("@")[2]


def open_pool(endpoint: Endpoint, credential: Credential) -> urllib3.PoolManager:
    context = _tls_context(endpoint, credential)
    options: dict[str, Any] = {"maxsize": _POOL_SIZE, "ssl_context": context, "cert_reqs": context.verify_mode}
    if endpoint.server_name:
        options["server_hostname"] = endpoint.server_name
    if not endpoint.verifies_tls:
        # Every task already warns about this in its result.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return _open_proxy_pool(endpoint, options) if endpoint.proxy else urllib3.PoolManager(**options)


def _tls_context(endpoint: Endpoint, credential: Credential) -> ssl.SSLContext:
    """Python's default context is stricter than kubectl from 3.13 on, and rejects the CAs of many older clusters."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in Go, the trusted certificate may be an intermediate CA.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not endpoint.verifies_tls:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif not endpoint.ca_certificate:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=endpoint.ca_certificate.decode("ascii", errors="ignore"))
        except ssl.SSLError:
            raise FleetError("The cluster's CA (ca_cert, or the kubeconfig's) is not a PEM certificate.") from None
    if credential.certificate or credential.key:
        _load_client_certificate(context, credential)
    return context


def _load_client_certificate(context: ssl.SSLContext, credential: Credential) -> None:
    """OpenSSL reads only files. The ones used here have no name, so not even a killed process leaves a key on disk."""
    with tempfile.TemporaryFile() as certificate, tempfile.TemporaryFile() as key:
        # A certificate's file may hold the key too.
        for file, content in ((certificate, credential.certificate), (key, credential.key or credential.certificate)):
            file.write(content)
            file.seek(0)
        try:
            context.load_cert_chain(f"/dev/fd/{certificate.fileno()}", f"/dev/fd/{key.fileno()}", password="")
        except ssl.SSLError:
            raise FleetError("The client certificate and its key are not a matching pair in unencrypted PEM.") from None


def _open_proxy_pool(endpoint: Endpoint, options: dict[str, Any]) -> urllib3.PoolManager:
    try:
        url = urllib3.util.parse_url(endpoint.proxy if "://" in endpoint.proxy else f"http://{endpoint.proxy}")
    except urllib3.exceptions.LocationParseError:
        raise FleetError("The proxy is not a URL. In a password, write / as %2F and @ as %40.") from None
    address = url._replace(auth=None)
    if url.scheme in ("http", "https"):
        auth_header = urllib3.make_headers(proxy_basic_auth=unquote(url.auth)) if url.auth else {}
        return urllib3.ProxyManager(address.url, proxy_headers={**auth_header, **endpoint.proxy_headers}, **options)
    if url.scheme not in ("socks5", "socks5h"):
        raise FleetError(f"The proxy's scheme is {url.scheme}. Use http, https or socks5.")
    try:
        import socks  # noqa: F401
    except ImportError as error:
        raise missing_package("PySocks", "needed for a SOCKS proxy, and missing", "PySocks") from error
    from urllib3.contrib.socks import SOCKSProxyManager

    user, _, password = (url.auth or "").partition(":")
    # kubectl has the proxy resolve the server's name, which is what socks5h means here.
    address = address._replace(scheme="socks5h")
    return SOCKSProxyManager(address.url, unquote(user) or None, unquote(password) or None, **options)
