"""These tests cover how conditions are worded and ordered."""

import pytest

from plugins.module_utils._common.errors import ApiError
from plugins.module_utils._engine.conditions import Condition, Progress, Reason, RefusedError
from plugins.module_utils._engine.plan import Plan, in_stages


def condition(progress, message="It is so."):
    return Condition(Reason.NOT_FOUND, "subject", message, progress=progress)


@pytest.mark.parametrize(
    ("subject", "message", "text"),
    [
        ("gpu-0", "it is down.", "gpu-0: it is down. Fix it."),
        ("", "It is down.", "It is down. Fix it."),
    ],
)
def test_the_text_opens_with_the_subject_if_there_is_one(subject, message, text):
    assert str(Condition.stalled(Reason.NODE_NOT_READY, subject, message, "Fix it.")) == text


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        ("", ("Node gpu-0", "it was refused.")),
        ("Node gpu-0", ("Node gpu-0", "it was refused.")),
        ("Node gpu-1", ("Node gpu-1", "Node gpu-0: it was refused.")),
    ],
)
def test_an_api_error_names_its_object_exactly_once(subject, expected):
    failure = Condition.from_error(ApiError("it was refused.", 422, subject="Node gpu-0"), subject)

    assert (failure.subject, failure.message) == expected


def test_only_the_text_of_a_refusal_says_that_nothing_was_changed():
    error = RefusedError.because(Reason.NOT_FOUND, "", "It is gone.", "Create it.")

    assert str(error) == "It is gone. Nothing was changed. Create it."
    assert list(map(str, error.conditions)) == ["It is gone. Create it."]


def test_the_most_urgent_condition_comes_first_and_wins_over_a_repeat():
    stalled, failed = condition(Progress.STALLED), condition(Progress.FAILED)
    waiting = condition(Progress.WAITING, "It is starting.")

    assert Plan(conditions=[stalled, waiting, failed], blockers=[waiting]).unready_conditions == [failed, waiting]


def test_a_later_stage_is_not_waited_for_but_its_failures_count():
    settling, failed = condition(Progress.SETTLING), condition(Progress.FAILED)

    plan = in_stages([Plan(), Plan.of(settling), Plan.of(condition(Progress.WAITING), failed)])

    assert plan.conditions == [settling, failed]
