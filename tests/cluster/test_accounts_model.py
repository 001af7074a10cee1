"""Random histories of two operands' accounts, with users and other writers in the way and runs cut short."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from plugins.module_utils._common.data import merged

from ..lab.api import eventually
from ..sampling import sampled
from .support import OPERAND, STACKS, Killed, Module, await_garbage_collector, before_each_write

# Each section's operand, whose objects are called nvidia-<operand> and the stack's suffix.
SECTIONS = {"dcgmExporter": "dcgm-exporter", "dcgm": "dcgm"}
NAMES = ["nvidia-dcgm-exporter{}", "nvidia-dcgm{}", "a", "b"]

# Hypothesis favours the start of each list, so the eventful choices come first.
cuts = st.sampled_from([None, 3, None, 1, 2, 5, 8])
edits = st.fixed_dictionaries(
    {
        "section": st.sampled_from(list(SECTIONS)),
        "account": st.sampled_from(["hand over", "a", "b", "as it is", *NAMES[:2], "user's a", "user's b"]),
        "enabled": st.sampled_from([True, False, True]),
        "pod_labels": st.booleans(),
        "way": st.sampled_from(["kubectl, then delete", "module", "module", "module", "kubectl"]),
    }
)


class Accounts(RuleBasedStateMachine):
    def __init__(self, lab, stack):
        super().__init__()
        lab.reset()
        lab.add_namespace("gpu-operator")
        self.lab, self.api, self.policy = lab, lab.api, Module(stack.module, lab)
        self.stack, self.names = stack, {name.format(stack.suffix) for name in NAMES}
        self.spec = merged(stack.few, {"dcgm": {"enabled": True}, "dcgmExporter": {"enabled": True}})
        # Each user's account, as the user left it.
        self.users = {}

    @initialize(nodes=st.sampled_from([1, 2, 0]))
    def install(self, nodes):
        self.lab.add_gpu_nodes(nodes, stop_seconds=0.2)
        self.policy(spec=self.spec, wait=True)

    @rule(choice=edits, cut=cuts, race=st.booleans())
    def change(self, choice, cut, race):
        section, account = choice["section"], choice["account"].format(self.stack.suffix)
        name, create = self.choice(self.spec, section)
        if account == "hand over":
            create = False
        elif account != "as it is":
            name, create = account.removeprefix("user's "), not account.startswith("user's ")
        patch = {section: {"enabled": choice["enabled"], "serviceAccount": {"name": name, "create": create}}}
        self.edit(merged(patch, {"dcgmExporter": {"enablePodLabels": choice["pod_labels"]}}), choice["way"], cut, race)

    @rule(section=st.sampled_from(list(SECTIONS)), name=st.sampled_from(["b", "a"]), cut=cuts)
    def rename_then_hand_over_and_delete(self, section, name, cut):
        self.edit({section: {"enabled": True, "serviceAccount": {"name": name, "create": True}}}, "module", None, False)
        self.edit({section: {"serviceAccount": {"create": False}}}, "kubectl, then delete", cut, race=False)

    @rule(section=st.sampled_from(list(SECTIONS)), cut=cuts)
    def switch(self, section, cut):
        self.edit({section: {"enabled": not self.spec[section]["enabled"]}}, "module", cut, race=False)

    @rule(name=st.sampled_from(NAMES))
    def user_makes_an_account(self, name):
        name = name.format(self.stack.suffix)
        if not self.api.get("ServiceAccount", name):
            self.users[name] = self.api.create("ServiceAccount", name)

    @rule()
    def user_deletes_unused_accounts(self):
        used = {
            pod_spec["serviceAccountName"] for pod_spec in self.templates() + [p["spec"] for p in self.api.list("Pod")]
        }
        for name in self.users.keys() - used:
            self.api.delete("ServiceAccount", name)
            del self.users[name]

    @rule(cut=cuts, race=st.booleans())
    def uninstall(self, cut, race):
        self.run(cut, race, state="absent")

    @rule()
    def rest(self):
        eventually(self.is_at_rest, "the accounts to come to rest")

    def teardown(self):
        self.rest()
        self.run(None, False, state="absent")
        assert self.api.names("ServiceAccount") - {"default"} == self.users.keys()
        self.check()

    def edit(self, patch, way, cut, race):
        earlier, self.spec = self.spec, merged(self.spec, patch)
        if self.is_deleted():
            self.run(None, False, state="reconciled")
        if way == "module":
            self.run(cut, race, spec=self.spec)
            return
        if not self.stored():
            self.run(None, False, spec=earlier)
        self.api.patch(self.stack.kind, self.stack.name, {"spec": patch})
        if way == "kubectl, then delete":
            self.api.delete(self.stack.kind, self.stack.name)
        self.run(cut, race, state="reconciled")

    def run(self, cut, race, **params):
        writes, raced = [], set()

        def before(step):
            self.check()
            if len(writes) == cut:
                raise Killed
            writes.append(step)
            name = step.key.name
            if step.key.kind.name != "ServiceAccount" or name not in self.names:
                return
            if step.verb == "delete":
                assert name not in self.handed_over(), "an account that the spec calls the user's is being deleted"
            if race and not raced and step.verb in ("create", "delete"):
                raced.add(name)
                self.take(name)

        with suppress(Killed), before_each_write(before):
            result = self.policy.attempt(**params)
            assert "belongs to" in result.get("msg", "belongs to"), result["msg"]

    def take(self, name):
        """A user makes the account theirs, just ahead of our write."""
        if self.api.get("ServiceAccount", name):
            self.users[name] = self.api.patch(
                "ServiceAccount", name, {"metadata": {"labels": None, "ownerReferences": None}}
            )
        else:
            self.users[name] = self.api.create("ServiceAccount", name)

    @invariant()
    def check(self):
        pods = [pod for pod in self.api.list("Pod") if pod["metadata"]["labels"][OPERAND] in SECTIONS.values()]
        accounts = {account["metadata"]["name"]: account for account in self.api.list("ServiceAccount")}
        for name in accounts.keys() & self.names:
            if "labels" not in accounts[name]["metadata"]:
                self.users.setdefault(name, accounts[name])
        for name, left in self.users.items():
            assert accounts.get(name, {}).get("metadata") == left["metadata"], (
                f"the user's {name} was written or deleted"
            )
            assert "ownerReferences" not in left["metadata"]
        for pod in pods:
            name, role = pod["spec"]["serviceAccountName"], self.default(pod["metadata"]["labels"][OPERAND])
            assert name in accounts, "a pod is without its account"
            assert self.api.get("Role", role), "a pod is without its role"
            assert name in self.subjects(self.api.get("RoleBinding", role)), "a pod is without its rights"

    def is_at_rest(self):
        result = self.policy.attempt(state="reconciled")
        self.check()
        if result["changed"] or any("waiting for" in reason for reason in result["reasons"]):
            return False
        spec = (self.stored() or {}).get("spec")
        enabled = [section for section in SECTIONS if spec and spec[section]["enabled"]]
        needed = {self.choice(spec, section)[0] for section in enabled}
        needed |= {name for section in SECTIONS for name, create in [self.choice(spec or {}, section)] if not create}
        needed |= {template["serviceAccountName"] for template in self.templates()}
        mine = self.api.names("ServiceAccount", labels=f"{OPERAND} in ({','.join(SECTIONS.values())})")
        assert mine <= needed, "an account of ours is left over"
        assert not self.handed_over(), "an account was not released"
        for section in enabled:
            role = self.default(SECTIONS[section])
            if workload := self.api.get("DaemonSet", role):
                account = workload["spec"]["template"]["spec"]["serviceAccountName"]
                assert self.subjects(self.api.get("RoleBinding", role)) - mine <= {account}, "a stranger has rights"
        return True

    def handed_over(self):
        """The accounts that are still ours, though the stored spec calls them the user's."""
        spec = (self.stored() or {}).get("spec", {})
        return {
            name
            for section, operand in SECTIONS.items()
            for name, create in [self.choice(spec, section)]
            if not create and name in self.api.names("ServiceAccount", labels=f"{OPERAND}={operand}")
        }

    def default(self, operand):
        return f"nvidia-{operand}{self.stack.suffix}"

    def choice(self, spec, section):
        account = spec.get(section, {}).get("serviceAccount", {})
        return account.get("name", self.default(SECTIONS[section])), account.get("create", True)

    def subjects(self, binding):
        return {subject["name"] for subject in (binding or {}).get("subjects", [])}

    def templates(self):
        return [workload["spec"]["template"]["spec"] for workload in self.api.list("DaemonSet")]

    def stored(self):
        return self.api.get(self.stack.kind, self.stack.name)

    def is_deleted(self):
        return "deletionTimestamp" in (self.stored() or {}).get("metadata", {})


def await_collector(lab, stack):
    """The garbage collector learns of a new CRD only every half minute."""
    Module(stack.module, lab)(spec=stack.few)
    lab.api.patch(stack.kind, stack.name, {"metadata": {"finalizers": None}})
    lab.api.delete(stack.kind, stack.name)
    await_garbage_collector(lab.api, stack.kind)


@pytest.mark.parametrize("stack", sampled(STACKS), ids=lambda stack: stack.kind)
@pytest.mark.parametrize("history", sampled([1, 2, 3]))
def test_no_history_harms_a_users_account_or_a_pod(lab, stack, history):
    await_collector(lab, stack)
    limits = settings(
        max_examples=5,
        stateful_step_count=10,
        deadline=None,
        database=None,
        # A real cluster does not replay a history exactly, so a failure is reported as found.
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(history)(lambda: Accounts(lab, stack)), settings=limits)
