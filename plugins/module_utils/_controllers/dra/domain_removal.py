"""Deletes a ComputeDomain. Where no controller is left, it does what NVIDIA's would, in the same order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
from .survey import Survey, domain_of, is_open

_WHY = "its ComputeDomain is deleted"
_CHANNEL = "ComputeDomainChannelConfig"


def remove_domain(
    snapshot: Snapshot, survey: Survey | None, domain: Manifest, *, is_asked_for: bool, force: bool
) -> Plan:
    key, holders = domain.key, _holders(snapshot, domain)
    is_ours_to_finish = survey is not None and not survey.is_controlled
    if holders and not force and (is_ours_to_finish or not domain.is_terminating):
        message = f"{key} is used by {truncate_list(holders, 10)}."
        in_use = Condition.failed(Reason.GPUS_IN_USE, key, message, "Stop those pods first, or set force: true.")
        if not domain.is_terminating:
            raise RefusedError(in_use)
        progress = Progress.FAILED if is_asked_for else Progress.WAITING
        return Plan(conditions=[in_use.with_progress(progress)], remaining=[(key, str(in_use))])
    stages = [Plan([] if domain.is_terminating else [delete_step(domain, "it is no longer wanted")])]
    if survey and is_ours_to_finish:
        stages += _finish(survey, domain)
    else:
        stages.append(Plan.of(_awaited(survey, domain)))
    plan = in_stages(stages)
    plan.remaining.append((key, next(map(str, plan.conditions_with(Progress.SETTLING)), "it goes last.")))
    plan.sticky_warnings += [f"This takes {key} from under {truncate_list(holders, 10)}."] * bool(holders and force)
    return plan


def await_daemons(survey: Survey, now: datetime) -> Plan:
    """Those of a domain that is gone, for their grace period. They cannot stop without the kubelet plugin."""
    wanted = set(map(domain_of, survey.daemon_sets))
    stopping = [pod for pod in survey.daemon_pods if domain_of(pod) not in wanted]
    late = sorted(pod.node_name for pod in stopping if pod.is_overdue(now))
    due = sorted(pod.node_name for pod in stopping if not pod.is_overdue(now))
    plan = Plan()
    if due:
        message = f"Waiting for the daemons on {truncate_list(due)} to stop."
        plan.conditions.append(Condition.settling(Reason.POD_TERMINATING, "", message))
    if late:
        plan.warnings.append(
            f"The daemons on {truncate_list(late)} have not stopped. That takes the node's DRA driver."
        )
    return plan


def release_stranded(survey: Survey) -> Plan:
    """No controller looks into a namespace that is being deleted, and its finalizer would hold that for good."""
    plan, snapshot = Plan(), survey.snapshot
    for live in survey.daemon_sets:
        if live.is_terminating and not is_open(snapshot, namespace := live.key.namespace):
            templates = list_newest(
                snapshot, Query(CLAIM_TEMPLATE, namespace, f"{COMPUTE_DOMAIN_KEY}={domain_of(live)}")
            )
            # The DaemonSet is what the next run would find, so it goes last.
            for obj in [one for one in templates if COMPUTE_DOMAIN_KEY in one.finalizers] or [live]:
                plan += drop_finalizer(obj, COMPUTE_DOMAIN_KEY, "its namespace is deleted")
    return plan


def _holders(snapshot: Snapshot, domain: Manifest) -> list[str]:
    """The pods whose claims are for the domain's channel, placed or not."""
    namespace, found = domain.key.namespace, set[str]()
    for claim in list_newest(snapshot, Query(CLAIM, namespace)):
        settings = (dig(one, "opaque", "parameters") for one in dig(claim, "spec", "devices", "config") or [])
        if (domain.uid, _CHANNEL) in ((dig(one, "domainID"), dig(one, "kind")) for one in settings):
            found |= {one["name"] for one in dig(claim, "status", "reservedFor") or []}
            if claim.controller.kind == POD.name and not claim.is_terminating:
                found.add(claim.controller.name)
    return [f"{namespace}/{name}" for name in sorted(found)]


def _nodes_of(snapshot: Snapshot, domain: Manifest) -> list[Node]:
    return snapshot.nodes(NODES._replace(labels=f"{COMPUTE_DOMAIN_KEY}={domain.uid}"))


def _awaited(survey: Survey | None, domain: Manifest) -> Condition:
    line = f"{domain.key} is held by the finalizer {truncate_list(domain.finalizers)}"
    nodes = [node.name for node in _nodes_of(survey.snapshot, domain)] if survey else []
    line += f", and {truncate_list(nodes)} still has its label" * bool(nodes)
    controller = survey.controllers[0].key if survey else "the ComputeDomain controller"
    return Condition.settling(
        Reason.FINALIZER_PENDING, domain.key, f"{line}.", f"If that lasts, read the log of {controller}."
    )


def _finish(survey: Survey, domain: Manifest) -> Iterator[Plan]:
    snapshot, uid = survey.snapshot, domain.uid
    templates = list_newest(snapshot, Query(CLAIM_TEMPLATE, labels=f"{COMPUTE_DOMAIN_KEY}={uid}"))
    made: Sequence[Manifest] = [*templates, *(one for one in survey.daemon_sets if domain_of(one) == uid)]
    yield Plan([delete_step(obj, _WHY) for obj in made if not obj.is_terminating])
    nodes = _nodes_of(snapshot, domain)
    yield Plan([patch_step(node, node.with_metadata(labels={COMPUTE_DOMAIN_KEY: None}), _WHY) for node in nodes])
    releases = Plan()
    for obj in made:
        releases += drop_finalizer(obj, COMPUTE_DOMAIN_KEY, _WHY)
    yield releases
    yield drop_finalizer(domain, COMPUTE_DOMAIN_KEY, "it is no longer wanted")
