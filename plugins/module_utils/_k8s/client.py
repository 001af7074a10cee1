"""This module is the HTTP client for the API server.

It retries with exponential backoff, reloads credentials that were rotated, and raises errors that give a next step.
"""

from __future__ import annotations

import copy
import json
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from .._common.context import TaskContext
from .._common.data import Json, compact
from .._common.errors import (
    FORBIDDEN,
    INVALID,
    NOT_FOUND,
    UNAUTHORIZED,
    AccessDenied,
    ApiError,
    ClientSetupError,
)
from .kinds import Key, Kind
from .names import FIELD_MANAGER
from .sessions import Session, Sessions
from .transport import Endpoint

PARALLEL_REQUESTS = 8
JSON = "application/json"
_COMMON_HEADERS = (("User-Agent", FIELD_MANAGER), ("Accept-Encoding", "gzip"))
_HTTP_METHODS = {"get": "GET", "list": "GET", "create": "POST", "patch": "PATCH", "delete": "DELETE"}

_RETRY_STATUSES = (429, 500, 502, 503, 504)
_FIRST_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 5.0
# The server answers 500 with this message when an apply has a field that the kind lacks. No retry would help.
_INVALID_APPLY_MESSAGE = "failed to create typed patch object"
# The server is asked to end a watch after this time, so one that is silent for much longer has a dead connection.
WATCH_SECONDS = 100
_WATCH_READ_TIMEOUT_SECONDS = 120


def _group_path(api_version: str) -> str:
    root = "apis" if "/" in api_version else "api"
    return f"/{root}/{quote(api_version)}"


def _resource_path(key: Key, subresource: str = "") -> str:
    parts = ["namespaces", key.namespace] if key.namespace else []
    parts += [part for part in (key.kind.plural, key.name, subresource) if part]
    return "/".join([_group_path(key.kind.api_version), *(quote(part, safe="") for part in parts)])


def _retry_after_seconds(response: Any) -> float:
    header = response.headers.get("Retry-After", "")
    return float(header) if header.isdecimal() else 0.0


class WatchStream:
    """This is the response of an open watch. One thread reads it, and any other may close it."""

    def __init__(self, response: Any) -> None:
        self._response = response

    def events(self) -> Iterator[Json]:
        """Yield the watch's events until the server ends it. Raise ApiError if the connection breaks."""
        partial_line = b""
        try:
            for chunk in self._response.stream(decode_content=True):
                *lines, partial_line = (partial_line + chunk).split(b"\n")
                yield from (json.loads(line) for line in lines if line)
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise ApiError("The connection of a watch was lost.") from error
        finally:
            self._response.close()

    def close(self) -> None:
        # The watch may have ended already.
        with suppress(ValueError, RuntimeError, OSError):
            self._response.shutdown()


class Client:
    """A client sends JSON requests to one API server. Several threads may share it."""

    def __init__(
        self, endpoint: Endpoint, reload_endpoint: Callable[[], Endpoint], timeout: float, context: TaskContext
    ) -> None:
        self._sessions = Sessions(endpoint, reload_endpoint)
        self._timeout = timeout
        self._context = context

    def with_stop_reason(self, stop_reason: Callable[[], str]) -> Client:
        """Return a client with the same login and connections, whose requests something else can stop."""
        client = copy.copy(self)
        client._context = replace(self._context, stop_reason=stop_reason)
        return client

    def close(self) -> None:
        self._sessions.close()

    def call(
        self,
        verb: str,
        key: Key,
        body: Json | None = None,
        *,
        params: Mapping[str, object] | None = None,
        subresource: str = "",
        content_type: str = JSON,
        accept: str = JSON,
        retries: bool = True,
    ) -> Json:
        """Send a request and return the reply. Raise ApiError if the server refuses it or cannot be reached.

        `verb` is an RBAC verb. For a list, the key has no name. With `retries` off, only a failed connection is
        retried, and an error status is not.
        """
        target = key._replace(name="") if verb == "create" and not subresource else key
        url = f"{_resource_path(target, subresource)}?{urlencode(compact(**(params or {})))}"
        headers = {"Content-Type": content_type, "Accept": accept}
        retry_statuses = _RETRY_STATUSES if retries else ()
        status, reply = self._request_with_backoff(_HTTP_METHODS[verb], url, body, headers, retry_statuses)
        if status >= 300:
            raise self._status_error(status, reply, verb, key, subresource)
        return reply

    def watch(self, key: Key, version: int, selectors: Mapping[str, str]) -> WatchStream:
        """Open a watch that starts after a resource version. It is not retried, since its informer has a backoff."""
        params = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS}
        url = f"{_resource_path(key)}?{urlencode(compact(**params, resourceVersion=version, **selectors))}"
        timeout = urllib3.Timeout(connect=self._timeout, read=_WATCH_READ_TIMEOUT_SECONDS)
        try:
            response = self._request("GET", url, None, {"Accept": JSON}, timeout, is_stream=True)
            if response.status >= 300:
                raise self._status_error(response.status, self._decode(response), "watch", key)
        except urllib3.exceptions.HTTPError as error:
            self._raise_if_permanent(error)
            raise ApiError(f"{self._server} cannot be watched: {self._describe_connection_error(error)}.") from error
        return WatchStream(response)

    def read_log(self, pod: Key, params: Mapping[str, object], timeout: float | None = None) -> str:
        """Return a pod's log. It is not retried, since the server answers 500 for as long as the kubelet is away."""
        try:
            url = f"{_resource_path(pod, 'log')}?{urlencode(params)}"
            response = self._request("GET", url, None, {}, min(timeout or self._timeout, self._timeout))
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(f"{self._server} sent no log: {self._describe_connection_error(error)}.") from error
        if response.status >= 300:
            raise self._status_error(response.status, self._decode(response), "get", pod, "log")
        return str(response.data.decode(errors="replace"))

    def ping(self) -> None:
        """Wait until the server answers. Raise ApiError as any request would, if it does not in time."""
        status, reply = self._request_with_backoff("GET", "/version", None, {"Accept": JSON})
        if status == UNAUTHORIZED:
            raise self._status_error(status, reply, "get", Key(Kind("", "API", ""), "", "version"))

    def await_ready(self) -> None:
        """Give a server that has just started the time to get ready. One that never says so is used all the same."""
        with suppress(ApiError):
            self._request_with_backoff("GET", "/readyz", None, {})

    def raise_if_stopped(self) -> None:
        if stop_reason := self._context.stop_reason():
            raise ApiError(stop_reason)

    def find_kind(self, api_version: str, name: str) -> Kind | None:
        """Look up a kind through API discovery. Return None if the cluster does not serve it."""
        status, reply = self._request_with_backoff("GET", _group_path(api_version), None, {"Accept": JSON})
        if status >= 300 and status != NOT_FOUND:
            raise self._status_error(status, reply, "get", Key(Kind("", "API", ""), "", api_version))
        for resource in reply.get("resources", []):
            # A subresource, such as pods/status, is listed with its parent's kind.
            if resource["kind"] == name and "/" not in resource["name"]:
                return Kind(api_version, name, resource["name"], resource["namespaced"])
        return None

    def _request_with_backoff(
        self,
        method: str,
        url: str,
        body: Json | None,
        headers: Mapping[str, str],
        retry_statuses: Sequence[int] = _RETRY_STATUSES,
    ) -> tuple[int, Json]:
        """Return the status and the reply, retrying with exponential backoff until the timeout.

        A write is safe to retry, since each is an apply, a create, or carries a precondition.
        """
        deadline = time.monotonic() + self._timeout
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            try:
                response = self._request(method, url, body, headers, max(deadline - time.monotonic(), 1))
            except urllib3.exceptions.HTTPError as error:
                self._raise_if_permanent(error)
                status, retry_after = 0, 0.0
                cause = self._describe_connection_error(error)
            else:
                status, reply = response.status, self._decode(response)
                if status not in retry_statuses:
                    return status, reply
                message = str(reply.get("message") or response.reason)
                if message.startswith(_INVALID_APPLY_MESSAGE):
                    return INVALID, {"message": message.rpartition("): ")[2]}
                cause = f"it answered {status}: {message}"
                retry_after = _retry_after_seconds(response)
            delay = max(retry_after, backoff * random.uniform(1, 1.25))
            if time.monotonic() + delay > deadline:
                raise ApiError(
                    f"{self._server} did not serve {method} {url.partition('?')[0]} within {self._timeout:g} s "
                    f"(api_timeout): {cause}. Check that this is the right cluster, and that it is up.",
                    status,
                )
            if delay >= 1:
                self._context.progress(f"{self._server} did not serve a request: {cause}. Retrying.")
            time.sleep(delay)
            backoff = min(backoff * 2, _MAX_BACKOFF_SECONDS)

    def _request(self, *request: Any, is_stream: bool = False) -> Any:
        """Send a request. After a 401 or a TLS error, reload the credentials and send it once more."""
        session = self._sessions.current()
        with suppress(urllib3.exceptions.SSLError):
            response = self._send(session, *request, is_stream=is_stream)
            if response.status != UNAUTHORIZED:
                return response
            response.drain_conn()
        self._sessions.reload_credentials(session)
        return self._send(self._sessions.current(), *request, is_stream=is_stream)

    def _send(
        self,
        session: Session,
        method: str,
        url: str,
        body: Json | None,
        headers: Mapping[str, str],
        timeout: float | urllib3.Timeout,
        *,
        is_stream: bool = False,
    ) -> Any:
        all_headers = urllib3.HTTPHeaderDict([*self._sessions.endpoint.headers, *_COMMON_HEADERS, *headers.items()])
        host = self._sessions.endpoint.host
        # This check comes after the login, since an exec plugin can take longer than a Lease lasts.
        if not is_stream:
            self.raise_if_stopped()
        if authorization := session.credential.authorization:
            if not authorization.strip().isprintable() or not authorization.isascii():
                raise ClientSetupError("The token contains a line break or another invalid character.")
            all_headers["Authorization"] = authorization.strip()
        # The server parses an apply as YAML, which rejects the surrogate pairs that JSON escapes would produce.
        data = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        return session.pool.request(
            method,
            host + url,
            body=data,
            headers=all_headers,
            timeout=timeout,
            retries=False,
            preload_content=not is_stream,
        )

    @property
    def _server(self) -> str:
        return f"The API server at {self._sessions.endpoint.server}"

    def _raise_if_permanent(self, error: urllib3.exceptions.HTTPError) -> None:
        """Raise ApiError if the connection failed because of a wrong setting, which no retry would fix."""
        text = str(error)
        if "CERTIFICATE_VERIFY_FAILED" in text or "WRONG_VERSION_NUMBER" in text or "PEM" in text:
            message = f"{self._server} cannot be trusted, or the TLS handshake failed: {text}. Check host and ca_cert."
            raise ApiError(message) from error
        if isinstance(error, urllib3.exceptions.LocationValueError):
            raise ClientSetupError("host is not a URL such as https://cluster.example.com:6443.") from None

    def _describe_connection_error(self, error: urllib3.exceptions.HTTPError) -> str:
        if isinstance(error, urllib3.exceptions.ProxyError):
            return f"its proxy failed ({error.original_error})"
        if isinstance(error, urllib3.exceptions.NewConnectionError):
            if self._sessions.endpoint.proxy:
                return f"no connection through its proxy ({str(error).rpartition(': ')[2]})"
            return f"no connection ({getattr(error.__cause__, 'strerror', None) or 'unreachable'})"
        if isinstance(error, urllib3.exceptions.TimeoutError):
            return "no answer"
        return "the connection was dropped"

    def _decode(self, response: Any) -> Json:
        """Return the response's JSON. An error response need not have any, since it may come from a proxy."""
        try:
            reply = json.loads(response.data)
        except ValueError:
            reply = None
        if isinstance(reply, dict):
            return reply
        if response.status < 300:
            raise ApiError(f"{self._server} does not answer as Kubernetes does. Check host and proxy.")
        return {}

    def _status_error(self, status: int, reply: Json, verb: str, key: Key, subresource: str = "") -> ApiError:
        """Return the error for a request that the server refused."""
        message = str(reply.get("message") or f"status {status}").rstrip(".")
        if status == UNAUTHORIZED:
            return AccessDenied(f"{self._server} does not accept the credentials. They may have expired.", status)
        # A quota or an admission webhook answers 403 too, so only the wording shows that RBAC denied the request.
        if status == FORBIDDEN and " cannot " in message and "User " in message:
            denial = message[message.index("User ") :]
            return AccessDenied(f"Permission is missing: {denial}. Grant it, then run again.", status, message)
        subject = str(key) if key.name else key.kind.plural
        target = f"its {subresource}" if subresource else "it"
        return ApiError(f"the API server refused to {verb} {target}: {message}.", status, message, subject=subject)
