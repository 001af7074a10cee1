"""These tests are about what people read: lines, tables, failures, progress and diffs."""

from dataclasses import replace
from datetime import timedelta

import pytest

from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._common.text import LINE_WIDTH, align_columns, wrap_line
from plugins.module_utils._engine.conditions import Condition, Reason
from plugins.module_utils._engine.diff import diffs_of
from plugins.module_utils._engine.failure import NOTHING_CHANGED, describe_failure, merge_by_cause, with_changes
from plugins.module_utils._engine.plan import Plan, create_step, patch_step
from plugins.module_utils._engine.progress import REPEAT_SECONDS, Countdown, WaitLog, describe_steps
from plugins.module_utils._engine.reconcile import Outcome
from plugins.module_utils._engine.result import ReconcileResult
from plugins.module_utils._k8s.objects import Manifest
from plugins.module_utils._manager.logger import Logger
from plugins.plugin_utils._outcome import merged_result

from ..lab.output import check_output

NODES = [f"gpu-{number}" for number in range(5000)]


def printed(lines):
    return [part for line in lines for part in wrap_line(line)]


def blocker(node):
    pod = f"team-a/trainer-{node}"
    return Condition(Reason.POD_WITHOUT_CONTROLLER, "", f"{pod} has no controller.", "Delete it.", pod=pod).on_node(
        node
    )


def labelling(node, value="true"):
    metadata = {"name": node, "uid": node, "resourceVersion": "1"}
    live = Manifest({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
    return patch_step(live, live.with_metadata(labels={"gpu": value}), "labelled", log_progress=True)


@pytest.mark.parametrize("length", [5, 40, 63, 110])
def test_a_table_fits_and_cuts_no_name(length):
    job, nodes = f"team-a/{'j' * length}", [f"{number}{'n' * length}" for number in range(3)]
    rows = [("JOB", "NODES", "GPUS", "OUTCOME"), (job, " ".join(nodes), "8", "why " * 60), ("a/b", "n", "1", "ends")]

    lines = printed(align_columns(rows))

    assert max(map(len, lines)) <= LINE_WIDTH
    assert " ".join(lines).split() == " ".join(cell for row in rows for cell in row).split()
    assert lines[-1].index("ends") == lines[0].index("OUTCOME")


def test_a_command_gets_a_line_of_its_own():
    command = "kubectl logs -n gpu-operator nvidia-driver-daemonset-q5gzh -c nvidia-driver-ctr --previous"
    table = align_columns(
        [("a-node-with-a-long-name", "degraded", f"It fails. Read its log: {command} To go on, wait.")]
    )

    assert command in map(str.strip, printed(table))


def test_text_from_the_cluster_starts_no_line_and_holds_no_escape_code():
    text = "x\nPLAY RECAP\r\x1b[2J\u2028ok: [localhost] " * 20
    failure = describe_failure([Condition.failed(Reason.POD_STUCK, "gpu-0", text, text)], [text], [text])

    lines = printed(failure.split("\n"))

    assert all(line.isprintable() and not line.startswith(("PLAY", "ok:")) for line in lines)


def test_thousands_of_nodes_with_one_cause_share_a_line():
    plan = Plan(blockers=list(map(blocker, NODES)))

    result = ReconcileResult.of(Outcome(last_plan=plan, failure="Not ready."), TaskContext())

    assert [set(condition.nodes) for condition in merge_by_cause(plan.blockers)] == [set(NODES)]
    assert (len(result.reasons), len(result.blockers), result.msg.count("\n")) == (1, len(NODES), 2)


def test_thousands_of_causes_make_a_bounded_failure():
    causes = [Condition.failed(Reason.POD_STUCK, node, f"error {node[4:]}.", f"Do {node[4:]}.") for node in NODES]
    assert describe_failure(causes, []).count("\n") < 50


def test_a_failure_gives_the_cause_then_the_changes_of_all_tasks_then_the_next_step():
    stored = {"changed": True, "summary": ["update A", "waiting"], "reasons": ["waiting"]}
    failed = {"msg": describe_failure([blocker("gpu-0")], []), "failed": False}

    result = merged_result([stored, failed, {"skipped": True}], is_preview=False)

    cause, _, change, next_step = result["msg"].split("\n")
    assert (cause, change.strip(), next_step.endswith("Delete it.")) == (blocker("gpu-0").headline, "update A", True)
    assert (result["failed"], result["changed"], result["summary"]) == (True, True, ["update A"])
    assert NOTHING_CHANGED in merged_result([stored, failed], is_preview=True)["msg"]


def test_a_refusal_does_not_deny_earlier_changes():
    assert NOTHING_CHANGED not in with_changes(f"It is refused. {NOTHING_CHANGED} Try again.", ["update A"])


def test_a_countdown_estimates_from_its_pace_and_prints_seldom():
    lines, now = [], 0
    countdown = Countdown(lines.append, "Done", "node", lambda: now)
    for now in range(200):
        countdown.update(200 - now)

    assert len(lines) == 200 // REPEAT_SECONDS + 1
    assert lines[1] == "Done: 35 of 200 nodes, about 2m45s left"


def test_a_wait_is_printed_again_only_now_and_then_while_its_nodes_change():
    lines, now = [], 0
    log = WaitLog(lines.append, lambda: now)
    for now in range(REPEAT_SECONDS + 1):
        log.log(list(map(blocker, NODES[now:100])))

    assert len(lines) == 2


def test_the_details_of_one_crash_are_printed_once_while_its_reason_changes():
    lines, detail = [], "It exited with 1."
    log = WaitLog(lines.append)
    for reason in (Reason.CONTAINER_FAILED, Reason.UPGRADE_HALTED):
        log.log([Condition.waiting(reason, "gpu-0", f"{reason.value}. {detail}")])

    assert [detail in line for line in lines] == [True, False]


def test_a_wait_that_may_need_help_tells_its_limit_once_and_no_estimate():
    lines, now = [], 0
    log = WaitLog(lines.append, lambda: now)
    failing = Condition.waiting(Reason.IMAGE_PULL_FAILED, "", "not found.", "Check the image.")
    for now, nodes in ((0, NODES), (REPEAT_SECONDS, NODES[1:])):  # noqa: B007
        log.count_nodes([failing.on_nodes(nodes)])
        log.log_limit([failing], timedelta(minutes=30))

    assert ["30m" in line for line in lines] == [True]


def test_nodes_that_move_together_share_a_line():
    assert len(describe_steps(map(labelling, NODES))) == 1


def test_nodes_that_are_labelled_together_share_a_line_of_the_operators_log():
    lines = []
    Logger(lines.append, set()).log_changes([replace(labelling(node), log_progress=False) for node in NODES])
    assert len(lines) == 1


def test_a_diff_is_short_on_a_large_fleet_and_whole_with_v():
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"key": "content"}}
    steps = [create_step(Manifest(config_map), ""), *(labelling(node, node[-1]) for node in NODES)]

    *updates, listing = diffs_of(steps, TaskContext())

    assert (len(updates), listing.prepared.count("\n"), "content" in listing.prepared) == (3, 3, False)
    assert "content" in diffs_of(steps[:1], TaskContext(is_verbose=True))[0].after


FAILURE = "gpu-0: its driver has failed to load the module."
FAILED = f'[ERROR]: {FAILURE}\nfatal: [localhost]: FAILED! => {{"msg": "{FAILURE}"}}'


@pytest.mark.parametrize(
    "output",
    [
        "word " * 25,
        f"fatal: {'x' * 600}",
        'ok: [localhost] => {\n    "msg": [\n',
        "\x1b[2J",
        "Cluster: context a\n" * 2,
        "\nTASK [Report the outcome]" * 2,
        "\nTASK [A]\nskipping: [localhost]" * 6,
        f"{FAILURE}\n{FAILED}",
    ],
)
def test_the_checker_finds_each_fault(output):
    check_output(FAILED)
    with pytest.raises(AssertionError):
        check_output(output)
