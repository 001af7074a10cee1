"""This module is a loopback proxy for the lab's API server. It injects faults into the requests that a test picks."""

import json
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from urllib3.exceptions import HTTPError

# The connection is closed before the request reaches the server, or after the server has acted on it.
DROP, DROP_REPLY = "drop", "drop reply"
_HEADERS = ("Accept", "Content-Type", "Authorization")


@contextmanager
def faulty_proxy(lab, fault, relaying=nullcontext):
    """Yield the proxy's URL. `fault(method, path)` returns None, one of the drops, or a status and headers.

    Each request that is passed on runs inside a `relaying()`.
    """
    upstream, lock = lab.plane.api("gpufleet"), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with lock:
                injected = fault(self.command, self.path)
            if isinstance(injected, tuple):
                self.answer(injected[0], json.dumps({"message": "planted"}).encode(), injected[1])
            elif injected != DROP:
                headers = {name: self.headers[name] for name in _HEADERS}
                with relaying():
                    reply = upstream.pool.request(self.command, upstream.host + self.path, body=body, headers=headers)
                if injected != DROP_REPLY:
                    self.answer(reply.status, reply.data, {})

        do_GET = do_POST = do_PATCH = do_DELETE = relay

        def answer(self, status, body, headers):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with serving(Handler) as url:
        yield url


class Lag:
    """While a resource, such as `pods`, is in `held`, its watches get no events. They get them all afterwards."""

    def __init__(self):
        self.held = set()
        # These are the resources of which an event has been held back.
        self.missed = set()

    def wait(self, resource):
        while resource in self.held:
            self.missed.add(resource)
            time.sleep(0.02)


@contextmanager
def lagging_proxy(lab):
    """Yield the URL of a proxy that passes watches on event by event, and its Lag."""
    upstream, lag, replies = lab.plane.api("gpufleet"), Lag(), []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: self.headers[name] for name in _HEADERS if name in self.headers}
            path, _, parameters = self.path.partition("?")
            reply = upstream.pool.request(
                self.command, upstream.host + self.path, body=body, headers=headers, preload_content=False, timeout=None
            )
            replies.append(reply)
            self.send_response(reply.status)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            # Either side may close a watch at any time.
            with suppress(OSError, HTTPError):
                for chunk in filter(None, reply.stream()):
                    if "watch=" in parameters:
                        lag.wait(path.rpartition("/")[2])
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                self.wfile.write(b"0\r\n\r\n")

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    with serving(Handler) as url:
        try:
            yield url, lag
        finally:
            lag.held.clear()
            for reply in replies:
                with suppress(ValueError, RuntimeError, OSError):
                    reply.shutdown()


@contextmanager
def serving(handler, tls_context=None):
    """Serve HTTP on loopback with this handler while the block runs, and yield the URL."""

    class Quiet(handler):
        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Quiet) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
