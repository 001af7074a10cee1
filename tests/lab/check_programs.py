"""This module simulates the programs of health checks, and the kubelets' endpoint for their logs.

The output of `dcgmi diag --json` follows dcgmi/Diag.cpp of DCGM 3.3 and 4.6.
"""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

_TESTS_FROM_LEVEL = (
    (2, "Hardware", "memory", "GPU Memory"),
    (2, "Integration", "pcie", "PCIe"),
    (3, "Hardware", "diagnostic", "Diagnostic"),
    (4, "Stress", "memtest", "Memtest"),
)
_EXIT_TEST_FAILED = 226


def dcgm_report(version, level, gpus, statuses=None, warning=None):
    """`statuses` has those that are not Pass, by the test's name in version 4 and the GPU."""

    def result(test, gpu, identity):
        status = (statuses or {}).get((test, gpu), "Pass")
        warnings = [warning or {"warning": f"GPU {gpu} has a fault", "error_id": 1, "error_severity": 2}]
        return {**identity, "status": status, **({"warnings": warnings} if status == "Fail" else {})}

    def test_in_version_4(name):
        results = [result(name, gpu, {"entity_group": "GPU", "entity_id": gpu}) for gpu in range(gpus)]
        worst = min(results, key=lambda result: ("Fail", "Pass", "Skip").index(result["status"]))
        summary = {key: worst[key] for key in ("status", "warnings") if key in worst}
        return {"name": name, "results": results, "test_summary": summary}

    tests = [test for test in _TESTS_FROM_LEVEL if level >= test[0]]
    if version == 3:
        deployment = [{"name": "Denylist", "results": [result("software", 0, {})]}, None]
        categories = [{"category": "Deployment", "tests": deployment}]
        for _, category, name, title in tests:
            results = [result(name, gpu, {"gpu_id": str(gpu)}) for gpu in range(gpus)]
            categories.append({"category": category, "tests": [{"name": title, "results": results}]})
        return {"DCGM GPU Diagnostic": {"test_categories": categories}, "GPU Device IDs": ["2330"] * gpus}
    named = [("Deployment", "software"), *((category, name) for _, category, name, _ in tests)]
    categories = [{"category": category, "tests": [test_in_version_4(name)]} for category, name in named]
    entities = [{"entity_group": "GPU", "entities": [{"entity_id": gpu} for gpu in range(gpus)]}]
    return {"DCGM Diagnostic": {"test_categories": categories}, "entity_groups": entities}


def run_check(container, machine):
    """Return the container's log and its exit code, which is None if it never ends."""
    command = container.get("command", [])
    if command[:2] == ["dcgmi", "diag"]:
        version, level = int(container["image"].rpartition(":")[2][0]), int(command[command.index("--run") + 1])
        report = dcgm_report(version, level, machine.gpus, {("memory", 0): machine.dcgm_memory_test})
        has_failed = machine.dcgm_memory_test == "Fail" and level > 1
        return json.dumps(report, indent="\t"), _EXIT_TEST_FAILED if has_failed else 0
    lines = [f"step {number}" for number in range(30)] + [entry.get("value", "") for entry in container.get("env", [])]
    if machine.hanging_check == container["name"]:
        return "\n".join([*lines, "waiting for rank 1"]), None
    if machine.failing_check == container["name"]:
        return "\n".join([*lines, "bus bandwidth is too low"]), 1
    return "\n".join(lines), 0


class LogServer(ThreadingHTTPServer):
    """One server answers for all nodes. The API server does not verify a kubelet's certificate unless it is told to."""

    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), _LogHandler)
        # The key is a pod's namespace and name, the container's name and, for the log of its last run, "previous".
        self.logs = {}
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def node_status(self):
        return {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server_port}},
        }


class _LogHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        key = tuple(url.path.split("/")[2:])
        log = self.server.logs.get((*key, "previous") if query.get("previous") == ["true"] else key)
        tail = int(query["tailLines"][0])
        self.send_response(400 if log is None else 200)
        self.end_headers()
        self.wfile.write("\n".join((log or "").splitlines()[-tail:]).encode())

    def log_message(self, *_arguments):
        pass
