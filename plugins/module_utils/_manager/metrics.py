"""This module exports the operator's Prometheus metrics. Those that the GPU Operator also has keep its names."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric as PrometheusMetric
from prometheus_client.registry import Collector

from .._engine.plan import Metric
from .fleet_check.gauges import Gauge, Sample
from .reconciliation import Reconciliation

_READY, _NOT_READY, _NO_POLICY, _FAILED = 1, 0, -1, -2
_STATUS, _LAST_SUCCESS = "reconciliation_status", "reconciliation_last_success_ts_seconds"
GAUGE_HELP = {
    _STATUS: "1 if everything is ready, 0 if not, -1 without a ClusterPolicy or GPUCluster, and -2 after a failure",
    _LAST_SUCCESS: "Time of the last reconciliation that ended ready, in Unix seconds",
    Metric.GPU_NODES: "Nodes with an NVIDIA GPU",
    Metric.HAS_NFD_LABELS: "1 if any node has the labels of Node Feature Discovery",
    Metric.AUTO_UPGRADE: "1 if any active driver policy has autoUpgrade on",
    Metric.UPGRADES_PENDING: "Nodes that need a driver upgrade that has not started",
    Metric.UPGRADES_IN_PROGRESS: "Nodes in an upgrade or in maintenance, failed ones included",
    Metric.UPGRADES_FAILED: "Nodes whose upgrade has failed",
    Metric.UPGRADES_DONE: "Nodes that run the desired driver",
    Metric.UPGRADES_AVAILABLE: "Free slots in the upgrade budgets",
}


class Metrics(Collector):
    def __init__(self, is_leading: Callable[[], bool], fleet_samples: Callable[[], Iterable[Sample]]) -> None:
        self._fleet_samples = fleet_samples
        self._is_leading = is_leading
        self.reconciliations = 0
        self._unready_reconciliations = 0
        self._gauges: dict[str, float] = {}
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def record(self, reconciliation: Reconciliation) -> None:
        # A failed reconciliation may have ended before it counted the nodes, so the previous values are kept.
        gauges = dict(self._gauges) if reconciliation.failures else {}
        gauges.update({str(name): value for name, value in reconciliation.metrics.items() if name in GAUGE_HELP})
        gauges[_STATUS] = _status_of(reconciliation)
        gauges[_LAST_SUCCESS] = time.time() if gauges[_STATUS] == _READY else self._gauges.get(_LAST_SUCCESS, 0)
        # The server's thread reads the gauges, so they are replaced in one assignment.
        self._gauges = gauges
        self.reconciliations += 1
        if not reconciliation.is_ready:
            self._unready_reconciliations += 1

    def collect(self) -> Iterator[PrometheusMetric]:
        is_leading = self._is_leading()
        yield GaugeMetricFamily("gpufleet_operator_leader", "1 while this instance holds the Lease", int(is_leading))
        yield CounterMetricFamily("gpu_operator_reconciliation", "Reconciliations", self.reconciliations)
        yield CounterMetricFamily(
            "gpu_operator_reconciliation_failed",
            "Reconciliations that did not end ready",
            self._unready_reconciliations,
        )
        # A standby knows nothing of the fleet, and its zeros would trigger alerts.
        if is_leading:
            for name, value in self._gauges.items():
                yield GaugeMetricFamily(f"gpu_operator_{name}", GAUGE_HELP[name], value)
            yield from _families(self._fleet_samples())


def _families(samples: Iterable[Sample]) -> Iterable[GaugeMetricFamily]:
    families: dict[Gauge, GaugeMetricFamily] = {}
    for gauge, labels, value in samples:
        if gauge not in families:
            families[gauge] = GaugeMetricFamily(gauge.metric_name, gauge.value)
        families[gauge].add_sample(gauge.metric_name, dict(labels), value)
    return families.values()


def _status_of(reconciliation: Reconciliation) -> int:
    if reconciliation.failures:
        return _FAILED
    if reconciliation.lacks_policy:
        return _NO_POLICY
    return _NOT_READY if not reconciliation.is_ready else _READY
