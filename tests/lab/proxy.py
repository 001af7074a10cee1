"""This module is a loopback proxy for the lab's API server. It injects faults into the requests that a test picks."""

import json
import threading
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The connection is closed before the request reaches the server, or after the server has acted on it.
DROP, DROP_REPLY = "drop", "drop reply"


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
                headers = {name: self.headers[name] for name in ("Accept", "Content-Type", "Authorization")}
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
