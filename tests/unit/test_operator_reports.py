"""These tests cover what the operator logs, and writes to a status, when its modules fail."""

from datetime import UTC, datetime

from plugins.module_utils._engine.conditions import Condition, Reason
from plugins.module_utils._fleet.ownership import FINALIZER
from plugins.module_utils._health.status import details_of, with_failures_reported
from plugins.module_utils._k8s.kinds import CLUSTER_POLICY
from plugins.module_utils._k8s.views import manifest
from plugins.module_utils._manager.logger import Logger
from plugins.module_utils._manager.reconciliation import Reconciliation

NOW = datetime(2030, 1, 1, tzinfo=UTC)
POLICY = manifest(CLUSTER_POLICY, "policy").with_metadata(uid="1", generation=1, finalizers=[FINALIZER])


def failures(count, message="it was refused."):
    return [Condition.failed(Reason.API_ERROR, f"node-{index}", message) for index in range(count)]


def test_a_secret_with_white_space_reaches_neither_the_log_nor_the_status():
    secret, lines = "hunter  two\tnine", []
    failed = failures(1, f"the value {secret} was refused.")

    Logger(lines.append, {secret}).log_outcome(Reconciliation(failures=failed), 0)
    (step,) = with_failures_reported([], POLICY, [], failed, NOW, {secret})

    assert len(lines) == 1
    assert "hunter" not in str([lines, step.body])


def test_thousands_of_failures_are_logged_briefly_and_once():
    lines = []
    logger, reconciliation = Logger(lines.append, set()), Reconciliation(failures=failures(5000))

    first, second = (logger.log_outcome(reconciliation, now) for now in (0, 1))

    assert (len(lines), len(first.failures), second.failures) == (21, 21, [])


def test_the_status_settles_as_failures_are_added():
    policy = POLICY
    for count in (1, 2, 30):
        (step,) = with_failures_reported([], policy, [], failures(count), NOW, set())
        policy = step.after

        assert [detail["subject"] for detail in details_of(policy)] == [f"node-{index}" for index in range(count)][:20]
        assert with_failures_reported([], policy, [], failures(count), NOW, set()) == []
