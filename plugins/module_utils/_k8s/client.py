"""Plain JSON over HTTP, with retries and errors that say what to do."""

from __future__ import annotations

import json
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import urllib3

from .._common.context import TaskContext
from .._common.data import Json, compact
from .._common.errors import FORBIDDEN, INVALID, NOT_FOUND, UNAUTHORIZED, AccessDenied, ApiError, FleetError
from .auth import Credential
from .kinds import Key, Kind
from .names import FIELD_MANAGER
from .transport import Endpoint, open_pool

PARALLEL_REQUESTS = 8
JSON = "application/json"
_USUAL_HEADERS = (("User-Agent", FIELD_MANAGER), ("Accept-Encoding", "gzip"))

_MALFORMED = "failed to create typed patch object"
_RETRIED = (429, 500, 502, 503, 504)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
# The server is asked to end a watch after the first, so one that is quiet for the second is on a dead connection.
WATCH_SECONDS, _SILENCE_SECONDS = 100, 120
_METHODS = {"get": "GET", "list": "GET", "create": "POST", "patch": "PATCH", "delete": "DELETE"}


def group_path(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"


def _path(key: Key, subresource: str) -> str:
    parts = ["namespaces", key.namespace] if key.namespace else []
    parts += [part for part in (key.kind.plural, key.name, subresource) if part]
    return "/".join([group_path(key.kind.api_version), *(quote(part, safe="") for part in parts)])


class Stream:
    """An open watch. One thread reads it, and any other may close it."""

    def __init__(self, response: Any) -> None:
        self._response = response

    def events(self) -> Iterator[Json]:
        rest = b""
        try:
            for chunk in self._response.stream(decode_content=True):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from map(json.loads, filter(None, lines))
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise ApiError("A watch was cut off.") from error
        finally:
            self._response.close()

    def close(self) -> None:
        # It may have ended already.
        with suppress(ValueError, RuntimeError, OSError):
            self._response.shutdown()


class _Session(NamedTuple):
    credential: Credential
    pool: urllib3.PoolManager


class Client:
    def __init__(
        self, endpoint: Endpoint, read_again: Callable[[], Endpoint], timeout: float, run: TaskContext
    ) -> None:
        self._endpoint, self._read_again = endpoint, read_again
        self._timeout = timeout
        self._run = run
        self._session: _Session | None = None
        self._refreshing = threading.Lock()

    def close(self) -> None:
        if self._session:
            self._session.pool.clear()

    def _current_session(self) -> _Session:
        """It logs in at the first request, and again when the credential has expired."""
        with self._refreshing:
            old = self._session
            if old and time.time() < old.credential.expires:
                return old
            try:
                credential = self._endpoint.login()
                is_same_certificate = old and old.credential.certificate == credential.certificate
                pool = old.pool if old and is_same_certificate else open_pool(self._endpoint, credential)
            except FleetError as error:
                raise ApiError(str(error)) from error
            self._session = _Session(credential, pool)
            return self._session

    def _read_credentials_again(self, refused: _Session) -> None:
        """A token, a certificate or the cluster's CA may have been rotated in their files."""
        with self._refreshing, suppress(FleetError):
            # The same context may have been given another server since.
            if self._session is refused and (fresh := self._read_again()).host == self._endpoint.host:
                self._endpoint, self._session = fresh, None
                refused.pool.clear()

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
        """`verb` is RBAC's. A list's key has no name."""
        address = key._replace(name="") if verb == "create" and not subresource else key
        url = f"{_path(address, subresource)}?{urlencode(compact(**(params or {})))}"
        headers = {"Content-Type": content_type, "Accept": accept}
        status, reply = self._exchange(_METHODS[verb], url, body, headers, _RETRIED if retries else ())
        if status >= 300:
            raise self._refusal(status, reply, verb, key, subresource)
        return reply

    def watch(self, key: Key, version: int, selectors: Mapping[str, str]) -> Stream:
        """What happens to a list after `version`. It is not retried: whoever watches can list again."""
        params = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS}
        url = f"{_path(key, '')}?{urlencode(compact(**params, resourceVersion=version, **selectors))}"
        timeout = urllib3.Timeout(connect=self._timeout, read=_SILENCE_SECONDS)
        try:
            response = self._request("GET", url, None, {"Accept": JSON}, timeout, is_stream=True)
            if response.status >= 300:
                raise self._refusal(response.status, self._decode(response), "watch", key)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(f"{self._server} cannot be watched: {self._transport_trouble(error)}.") from error
        return Stream(response)

    def find_kind(self, api_version: str, name: str) -> Kind | None:
        status, reply = self._exchange("GET", group_path(api_version), None, {"Accept": JSON})
        if status >= 300 and status != NOT_FOUND:
            raise self._refusal(status, reply, "get", Key(Kind("", "API", ""), "", api_version))
        served = (one for one in reply.get("resources", []) if one["kind"] == name and "/" not in one["name"])
        return next((Kind(api_version, name, one["name"], one["namespaced"]) for one in served), None)

    def _exchange(
        self,
        method: str,
        url: str,
        body: Json | None,
        headers: Mapping[str, str],
        retried: Sequence[int] = _RETRIED,
    ) -> tuple[int, Json]:
        """Repeating a write is safe: each is an apply, or carries a precondition, or is a create."""
        deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE
        while True:
            status, asked = 0, 0.0
            try:
                response = self._request(method, url, body, headers, max(deadline - time.monotonic(), 1))
            except urllib3.exceptions.HTTPError as error:
                trouble = self._transport_trouble(error)
            else:
                status = response.status
                if status not in retried:
                    return status, self._decode(response)
                said = str(self._decode(response).get("message") or response.reason)
                # The server calls it its own error when an apply has a field that the kind lacks.
                if said.startswith(_MALFORMED):
                    return INVALID, {"message": said.rpartition("): ")[2]}
                trouble = f"it answered {status}: {said}"
                retry_after = response.headers.get("Retry-After", "")
                asked = float(retry_after) if retry_after.isdecimal() else 0.0
            delay = max(asked, pause * random.uniform(1, 1.25))
            if time.monotonic() + delay > deadline:
                raise ApiError(
                    f"{self._server} did not serve {method} {url.partition('?')[0]} within {self._timeout:g} s "
                    f"(api_timeout): {trouble}.",
                    status,
                )
            if delay >= 1:
                self._run.progress(f"{self._server} is being tried again: {trouble}.")
            time.sleep(delay)
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _request(self, *request: Any, is_stream: bool = False) -> Any:
        session = self._current_session()
        with suppress(urllib3.exceptions.SSLError):
            response = self._send(session, *request, is_stream=is_stream)
            if response.status != UNAUTHORIZED:
                return response
            response.drain_conn()
        self._read_credentials_again(session)
        return self._send(self._current_session(), *request, is_stream=is_stream)

    def _send(
        self,
        session: _Session,
        method: str,
        url: str,
        body: Json | None,
        headers: Mapping[str, str],
        timeout: float | urllib3.Timeout,
        *,
        is_stream: bool = False,
    ) -> Any:
        sent = urllib3.HTTPHeaderDict([*self._endpoint.headers, *_USUAL_HEADERS, *headers.items()])
        host, login = self._endpoint.host, session.credential.authorization
        # Not earlier, since a credential helper can take longer than a Lease lasts.
        if not is_stream and (stop_reason := self._run.stop_reason()):
            raise ApiError(stop_reason)
        if login:
            if not login.strip().isprintable() or not login.isascii():
                raise ApiError("The token holds a line break or another character that no token has.")
            sent["Authorization"] = login.strip()
        # An apply is parsed as YAML, which reads JSON's surrogate pairs as errors.
        data = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        return session.pool.request(
            method, host + url, body=data, headers=sent, timeout=timeout, retries=False, preload_content=not is_stream
        )

    @property
    def _server(self) -> str:
        return f"The API server at {self._endpoint.server}"

    def _transport_trouble(self, error: urllib3.exceptions.HTTPError) -> str:
        text = str(error)
        if "CERTIFICATE_VERIFY_FAILED" in text or "WRONG_VERSION_NUMBER" in text or "PEM" in text:
            raise ApiError(f"{self._server} cannot be trusted or spoken to: {text}. Check host and ca_cert.") from error
        if isinstance(error, urllib3.exceptions.LocationValueError):
            raise ApiError("host is not a URL such as https://cluster.example.com:6443.") from None
        if isinstance(error, urllib3.exceptions.ProxyError):
            return f"its proxy failed ({error.original_error})"
        if self._endpoint.proxy and isinstance(error, urllib3.exceptions.NewConnectionError):
            return f"no connection through its proxy ({text.rpartition(': ')[2]})"
        if isinstance(error, urllib3.exceptions.NewConnectionError):
            return f"no connection ({getattr(error.__cause__, 'strerror', None) or 'unreachable'})"
        return "no answer" if isinstance(error, urllib3.exceptions.TimeoutError) else "the connection was dropped"

    def _decode(self, response: Any) -> Json:
        try:
            reply = json.loads(response.data)
        except ValueError:
            reply = None
        if isinstance(reply, dict):
            return reply
        if response.status < 300:
            raise ApiError(f"{self._server} does not answer as Kubernetes does. Check host and proxy.")
        return {}

    def _refusal(self, status: int, reply: Json, verb: str, key: Key, subresource: str = "") -> ApiError:
        said = str(reply.get("message") or f"status {status}").rstrip(".")
        if status == UNAUTHORIZED:
            return AccessDenied(f"{self._server} does not accept the credentials. They may have expired.", status)
        # A quota or an admission webhook answers 403 too.
        if status == FORBIDDEN and " cannot " in said and "User " in said:
            return AccessDenied(
                f"Permission is missing: {said[said.index('User ') :]}. Grant it, then run again.", status, said
            )
        subject, part = str(key) if key.name else key.kind.plural, f"its {subresource}" if subresource else "it"
        return ApiError(f"{subject}: the API server refused to {verb} {part}: {said}.", status, said)
