from functools import partial

import pytest

from ..lab.api import eventually
from .support import Module, changed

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


def test_released_account_outlives_it(api, account):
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
    assert not account(name="second", state="absent")["ready"]

    run_as("default")
    assert account(name="second", state="absent")["ready"]
    assert names(api) == set()


def test_anothers_account_is_never_written(lab, api, account):
    api.create("ServiceAccount", "theirs", "team-a")
    account(name="sibling", component="second")

    with lab.audit() as requests:
        assert "belongs to someone else" in account.refusal(name="theirs")
        assert "belongs to" in account.refusal(name="sibling")
        assert account(name="theirs", create=False, owner=None)["ready"]
        assert not account(name="missing", create=False)["ready"]
        assert account(name="theirs", state="absent")["ready"]
        assert account(name="sibling", state="absent")["ready"]

    assert requests.writes == []


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"create": False}, "needs the name"),
        ({"name": "Not_Valid"}, "not a Kubernetes name"),
        ({"name": "a", "owner": None}, "needs an owner"),
        ({"owner": {**OWNER, "name": "other"}}, "Deployment team-a/other, does not exist"),
        ({"owner": {**OWNER, "kind": "Gadget"}}, "no kind Gadget in apps/v1"),
        ({"annotations": {"not a key": "x"}}, "not a valid key"),
    ],
)
def test_mistake_is_refused_before_any_write(lab, account, params, words):
    with lab.audit() as requests:
        assert words in account.refusal(**params)
    assert requests.writes == []
