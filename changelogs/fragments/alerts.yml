---
major_changes:
  - The operator exports nodes by the doctor's state and reason, lost GPUs, quarantines, and rollouts by phase, progress and time
    held. The collection ships a PrometheusRule and a Grafana dashboard for them and for dcgm-exporter. See ``docs/alerts.md``.
  - With ``operator_quarantine``, the operator cordons a node whose GPU has a fatal fault, up to ``operator_quarantine_limit``.
minor_changes:
  - Where the Prometheus Operator's CRDs exist, the operator's Deployment comes with a ServiceMonitor, the alerts and the
    dashboard. ``operator_monitoring=false`` leaves them out.
