"""Gives an operand's bindings and pods the account that was judged fit for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..._common.data import Json, checksum, merged
from ..._k8s.objects import PREFIX, SCC, SERVICE_ACCOUNT, Key, Manifest, annotations_of, pod_spec_of, with_metadata
from ..._operands.base.operand import WantedServiceAccount
from .service_accounts import Verdict

# The accounts that we put into a binding, which tells them from subjects that others added.
_OUR_SUBJECTS = PREFIX + "subjects"
_CHECKSUM = "GPUFLEET_IDENTITY_CHECKSUM"


@dataclass(frozen=True)
class Identity:
    account: WantedServiceAccount
    namespace: str
    verdict: Verdict

    @property
    def key(self) -> Key:
        return Key(SERVICE_ACCOUNT, self.namespace, self.account.name)

    def bind(self, binding: Manifest, live: Manifest | None, in_use: Callable[[Key], bool]) -> Manifest | None:
        """`binding` with this account, earlier ones still in use, and others' subjects. None if it is not needed."""
        field, subject = ("users", self._user) if binding.get("kind") == SCC.name else ("subjects", self._subject)
        subjects: list[Json | str] = (live or {}).get(field) or []
        recorded = annotations_of(live).get(_OUR_SUBJECTS, self.account.default_name).split(",")
        earlier = [name for name in recorded if subject(name) in subjects]
        foreign = [one for one in subjects if one not in map(subject, earlier)]
        wanted = [self.account.name] if self.verdict.is_usable else []
        ours = [name for name in earlier if name in wanted or in_use(self.key._replace(name=name))]
        ours += [name for name in wanted if subject(name) not in subjects]
        if live is None and not ours:
            return None
        kept = foreign + [subject(name) for name in ours]
        in_order = [one for one in subjects if one in kept] + [one for one in kept if one not in subjects]
        return with_metadata(merged(binding, {field: in_order}), annotations={_OUR_SUBJECTS: ",".join(ours)})

    def run_as(self, workload: Manifest, live: Manifest | None) -> Manifest:
        """Cloud identity is injected into a pod when it is made, so the account's annotations join the pod spec."""
        main, *others = pod_spec_of(workload)["containers"]
        if value := self._checksum(live):
            main = {**main, "env": [*main.get("env", []), {"name": _CHECKSUM, "value": value}]}
        pod = {"serviceAccountName": self.account.name, "containers": [main, *others]}
        return merged(workload, {"spec": {"template": {"spec": pod}}})

    def _checksum(self, live: Manifest | None) -> str:
        if self.verdict.is_ours:
            return checksum(dict(self.account.annotations)) if self.account.annotations else ""
        # An account that was handed over keeps its annotations, so its pods have no reason to restart.
        if live and pod_spec_of(live).get("serviceAccountName") == self.account.name:
            variables = (variable for one in pod_spec_of(live)["containers"] for variable in one.get("env", []))
            return next((variable["value"] for variable in variables if variable["name"] == _CHECKSUM), "")
        return ""

    def _user(self, name: str) -> Json | str:
        return f"system:serviceaccount:{self.namespace}:{name}"

    def _subject(self, name: str) -> Json | str:
        return {"kind": SERVICE_ACCOUNT.name, "name": name, "namespace": self.namespace}
