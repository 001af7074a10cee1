"""This module lists the operator's metrics, and the alerts and records of its PrometheusRule."""

import re

import yaml

from plugins.module_utils._manager.fleet_check.gauges import MAX_NODE_SERIES, Gauge
from plugins.module_utils._manager.metrics import GAUGE_HELP, Metrics

from ..lab.prometheus import RULES
from .comments import UndescribedError, attributes_of, description_above, lines_of
from .markdown import code_list, table


def content():
    rules = [rule for group in yaml.safe_load(RULES.read_text())["spec"]["groups"] for rule in group["rules"]]
    alerts = [_alert_row(rule) for rule in rules if "alert" in rule]
    records = [(f"`{rule['record']}`", _comment("record", rule["record"])) for rule in rules if "record" in rule]
    standby = Metrics(is_leading=lambda: False, fleet_samples=list)
    of_all = [(f"`{sample.name}`", family.documentation) for family in standby.collect() for sample in family.samples]
    of_leader = [(f"`gpu_operator_{name}`", text) for name, text in GAUGE_HELP.items()]
    return {
        "alerts": table(("Alert", "Severity", "Fires when", "For", "Next step"), alerts),
        "records": table(("Record", "Value"), records),
        "of_fleet": table(("Metric", "Labels", "Value"), map(_gauge_row, Gauge)),
        "of_all": table(("Metric", "Value"), of_all),
        "of_leader": table(("Metric", "Value"), of_leader),
        "max_node_series": MAX_NODE_SERIES,
    }


def _comment(kind, name):
    line_number = [line.strip() for line in lines_of(RULES)].index(f"- {kind}: {name}") + 1
    # yamllint wants a space after the hash marks, which rules out `#:`.
    if comment := description_above(RULES, line_number, marker="## "):
        return comment
    raise UndescribedError(f"The {kind} {name}", "a `##` comment above it")


def _alert_row(rule):
    name = rule["alert"]
    fires_when, _, next_step = _comment("alert", name).partition(" Next step: ")
    if not next_step:
        raise UndescribedError(f"The alert {name}", '"Next step: ..." in its `##` comment')
    return (
        f'<a id="{name.lower()}"></a>`{name}`',
        rule["labels"]["severity"],
        fires_when,
        rule.get("for", ""),
        next_step,
    )


def _gauge_row(gauge):
    comment = description_above(*attributes_of(Gauge)[gauge.name])
    labels, remark = re.fullmatch(r"(?:Labels: ([^.]+)\. ?)?(.*)", comment).groups()
    return f"`{gauge.metric_name}`", code_list(labels.split(", ")) if labels else "", f"{gauge.value}. {remark}".strip()
