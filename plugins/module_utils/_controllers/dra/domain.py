"""Plans one pass for the compute_domain module."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ..._api.compute_domain import ComputeDomainSpec
from ..._common.data import Json, changed_paths, dig
from ..._common.errors import AccessDenied
from ..._common.text import truncate_list
from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Plan, create_step
from ..._fleet.pools import stored_policy
from ..._fleet.resources import FINALIZER
from ..._k8s.kinds import CLAIM_TEMPLATE, COMPUTE_DOMAIN, POD, SERVICE_ACCOUNT, Key
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot, list_newest
from ..._k8s.views import manifest
from .daemon_account import foreseen_owner, plan_identity
from .domain_removal import await_daemons, release_stranded, remove_domain
from .domain_status import domain_conditions, template_name, templates_of
from .survey import Survey, domain_of, is_open


@dataclass(frozen=True)
class DomainRequest:
    state: Literal["present", "absent", "reconciled"]
    # Without a name, all domains in the namespace; without that either, all.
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


def plan_domains(request: DomainRequest, snapshot: Snapshot, now: datetime, *_: object) -> Plan:
    if not snapshot.serves(request.query):
        if request.state == "present":
            raise RefusedError.because(
                Reason.API_NOT_SERVED,
                "",
                "This cluster has no ComputeDomains.",
                "Install the DRA driver first: with gpu_cluster, and draDriver.computeDomains.enabled left on.",
            )
        return Plan()
    domains = [one for one in snapshot.list(request.query) if request.name in ("", one.name)]
    for domain in domains if request.name else []:
        # The controller makes this after the DaemonSet, so a survey that is taken later has that.
        templates_of(snapshot, domain)
    survey, identity = _survey(request, snapshot, now)
    work, removals = Plan(), Plan()
    if request.state == "present":
        work += _store(request, snapshot, domains[0] if domains else None)
        if work.steps and survey and survey.is_controlled:
            work.deferred += foreseen_owner(survey)
    elif request.name and not domains and request.state == "reconciled":
        work.warnings.append(f"No {request.key} is stored.")
    leaving = [one for one in domains if request.state == "absent" or one.is_terminating]
    for domain in domains:
        if domain in leaving:
            removals += remove_domain(
                snapshot, survey, domain, is_asked_for=request.state == "absent", force=request.force
            )
        elif request.name:
            work.conditions += domain_conditions(snapshot, survey, domain, now)
    if survey:
        removals += await_daemons(survey, now) if request.state == "absent" else release_stranded(survey)
    # The account's owners have to be right before a daemon is told to stop.
    is_owned = not any(step.key.kind == SERVICE_ACCOUNT for step in identity.steps)
    plan = Plan()
    for part in (identity, work, removals if is_owned else removals.defer()):
        plan += part
    if survey and leaving and plan.steps:
        going, can_stop = {obj.uid for obj in leaving}, bool(survey.plugins)
        identity = plan_identity(survey.without(lambda obj: domain_of(obj) in going and (can_stop or obj.kind != POD)))
        plan.deferred += identity.steps
    is_unused = survey and not survey.controllers and request.state == "absent"
    plan.remaining = (identity.remaining if is_unused else []) + removals.remaining
    return plan


def _survey(request: DomainRequest, snapshot: Snapshot, now: datetime) -> tuple[Survey | None, Plan]:
    """A team that has rights only in its namespace can still have its own domains."""
    try:
        policy = stored_policy(snapshot, now)
        is_ours = policy.dra and policy.stored and FINALIZER in policy.stored.finalizers
        survey = Survey.take(snapshot, policy if is_ours else None)
    except AccessDenied as error:
        if not request.name:
            raise
        return None, Plan(warnings=[f"The daemons and their account are not looked after by this task. {error}"])
    return survey, plan_identity(survey)


def _store(request: DomainRequest, snapshot: Snapshot, stored: Manifest | None) -> Plan:
    key, wanted = request.key, request.spec and request.spec.dump()
    if stored and stored.is_terminating:
        raise RefusedError.because(
            Reason.TERMINATING, key, f"{key} is being deleted.", "Finish that with state: absent, then run again."
        )
    if stored:
        _refuse_a_change(stored, wanted or _with_defaults(stored))
        return Plan()
    if not wanted:
        raise RefusedError.because(Reason.NOT_FOUND, "", f"No {key} is stored.", "Give its spec.")
    domain = manifest(COMPUTE_DOMAIN, key.name, key.namespace, spec=wanted)
    template = template_name(domain)
    takers = [one for one in snapshot.list(request.query) if template_name(one) == template]
    takers += [one for one in list_newest(snapshot, Query(CLAIM_TEMPLATE, key.namespace)) if one.name == template]
    if takers:
        raise RefusedError.because(
            Reason.ALREADY_EXISTS,
            key,
            f"the template name {template} is taken by {takers[0].key}.",
            "Choose another channel.resourceClaimTemplate.name.",
        )
    _require_namespace(snapshot, key.namespace)
    return Plan([create_step(domain, "it holds the spec")])


def _require_namespace(snapshot: Snapshot, namespace: str) -> None:
    with suppress(AccessDenied):
        if not is_open(snapshot, namespace):
            raise RefusedError.because(
                Reason.NOT_FOUND, "", f"The namespace {namespace} does not exist, or is being deleted."
            )


def _with_defaults(stored: Manifest) -> Json:
    channel = {
        "resourceClaimTemplate": {"name": template_name(stored)},
        "allocationMode": dig(stored, "spec", "channel", "allocationMode") or "Single",
    }
    return {"numNodes": dig(stored, "spec", "numNodes") or 0, "channel": channel}


def _refuse_a_change(stored: Manifest, wanted: Json) -> None:
    have = _with_defaults(stored)
    edits = [
        f"{'.'.join(path)} from {dig(have, *path)} to {dig(wanted, *path)}" for path in changed_paths(have, wanted)
    ]
    if edits:
        raise RefusedError.because(
            Reason.IMMUTABLE_FIELD,
            stored.key,
            f"its spec is immutable, and this would change {truncate_list(edits)}.",
            "Make a domain with another name, or remove this one (state: absent) once its jobs have ended.",
        )
