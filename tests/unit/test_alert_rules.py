"""These tests run the shipped alerts and the dashboard's queries through the real promtool."""

import json
import re
import subprocess

import pytest
import yaml

from plugins.module_utils._host.xids import look_up
from plugins.module_utils._manager.fleet_check.gauges import Gauge

from ..lab import binaries
from ..lab.ansible import ROOT
from ..lab.prometheus import DASHBOARD, RULES, dashboard_queries, write_rule_file

ALL_RULES = [rule for group in yaml.safe_load(RULES.read_text())["spec"]["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in ALL_RULES if "alert" in rule}
DOCS = (ROOT / "docs/reference/metrics.md").read_text()
OLD_NAMES = ("XID_ERRORS", "GPU_TEMP", "ROW_REMAP_FAILURE", "Hostname")
NEW_NAMES = ("XID_ERROR", "GPU_TEMP_CELSIUS", "ROW_REMAP_FAILED", "hostname")
NODE, ROLLOUT, POOL = 'node="n",pool="p"', 'rollout="r",pool="p"', 'pool="p"'
GPU = 'node="n",UUID="a"'
LEADER = {'gpufleet_operator_leader{pod="a"}': "1x200"}


@pytest.fixture
def promtool(tmp_path):
    path = binaries.promtool()
    if path is None:
        pytest.skip("promtool is not on the PATH, and this system has no apt-get")

    def run(*arguments):
        process = subprocess.run([path, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr

    return run


def case(name, series, firing):
    """`series` has a value a minute. `firing` maps a minute to the labels of all alerts that fire then."""
    checks = [
        {
            "expr": 'count without (alertstate, severity) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [
                {"labels": f'{{alertname="GpuFleet{alert}",{labels}}}', "value": 1} for alert, labels in alerts
            ],
        }
        for minute, alerts in firing.items()
    ]
    inputs = [{"series": selector, "values": values} for selector, values in series.items()]
    return {"name": name, "interval": "1m", "input_series": inputs, "promql_expr_test": checks}


def leader_cases():
    no_leader, leader = [("NoLeader", "")], "gpufleet_operator_leader"
    yield case("nothing is scraped", {}, {4: [], 6: no_leader})
    yield case("only a standby", {leader: "0x10"}, {6: no_leader})
    yield case("the only operator dies", {leader: "1x5 stale"}, {9: [], 12: no_leader, 60: no_leader})
    yield case(
        "one of two clusters loses its operator",
        {f'{leader}{{cluster="a"}}': "1x20", f'{leader}{{cluster="b"}}': "1x5 stale"},
        {15: [("NoLeader", 'cluster="b"')]},
    )
    broken = [("NodeBroken", NODE)]
    yield case(
        "a handover neither raises an alert nor resolves one",
        {
            f'{leader}{{pod="a"}}': "1x20 stale",
            f'{leader}{{pod="b"}}': "0x21 1x20",
            f'gpufleet_node_state{{{NODE},state="broken",pod="a"}}': "1x20 stale",
            f'gpufleet_node_state{{{NODE},state="broken",pod="b"}}': "_x23 1x20",
        },
        dict.fromkeys((21, 22, 23, 30), broken),
    )


def operator_cases():
    def led(name, series, firing):
        return case(name, LEADER | {f"gpufleet_{selector}": values for selector, values in series.items()}, firing)

    yield led("a check fails once", {"check_failed": "0 1 0x30"}, {17: []})
    yield led("checks keep failing", {"check_failed": "1x30"}, {16: [("CheckFailing", "")]})
    halted = {f'rollout_phase{{{ROLLOUT},phase="Halted"}}': "1x10 stale"}
    yield led("a halt", halted, {6: [("RolloutHalted", ROLLOUT)], 15: []})
    stalled, seconds = [("RolloutStalled", ROLLOUT)], f"rollout_stalled_seconds{{{ROLLOUT}}}"
    yield led("a stall", {seconds: "6600+60x20 0x10"}, {9: [], 17: stalled, 25: []})
    for phase, reason in [("Paused", "RolloutPaused"), ("Pending", "OutsideWindow"), ("Soaking", "Soaking")]:
        held = {f'rollout_held_seconds{{{ROLLOUT},reason="{reason}"}}': "900000+60x30", seconds: "0x30"}
        yield led(reason, held | {f'rollout_phase{{{ROLLOUT},phase="{phase}"}}': "1x30"}, {20: []})
    jobs = {f'rollout_held_seconds{{{ROLLOUT},reason="WaitingForJobs"}}': "85800+60x30"}
    yield led("a day's wait for jobs", jobs, {9: [], 20: stalled})

    state = f'node_state{{{NODE},state="broken",reason='
    flapping = {f'{state}"A"}}': "1x7 stale", f'{state}"B"}}': "_x8 1x20"}
    yield led("a broken node changes its reason", flapping, {14: [], 16: [("NodeBroken", NODE)]})
    yield led("a node reboots", {f'{state}"NodeNotReady"}}': "1x8 stale"}, {16: []})
    yield led("a node is cordoned", {f'node_state{{{NODE},state="off"}}': "1x30"}, {20: []})
    lost = f"node_gpus_lost{{{NODE}}}"
    yield led("a GPU is missing for a moment", {lost: "1 1 stale"}, {11: []})
    yield led(
        "a person quarantines a node that has lost a GPU",
        {lost: "1x30", f'node_quarantined{{{NODE},by="user"}}': "_x15 1x15"},
        {11: [("GpusLost", NODE)], 20: []},
    )
    fault = [("GpuFault", NODE)]
    for name in ("degraded", "broken", "off"):
        sick = {f'node_state{{{NODE},state="{name}",reason="GpuFault"}}': "1x30"}
        yield led(f"a fatal fault on a node that is {name}", sick | {lost: "1x30"}, {4: [], 6: fault, 20: fault})
        yield led(f"it is {name}, then quarantined", sick | {f"node_quarantined{{{NODE}}}": "_x9 1x20"}, {12: []})
    withdrawn = {f'{state}"NoGpuAllocatable"}}': "1x30", lost: "1x30"}
    yield led("its only GPU is withdrawn", withdrawn, {20: [("NodeBroken", NODE)]})
    yield led(
        "the operator quarantines",
        {f'node_quarantined{{{NODE},by="operator"}}': "_ 1"},
        {2: [("NodeQuarantined", NODE)]},
    )
    at_limit = ("QuarantineAtLimit", POOL)
    yield led(
        "the quarantine fills up",
        {
            f"quarantine_limit{{{POOL}}}": "2x40",
            f'nodes_quarantined{{{POOL},by="user"}}': "5x40",
            f'nodes_quarantined{{{POOL},by="operator"}}': "1x10 2x30",
            f"quarantine_nodes_over_limit{{{POOL}}}": "0x20 3x20",
        },
        {10: [], 18: [at_limit], 28: [at_limit, ("QuarantineOverLimit", POOL)]},
    )


def exporter_cases(xid_name, temperature_name, remap_name, host_label):
    def series(name, uuid="a", more=""):
        return f'DCGM_FI_DEV_{name}{{{host_label}="n",UUID="{uuid}"{more}}}'

    base, xid = LEADER | {series(temperature_name): "50x100"}, series(xid_name)
    fatal = [("FatalXid", f'{GPU},xid="79"')]
    yield case("a fatal Xid that never clears", base | {xid: "_x40 79x60"}, {39: [], 44: fatal, 69: fatal, 72: []})
    yield case("a fatal Xid that a 45 hides", base | {xid: "0x39 79 45x40"}, {50: fatal, 75: []})
    yield case("an Xid from before the first scrape", base | {xid: "79x100"}, dict.fromkeys((1, 29, 30, 31, 60), ()))
    yield case("applications' Xids", base | {xid: "_x40 13 31 43 45 68 94 63"}, {50: []})
    jobs = {series(xid_name, more=',pod="x"'): "79x50 stale", series(xid_name, more=',pod="y"'): "_x51 79x20"}
    yield case("a new job on a GPU with an old Xid", base | jobs, {55: []})
    yield case("a failed remap", base | {series(remap_name): "0x10 1x20"}, {10: [], 18: [("RowRemapFailed", GPU)]})
    gone = {series(temperature_name, "b"): "50x10 stale"}
    yield case("a GPU vanishes", base | gone, {15: [], 22: [("GpuStoppedReporting", 'node="n"')]})
    seen_by_all = {
        xid: "_x40 79x60",
        series(temperature_name, "b"): "50x40 stale",
        f"gpufleet_node_gpus_lost{{{NODE}}}": "_x41 1x60",
        f'gpufleet_node_state{{{NODE},state="degraded",reason="GpuFault"}}': "_x41 1x60",
    }
    yield case("one lost GPU raises one alert", base | seen_by_all, {40: [], 44: [], 60: [("GpuFault", NODE)]})
    yield case("the exporter stops", LEADER | gone | {series(temperature_name): "50x10 stale"}, {30: []})
    instance = {series(temperature_name, more=',GPU_I_ID="3"'): "50x10 stale"}
    yield case("a MIG instance is removed", base | instance, {30: []})


def test_each_alert_fires_when_it_should_and_no_other_does(promtool, tmp_path):
    cases = [*leader_cases(), *operator_cases(), *exporter_cases(*OLD_NAMES), *exporter_cases(*NEW_NAMES)]
    rule_file = write_rule_file(tmp_path)
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [rule_file.name], "tests": cases}))

    promtool("check", "rules", rule_file)
    promtool("test", "rules", "cases.yml")
    assert set(re.findall(r"GpuFleet\w+", json.dumps(cases))) == ALERTS.keys()


def test_the_dashboards_queries_parse(promtool, tmp_path):
    rules = [{"record": f"panel:{index}", "expr": query} for index, query in enumerate(dashboard_queries())]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", "panels.yml")


def test_rules_and_dashboard_name_only_metrics_that_exist_and_the_docs_name_all():
    exported = {gauge.metric_name for gauge in Gauge} | {"gpufleet_operator_leader"}
    recorded = {rule["record"] for rule in ALL_RULES if "record" in rule}
    text = " ".join([DASHBOARD.read_text(), *(rule["expr"] for rule in ALL_RULES)])

    assert set(re.findall(r"gpufleet[_:]\w+", text)) == exported | recorded
    assert set(re.findall(r"`(gpufleet[_:]\w+)`", DOCS)) == exported | recorded


def test_each_alert_links_to_its_row():
    anchors = re.findall(r'(?m)^\| <a id="(\w+)"></a>`(\w+)`', DOCS)
    rows = {name: f"docs/reference/metrics.md#{anchor}" for anchor, name in anchors}
    assert {name: rule["annotations"]["runbook_url"] for name, rule in ALERTS.items()} == rows


def test_the_alert_and_the_doctor_agree_on_which_xids_are_fatal():
    in_alert = re.search(r'xid=~"([\d|]+)"', ALERTS["GpuFleetFatalXid"]["expr"])[1].split("|")
    assert list(map(int, in_alert)) == [number for number in range(1000) if look_up(number).is_fatal]
