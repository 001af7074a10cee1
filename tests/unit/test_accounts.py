"""These tests cover each row of the table in docs/values.md#serviceaccounts, and the moves between the rows."""

import pytest

from plugins.module_utils._controllers.workloads.service_accounts import (
    AccountAction,
    OperandServiceAccount,
    ResolvedServiceAccount,
    plan_service_accounts,
)
from plugins.module_utils._controllers.workloads.usage import Consumer, ConsumerState
from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._k8s.kinds import POD, SERVICE_ACCOUNT, Key
from plugins.module_utils._k8s.names import OPERAND_LABEL
from plugins.module_utils._k8s.objects import Manifest, Owner
from plugins.module_utils._k8s.views import manifest
from plugins.module_utils._operands.base.operand import WantedServiceAccount

OWNER = Owner("nvidia.com/v1", "ClusterPolicy", "cluster-policy", "owner-uid")
OTHER = Owner("apps/v1", "Deployment", "theirs", "other-uid")
DEFAULT, CUSTOM = "nvidia-dcgm-exporter", "metrics"
PRECONDITIONS = {"uid": "account-uid", "resourceVersion": "7"}


def account(name, label=None, owners=(), annotations=None, **metadata):
    obj = manifest(SERVICE_ACCOUNT, name, "ns", labels=label and {OPERAND_LABEL: label}, annotations=annotations)
    obj["metadata"] |= PRECONDITIONS | metadata | ({"ownerReferences": [*owners]} if owners else {})
    return obj


def our_account(name, **fields):
    return account(name, "exporter", [OWNER.reference], **fields)


def wanted(name, create=True, enabled=True, operand="exporter", default=DEFAULT, **annotations):
    return OperandServiceAccount(
        operand, WantedServiceAccount(name, default, "dcgmExporter.serviceAccount.", create, annotations), enabled
    )


def plan_accounts(requests, live, consumers=()):
    return plan_service_accounts(requests, {obj.name: obj for obj in live}, lambda _: consumers, OWNER, "ns")


def writes(result):
    return [(step.verb, step.key.name) for step in result.plan.steps]


def consumer(state):
    return Consumer(Key(POD, "ns", "pod"), "exporter", state)


NOT_CONTROLLER = {**OWNER.reference, "controller": False}
ROWS = {
    "create, absent": (True, CUSTOM, None, AccountAction.CREATE, ["create"]),
    "create, ours": (True, CUSTOM, our_account(CUSTOM, annotations={"theirs": "x"}), AccountAction.KEEP, []),
    "create, default name, label, no owner": (
        True,
        DEFAULT,
        account(DEFAULT, "exporter"),
        AccountAction.ADOPT,
        ["patch"],
    ),
    "create, default name, no label, no owner": (True, DEFAULT, account(DEFAULT), AccountAction.USE, []),
    "create, default name, another label, no owner": (True, DEFAULT, account(DEFAULT, "gfd"), AccountAction.USE, []),
    "create, created by a user": (True, CUSTOM, account(CUSTOM), AccountAction.REFUSE, []),
    "create, label only": (True, CUSTOM, account(CUSTOM, "exporter"), AccountAction.REFUSE, []),
    "create, owner reference only": (
        True,
        DEFAULT,
        account(DEFAULT, None, [OWNER.reference]),
        AccountAction.REFUSE,
        [],
    ),
    "create, label and another owner": (
        True,
        DEFAULT,
        account(DEFAULT, "exporter", [OTHER.reference]),
        AccountAction.REFUSE,
        [],
    ),
    "create, owned but not controlled": (
        True,
        DEFAULT,
        account(DEFAULT, "exporter", [NOT_CONTROLLER]),
        AccountAction.REFUSE,
        [],
    ),
    "create, being deleted": (True, CUSTOM, our_account(CUSTOM, deletionTimestamp="now"), AccountAction.WAIT, []),
    "no create, absent": (False, CUSTOM, None, AccountAction.WAIT, []),
    "no create, ours": (False, CUSTOM, our_account(CUSTOM), AccountAction.RELEASE, ["patch"]),
    "no create, created by a user": (False, CUSTOM, account(CUSTOM), AccountAction.USE, []),
    "no create, label only": (False, DEFAULT, account(DEFAULT, "exporter"), AccountAction.USE, []),
    "no create, another owner": (False, CUSTOM, account(CUSTOM, "exporter", [OTHER.reference]), AccountAction.USE, []),
    "no create, another operand's": (False, CUSTOM, account(CUSTOM, "gfd", [OWNER.reference]), AccountAction.USE, []),
}


@pytest.mark.parametrize(("create", "name", "live", "action", "verbs"), ROWS.values(), ids=ROWS)
def test_action_and_writes_match_the_documented_table(create, name, live, action, verbs):
    result = plan_accounts([wanted(name, create)], [live] if live else [])

    assert result.actions == {("exporter", name): action}
    assert writes(result) == [(verb, name) for verb in verbs]
    assert bool(result.plan.failures) == (action is AccountAction.REFUSE)
    assert [name in condition.message for condition in result.plan.conditions] == ([] if action.is_usable else [True])


@pytest.mark.parametrize("live", [[], [account("nvidia-gfd", "gfd", [OWNER.reference])]], ids=["absent", "present"])
def test_service_account_of_another_operand_is_refused(live):
    result = plan_accounts([wanted("nvidia-gfd"), wanted("nvidia-gfd", operand="gfd", default="nvidia-gfd")], live)

    assert result.actions["exporter", "nvidia-gfd"] is AccountAction.REFUSE
    assert result.actions["gfd", "nvidia-gfd"].is_ours
    assert result.plan.failures[0].reason == Reason.OWNED_BY_OTHER
    assert "gfd" in result.plan.failures[0].message


@pytest.mark.parametrize("enabled", [True, False])
def test_release_removes_only_our_label_and_owner_and_prevents_pruning(enabled):
    live = account(CUSTOM, "exporter", [{**OTHER.reference, "controller": False}, OWNER.reference], {"role": "arn"})

    (step,) = plan_accounts([wanted(CUSTOM, create=False, enabled=enabled)], [live]).plan.steps

    assert step.body == {
        "metadata": {
            "labels": {OPERAND_LABEL: None},
            "ownerReferences": live["metadata"]["ownerReferences"][:1],
            **PRECONDITIONS,
        }
    }


def test_unused_old_service_account_is_deleted_with_preconditions():
    result = plan_accounts(
        [wanted(CUSTOM)], [our_account(DEFAULT), our_account(CUSTOM), account("a-users", "exporter")]
    )

    assert writes(result) == [("delete", DEFAULT)]
    assert result.plan.steps[0].body["preconditions"] == PRECONDITIONS


@pytest.mark.parametrize("state", ConsumerState)
@pytest.mark.parametrize("enabled", [True, False])
def test_old_service_account_is_kept_while_in_use(state, enabled):
    result = plan_accounts([wanted(CUSTOM, enabled=enabled)], [our_account(DEFAULT)], [consumer(state)])

    assert ("delete", DEFAULT) not in writes(result)
    assert result.obsolete_in_use == {DEFAULT: "exporter"}
    assert len(result.plan.warnings if state is ConsumerState.RUNNING else result.plan.deferred) == 1


@pytest.mark.parametrize("enabled", [True, False])
def test_service_account_of_a_disabled_operand_is_kept_if_another_operand_names_it(enabled):
    requests = [wanted(DEFAULT, enabled=False), wanted(DEFAULT, False, enabled, operand="gfd", default="nvidia-gfd")]
    assert writes(plan_accounts(requests, [our_account(DEFAULT)])) == []


def test_service_account_with_another_operand_label_is_not_pruned():
    assert (
        writes(
            plan_accounts([wanted(CUSTOM)], [our_account(CUSTOM), account("job", "user.workload", [OWNER.reference])])
        )
        == []
    )


def test_disabled_operand_creates_nothing_and_reports_no_conflict():
    for live in ([], [account(CUSTOM)]):
        result = plan_accounts([wanted(CUSTOM, enabled=False)], live)
        assert (writes(result), result.plan.conditions) == ([], [])


def test_only_our_annotations_are_updated_and_removed():
    (creation,) = plan_accounts([wanted(CUSTOM, role="a", old="b")], []).plan.steps
    live = our_account(CUSTOM, annotations={**creation.after["metadata"]["annotations"], "theirs": "c"})

    (step,) = plan_accounts([wanted(CUSTOM, role="z")], [live]).plan.steps

    assert step.after["metadata"]["annotations"] == {"role": "z", "theirs": "c", "gpufleet.nvidia/annotations": "role"}
    assert writes(plan_accounts([wanted(CUSTOM, role="z")], [step.after])) == []


def test_service_account_of_a_user_is_never_annotated():
    result = plan_accounts([wanted(CUSTOM, create=False, role="a")], [account(CUSTOM)])
    assert writes(result) == []
    assert "annotations has no effect" in result.plan.warnings[0]


class TestBinding:
    PROMETHEUS = {"kind": "ServiceAccount", "name": "prometheus", "namespace": "monitoring"}

    def build_binding(self, name, live, action=AccountAction.KEEP, in_use=()):
        resolved = ResolvedServiceAccount(wanted(name).account, "ns", action)
        return resolved.add_to_binding(Manifest(metadata={"name": "binding"}), live, lambda key: key.name in in_use)

    def subject_names(self, binding):
        return [subject["name"] for subject in binding["subjects"]]

    def test_only_our_subject_changes_and_only_once_it_is_unused(self):
        live = self.build_binding(DEFAULT, None)
        live["subjects"].append(self.PROMETHEUS)

        during = self.build_binding(CUSTOM, live, in_use=[DEFAULT])

        assert self.subject_names(during) == [DEFAULT, "prometheus", CUSTOM]
        assert self.subject_names(self.build_binding(CUSTOM, during)) == ["prometheus", CUSTOM]

    def test_subject_that_someone_else_added_stays_even_if_we_used_it_too(self):
        live = self.build_binding(DEFAULT, None)
        live["subjects"].append({"kind": "ServiceAccount", "name": CUSTOM, "namespace": "ns"})
        assert self.subject_names(self.build_binding(DEFAULT, self.build_binding(CUSTOM, live))) == [CUSTOM, DEFAULT]

    @pytest.mark.parametrize("action", [AccountAction.REFUSE, AccountAction.WAIT])
    def test_unusable_service_account_is_not_bound(self, action):
        assert self.build_binding(CUSTOM, None, action) is None
        assert self.subject_names(
            self.build_binding(CUSTOM, self.build_binding(DEFAULT, None), action, in_use=[DEFAULT])
        ) == [DEFAULT]
