"""Changes a workload so that only a change to its pod spec restarts pods.

A controller replaces pods for any change to the template, labels and annotations included. So for those:
1. apply the template with the rollout parked (a DaemonSet's `OnDelete`, a Deployment's `paused`);
2. give the pods the new metadata and make them count as current;
3. once the controller's status agrees, apply the wanted strategy.
Which of these is due follows from the snapshot, so a run that was cut short resumes.
"""

from __future__ import annotations

from dataclasses import replace

from ..._common.data import merged
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, Step, patch_step
from ..._fleet.scope import Scope
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import Key
from ..._k8s.objects import Manifest
from ..._k8s.views import PodTemplate, Workload
from .apply import ensure

_RESUMED = dict.fromkeys(("updateStrategy changed", "paused changed"), "rolling updates are on again")


def roll_out(scope: Scope, desired: Manifest, needs: tuple[Key, ...]) -> Plan:
    plan = ensure(scope, desired, needs)
    live = scope.snapshot.get(desired.key)
    if not isinstance(live, Workload) or plan.held:
        return plan
    workload = LiveWorkload(scope, live)
    step = plan.steps[0] if plan.steps else None
    target = step.after if step and isinstance(step.after, Workload) else live
    if step and PodTemplate.of(target) != PodTemplate.of(live):
        return _change_template(workload, step, target)
    if not live.replaces_pods and (target.replaces_pods or workload.live.outdated_count or not live.is_observed):
        return _catch_up(workload, plan, target)
    return plan


def _change_template(workload: LiveWorkload, step: Step, target: Workload) -> Plan:
    template, rolls = PodTemplate.of(target), target.replaces_pods
    relabels = [replace(one, depends_on=(step.key,)) for one in _relabel(workload, template, only_current=rolls)]
    if rolls and relabels:
        parked = {"updateStrategy": {"type": "OnDelete"}} if workload.is_daemon_set else {"paused": True}
        step = replace(step, body=merged(step.body, {"spec": parked}))
    if rolls:
        step = replace(step, restarts=_behind(workload, template))
    return Plan([step], deferred=relabels)


def _catch_up(workload: LiveWorkload, plan: Plan, target: Workload) -> Plan:
    template, resumes = PodTemplate.of(target), target.replaces_pods
    if not workload.pods and not resumes:
        return plan
    message = f"waiting for Kubernetes to take in the new template of {target.key}."
    waiting = [Condition.settling(Reason.CONTROLLER_PENDING, target.operand, message)]
    relabels = _relabel(workload, template, only_current=resumes)
    has_revision = not workload.is_daemon_set or template in workload.templates.values()
    if not (workload.live.is_observed and has_revision):
        return Plan(deferred=plan.steps + relabels, conditions=waiting)
    if not resumes:
        return Plan(plan.steps + relabels)
    behind = _behind(workload, template)
    resume = [replace(step, restarts=behind, why=_RESUMED.get(step.why, step.why)) for step in plan.steps]
    # A DaemonSet also counts a pod that is stopping, and on a dead node that never ends.
    stopping = [pod for pod in workload.all_pods if workload.is_daemon_set and pod.is_terminating]
    if relabels or workload.live.outdated_count > behind + sum(
        workload.template_of(pod) != template for pod in stopping
    ):
        return Plan(relabels, deferred=resume, conditions=waiting)
    return Plan(resume)


def _behind(workload: LiveWorkload, template: PodTemplate) -> int:
    return sum(workload.spec_of(pod) != template.spec for pod in workload.pods)


def _relabel(workload: LiveWorkload, template: PodTemplate, *, only_current: bool) -> list[Step]:
    """With `only_current`, pods that are about to be replaced are passed over."""
    history = workload.templates.values()
    old_labels = {item for one in history for item in one.labels.items()}
    old_annotations = {item for one in history for item in one.annotations.items()}

    def relabelled(obj: Manifest, extra: dict[str, str]) -> Manifest:
        return obj.with_metadata(
            labels={key: None for key, _ in old_labels & obj.labels.items()} | template.labels | extra,
            annotations={key: None for key, _ in old_annotations & obj.annotations.items()} | template.annotations,
        )

    # A DaemonSet knows its current pods by their hash. A Deployment knows its current ReplicaSet by the template.
    hashes = [name for name, one in workload.templates.items() if one == template]
    current = {workload.hash_label: hashes[0] if hashes else "(new)"} if workload.is_daemon_set else {}
    why = "labels or annotations changed, in place"
    steps = []
    for pod in workload.pods:
        is_current = workload.spec_of(pod) == template.spec
        after = relabelled(pod, current if is_current else {})
        if (is_current or not only_current) and after != pod.with_metadata():
            steps.append(patch_step(pod, after, why, any_version=True))
    pods = tuple(step.key for step in steps)
    for name, one in workload.templates.items():
        revision = workload.revisions[name]
        if (
            not workload.is_daemon_set
            and revision["spec"]["replicas"]
            and one.spec == template.spec
            and one != template
        ):
            patched = dict(relabelled(Manifest(revision["spec"]["template"]), {}))
            after = Manifest(revision, spec={**revision["spec"], "template": patched})
            steps.append(replace(patch_step(revision, after, why, any_version=True), depends_on=pods))
    return steps
