"""These tests check the definition of a health check, and how DCGM's output is read."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from plugins.module_utils._api.driver import UpgradePolicy
from plugins.module_utils._common.errors import SpecError
from plugins.module_utils._k8s.views import Pod
from plugins.module_utils._rollout.checks.dcgm import dcgm_problem
from plugins.module_utils._rollout.checks.pods import check_result
from plugins.module_utils._rollout.hosts.verification import failed_check
from plugins.module_utils._values.parse import SpecInput, parse

from ..lab.check_programs import dcgm_report

POD = {"containers": [{"name": "main", "image": "nccl"}]}
PERSISTENCE_MODE = {"warning": "Persistence mode is off", "error_id": 29, "error_severity": 5}


def log(*arguments, **options):
    return f"a line of standard error\n{json.dumps(dcgm_report(*arguments, **options), indent=1)}\nand another"


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize(
    ("level", "statuses", "exit_code", "passes"),
    [
        *((level, {}, 0, True) for level in (1, 2, 3, 4)),
        (2, {("memory", 1): "Fail"}, 226, False),
        (2, {("memory", 1): "Fail"}, 0, False),
        (2, {("pcie", 1): "Skip"}, 0, False),
        (3, {("diagnostic", 0): "Skip", ("diagnostic", 1): "Skip"}, 0, False),
        (1, {("software", 0): "Skip"}, 0, False),
        (1, {("software", 0): "Fail"}, 226, False),
        (2, {}, 205, False),
        (2, {}, 226, False),
    ],
)
def test_only_a_run_whose_tests_passed_on_every_gpu_is_a_pass(version, level, statuses, exit_code, passes):
    assert (dcgm_problem(log(version, level, 2, statuses), level, exit_code) == "") == passes


@pytest.mark.parametrize("version", [3, 4])
def test_warning_that_persistence_mode_is_off_is_no_failure_but_a_lower_level_is(version):
    assert dcgm_problem(log(version, 2, 2, {("software", 0): "Fail"}, PERSISTENCE_MODE), 2, 226) == ""
    assert dcgm_problem(log(version, 1, 2), 2, 0) != ""


def test_failure_quotes_dcgm_in_each_of_its_shapes():
    in_3_1 = {
        "category": "Hardware",
        "tests": [{"name": "GPU Memory", "results": [{"status": "Fail", "warnings": "ECC"}]}],
    }
    logs = [
        json.dumps({"DCGM GPU Diagnostic": {"test_categories": [None, in_3_1]}}),
        json.dumps({"DCGM Diagnostic": {"version": "4.6.0", "runtime_error": "ECC"}}),
        log(4, 2, 8, {("memory", 7): "Fail"}, {"warning": "ECC"}),
    ]
    assert all("ECC" in dcgm_problem(text, 2, 226) for text in logs)


@pytest.mark.parametrize(
    "text", ["", "Error: Unable to start an embedded host engine.", "{", '{"DCGM Diagnostic": {}}']
)
def test_output_without_results_is_no_pass(text):
    assert dcgm_problem(text, 1, 0) != ""


@pytest.mark.parametrize(
    ("checks", "path"),
    [
        ([{"name": "a"}], "healthChecks[0]"),
        ([{"name": "a", "podSpec": POD, "dcgmDiag": {"level": 1}}], "healthChecks[0]"),
        ([{"name": "a", "podSpec": {"containers": [{"name": "main"}]}}], "healthChecks[0].podSpec"),
        ([{"name": "a", "podSpec": {"containers": "main"}}], "healthChecks[0].podSpec"),
        ([{"name": "a", "dcgmDiag": {"level": 5}}], "healthChecks[0].dcgmDiag.level"),
        ([{"name": "a", "podSpec": POD, "timeout": "0"}], "healthChecks[0]"),
        ([{"name": "a", "podSpec": POD}] * 2, "healthChecks"),
    ],
)
def test_check_that_could_not_run_is_refused_with_its_place(checks, path):
    with pytest.raises(SpecError) as refusal:
        parse(UpgradePolicy, SpecInput("spec", {"healthChecks": checks}))
    assert [problem.partition(":")[0] for problem in refusal.value.problems] == [path]


@pytest.mark.parametrize("kind", [{"podSpec": POD}, {"dcgmDiag": {"level": 1}}])
def test_a_failure_quotes_no_credential_from_a_log(kind):
    text = "cannot log in with password=hunter2 today"
    (check,) = UpgradePolicy.model_validate({"healthChecks": [{"name": "a", **kind}]}).health_checks
    ended = {"name": "main", "state": {"terminated": {"exitCode": 1}}}
    metadata = {"name": "a", "namespace": "ns", "creationTimestamp": "2030-01-01T00:00:00Z"}
    pod = Pod(metadata=metadata, spec=POD, status={"phase": "Failed", "containerStatuses": [ended]})
    inspector = SimpleNamespace(log_of=lambda *_: text)

    in_pod = check_result(check, pod, None, inspector, datetime(2030, 1, 1, tzinfo=UTC)).message
    on_host = failed_check(check, SimpleNamespace(exit_code=1, output=text))
    assert [("cannot log in" in said, "hunter2" in said) for said in (in_pod, on_host)] == [(True, False)] * 2
