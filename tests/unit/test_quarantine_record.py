from datetime import UTC, datetime, timedelta

import pytest

from plugins.module_utils._common.data import merged
from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._fleet.quarantine import (
    MAX_REASON_LENGTH,
    QUARANTINE_ANNOTATION,
    QUARANTINE_LABEL,
    keep_quarantined,
    quarantine_of,
    quarantine_step,
    without_quarantine,
)
from plugins.module_utils._k8s.views import Node
from plugins.module_utils._rollout.record import UpgradeState, cordon, enter_state

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SERVING = Node(kind="Node", metadata={"name": "n", "uid": "u", "resourceVersion": "1"}, spec={})
CORDONED = merged(SERVING, {"spec": {"unschedulable": True}})


def quarantined(node=SERVING, by="alice", reason="Xid 79", now=NOW, **options):
    return quarantine_step(node, by, reason, now, **options).after


def test_one_write_cordons_and_records_who_and_why():
    node = quarantined()
    record = quarantine_of(Node(metadata=node["metadata"]))

    assert (node.is_cordoned, record.by, record.reason, record.started_at) == (True, "alice", "Xid 79", NOW)
    assert (record.condition.reason, record.condition.is_hold) == (Reason.QUARANTINED, True)
    assert quarantine_of(SERVING) is None


@pytest.mark.parametrize(("reason", "is_automatic"), [("Xid 79", False), ("", False), ("other", True)])
def test_a_repetition_and_the_operator_change_nothing(reason, is_automatic):
    assert quarantine_step(quarantined(), "bob", reason, NOW + timedelta(days=1), is_automatic=is_automatic) is None


def test_a_person_takes_over_from_the_operator_and_the_start_stays():
    automatic = quarantined(by="operator", is_automatic=True)
    record = quarantine_of(quarantined(automatic, reason="", now=NOW + timedelta(days=1)))

    assert (record.by, record.reason, record.is_automatic, record.started_at) == ("alice", "Xid 79", False, NOW)


@pytest.mark.parametrize("before", [SERVING, CORDONED])
def test_its_end_leaves_the_node_as_it_was_found(before):
    assert without_quarantine(quarantined(before)) == before


@pytest.mark.parametrize("before", [SERVING, CORDONED])
def test_the_cordon_of_an_upgrade_is_not_taken_for_somebody_elses(before):
    upgrading = enter_state(cordon(before), UpgradeState.EVICT, 1)

    assert quarantine_of(quarantined(upgrading)).was_cordoned == before.is_cordoned


def test_a_lifted_cordon_is_restored_as_our_own():
    restored = keep_quarantined(merged(quarantined(CORDONED), {"spec": {"unschedulable": None}}))

    assert (restored.is_cordoned, without_quarantine(restored)) == (True, SERVING)


def test_a_reason_stays_text_on_one_bounded_line():
    assert quarantine_of(quarantined(reason='it\'s "{{ x }}"\r\n\x1b$HOME é')).reason == 'it\'s "{{ x }}" $HOME é'
    assert len(quarantine_of(quarantined(reason="x" * 10**6)).reason) == MAX_REASON_LENGTH


@pytest.mark.parametrize("annotation", [None, "{", '{"by": 1, "since": 99999999999999999999}'])
def test_the_label_alone_quarantines(annotation):
    node = SERVING.with_metadata(labels={QUARANTINE_LABEL: "true"}, annotations={QUARANTINE_ANNOTATION: annotation})

    assert quarantine_of(node).condition.reason == Reason.QUARANTINED
    assert keep_quarantined(node).is_cordoned
