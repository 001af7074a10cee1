"""Ready means that every node has every operand that it should. The nodes are counted here, not by the DaemonSet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from .._common.data import dig
from .._common.text import truncate_list
from .._engine.plan import Plan
from .._fleet.node_labels import has_nfd_labels, is_gpu_node, is_paused
from .._fleet.pod_conditions import (
    KNOCK_ON_EFFECTS,
    NODE_DOWN,
    absence,
    is_down,
    is_ready,
    paused_by,
    pod_trouble,
    tolerations_option,
)
from .._fleet.scope import Scope
from .._fleet.workloads import LiveWorkload, PodTemplate, is_observed, node_of, replaces_pods
from .._k8s.objects import (
    DAEMON_SET,
    WORKLOADS,
    Key,
    Manifest,
    key_of,
    kind_of,
    labels_of,
    matches_labels,
    name_of,
    operand_of,
    pod_spec_of,
)
from .._k8s.selectors import matches_affinity
from .._k8s.snapshot import FULL_NODES
from .._k8s.taints import describe_taint, untolerated
from .._operands.base.daemon_set import DEPLOY_LABEL
from .._operands.base.operand import Layer, Operand
from .._operands.base.placement import placement_in

# Up to this many nodes are read one by one to explain their missing pods.
_FEW = 3


def readiness_conditions(
    scope: Scope,
    operands: Sequence[Operand],
    nodes: Sequence[Manifest],
    held: Collection[Key],
    idle_only: Collection[Key] = (),
) -> list[str]:
    """One line for each workload and cause. Held workloads have been explained already."""
    lines: list[str] = []
    explained: set[str] = set()
    down = {name_of(node): node for node in nodes if is_down(node)}
    for operand in operands:
        for desired in operand.objects if operand.enabled else ():
            live = scope.snapshot.get(key_of(desired)) if kind_of(desired) in WORKLOADS else None
            if live and key_of(live) not in held:
                # Whether such a pod from an older template has to be replaced is judged elsewhere.
                may_lag = operand.layer == Layer.DRIVER or key_of(live) in idle_only
                eligible = _eligible(desired, nodes)
                lines += _report(operand, LiveWorkload(scope, live), eligible, down, explained, may_lag=may_lag)
    return lines


def _eligible(desired: Manifest, nodes: Sequence[Manifest]) -> Sequence[Manifest]:
    """An affinity that was added by hand excuses no node."""
    affinity = pod_spec_of(desired).get("affinity")
    return [node for node in nodes if matches_affinity(affinity, node)] if affinity else nodes


def warn_of_untolerated_taints(scope: Scope, plan: Plan) -> list[str]:
    """A taint that came later leaves a node its pods, but a rollout takes them and none comes back."""
    rolling = {step.key: step.after for step in plan.steps if step.restarts and step.key.kind == DAEMON_SET}
    # The controller counts such pods only when something else wakes it, so a rollout is checked in any case.
    suspects = [
        live for live in scope.workloads if key_of(live) in rolling or dig(live, "status", "numberMisscheduled")
    ]
    nodes = {name_of(node): node for node in scope.snapshot.list(FULL_NODES)} if suspects else {}
    barred = defaultdict(set)
    for live in suspects:
        tolerations = pod_spec_of(rolling.get(key_of(live)) or live).get("tolerations", [])
        for name in map(node_of, LiveWorkload(scope, live).pods):
            if found := untolerated(nodes.get(name), tolerations):
                barred[describe_taint(found[0]), tolerations_option(operand_of(live))].add(name)
    return [
        f"An operand's pod that stops or is rolled on {truncate_list(sorted(names))} will not come back, because of the taint "
        f"{taint}. Add it to {option}."
        for (taint, option), names in barred.items()
    ]


def _report(
    operand: Operand,
    workload: LiveWorkload,
    nodes: Sequence[Manifest],
    down: Mapping[str, Manifest],
    explained: set[str],
    *,
    may_lag: bool,
) -> list[str]:
    """`explained` gathers the nodes that have a line. That the next operand there waits for this one is no news."""
    selector = pod_spec_of(workload.live).get("nodeSelector", {})
    switches = [key for key in selector if key.startswith(DEPLOY_LABEL)]
    troubles: dict[str, str] = {}
    targets = None
    if switches:
        targets, rest = [], {key: value for key, value in selector.items() if key not in switches}
        for node in nodes:
            labels = labels_of(node)
            if matches_labels(selector, labels):
                targets.append(name_of(node))
            elif (key := next((one for one in switches if is_paused(labels.get(one, ""))), "")) and matches_labels(
                rest, labels
            ):
                troubles[name_of(node)] = str(paused_by(key, labels[key]))
    wanted = len(targets) if targets is not None else _own_count(workload)
    total = wanted + len(troubles)
    lacking = 0
    if not _status_is_ready(workload, wanted, may_lag=may_lag):
        found, lacking = _inspect(workload, nodes, targets, wanted, may_lag=may_lag)
        troubles |= found
    # Its pods count as ready until the node controller gets round to them.
    troubles |= dict.fromkeys(down.keys() & [*(targets or ()), *troubles], str(NODE_DOWN))
    # NFD's worker runs everywhere, but a dead node that it found no GPU on costs the fleet nothing.
    for name, node in down.items():
        if has_nfd_labels(node) and not is_gpu_node(node):
            troubles.pop(name, None)
    by_cause = defaultdict(list)
    for name, cause in sorted(troubles.items()):
        if name not in explained or cause not in KNOCK_ON_EFFECTS:
            by_cause[cause].append(name)
    explained.update(troubles)
    title = f"{_title(operand, workload)} {max(total - len(troubles) - lacking, 0)}/{total}"
    lines = [f"{title}, waiting for {truncate_list(names)}: {cause}" for cause, names in by_cause.items()]
    if not lines and (lacking or not is_observed(workload.live)):
        lines.append(f"{title}: {absence(workload.scope, workload.live, None)}")
    return lines


def _title(operand: Operand, workload: LiveWorkload) -> str:
    """The operand's name, with what tells this workload from its others."""
    first = next(name_of(obj) for obj in operand.objects if kind_of(obj) in WORKLOADS)
    name = name_of(workload.live)
    part = labels_of(workload.live).get("role") if not name.startswith("nvidia-") else None
    if placement := placement_in(pod_spec_of(workload.live)):
        part = placement.build if name != first else None
    elif part is None and name != first:
        part = name.removeprefix(first.removesuffix("-daemonset")).removeprefix("-daemonset").strip("-")
    return f"{operand.name} ({part})" if part else operand.name


def _own_count(workload: LiveWorkload) -> int:
    if workload.is_daemon_set:
        return int(workload.live["status"]["desiredNumberScheduled"])
    return int(workload.live["spec"]["replicas"])


def _status_is_ready(workload: LiveWorkload, wanted: int, *, may_lag: bool) -> bool:
    counts = (workload.count("desiredNumberScheduled", "replicas"), workload.count("numberReady", "readyReplicas"))
    return is_observed(workload.live) and counts == (wanted, wanted) and (may_lag or not workload.outdated)


def _inspect(
    workload: LiveWorkload, nodes: Sequence[Manifest], targets: list[str] | None, wanted: int, *, may_lag: bool
) -> tuple[dict[str, str], int]:
    """The trouble on each node, and how many pods are missing from no node in particular."""
    scope, by_name = workload.scope, {name_of(node): node for node in nodes}
    spec = PodTemplate.of(workload.live).spec
    troubles = {}
    pods = workload.all_pods if workload.is_daemon_set else workload.pods
    for pod in pods:
        place = node_of(pod) or name_of(pod)
        if not is_ready(pod):
            troubles[place] = pod_trouble(scope, pod)
        elif not may_lag and workload.spec_of(pod) != spec:
            way = "it is due to be replaced." if replaces_pods(workload.live) else "delete it, as OnDelete asks."
            troubles[place] = f"its pod is from an older template; {way}"
    if targets is None:
        return troubles, max(wanted - len(pods), 0)
    bare = set(targets) - {node_of(pod) for pod in pods}
    troubles |= {name: str(absence(scope, workload.live, by_name[name], one_of_many=len(bare) > _FEW)) for name in bare}
    return {name: troubles[name] for name in targets if name in troubles}, 0
