"""This module is the task of compute_domain."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..._api.compute_domain import ComputeDomainSpec
from ..._api.scalars import Count, DnsLabel, Name
from ..._common.context import TaskContext
from ..._common.errors import FleetError
from ..._engine.cache_guard import with_cache_guard
from ..._engine.options import WaitingOptions
from ..._engine.reconcile import reconcile
from ..._engine.result import ReconcileResult
from ..._k8s.connection import connect
from ..._k8s.views import Pod
from ..._values.parse import SpecInput, parse, validate_options
from .components import DAEMON_PODS
from .domain import DomainRequest, plan_domains
from .domain_status import DomainNode, domain_nodes


@dataclass(frozen=True, kw_only=True)
class ComputeDomainOptions(WaitingOptions):
    request: DomainRequest
    has_spec: bool

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> ComputeDomainOptions:
        state, name, namespace = params["state"], params["name"] or "", params["namespace"] or ""
        validate_options(
            name=(name, Name), namespace=(namespace, DnsLabel), wait_timeout=(params["wait_timeout"], Count)
        )
        if not name and state != "reconciled":
            raise FleetError("name is required, unless state is reconciled. Nothing was changed.")
        if name and not namespace:
            raise FleetError("namespace is required: it is that of the domain's jobs. Nothing was changed.")
        has_spec, spec = params["spec"] is not None, None
        if has_spec and state == "present":
            spec, _ = parse(ComputeDomainSpec, SpecInput("spec", params["spec"]))
        return cls._build(
            params, request=DomainRequest(state, namespace, name, spec, params["force"]), has_spec=has_spec
        )


@dataclass(kw_only=True)
class ComputeDomainResult(ReconcileResult):
    nodes: list[DomainNode] = field(default_factory=list)


def run_compute_domain(params: Mapping[str, Any], context: TaskContext) -> ComputeDomainResult:
    options = ComputeDomainOptions.from_params(params)
    request = options.request
    with connect(options.connection, context) as client:
        planner = with_cache_guard(partial(plan_domains, request), client)
        outcome = reconcile(client, planner, context, wait=options.wait, timeout=options.wait_timeout)
    if options.has_spec and request.state == "reconciled":
        outcome.warnings.append("spec is not stored: state: reconciled acts on the domains that are stored already.")
    result = ComputeDomainResult.of(outcome, context)
    result.add_leftovers(outcome, context)
    if snapshot := outcome.snapshot:
        daemons = [pod for pod in snapshot.already_listed(DAEMON_PODS) if isinstance(pod, Pod)]
        for domain in snapshot.already_listed(request.query):
            if domain.name == request.name:
                result.nodes += domain_nodes(domain, daemons)
    return result
