"""The loop's figures, under the GPU Operator's names."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric as PrometheusMetric
from prometheus_client.registry import Collector

from .._engine.plan import Metric
from .reconciliation import Reconciliation

_READY, _NO_POLICY, _FAILED = 1, -1, -2
_STATUS, _LAST_SUCCESS = "reconciliation_status", "reconciliation_last_success_ts_seconds"
_GAUGES = {
    _STATUS: "1 if all is ready, 0 if not, -1 without a ClusterPolicy or GPUCluster, and -2 after a failed pass",
    _LAST_SUCCESS: "When a pass last found all ready, in Unix seconds",
    Metric.GPU_NODES: "Nodes with an NVIDIA GPU",
    Metric.HAS_NFD_LABELS: "1 if any node has the labels of Node Feature Discovery",
    Metric.AUTO_UPGRADE: "1 if any driver in force has autoUpgrade on",
    Metric.UPGRADES_PENDING: "Nodes that need another driver and have not begun",
    Metric.UPGRADES_IN_PROGRESS: "Nodes in an upgrade or in maintenance, failed ones included",
    Metric.UPGRADES_FAILED: "Nodes whose upgrade has failed",
    Metric.UPGRADES_DONE: "Nodes that run the wanted driver",
    Metric.UPGRADES_AVAILABLE: "Free slots in the upgrade budgets",
}


class Metrics(Collector):
    def __init__(self, is_leading: Callable[[], bool]) -> None:
        self._is_leading = is_leading
        self.passes = self._unready_passes = 0
        self._gauges: dict[str, float] = {}
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def record(self, reconciliation: Reconciliation) -> None:
        figures = {str(name): value for name, value in reconciliation.metrics.items() if name in _GAUGES}
        status = (
            _FAILED
            if reconciliation.failures
            else _NO_POLICY
            if reconciliation.lacks_policy
            else int(not reconciliation.reasons)
        )
        success = time.time() if status == _READY else self._gauges.get(_LAST_SUCCESS, 0)
        # A pass that failed may not have got round to counting.
        self._gauges = (
            (self._gauges if reconciliation.failures else {}) | figures | {_STATUS: status, _LAST_SUCCESS: success}
        )
        self.passes += 1
        self._unready_passes += bool(reconciliation.reasons)

    def collect(self) -> Iterator[PrometheusMetric]:
        is_leading = self._is_leading()
        yield GaugeMetricFamily("gpufleet_operator_leader", "1 while this instance holds the Lease", int(is_leading))
        yield CounterMetricFamily("gpu_operator_reconciliation", "Passes", self.passes)
        yield CounterMetricFamily("gpu_operator_reconciliation_failed", "Passes not ending ready", self._unready_passes)
        # A standby knows nothing of the fleet, and its zeros would set off alerts.
        for name, value in self._gauges.items() if is_leading else ():
            yield GaugeMetricFamily(f"gpu_operator_{name}", _GAUGES[name], value)
