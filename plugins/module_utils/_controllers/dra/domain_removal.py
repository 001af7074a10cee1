"""This module deletes a ComputeDomain. If no controller is left, it does the controller's cleanup in the same order."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from ..._common.data import dig
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress, Reason, RefusedError
from ..._engine.plan import Plan, delete_step, in_stages, patch_step
from ..._k8s.kinds import CLAIM, CLAIM_TEMPLATE, POD
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import NODES, Query, Snapshot, list_newest
from ..._k8s.views import Node
from ..._operands.dra.daemon import COMPUTE_DOMAIN_KEY
from ..common.teardown import drop_finalizer
from .components import DomainComponents, domain_of, is_namespace_active

_WHY_DOMAIN = "it is no longer wanted"
_WHY_DEPENDENT = "its ComputeDomain is deleted"
_CHANNEL_CONFIG_KIND = "ComputeDomainChannelConfig"


def remove_domain(
    snapshot: Snapshot, components: DomainComponents | None, domain: Manifest, *, is_requested: bool, force: bool
) -> Plan:
    """Plan the removal. `is_requested` is false if this run only finishes a deletion that someone else began."""
    key = domain.key
    pods = _pods_using(snapshot, domain)
    lacks_controller = components is not None and not components.has_controller
    if pods and not force:
        message = f"it is used by {truncate_list(pods, 10)}."
        in_use = Condition.failed(Reason.GPUS_IN_USE, key, message, "Stop those pods first, or set force: true.")
        if not domain.is_terminating:
            raise RefusedError(in_use)
        if lacks_controller:
            progress = Progress.FAILED if is_requested else Progress.WAITING
            return Plan(conditions=[in_use.with_progress(progress)], remaining=[(key, str(in_use))])

    stages = [Plan([] if domain.is_terminating else [delete_step(domain, _WHY_DOMAIN)])]
    if components and lacks_controller:
        stages += _cleanup_stages(components, domain)
    else:
        stages.append(Plan.of(_waiting_for_controller(components, domain)))
    plan = in_stages(stages)
    waits = plan.conditions_with(Progress.SETTLING)
    plan.remaining.append((key, str(waits[0]) if waits else "it is removed last."))
    if pods and force:
        plan.sticky_warnings.append(f"This takes {key} from under {truncate_list(pods, 10)}.")
    return plan


def wait_for_daemons(components: DomainComponents, now: datetime) -> Plan:
    """Wait out the grace period of the daemon pods whose DaemonSet is gone, and warn of any that outlast it."""
    active_domains = {domain_of(daemon_set) for daemon_set in components.daemon_sets}
    pods = [pod for pod in components.daemon_pods if domain_of(pod) not in active_domains]
    plan = Plan()
    if stopping := sorted(pod.node_name for pod in pods if not pod.is_overdue(now)):
        message = f"Waiting for the daemons on {truncate_list(stopping)} to stop."
        plan.conditions.append(Condition.settling(Reason.POD_TERMINATING, "", message))
    if overdue := sorted(pod.node_name for pod in pods if pod.is_overdue(now)):
        plan.warnings.append(
            f"The daemons on {truncate_list(overdue)} have not stopped. They need the node's DRA driver to stop."
        )
    return plan


def release_stuck_daemon_sets(components: DomainComponents) -> Plan:
    """Remove the controller's finalizers in terminating namespaces, which no controller watches any more."""
    plan, snapshot = Plan(), components.snapshot
    for daemon_set in components.daemon_sets:
        if not daemon_set.is_terminating or is_namespace_active(snapshot, daemon_set.namespace):
            continue
        query = Query(CLAIM_TEMPLATE, daemon_set.namespace, f"{COMPUTE_DOMAIN_KEY}={domain_of(daemon_set)}")
        templates = [template for template in list_newest(snapshot, query) if COMPUTE_DOMAIN_KEY in template.finalizers]
        # The next run finds the templates through the DaemonSet, so the DaemonSet is released last.
        for obj in templates or [daemon_set]:
            plan += drop_finalizer(obj, COMPUTE_DOMAIN_KEY, "its namespace is deleted")
    return plan


def _pods_using(snapshot: Snapshot, domain: Manifest) -> list[str]:
    """Return the pods that claim the domain's channel, whether or not they are scheduled."""
    names: set[str] = set()
    for claim in list_newest(snapshot, Query(CLAIM, domain.namespace)):
        if _claims_channel(claim, domain):
            names |= {consumer["name"] for consumer in dig(claim, "status", "reservedFor") or []}
            if claim.controller.kind == POD.name and not claim.is_terminating:
                names.add(claim.controller.name)
    return [f"{domain.namespace}/{name}" for name in sorted(names)]


def _claims_channel(claim: Manifest, domain: Manifest) -> bool:
    for config in dig(claim, "spec", "devices", "config") or []:
        parameters = dig(config, "opaque", "parameters")
        if dig(parameters, "domainID") == domain.uid and dig(parameters, "kind") == _CHANNEL_CONFIG_KIND:
            return True
    return False


def _nodes_of(snapshot: Snapshot, domain: Manifest) -> list[Node]:
    return snapshot.nodes(NODES._replace(labels=f"{COMPUTE_DOMAIN_KEY}={domain.uid}"))


def _waiting_for_controller(components: DomainComponents | None, domain: Manifest) -> Condition:
    message = f"it is held by the finalizer {truncate_list(domain.finalizers)}"
    controller = "the ComputeDomain controller"
    if components:
        controller = str(components.controllers[0].key)
        if nodes := [node.name for node in _nodes_of(components.snapshot, domain)]:
            message += f", and {truncate_list(nodes)} still has its label"
    remediation = f"If this persists, read the log of {controller}."
    return Condition.settling(Reason.FINALIZER_PENDING, domain.key, f"{message}.", remediation)


def _cleanup_stages(components: DomainComponents, domain: Manifest) -> Iterator[Plan]:
    snapshot = components.snapshot
    templates = list_newest(snapshot, Query(CLAIM_TEMPLATE, labels=f"{COMPUTE_DOMAIN_KEY}={domain.uid}"))
    daemon_sets = [daemon_set for daemon_set in components.daemon_sets if domain_of(daemon_set) == domain.uid]
    dependents = [*templates, *daemon_sets]
    yield Plan([delete_step(obj, _WHY_DEPENDENT) for obj in dependents if not obj.is_terminating])

    unlabel = {COMPUTE_DOMAIN_KEY: None}
    nodes = _nodes_of(snapshot, domain)
    yield Plan([patch_step(node, node.with_metadata(labels=unlabel), _WHY_DEPENDENT) for node in nodes])

    finalizers = Plan()
    for obj in dependents:
        finalizers += drop_finalizer(obj, COMPUTE_DOMAIN_KEY, _WHY_DEPENDENT)
    yield finalizers
    yield drop_finalizer(domain, COMPUTE_DOMAIN_KEY, _WHY_DOMAIN)
