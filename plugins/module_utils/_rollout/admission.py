"""Tries the pods that an upgrade will need as server-side dry runs, before any node is emptied for them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal

from .._api.scalars import amount
from .._common.data import Json, compact, dig
from .._common.errors import AccessDenied, ApiError
from .._fleet.fleet import Fleet
from .._k8s.kinds import POD, Key
from .._k8s.objects import Manifest, Owner
from .._k8s.pod_spec import PodSpec
from .._k8s.views import Workload, manifest

# These are the API server's own words. It gives no reason that a program could read.
_QUOTA = re.compile(r"exceeded quota: .*requested: (\S+), used: (\S+), limited: (\S+?)\.?$")
_UNDECIDED = ("does not support dry run", "status unknown for quota")
_POD_SECURITY = "violates PodSecurity"
_NO_RUNTIME_CLASS = re.compile(r"RuntimeClass .* not found")
_TOO_MANY_REQUESTS, _SERVER_ERROR = 429, 500


class PodAdmission:
    """Each DaemonSet is tried once. `pending` are those that the same run writes first, if it writes any."""

    def __init__(self, fleet: Fleet, pending: Mapping[Key, Manifest] | None = None) -> None:
        self._fleet, self._pending = fleet, pending
        self._denials: dict[Key, str] = {}
        # One for each dry run that gave no answer.
        self.warnings: list[str] = []

    def denial_reason(self, daemon_set: Workload, node: str, old_spec: PodSpec | None = None) -> str:
        """Why admission would refuse the DaemonSet's next pod. `old_spec` is that of the pod that it replaces."""
        key = daemon_set.key
        if key not in self._denials:
            self._denials[key] = self._try(daemon_set, node, old_spec or daemon_set.pod_spec)
        return self._denials[key]

    def first_denial(self, daemon_sets: Iterable[Workload], node: str) -> str:
        return next(filter(None, (self.denial_reason(daemon_set, node) for daemon_set in daemon_sets)), "")

    def _try(self, daemon_set: Workload, node: str, old_spec: PodSpec) -> str:
        name = daemon_set.name
        try:
            self._fleet.scope.snapshot.dry_run_create(self._pod(daemon_set, node, old_spec))
        except ApiError as error:
            if not error.status:
                raise
            cause = error.cause.rpartition(" is forbidden: ")[2]
            will_be_relabelled = _POD_SECURITY in cause and self._fleet.policy.spec.psa.enabled
            # The same run labels the namespace first, and creates the RuntimeClass that the pod names.
            if self._pending is not None and (will_be_relabelled or _NO_RUNTIME_CLASS.search(cause)):
                return ""
            if not _is_undecided(error, old_spec):
                way = "Set psa.enabled: true" if _POD_SECURITY in cause else "Have admission accept it"
                return f"admission would refuse the new pod of {name}: {cause}. {way}, then run again."
            self.warnings.append(f"It is not known whether admission accepts the new pod of {name}: {cause}.")
        return ""

    def _pod(self, daemon_set: Workload, node: str, old_spec: PodSpec) -> Manifest:
        """The pod as its controller would create it. Before a run's writes, only the old account exists."""
        template = (self._pending or {}).get(daemon_set.key, daemon_set)["spec"]["template"]
        spec = dict(template["spec"])
        if self._pending is not None:
            spec |= compact(serviceAccountName=old_spec.get("serviceAccountName"))
        pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        on_node = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pin]}}}
        spec["affinity"] = {**spec.get("affinity", {}), **on_node}
        pod = manifest(POD, f"{daemon_set.name}-trial", daemon_set.namespace, spec=spec)
        return pod.with_metadata(**template["metadata"], ownerReferences=[Owner.of(daemon_set).reference])


def _is_undecided(error: ApiError, old_spec: PodSpec) -> bool:
    """Whether we may not or cannot make the dry run, or it failed only because the old pod still exists."""
    if isinstance(error, AccessDenied) or error.status == _TOO_MANY_REQUESTS or error.status >= _SERVER_ERROR:
        return True
    if quota := _QUOTA.search(error.cause):
        requested, used, limited = (dict(pair.split("=") for pair in part.split(",")) for part in quota.groups())
        return all(
            amount(used[name]) - _quota_usage(old_spec, name) + amount(requested[name]) <= amount(limited[name])
            for name in requested
        )
    return any(words in error.cause for words in _UNDECIDED)


def _quota_usage(pod_spec: PodSpec, resource: str) -> Decimal:
    if resource in ("pods", "count/pods"):
        return Decimal(1)
    parts = ("limits",) if resource.startswith("limits.") else ("requests", "limits")
    name = re.sub(r"^(requests|limits)\.", "", resource)

    def usage(container: Json) -> Decimal:
        return amount(next(filter(None, (dig(container, "resources", part, name) for part in parts)), "0"))

    running = sum(map(usage, pod_spec["containers"]), Decimal(0))
    return max([running, *map(usage, pod_spec.get("initContainers", []))])
