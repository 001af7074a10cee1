"""The table in docs/service-accounts.md, row by row, and the transitions between its rows."""

import pytest

from plugins.module_utils._controllers.workloads.bindings import Identity
from plugins.module_utils._controllers.workloads.service_accounts import Claim, Verdict, decide
from plugins.module_utils._controllers.workloads.usage import Fate, User
from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._k8s.kinds import POD, SERVICE_ACCOUNT, Key
from plugins.module_utils._k8s.names import OPERAND_LABEL
from plugins.module_utils._k8s.objects import Manifest, Owner
from plugins.module_utils._k8s.views import manifest
from plugins.module_utils._operands.base.operand import WantedServiceAccount

OWNER = Owner("nvidia.com/v1", "ClusterPolicy", "cluster-policy", "owner-uid")
OTHER = Owner("apps/v1", "Deployment", "theirs", "other-uid")
DEFAULT, CUSTOM = "nvidia-dcgm-exporter", "metrics"
READ = {"uid": "account-uid", "resourceVersion": "7"}


def account(name, label=None, owners=(), annotations=None, **metadata):
    obj = manifest(SERVICE_ACCOUNT, name, "ns", labels=label and {OPERAND_LABEL: label}, annotations=annotations)
    obj["metadata"] |= READ | metadata | ({"ownerReferences": [*owners]} if owners else {})
    return obj


def ours(name, **more):
    return account(name, "exporter", [OWNER.reference], **more)


def claim(name, create=True, enabled=True, operand="exporter", default=DEFAULT, **annotations):
    return Claim(
        operand, WantedServiceAccount(name, default, "dcgmExporter.serviceAccount.", create, annotations), enabled
    )


def decided(claims, live, users=()):
    return decide(claims, {one["metadata"]["name"]: one for one in live}, lambda _: users, OWNER, "ns")


def writes(decision):
    return [(step.verb, step.key.name) for step in decision.plan.steps]


def user(fate):
    return User(Key(POD, "ns", "pod"), "exporter", fate)


NOT_CONTROLLER = {**OWNER.reference, "controller": False}
ROWS = {
    "true, absent": (True, CUSTOM, None, Verdict.CREATE, ["create"]),
    "true, ours": (True, CUSTOM, ours(CUSTOM, annotations={"theirs": "x"}), Verdict.KEEP, []),
    "true, default name, label, no owner": (True, DEFAULT, account(DEFAULT, "exporter"), Verdict.ADOPT, ["patch"]),
    "true, default name, no label, no owner": (True, DEFAULT, account(DEFAULT), Verdict.USE, []),
    "true, default name, another label, no owner": (True, DEFAULT, account(DEFAULT, "gfd"), Verdict.USE, []),
    "true, a user's": (True, CUSTOM, account(CUSTOM), Verdict.REFUSE, []),
    "true, a label alone": (True, CUSTOM, account(CUSTOM, "exporter"), Verdict.REFUSE, []),
    "true, a reference alone": (True, DEFAULT, account(DEFAULT, None, [OWNER.reference]), Verdict.REFUSE, []),
    "true, label and another's": (True, DEFAULT, account(DEFAULT, "exporter", [OTHER.reference]), Verdict.REFUSE, []),
    "true, owned but not controlled": (
        True,
        DEFAULT,
        account(DEFAULT, "exporter", [NOT_CONTROLLER]),
        Verdict.REFUSE,
        [],
    ),
    "true, being deleted": (True, CUSTOM, ours(CUSTOM, deletionTimestamp="now"), Verdict.AWAIT, []),
    "false, absent": (False, CUSTOM, None, Verdict.AWAIT, []),
    "false, ours": (False, CUSTOM, ours(CUSTOM), Verdict.RELEASE, ["patch"]),
    "false, a user's": (False, CUSTOM, account(CUSTOM), Verdict.USE, []),
    "false, a label alone": (False, DEFAULT, account(DEFAULT, "exporter"), Verdict.USE, []),
    "false, another's": (False, CUSTOM, account(CUSTOM, "exporter", [OTHER.reference]), Verdict.USE, []),
    "false, a sibling's": (False, CUSTOM, account(CUSTOM, "gfd", [OWNER.reference]), Verdict.USE, []),
}


@pytest.mark.parametrize(("create", "name", "live", "verdict", "verbs"), ROWS.values(), ids=ROWS)
def test_row(create, name, live, verdict, verbs):
    decision = decided([claim(name, create)], [live] if live else [])

    assert decision.verdicts == {("exporter", name): verdict}
    assert writes(decision) == [(verb, name) for verb in verbs]
    assert bool(decision.plan.failures) == (verdict is Verdict.REFUSE)
    assert [name in reason for reason in decision.plan.reasons] == ([] if verdict.is_usable else [True])


@pytest.mark.parametrize("live", [[], [account("nvidia-gfd", "gfd", [OWNER.reference])]], ids=["absent", "present"])
def test_siblings_account_is_refused(live):
    decision = decided([claim("nvidia-gfd"), claim("nvidia-gfd", operand="gfd", default="nvidia-gfd")], live)

    assert decision.verdicts["exporter", "nvidia-gfd"] is Verdict.REFUSE
    assert decision.verdicts["gfd", "nvidia-gfd"].is_ours
    assert decision.plan.failures[0].reason == Reason.OWNED_BY_OTHER
    assert "gfd" in decision.plan.failures[0].message


@pytest.mark.parametrize("enabled", [True, False])
def test_release_drops_only_our_marks_and_comes_before_pruning(enabled):
    live = account(CUSTOM, "exporter", [{**OTHER.reference, "controller": False}, OWNER.reference], {"role": "arn"})

    (step,) = decided([claim(CUSTOM, create=False, enabled=enabled)], [live]).plan.steps

    assert step.body == {
        "metadata": {
            "labels": {OPERAND_LABEL: None},
            "ownerReferences": live["metadata"]["ownerReferences"][:1],
            **READ,
        }
    }


def test_old_account_goes_with_preconditions_once_unused():
    decision = decided([claim(CUSTOM)], [ours(DEFAULT), ours(CUSTOM), account("a-users", "exporter")])

    assert writes(decision) == [("delete", DEFAULT)]
    assert decision.plan.steps[0].body["preconditions"] == READ


@pytest.mark.parametrize("fate", Fate)
@pytest.mark.parametrize("enabled", [True, False])
def test_old_account_stays_while_it_is_used(fate, enabled):
    decision = decided([claim(CUSTOM, enabled=enabled)], [ours(DEFAULT)], [user(fate)])

    assert ("delete", DEFAULT) not in writes(decision)
    assert decision.lingering == {DEFAULT: "exporter"}
    assert len(decision.plan.warnings if fate is Fate.STAYING else decision.plan.deferred) == 1


@pytest.mark.parametrize("enabled", [True, False])
def test_account_that_a_sibling_borrows_outlives_its_operand(enabled):
    claims = [claim(DEFAULT, enabled=False), claim(DEFAULT, False, enabled, operand="gfd", default="nvidia-gfd")]
    assert writes(decided(claims, [ours(DEFAULT)])) == []


def test_account_under_another_label_is_not_ours_to_prune():
    assert writes(decided([claim(CUSTOM)], [ours(CUSTOM), account("job", "user.workload", [OWNER.reference])])) == []


def test_disabled_operand_makes_nothing_and_refuses_nothing():
    for live in ([], [account(CUSTOM)]):
        decision = decided([claim(CUSTOM, enabled=False)], live)
        assert (writes(decision), decision.plan.reasons) == ([], [])


def test_our_annotations_come_and_go_and_others_stay():
    (made,) = decided([claim(CUSTOM, role="a", old="b")], []).plan.steps
    live = ours(CUSTOM, annotations={**made.after["metadata"]["annotations"], "theirs": "c"})

    (step,) = decided([claim(CUSTOM, role="z")], [live]).plan.steps

    assert step.after["metadata"]["annotations"] == {"role": "z", "theirs": "c", "gpufleet.nvidia/annotations": "role"}
    assert writes(decided([claim(CUSTOM, role="z")], [step.after])) == []


def test_annotations_are_never_put_on_a_users_account():
    decision = decided([claim(CUSTOM, create=False, role="a")], [account(CUSTOM)])
    assert writes(decision) == []
    assert "annotations has no effect" in decision.plan.warnings[0]


class TestBinding:
    PROMETHEUS = {"kind": "ServiceAccount", "name": "prometheus", "namespace": "monitoring"}

    def bound(self, name, live, verdict=Verdict.KEEP, in_use=()):
        identity = Identity(claim(name).account, "ns", verdict)
        return identity.bind(Manifest(metadata={"name": "binding"}), live, lambda key: key.name in in_use)

    def names(self, binding):
        return [subject["name"] for subject in binding["subjects"]]

    def test_only_our_subject_changes_and_only_once_it_is_unused(self):
        live = self.bound(DEFAULT, None)
        live["subjects"].append(self.PROMETHEUS)

        during = self.bound(CUSTOM, live, in_use=[DEFAULT])

        assert self.names(during) == [DEFAULT, "prometheus", CUSTOM]
        assert self.names(self.bound(CUSTOM, during)) == ["prometheus", CUSTOM]

    def test_subject_that_someone_else_added_stays_even_if_we_used_it_too(self):
        live = self.bound(DEFAULT, None)
        live["subjects"].append({"kind": "ServiceAccount", "name": CUSTOM, "namespace": "ns"})
        assert self.names(self.bound(DEFAULT, self.bound(CUSTOM, live))) == [CUSTOM, DEFAULT]

    @pytest.mark.parametrize("verdict", [Verdict.REFUSE, Verdict.AWAIT])
    def test_unusable_account_is_not_bound(self, verdict):
        assert self.bound(CUSTOM, None, verdict) is None
        assert self.names(self.bound(CUSTOM, self.bound(DEFAULT, None), verdict, in_use=[DEFAULT])) == [DEFAULT]
