"""This module updates a workload so that only a change to its pod spec restarts pods.

A controller replaces pods for any change to the template, even to its labels or annotations. Such a change therefore
takes three steps:
1. Apply the template with rolling updates paused (a DaemonSet's `OnDelete`, a Deployment's `paused`).
2. Patch the new metadata into the pods, and make them count as up to date.
3. Once the controller's status agrees, apply the desired update strategy.
The next step follows from the snapshot alone, so an interrupted run resumes.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from ..._common.data import changed_paths, merged
from ..._engine.compare import without_server_fields
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, Step, patch_step
from ..._fleet.scope import Scope
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import Key
from ..._k8s.objects import Manifest
from ..._k8s.views import PodTemplate, Workload
from .apply import apply_if_ours
from .stalled_update import continue_stalled_update

_WHY_RELABELLED = "labels or annotations changed, in place"


def update_workload(scope: Scope, desired: Manifest, depends_on: tuple[Key, ...]) -> Plan:
    plan = apply_if_ours(scope, desired, depends_on)
    live = scope.snapshot.get(desired.key)
    if not isinstance(live, Workload) or plan.held:
        return plan
    workload = LiveWorkload(scope, live)
    step = plan.steps[0] if plan.steps else None
    target = step.after if step and isinstance(step.after, Workload) else live
    if step and target.template != live.template:
        return _change_template(workload, step, target)
    if not live.replaces_pods and (target.replaces_pods or live.outdated_count or not live.is_observed):
        return _relabel_and_resume(workload, plan, target)
    if not step:
        plan += continue_stalled_update(workload)
    return plan


def _change_template(workload: LiveWorkload, step: Step, target: Workload) -> Plan:
    """Plan step 1. Rolling updates are paused only if there are pods to relabel."""
    relabels = [replace(relabel, depends_on=(step.key,)) for relabel in _relabel(workload, target)]
    if target.replaces_pods:
        if relabels:
            pause = {"updateStrategy": {"type": "OnDelete"}} if workload.is_daemon_set else {"paused": True}
            step = replace(step, body=merged(step.body, {"spec": pause}))
        step = replace(step, restarts=_count_restarts(workload, target.template))
    return Plan([step], deferred=relabels)


def _relabel_and_resume(workload: LiveWorkload, plan: Plan, target: Workload) -> Plan:
    """Plan steps 2 and 3. A workload that is meant to stay paused or `OnDelete` has no step 3."""
    if not workload.pods and not target.replaces_pods:
        return plan
    template = target.template
    message = f"waiting for Kubernetes to observe the new template of {target.key}."
    waiting = Condition.settling(Reason.CONTROLLER_PENDING, target.operand, message)
    relabels = _relabel(workload, target)
    has_revision = not workload.is_daemon_set or template in workload.templates.values()
    if not (workload.live.is_observed and has_revision):
        return Plan(deferred=plan.steps + relabels, conditions=[waiting])
    if not target.replaces_pods:
        return Plan(plan.steps + relabels)

    restarts = _count_restarts(workload, template)
    resume = [replace(step, restarts=restarts, why=_why_resumed(step)) for step in plan.steps]
    expected_outdated = restarts
    if workload.is_daemon_set:
        # A DaemonSet also counts terminating pods, and on a dead node those never go away.
        terminating = [pod for pod in workload.all_pods if pod.is_terminating]
        expected_outdated += sum(workload.template_of(pod) != template for pod in terminating)
    if relabels or workload.live.outdated_count > expected_outdated:
        return Plan(relabels, deferred=resume, conditions=[waiting])
    return Plan(resume)


def _why_resumed(step: Step) -> str:
    """A step that only undoes our own pause gets that as its reason. Any other keeps its own."""
    if step.before and step.after:
        paths = changed_paths(without_server_fields(step.before), without_server_fields(step.after))
        if all(path[:2] in (("spec", "updateStrategy"), ("spec", "paused")) for path in paths):
            return "rolling updates are on again"
    return step.why


def _count_restarts(workload: LiveWorkload, template: PodTemplate) -> int:
    outdated = (pod for pod in workload.pods if workload.spec_of(pod) != template.spec)
    return workload.scope.snapshot.count_with_peers(pod.node_name for pod in outdated)


def _relabel(workload: LiveWorkload, target: Workload) -> list[Step]:
    """Return the patches that give pods and ReplicaSets the target's metadata, except pods that will be replaced."""
    template = target.template
    old_labels = {label for old in workload.templates.values() for label in old.labels.items()}
    old_annotations = {annotation for old in workload.templates.values() for annotation in old.annotations.items()}

    def with_new_metadata(obj: Manifest, extra_labels: dict[str, str]) -> Manifest:
        return obj.with_metadata(
            labels=_removal_patch(obj.labels, old_labels) | template.labels | extra_labels,
            annotations=_removal_patch(obj.annotations, old_annotations) | template.annotations,
        )

    # A DaemonSet recognizes its up-to-date pods by their hash label.
    hash_label = {workload.hash_label: _hash_of(workload, template)} if workload.is_daemon_set else {}
    steps = []
    for pod in workload.pods:
        has_target_spec = workload.spec_of(pod) == template.spec
        if target.replaces_pods and not has_target_spec:
            continue
        relabelled = with_new_metadata(pod, hash_label if has_target_spec else {})
        if relabelled != pod.with_metadata():
            steps.append(patch_step(pod, relabelled, _WHY_RELABELLED, any_version=True))
    if workload.is_daemon_set:
        return steps

    # A Deployment recognizes its up-to-date ReplicaSet by the template.
    pod_keys = tuple(step.key for step in steps)
    for revision_hash, old in workload.templates.items():
        replica_set = workload.revisions[revision_hash]
        spec = replica_set["spec"]
        if spec["replicas"] and old.spec == template.spec and old != template:
            new_template = dict(with_new_metadata(Manifest(spec["template"]), {}))
            after = Manifest(replica_set, spec={**spec, "template": new_template})
            step = patch_step(replica_set, after, _WHY_RELABELLED, any_version=True)
            steps.append(replace(step, depends_on=pod_keys))
    return steps


def _removal_patch(entries: Mapping[str, str], obsolete: Set[tuple[str, str]]) -> dict[str, None]:
    return {key: None for key, value in entries.items() if (key, value) in obsolete}


def _hash_of(workload: LiveWorkload, template: PodTemplate) -> str:
    """Return the hash of the revision that has the template, or a placeholder until that revision exists."""
    return next((revision_hash for revision_hash, known in workload.templates.items() if known == template), "(new)")
