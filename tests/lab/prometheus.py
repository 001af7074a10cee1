"""This module runs a real Prometheus on loopback with the collection's alerts, loaded as docs/operator.md says."""

import json
import subprocess
from contextlib import contextmanager, suppress

import urllib3

from .ansible import ROOT
from .binaries import PROMETHEUS, binary
from .control_plane import reserve_port

RULES = ROOT / "roles/operator/files/prometheus-rule.yml"
DASHBOARD = ROOT / "roles/operator/files/dashboard.json"


def write_rule_file(directory):
    path = directory / "gpufleet.rules.yml"
    path.write_bytes(subprocess.check_output(["sed", "1,/^spec:/d", RULES]))
    return path


def dashboard_queries():
    """Return the panels' queries as Grafana sends them when each variable is at All."""
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = (target["expr"] for panel in panels for target in panel["targets"])
    return [query.replace("$cluster", ".*").replace("$pool", ".*") for query in queries]


class Prometheus:
    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}/api/v1/query"

    def query(self, expression):
        """Return the labels of each series. There are none while the server starts."""
        with suppress(urllib3.exceptions.HTTPError):
            response = urllib3.request("GET", self._url, fields={"query": expression}, retries=False)
            assert response.status in (200, 503), response.data
            return [series["metric"] for series in response.json()["data"]["result"]] if response.status == 200 else []
        return []


@contextmanager
def running_prometheus(directory, target_port):
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(write_rule_file(directory))],
        "scrape_configs": [{"job_name": "operator", "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}]}],
    }
    (directory / "prometheus.yml").write_text(json.dumps(config))
    port = reserve_port()
    command = [binary("prometheus", PROMETHEUS), f"--web.listen-address=127.0.0.1:{port}", "--log.level=warn"]
    with subprocess.Popen(command, cwd=directory) as process:
        try:
            yield Prometheus(port)
        finally:
            process.kill()
