"""This module keeps a client logged in, as its credentials expire or are rotated."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import urllib3

from .._common.errors import ClientSetupError, FleetError
from .auth import Credential
from .transport import Endpoint, open_pool


class Session(NamedTuple):
    credential: Credential
    pool: urllib3.PoolManager


class Sessions:
    def __init__(self, endpoint: Endpoint, reload_endpoint: Callable[[], Endpoint]) -> None:
        self.endpoint = endpoint
        self._reload_endpoint = reload_endpoint
        self._session: Session | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        if self._session:
            self._session.pool.clear()

    def current(self) -> Session:
        """Return the session. Log in at the first request, and again when the credential has expired."""
        with self._lock:
            previous = self._session
            if previous and time.time() < previous.credential.expires_at:
                return previous
            try:
                credential = self.endpoint.login()
                if previous and previous.credential.certificate == credential.certificate:
                    pool = previous.pool
                else:
                    pool = open_pool(self.endpoint, credential)
            except FleetError as error:
                raise ClientSetupError(str(error)) from error
            self._session = Session(credential, pool)
            return self._session

    def reload_credentials(self, rejected_session: Session) -> None:
        """Read the kubeconfig again, since a token, a certificate or the cluster's CA may have been rotated."""
        with self._lock, suppress(FleetError):
            if self._session is not rejected_session:
                # Another thread has reloaded them already.
                return
            endpoint = self._reload_endpoint()
            # The same context may point to another server by now, and a run must not switch clusters.
            if endpoint.host == self.endpoint.host:
                self.endpoint = endpoint
                self._session = None
                rejected_session.pool.clear()
