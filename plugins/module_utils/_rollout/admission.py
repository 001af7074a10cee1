"""This module checks by server-side dry run that admission accepts the pods that an upgrade will need."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal

from .._api.scalars import parse_quantity
from .._common.errors import AccessDenied, ApiError
from .._engine.conditions import Condition, Reason
from .._fleet.fleet import Fleet
from .._k8s.kinds import POD, Key
from .._k8s.objects import Manifest, Owner
from .._k8s.pod_spec import ContainerSpec, PodSpec, affinity_to_node
from .._k8s.views import PodTemplate, Workload, manifest
from .._operands.health_check import CheckPod

# The API server gives no reason that a program could read, so its messages have to be matched.
_QUOTA_EXCEEDED = re.compile(r"exceeded quota: .*requested: (\S+), used: (\S+), limited: (\S+?)\.?$")
_INCONCLUSIVE = ("does not support dry run", "status unknown for quota")
_POD_SECURITY = "violates PodSecurity"
_NO_RUNTIME_CLASS = re.compile(r"RuntimeClass .* not found")
_TOO_MANY_REQUESTS = 429
_SERVER_ERROR = 500
_NO_POD = PodSpec(containers=[])


class PodAdmission:
    """Each workload's pod is tried only once."""

    def __init__(self, fleet: Fleet, pending: Mapping[Key, Manifest] | None = None) -> None:
        """`pending` has the workloads as the same run will write them. It is None for a run that writes none."""
        self._fleet = fleet
        self._pending = pending
        self._denials: dict[Key, Condition | None] = {}
        self._check_denials: dict[str, Condition | None] = {}
        # There is one warning for each dry run that was inconclusive.
        self.warnings: list[str] = []

    def denial_reason(self, workload: Workload, node_name: str, old_spec: PodSpec | None = None) -> Condition | None:
        """Return why admission would refuse the workload's next pod. `old_spec` is that of the pod that it replaces."""
        if workload.key not in self._denials:
            self._denials[workload.key] = self._dry_run(workload, node_name, old_spec or workload.pod_spec)
        return self._denials[workload.key]

    def first_denial(self, workloads: Iterable[Workload], node_name: str) -> Condition | None:
        return next(filter(None, (self.denial_reason(workload, node_name) for workload in workloads)), None)

    def check_denial(self, pool: str, checks: Callable[[], Iterable[CheckPod]]) -> Condition | None:
        """Return why the pod of one of a pool's health checks would be refused, which would strand a drained node."""
        if pool not in self._check_denials:
            trials = ((check.name, pod.with_metadata(name=f"{pod.name}-trial")) for check, pod, _ in checks())
            denials = (self._try_pod(pod, f"the pod of the health check {name}", _NO_POD) for name, pod in trials)
            self._check_denials[pool] = next(filter(None, denials), None)
        return self._check_denials[pool]

    def _dry_run(self, workload: Workload, node_name: str, old_spec: PodSpec) -> Condition | None:
        pod = self._next_pod(workload, node_name, old_spec)
        return self._try_pod(pod, f"the new pod of {workload.name}", old_spec)

    def _try_pod(self, pod: Manifest, description: str, old_spec: PodSpec) -> Condition | None:
        try:
            self._fleet.scope.snapshot.dry_run_create(pod)
        except ApiError as error:
            if not error.status:
                raise
            cause = error.cause.rpartition(" is forbidden: ")[2]
            if self._is_fixed_by_this_run(cause):
                return None
            if not _is_inconclusive(error, old_spec):
                fix = "Set psa.enabled: true" if _POD_SECURITY in cause else "Have admission accept it"
                message = f"admission would refuse {description}: {cause}."
                return Condition.stalled(Reason.ADMISSION_DENIED, "", message, f"{fix}, then run again.")
            self.warnings.append(f"It is not known whether admission accepts {description}: {cause}.")
        return None

    def _is_fixed_by_this_run(self, cause: str) -> bool:
        """A run that writes the workloads first labels the namespace and creates the RuntimeClass."""
        if self._pending is None:
            return False
        return (_POD_SECURITY in cause and self._fleet.policy.spec.psa.enabled) or bool(_NO_RUNTIME_CLASS.search(cause))

    def _next_pod(self, workload: Workload, node_name: str, old_spec: PodSpec) -> Manifest:
        """Build the pod as its controller would."""
        template = PodTemplate.of((self._pending or {}).get(workload.key, workload))
        spec = dict(template.spec)
        # Until the run has written, only the old ServiceAccount exists.
        if self._pending is not None and old_spec.service_account_name:
            spec["serviceAccountName"] = old_spec.service_account_name
        spec["affinity"] = {**(template.spec.affinity or {}), **affinity_to_node(node_name)}
        pod = manifest(
            POD,
            f"{workload.name}-trial",
            workload.namespace,
            labels=template.labels,
            annotations=template.annotations,
            spec=spec,
        )
        return pod.with_metadata(ownerReferences=[Owner.of(workload).reference])


def _is_inconclusive(error: ApiError, old_spec: PodSpec) -> bool:
    """Return whether the dry run was not allowed or not possible, or failed only because the old pod still exists."""
    if isinstance(error, AccessDenied) or error.status == _TOO_MANY_REQUESTS or error.status >= _SERVER_ERROR:
        return True
    if quota := _QUOTA_EXCEEDED.search(error.cause):
        requested, used, limited = (dict(pair.split("=") for pair in part.split(",")) for part in quota.groups())
        return all(
            parse_quantity(used[name]) - _quota_usage(old_spec, name) + parse_quantity(requested[name])
            <= parse_quantity(limited[name])
            for name in requested
        )
    return any(text in error.cause for text in _INCONCLUSIVE)


def _quota_usage(pod_spec: PodSpec, resource: str) -> Decimal:
    if resource in ("pods", "count/pods"):
        return Decimal(1)
    name = re.sub(r"^(requests|limits)\.", "", resource)

    def usage(container: ContainerSpec) -> Decimal:
        # A container without a request gets its limit as the request.
        amounts = container.limits if resource.startswith("limits.") else container.limits | container.requests
        return parse_quantity(amounts.get(name) or "0")

    running = sum(map(usage, pod_spec.containers), Decimal(0))
    return max([running, *map(usage, pod_spec.init_containers)])
