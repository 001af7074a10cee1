"""The compute_domain module, from its options to its result."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from ..._api.compute_domain import ComputeDomainSpec
from ..._api.scalars import Count, Name, ShortName
from ..._common.context import TaskContext
from ..._common.data import Json
from ..._common.errors import FleetError
from ..._engine.reconcile import Outcome, reconcile
from ..._engine.result import as_result, with_leftovers
from ..._k8s.connection import connect
from ..._k8s.views import Pod
from ..._values.parse import SpecInput, check_options, parse
from .domain import DomainRequest, plan_domains
from .domain_status import members
from .survey import DAEMON_PODS


def run_compute_domain(params: Mapping[str, Any], options: TaskContext) -> Json:
    state, name, namespace = params["state"], params["name"] or "", params["namespace"] or ""
    check_options(name=(name, Name), namespace=(namespace, ShortName), wait_timeout=(params["wait_timeout"], Count))
    if not name and state != "reconciled":
        raise FleetError("name is required, unless state is reconciled. Nothing was changed.")
    if name and not namespace:
        raise FleetError("namespace is required: it is that of the domain's jobs. Nothing was changed.")
    is_given = params["spec"] is not None
    spec = parse(ComputeDomainSpec, SpecInput("spec", params["spec"]))[0] if is_given and state == "present" else None
    request = DomainRequest(state, namespace, name, spec, params["force"])
    with connect(params, options) as client:
        planner = partial(plan_domains, request)
        outcome = reconcile(client, planner, options, wait=params["wait"], timeout=params["wait_timeout"])
    if is_given and state == "reconciled":
        outcome.warnings.append("spec is not stored: state: reconciled acts on the domains that are stored already.")
    return with_leftovers(as_result(outcome, options), outcome, options) | {"nodes": _nodes(outcome, request)}


def _nodes(outcome: Outcome, request: DomainRequest) -> list[Json]:
    listings = outcome.snapshot.listings if outcome.snapshot else {}
    domains, daemons = (
        one.objects.values() if (one := listings.get(query)) else () for query in (request.query, DAEMON_PODS)
    )
    return [
        node
        for domain in domains
        if domain.name == request.name
        for node in members(domain, [pod for pod in daemons if isinstance(pod, Pod)])
    ]
