"""Gives an operand's bindings and pods the account that was judged fit for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..._common.data import Json, checksum, dig, merged
from ..._k8s.kinds import SCC, SERVICE_ACCOUNT, Key
from ..._k8s.names import PREFIX
from ..._k8s.objects import Manifest
from ..._k8s.pod_spec import ContainerSpec
from ..._k8s.views import Workload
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
        subjects: list[Json | str] = dig(live, field) or []
        annotations = live.annotations if live else {}
        recorded = annotations.get(_OUR_SUBJECTS, self.account.default_name).split(",")
        earlier = [name for name in recorded if subject(name) in subjects]
        foreign = [one for one in subjects if one not in map(subject, earlier)]
        wanted = [self.account.name] if self.verdict.is_usable else []
        ours = [name for name in earlier if name in wanted or in_use(self.key._replace(name=name))]
        ours += [name for name in wanted if subject(name) not in subjects]
        if live is None and not ours:
            return None
        kept = foreign + [subject(name) for name in ours]
        in_order = [one for one in subjects if one in kept] + [one for one in kept if one not in subjects]
        return merged(binding, {field: in_order}).with_metadata(annotations={_OUR_SUBJECTS: ",".join(ours)})

    def run_as(self, workload: Workload, live: Manifest | None) -> Manifest:
        """Cloud identity is injected into a pod when it is made, so the account's annotations join the pod spec."""
        main, *others = workload.pod_spec.containers
        if value := self._checksum(live):
            main = ContainerSpec(main, env=[*main.env, {"name": _CHECKSUM, "value": value}])
        pod = {"serviceAccountName": self.account.name, "containers": [main, *others]}
        return merged(workload, {"spec": {"template": {"spec": pod}}})

    def _checksum(self, live: Manifest | None) -> str:
        if self.verdict.is_ours:
            return checksum(dict(self.account.annotations)) if self.account.annotations else ""
        # An account that was handed over keeps its annotations, so its pods have no reason to restart.
        if live and live.pod_spec.get("serviceAccountName") == self.account.name:
            variables = (variable for one in live.pod_spec.containers for variable in one.get("env", []))
            return next((variable["value"] for variable in variables if variable["name"] == _CHECKSUM), "")
        return ""

    def _user(self, name: str) -> Json | str:
        return f"system:serviceaccount:{self.namespace}:{name}"

    def _subject(self, name: str) -> Json | str:
        return {"kind": SERVICE_ACCOUNT.name, "name": name, "namespace": self.namespace}
