"""This module tracks the operator's liveness, serves /healthz and /metrics, and notifies systemd's watchdog."""

from __future__ import annotations

import os
import socket
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, Literal

from prometheus_client import CollectorRegistry, MetricsHandler

# This is added to the timeout of one request. The loop keeps running while the API server is down, so it stays healthy.
STUCK_SECONDS = 120
_ALL_ADDRESSES = "::"


class Heartbeat:
    """A heartbeat records when the reconcile loop, the leader election and the fleet check last made progress."""

    def __init__(self, api_timeout: float) -> None:
        self._timeout = STUCK_SECONDS + api_timeout
        self._last_beats = dict.fromkeys(("loop", "election"), time.monotonic())

    def beat(self, component: Literal["loop", "election", "fleet check"]) -> None:
        self._last_beats[component] = time.monotonic()

    def forget_fleet_check(self) -> None:
        self._last_beats.pop("fleet check", None)

    @property
    def stuck_message(self) -> str:
        """Return a message that names the stuck component, or an empty string if all are alive."""
        for component, last_beat in list(self._last_beats.items()):
            if time.monotonic() - last_beat > self._timeout:
                return f"The {component} has been stuck for over {self._timeout:g} s."
        return ""


def notify_systemd(message: str) -> None:
    """Send the message as sd_notify does. Outside a systemd unit that asks for notifications, do nothing."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        # A leading @ stands for Linux's abstract socket namespace.
        address = f"\0{address[1:]}"
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.sendto(message.encode(), socket.MSG_DONTWAIT, address)


class ProbeServer:
    """This class serves /healthz and /metrics in a background thread. Port 0 disables both."""

    def __init__(self, address: str, port: int, heartbeat: Heartbeat, registry: CollectorRegistry) -> None:
        self._address, self._port = address, port
        self._handler = type("Handler", (_Handler,), {"heartbeat": heartbeat, "registry": registry})
        self._server: _Server | None = None

    def open(self) -> str:
        """Start serving, and return a log message. The caller may retry, since a previous leader may hold the port."""
        if not self._port:
            return ""
        host = f"[{self._address}]" if ":" in self._address else self._address
        endpoint = f"{host}:{self._port}"
        if self._server is None:
            try:
                self._server = _Server(self._address, self._port, self._handler)
            except OSError as error:
                return (
                    f"warning: /healthz and /metrics are not served on {endpoint}: {error.strerror}. "
                    "The operator continues without them."
                )
            threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return f"serving /healthz and /metrics on {endpoint}"

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()


class _Server(ThreadingHTTPServer):
    def __init__(self, address: str, port: int, handler: type[_Handler]) -> None:
        if address == _ALL_ADDRESSES and not socket.has_dualstack_ipv6():
            address = "0.0.0.0"
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        # HTTPServer.server_bind would look up the host's name, which can hang.
        TCPServer.server_bind(self)

    def handle_error(self, *_: Any) -> None:
        """Log nothing. A worker's stderr is a buffer in memory, which a client that keeps disconnecting would fill."""


class _Handler(MetricsHandler):
    heartbeat: Heartbeat
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            super().do_GET()
        elif path != "/healthz":
            self._respond(HTTPStatus.NOT_FOUND, "Only /healthz and /metrics are served.")
        elif stuck_message := self.heartbeat.stuck_message:
            self._respond(HTTPStatus.INTERNAL_SERVER_ERROR, stuck_message)
        else:
            self._respond(HTTPStatus.OK, "ok")

    def _respond(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())
