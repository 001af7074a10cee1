"""These tests run random histories of two operands' ServiceAccounts, with competing writers and killed runs."""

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

from ...lab.api import eventually
from ...sampling import sampled
from ..support import OPERAND, STACKS, Killed, Module, await_garbage_collector, before_each_write, reasons_of

# This maps each section to its operand, whose objects are called nvidia-<operand> plus the stack's suffix.
SECTIONS = {"dcgmExporter": "dcgm-exporter", "dcgm": "dcgm"}
NAMES = ["nvidia-dcgm-exporter{}", "nvidia-dcgm{}", "a", "b"]
# A ServiceAccount that is missing or taken stays so until a user acts. Every other condition passes by itself.
LASTING_REASONS = {"NotFound", "OwnedByOther"}

# Hypothesis favours the start of each list, so the eventful choices come first.
cuts = st.sampled_from([None, 3, None, 1, 2, 5, 8])
edits = st.fixed_dictionaries(
    {
        "section": st.sampled_from(list(SECTIONS)),
        "account": st.sampled_from(["hand over", "a", "b", "as it is", *NAMES[:2], "user's a", "user's b"]),
        "enabled": st.sampled_from([True, False, True]),
        "pod_labels": st.booleans(),
        "method": st.sampled_from(["kubectl, then delete", "module", "module", "module", "kubectl"]),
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
        # This holds each ServiceAccount that belongs to a user, as the user left it.
        self.user_accounts = {}

    @initialize(nodes=st.sampled_from([1, 2, 0]))
    def install(self, nodes):
        self.lab.add_gpu_nodes(nodes, stop_seconds=0.2)
        self.policy(spec=self.spec, wait=True)

    @rule(choice=edits, cut=cuts, race=st.booleans())
    def change(self, choice, cut, race):
        section, account = choice["section"], choice["account"].format(self.stack.suffix)
        name, create = self.account_settings(self.spec, section)
        if account == "hand over":
            create = False
        elif account != "as it is":
            name, create = account.removeprefix("user's "), not account.startswith("user's ")
        patch = {section: {"enabled": choice["enabled"], "serviceAccount": {"name": name, "create": create}}}
        patch = merged(patch, {"dcgmExporter": {"enablePodLabels": choice["pod_labels"]}})
        self.edit(patch, choice["method"], cut, race)

    @rule(section=st.sampled_from(list(SECTIONS)), name=st.sampled_from(["b", "a"]), cut=cuts)
    def rename_then_hand_over_and_delete(self, section, name, cut):
        self.edit({section: {"enabled": True, "serviceAccount": {"name": name, "create": True}}}, "module", None, False)
        self.edit({section: {"serviceAccount": {"create": False}}}, "kubectl, then delete", cut, race=False)

    @rule(section=st.sampled_from(list(SECTIONS)), cut=cuts)
    def toggle(self, section, cut):
        self.edit({section: {"enabled": not self.spec[section]["enabled"]}}, "module", cut, race=False)

    @rule(name=st.sampled_from(NAMES))
    def user_makes_an_account(self, name):
        name = name.format(self.stack.suffix)
        if not self.api.get("ServiceAccount", name):
            self.user_accounts[name] = self.api.create("ServiceAccount", name)

    @rule()
    def user_deletes_unused_accounts(self):
        used = {
            pod_spec["serviceAccountName"] for pod_spec in self.templates() + [p["spec"] for p in self.api.list("Pod")]
        }
        for name in self.user_accounts.keys() - used:
            self.api.delete("ServiceAccount", name)
            del self.user_accounts[name]

    @rule(cut=cuts, race=st.booleans())
    def uninstall(self, cut, race):
        self.run(cut, race, state="absent")

    @rule()
    def converge(self):
        eventually(self.has_converged, "the accounts to converge")

    def teardown(self):
        self.converge()
        self.run(None, False, state="absent")
        assert self.api.names("ServiceAccount") - {"default"} == self.user_accounts.keys()
        self.check()

    def edit(self, patch, method, cut, race):
        earlier, self.spec = self.spec, merged(self.spec, patch)
        if self.is_deleted():
            self.run(None, False, state="reconciled")
        if method == "module":
            self.run(cut, race, spec=self.spec)
            return
        if not self.stored():
            self.run(None, False, spec=earlier)
        self.api.patch(self.stack.kind, self.stack.name, {"spec": patch})
        if method == "kubectl, then delete":
            self.api.delete(self.stack.kind, self.stack.name)
        self.run(cut, race, state="reconciled")

    def run(self, cut, race, **params):
        writes, raced = [], set()

        def before_write(step):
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
                self.claim_for_user(name)

        with suppress(Killed), before_each_write(before_write):
            result = self.policy.attempt(**params)
            assert not result.get("failed") or "OwnedByOther" in reasons_of(result), result["msg"]

    def claim_for_user(self, name):
        """Make the ServiceAccount a user's, just before our write."""
        if self.api.get("ServiceAccount", name):
            self.user_accounts[name] = self.api.patch(
                "ServiceAccount", name, {"metadata": {"labels": None, "ownerReferences": None}}
            )
        else:
            self.user_accounts[name] = self.api.create("ServiceAccount", name)

    @invariant()
    def check(self):
        pods = [pod for pod in self.api.list("Pod") if pod["metadata"]["labels"][OPERAND] in SECTIONS.values()]
        accounts = {account["metadata"]["name"]: account for account in self.api.list("ServiceAccount")}
        for name in accounts.keys() & self.names:
            if "labels" not in accounts[name]["metadata"]:
                self.user_accounts.setdefault(name, accounts[name])
        for name, original in self.user_accounts.items():
            assert accounts.get(name, {}).get("metadata") == original["metadata"], (
                f"the user's {name} was written or deleted"
            )
            assert "ownerReferences" not in original["metadata"]
        in_use = {(pod["spec"]["serviceAccountName"], pod["metadata"]["labels"][OPERAND]) for pod in pods}
        for name, operand in in_use:
            role = self.default_name(operand)
            assert name in accounts, "a pod is without its account"
            assert self.api.get("Role", role), "a pod is without its role"
            assert name in self.subjects(self.api.get("RoleBinding", role)), "a pod is without its permissions"

    def has_converged(self):
        result = self.policy.attempt(state="reconciled")
        self.check()
        if result["changed"] or reasons_of(result) - LASTING_REASONS:
            return False
        spec = (self.stored() or {}).get("spec")
        enabled = [section for section in SECTIONS if spec and spec[section]["enabled"]]
        needed = {self.account_settings(spec, section)[0] for section in enabled}
        needed |= set(self.unmanaged_names(spec or {}).values())
        needed |= {template["serviceAccountName"] for template in self.templates()}
        managed = self.api.names("ServiceAccount", labels=f"{OPERAND} in ({','.join(SECTIONS.values())})")
        assert managed <= needed, "an account of ours is left over"
        assert not self.handed_over(), "an account was not released"
        for section in enabled:
            role = self.default_name(SECTIONS[section])
            if workload := self.api.get("DaemonSet", role):
                account = workload["spec"]["template"]["spec"]["serviceAccountName"]
                assert self.subjects(self.api.get("RoleBinding", role)) - managed <= {account}, (
                    "an unrelated account is bound"
                )
        return True

    def handed_over(self):
        """Return the ServiceAccounts that we still own although the stored spec has `create: false` for them."""
        spec = (self.stored() or {}).get("spec", {})
        return {
            name
            for operand, name in self.unmanaged_names(spec).items()
            if name in self.api.names("ServiceAccount", labels=f"{OPERAND}={operand}")
        }

    def unmanaged_names(self, spec):
        """Return the name of each ServiceAccount that has `create: false`, by its operand."""
        settings = {operand: self.account_settings(spec, section) for section, operand in SECTIONS.items()}
        return {operand: name for operand, (name, create) in settings.items() if not create}

    def default_name(self, operand):
        return f"nvidia-{operand}{self.stack.suffix}"

    def account_settings(self, spec, section):
        account = spec.get(section, {}).get("serviceAccount", {})
        return account.get("name", self.default_name(SECTIONS[section])), account.get("create", True)

    def subjects(self, binding):
        return {subject["name"] for subject in (binding or {}).get("subjects", [])}

    def templates(self):
        return [workload["spec"]["template"]["spec"] for workload in self.api.list("DaemonSet")]

    def stored(self):
        return self.api.get(self.stack.kind, self.stack.name)

    def is_deleted(self):
        return "deletionTimestamp" in (self.stored() or {}).get("metadata", {})


def await_collector(lab, stack):
    """Wait until the garbage collector knows the stack's CRD. It looks for new CRDs only every half minute."""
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
