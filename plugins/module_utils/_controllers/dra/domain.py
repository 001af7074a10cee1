"""This module is the planner of the compute_domain module."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ..._api.compute_domain import ComputeDomainSpec
from ..._common.data import Json, changed_paths, dig
from ..._common.errors import AccessDenied
from ..._common.text import truncate_list
from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Failures, Plan, create_step
from ..._fleet.ownership import FINALIZER
from ..._fleet.pools import stored_policy
from ..._k8s.kinds import CLAIM_TEMPLATE, COMPUTE_DOMAIN, POD, SERVICE_ACCOUNT, Key
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot, list_newest
from ..._k8s.views import manifest
from .components import DomainComponents, domain_of, is_namespace_active
from .daemon_account import plan_daemon_rbac, preview_new_owner
from .domain_removal import release_stuck_daemon_sets, remove_domain, wait_for_daemons
from .domain_status import domain_conditions, template_name, templates_of


@dataclass(frozen=True)
class DomainRequest:
    state: Literal["present", "absent", "reconciled"]
    # An empty name selects all domains in the namespace, and an empty namespace selects all namespaces.
    namespace: str
    name: str
    spec: ComputeDomainSpec | None = None
    force: bool = False

    @property
    def key(self) -> Key:
        return Key(COMPUTE_DOMAIN, self.namespace, self.name)

    @property
    def query(self) -> Query:
        return Query(COMPUTE_DOMAIN, self.namespace)


def plan_domains(request: DomainRequest, snapshot: Snapshot, now: datetime, _failures: Failures) -> Plan:
    if not snapshot.serves(request.query):
        if request.state == "present":
            raise RefusedError.because(
                Reason.API_NOT_SERVED,
                "",
                "This cluster has no ComputeDomains.",
                "Install the DRA driver first: with gpu_cluster, and draDriver.computeDomains.enabled left on.",
            )
        return Plan()
    domains = _read_domains(request, snapshot)
    components, rbac = _discover_components(request, snapshot, now)
    removed = [domain for domain in domains if request.state == "absent" or domain.is_terminating]

    plan = Plan()
    plan += rbac
    if request.name:
        plan += _plan_named_domain(request, snapshot, components, domains[0] if domains else None, now)
    removals = _plan_removals(request, snapshot, components, removed, now)
    # The ServiceAccount's owners have to be correct before any daemon is told to stop.
    if any(step.key.kind == SERVICE_ACCOUNT for step in rbac.steps):
        removals.defer()
    plan += removals

    if components and removed and plan.steps:
        rbac = plan_daemon_rbac(_after_removal(components, removed))
        plan.deferred += rbac.steps
    # While a controller is installed, the daemons' RBAC belongs to it and is not a leftover of the domain.
    is_rbac_left_over = components and not components.controllers and request.state == "absent"
    plan.remaining = (rbac.remaining if is_rbac_left_over else []) + removals.remaining
    return plan


def _read_domains(request: DomainRequest, snapshot: Snapshot) -> list[Manifest]:
    domains = snapshot.list(request.query)
    if not request.name:
        return domains
    named = [domain for domain in domains if domain.name == request.name]
    for domain in named:
        # The controller creates the template after the DaemonSet. Reading the template first ensures that a snapshot
        # with the template also has the DaemonSet.
        templates_of(snapshot, domain)
    return named


def _discover_components(
    request: DomainRequest, snapshot: Snapshot, now: datetime
) -> tuple[DomainComponents | None, Plan]:
    """Return the components and the plan for the daemons' RBAC.

    A team with permissions only in its own namespace cannot read the components, but can still manage its domains.
    """
    try:
        policy = stored_policy(snapshot, now)
        is_ours = policy.gpu_cluster_spec and policy.stored and FINALIZER in policy.stored.finalizers
        components = DomainComponents.discover(snapshot, policy if is_ours else None)
    except AccessDenied as error:
        if not request.name:
            raise
        return None, Plan(warnings=[f"The daemons and their ServiceAccount are not managed by this task. {error}"])
    return components, plan_daemon_rbac(components)


def _plan_named_domain(
    request: DomainRequest,
    snapshot: Snapshot,
    components: DomainComponents | None,
    stored: Manifest | None,
    now: datetime,
) -> Plan:
    """Create the domain, or report on its readiness."""
    if request.state == "absent":
        return Plan()
    if stored:
        if request.state == "present":
            _require_unchanged(request, stored)
        return Plan() if stored.is_terminating else Plan.of(*domain_conditions(snapshot, components, stored, now))
    if request.state == "reconciled":
        return Plan(warnings=[f"No {request.key} is stored."])
    plan = _create_domain(request, snapshot)
    if components and components.has_controller:
        plan.deferred += preview_new_owner(components)
    return plan


def _plan_removals(
    request: DomainRequest,
    snapshot: Snapshot,
    components: DomainComponents | None,
    domains: Sequence[Manifest],
    now: datetime,
) -> Plan:
    is_requested = request.state == "absent"
    plan = Plan()
    for domain in domains:
        plan += remove_domain(snapshot, components, domain, is_requested=is_requested, force=request.force)
    if components:
        plan += wait_for_daemons(components, now) if is_requested else release_stuck_daemon_sets(components)
    return plan


def _after_removal(components: DomainComponents, domains: Sequence[Manifest]) -> DomainComponents:
    """Return the components that will be left once the domains are gone. Pods cannot stop without a kubelet plugin."""
    uids = {domain.uid for domain in domains}
    can_pods_stop = bool(components.kubelet_plugins)
    return components.without(lambda obj: domain_of(obj) in uids and (can_pods_stop or obj.kind != POD))


def _create_domain(request: DomainRequest, snapshot: Snapshot) -> Plan:
    key = request.key
    spec = request.spec.dump() if request.spec else None
    if not spec:
        raise RefusedError.because(Reason.NOT_FOUND, "", f"No {key} is stored.", "Give its spec.")
    domain = manifest(COMPUTE_DOMAIN, key.name, key.namespace, spec=spec)
    name = template_name(domain)
    conflicts = [other for other in snapshot.list(request.query) if template_name(other) == name]
    templates = list_newest(snapshot, Query(CLAIM_TEMPLATE, key.namespace))
    conflicts += [template for template in templates if template.name == name]
    if conflicts:
        message = f"the template name {name} is taken by {conflicts[0].key}."
        remediation = "Choose another channel.resourceClaimTemplate.name."
        raise RefusedError.because(Reason.ALREADY_EXISTS, key, message, remediation)
    _require_namespace(snapshot, key.namespace)
    return Plan([create_step(domain, "it holds the spec")])


def _require_namespace(snapshot: Snapshot, namespace: str) -> None:
    with suppress(AccessDenied):
        if not is_namespace_active(snapshot, namespace):
            message = f"The namespace {namespace} does not exist, or is being deleted."
            raise RefusedError.because(Reason.NOT_FOUND, "", message)


def _require_unchanged(request: DomainRequest, stored: Manifest) -> None:
    """Raise RefusedError if the stored domain is being deleted, or its immutable spec differs from the request."""
    if stored.is_terminating:
        remediation = "Finish the deletion with state: absent, then run again."
        raise RefusedError.because(Reason.TERMINATING, stored.key, "it is being deleted.", remediation)
    wanted = request.spec.dump() if request.spec else None
    if not wanted:
        return
    current = _spec_with_defaults(stored)
    changes = [
        f"{'.'.join(path)} from {dig(current, *path)} to {dig(wanted, *path)}"
        for path in changed_paths(current, wanted)
    ]
    if changes:
        raise RefusedError.because(
            Reason.IMMUTABLE_FIELD,
            stored.key,
            f"its spec is immutable, and this would change {truncate_list(changes)}.",
            "Create a domain with another name, or remove this one (state: absent) once its jobs have ended.",
        )


def _spec_with_defaults(stored: Manifest) -> Json:
    channel = {
        "resourceClaimTemplate": {"name": template_name(stored)},
        "allocationMode": dig(stored, "spec", "channel", "allocationMode") or "Single",
    }
    return {"numNodes": dig(stored, "spec", "numNodes") or 0, "channel": channel}
