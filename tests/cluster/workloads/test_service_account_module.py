"""These tests cover the service_account module, which manages a ServiceAccount for a user's workload."""

from functools import partial

import pytest

from ...lab.api import eventually
from ..support import Module, changed, condition_of

OWNER = {"api_version": "apps/v1", "kind": "Deployment", "name": "trainer"}


@pytest.fixture
def account(lab):
    lab.add_deployment("trainer", replicas=0)
    module = Module("service_account", lab)
    module.attempt = partial(module.attempt, namespace="team-a", owner=OWNER)
    return module


def names(api):
    return api.names("ServiceAccount", "team-a") - {"default"}


def test_account_lives_and_dies_with_its_owner(api, account):
    assert account(check=True)["changed"]
    assert names(api) == set()
    assert changed(account(annotations={"role": "a"})) == {("create", "ServiceAccount", "trainer")}
    assert not account(annotations={"role": "a"})["changed"]

    api.delete("Deployment", "trainer", "team-a")

    assert eventually(lambda: not names(api))


def test_released_account_outlives_its_owner(api, account):
    account(name="kept")
    account(name="witness", component="second")

    account(name="kept", create=False)
    api.delete("Deployment", "trainer", "team-a")

    eventually(lambda: "witness" not in names(api))
    assert names(api) == {"kept"}


def test_rename_and_removal_wait_for_the_template(api, account):
    def run_as(name):
        api.patch("Deployment", "trainer", {"spec": {"template": {"spec": {"serviceAccountName": name}}}}, "team-a")

    account(name="first")
    run_as("first")
    account(name="second")
    assert names(api) == {"first", "second"}

    run_as("second")
    account(name="second")
    assert names(api) == {"second"}
    in_use = account(name="second", state="absent")
    assert not in_use["ready"]
    assert "Deployment team-a/trainer" in condition_of(in_use, "InUse")["message"]

    run_as("default")
    assert account(name="second", state="absent")["ready"]
    assert names(api) == set()


def test_foreign_account_is_never_written(lab, api, account):
    api.create("ServiceAccount", "theirs", "team-a")
    account(name="sibling", component="second")

    with lab.audit() as requests:
        for name in ("theirs", "sibling"):
            assert f"team-a/{name}" in account.fails("OwnedByOther", name=name)["msg"]
        assert account(name="theirs", create=False, owner=None)["ready"]
        missing = account(name="missing", create=False)
        assert not missing["ready"]
        assert "team-a/missing" in condition_of(missing, "NotFound")["message"]
        assert account(name="theirs", state="absent")["ready"]
        assert account(name="sibling", state="absent")["ready"]

    assert requests.writes == []


def test_mistake_is_refused_before_any_write(lab, account):
    mistakes = [
        ({"create": False}, "InvalidInput", "create: false"),
        ({"name": "Not_Valid"}, "InvalidInput", "Not_Valid"),
        ({"name": "a", "owner": None}, "InvalidInput", "owner"),
        ({"owner": {**OWNER, "name": "other"}}, "NotFound", "Deployment team-a/other"),
        ({"owner": {**OWNER, "kind": "Gadget"}}, "InvalidInput", "Gadget"),
        ({"annotations": {"not a key": "x"}}, "InvalidInput", "not a key"),
    ]
    with lab.audit() as requests:
        for params, reason, culprit in mistakes:
            assert culprit in account.fails(reason, **params)["msg"]
    assert requests.writes == []
