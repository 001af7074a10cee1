"""Whether the loop is stuck, and the ways to ask: /healthz beside /metrics, and systemd's watchdog."""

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

# Beyond the time that one request may take. An API server that is down leaves the loop turning, and so healthy.
STUCK_SECONDS = 120
_EVERYWHERE = "::"


class Heartbeat:
    def __init__(self, api_timeout: float) -> None:
        self._limit = STUCK_SECONDS + api_timeout
        self._beats = dict.fromkeys(("loop", "election"), time.monotonic())

    def beat(self, part: Literal["loop", "election"]) -> None:
        self._beats[part] = time.monotonic()

    @property
    def stuck_message(self) -> str:
        stuck = [part for part, last in self._beats.items() if time.monotonic() - last > self._limit]
        return f"The {stuck[0]} has been stuck for over {self._limit:g} s." if stuck else ""


def notify_systemd(message: str) -> None:
    """sd_notify, where a unit asks for it."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.sendto(message.encode(), socket.MSG_DONTWAIT, f"\0{address[1:]}" if address[0] == "@" else address)


class Endpoints:
    """Port 0 serves nothing."""

    def __init__(self, address: str, port: int, heartbeat: Heartbeat, registry: CollectorRegistry) -> None:
        self._address, self._port = address, port
        self._handler = type("Handler", (_Handler,), {"heartbeat": heartbeat, "registry": registry})
        self._server: _Server | None = None

    def open(self) -> str:
        """How that went, in a line. It can be tried again, since the port may be a predecessor's."""
        if not self._port:
            return ""
        place = f"[{self._address}]:{self._port}" if ":" in self._address else f"{self._address}:{self._port}"
        if self._server is None:
            try:
                self._server = _Server(self._address, self._port, self._handler)
            except OSError as error:
                return f"warning: /healthz and /metrics are not served on {place}: {error.strerror}. The loop goes on."
            threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return f"serving /healthz and /metrics on {place}"

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()


class _Server(ThreadingHTTPServer):
    def __init__(self, address: str, port: int, handler: type[_Handler]) -> None:
        if address == _EVERYWHERE and not socket.has_dualstack_ipv6():
            address = "0.0.0.0"
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        # HTTPServer's own would look up the host's name, which can hang.
        TCPServer.server_bind(self)

    def handle_error(self, *_: Any) -> None:
        """A worker's stderr is a buffer in memory, which a client that keeps hanging up would fill."""


class _Handler(MetricsHandler):
    heartbeat: Heartbeat
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            super().do_GET()
        elif path != "/healthz":
            self._answer(HTTPStatus.NOT_FOUND, "There are /healthz and /metrics.")
        elif stuck_message := self.heartbeat.stuck_message:
            self._answer(HTTPStatus.INTERNAL_SERVER_ERROR, stuck_message)
        else:
            self._answer(HTTPStatus.OK, "ok")

    def _answer(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())
