"""This module builds the objects by which Prometheus and Grafana find our metrics, alerts and dashboard."""

from __future__ import annotations

from dataclasses import dataclass

import yaml

from ..._fleet.pools import Pool
from ..._k8s.kinds import CONFIG_MAP, PROMETHEUS_RULE, SERVICE_MONITOR
from ..._k8s.names import OPERATOR_LABELS, OPERATOR_NAME
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query
from ..._k8s.views import manifest
from ..._operands.base.operand import Facts
from ..._operands.base.resources import service_monitors
from .objects import SERVICE_PORT_NAME

MONITORING_KINDS = (SERVICE_MONITOR, PROMETHEUS_RULE, CONFIG_MAP)
# The sidecar of Grafana's Helm chart loads the ConfigMaps that have this label.
_DASHBOARD_LABEL = {"grafana_dashboard": "1"}


@dataclass(frozen=True)
class Monitoring:
    # These two are the texts of the operator role's files.
    rules: str
    dashboard: str
    labels: dict[str, str]
    docs_url: str


def monitoring_objects(monitoring: Monitoring, policy: Pool) -> list[Manifest]:
    """Return nothing for a cluster that lacks the Prometheus Operator's CRDs."""
    snapshot, namespace = policy.scope.snapshot, policy.scope.namespace
    # Without a scrape, the rules could only report that no operator leads.
    if not snapshot.serves(Query(SERVICE_MONITOR, namespace)):
        return []
    # With honorLabels, a label `node` that a site adds to every target does not replace ours.
    endpoint = {"port": SERVICE_PORT_NAME, "honorLabels": True}
    objects = service_monitors(OPERATOR_NAME, Facts(namespace, has_service_monitors=True), "app", endpoint)
    if snapshot.serves(Query(PROMETHEUS_RULE, namespace)):
        objects.append(_prometheus_rule(monitoring, namespace))
    files = {"gpufleet.json": monitoring.dashboard}
    objects.append(manifest(CONFIG_MAP, f"{OPERATOR_NAME}-dashboard", namespace, labels=_DASHBOARD_LABEL, data=files))
    # The Prometheus that selects the exporter's ServiceMonitor is the one that has to evaluate the rules.
    labels = monitoring.labels or policy.spec.dcgm_exporter.service_monitor.additional_labels
    return [obj.with_metadata(labels=labels | OPERATOR_LABELS) for obj in objects]


def _prometheus_rule(monitoring: Monitoring, namespace: str) -> Manifest:
    spec = yaml.safe_load(monitoring.rules)["spec"]
    alerts = (rule for group in spec["groups"] for rule in group["rules"] if "alert" in rule)
    for alert in alerts if monitoring.docs_url else ():
        page = alert["annotations"]["runbook_url"].removeprefix("docs/")
        alert["annotations"]["runbook_url"] = f"{monitoring.docs_url.rstrip('/')}/{page}"
    return manifest(PROMETHEUS_RULE, OPERATOR_NAME, namespace, spec=spec)
