"""These tests check that label selectors match as they do in Kubernetes."""

import pytest

from plugins.module_utils._k8s.selectors import Selector

LABELS = {"app": "trainer", "example.com/team": "a", "empty": ""}


@pytest.mark.parametrize(
    ("text", "selects"),
    [
        ("", True),
        ("app=trainer", True),
        ("app == trainer , example.com/team=b", False),
        ("app!=web,tier!=web", True),
        ("example.com/team in (a, b),app", True),
        ("example.com/team notin (a,b)", False),
        ("tier notin (a)", True),
        ("!app", False),
        ("empty=", True),
        ("tier=", False),
    ],
)
def test_selector_text_matches_as_in_kubectl(text, selects):
    assert Selector.parse(text).selects(LABELS) == selects


@pytest.mark.parametrize("text", ["a b", "a in (b", "a=b=c", "=b", "a: b", "a=b, ", "a=$(b)", ",", "a,,b"])
def test_malformed_selector_is_rejected(text):
    with pytest.raises(ValueError, match="is not a label selector"):
        Selector.parse(text)


@pytest.mark.parametrize(
    ("operator", "values", "selects"),
    [("In", ["trainer"], True), ("NotIn", ["trainer"], False), ("Exists", [], True), ("DoesNotExist", [], False)],
)
def test_each_operator_of_match_expressions_is_supported(operator, values, selects):
    selector = {
        "matchLabels": {"empty": ""},
        "matchExpressions": [{"key": "app", "operator": operator, "values": values}],
    }
    assert Selector.of(selector).selects(LABELS) == selects
