"""Ready means that every node has every operand that it should. The nodes are counted here, not by the DaemonSet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from .._common.data import dig
from .._common.text import truncate_list
from .._engine.plan import Plan
from .._fleet.node_labels import has_nfd_labels, is_gpu_node, is_paused
from .._fleet.pod_conditions import KNOCK_ON_EFFECTS, NODE_DOWN, absence, paused_by, pod_trouble, tolerations_option
from .._fleet.scope import Scope
from .._fleet.workloads import LiveWorkload
from .._k8s.kinds import DAEMON_SET, Key
from .._k8s.objects import Manifest
from .._k8s.selectors import matches_affinity, matches_labels
from .._k8s.snapshot import FULL_NODES
from .._k8s.views import Node, PodTemplate, Workload
from .._operands.base.daemon_set import DEPLOY_LABEL
from .._operands.base.operand import Layer, Operand
from .._operands.base.placement import placement_in

# Up to this many nodes are read one by one to explain their missing pods.
_FEW = 3


def readiness_conditions(
    scope: Scope,
    operands: Sequence[Operand],
    nodes: Sequence[Node],
    held: Collection[Key],
    idle_only: Collection[Key] = (),
) -> list[str]:
    """One line for each workload and cause. Held workloads have been explained already."""
    lines: list[str] = []
    explained: set[str] = set()
    down = {node.name: node for node in nodes if node.is_not_ready}
    for operand in operands:
        for desired in operand.objects if operand.enabled else ():
            live = scope.snapshot.get(desired.key) if isinstance(desired, Workload) else None
            if isinstance(live, Workload) and live.key not in held:
                # Whether such a pod from an older template has to be replaced is judged elsewhere.
                may_lag = operand.layer == Layer.DRIVER or live.key in idle_only
                eligible = _eligible(desired, nodes)
                lines += _report(operand, LiveWorkload(scope, live), eligible, down, explained, may_lag=may_lag)
    return lines


def _eligible(desired: Manifest, nodes: Sequence[Node]) -> Sequence[Node]:
    """An affinity that was added by hand excuses no node."""
    affinity = desired.pod_spec.affinity
    return [node for node in nodes if matches_affinity(affinity, node)] if affinity else nodes


def warn_of_untolerated_taints(scope: Scope, plan: Plan) -> list[str]:
    """A taint that came later leaves a node its pods, but a rollout takes them and none comes back."""
    rolling = {step.key: step.after for step in plan.steps if step.restarts and step.key.kind == DAEMON_SET}
    # The controller counts such pods only when something else wakes it, so a rollout is checked in any case.
    suspects = [live for live in scope.workloads if live.key in rolling or dig(live, "status", "numberMisscheduled")]
    nodes = {node.name: node for node in scope.snapshot.nodes(FULL_NODES)} if suspects else {}
    barred = defaultdict(set)
    for live in suspects:
        tolerations = (rolling.get(live.key) or live).pod_spec.tolerations
        for name in (pod.node_name for pod in LiveWorkload(scope, live).pods):
            if found := name in nodes and nodes[name].untolerated_taints(tolerations):
                barred[str(found[0]), tolerations_option(live.operand)].add(name)
    return [
        f"An operand's pod that stops or is rolled on {truncate_list(sorted(names))} will not come back, because of the taint "
        f"{taint}. Add it to {option}."
        for (taint, option), names in barred.items()
    ]


def _report(
    operand: Operand,
    workload: LiveWorkload,
    nodes: Sequence[Node],
    down: Mapping[str, Node],
    explained: set[str],
    *,
    may_lag: bool,
) -> list[str]:
    """`explained` gathers the nodes that have a line. That the next operand there waits for this one is no news."""
    selector = workload.live.pod_spec.node_selector
    switches = [key for key in selector if key.startswith(DEPLOY_LABEL)]
    troubles: dict[str, str] = {}
    targets = None
    if switches:
        targets, rest = [], {key: value for key, value in selector.items() if key not in switches}
        for node in nodes:
            labels = node.labels
            if matches_labels(selector, labels):
                targets.append(node.name)
            elif (key := next((one for one in switches if is_paused(labels.get(one, ""))), "")) and matches_labels(
                rest, labels
            ):
                troubles[node.name] = str(paused_by(key, labels[key]))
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
    if not lines and (lacking or not workload.live.is_observed):
        lines.append(f"{title}: {absence(workload.scope, workload.live, None)}")
    return lines


def _title(operand: Operand, workload: LiveWorkload) -> str:
    """The operand's name, with what tells this workload from its others."""
    first = next(obj.name for obj in operand.objects if isinstance(obj, Workload))
    name = workload.live.name
    part = workload.live.labels.get("role") if not name.startswith("nvidia-") else None
    if placement := placement_in(workload.live.pod_spec):
        part = placement.build if name != first else None
    elif part is None and name != first:
        part = name.removeprefix(first.removesuffix("-daemonset")).removeprefix("-daemonset").strip("-")
    return f"{operand.name} ({part})" if part else operand.name


def _own_count(workload: LiveWorkload) -> int:
    if workload.is_daemon_set:
        return int(workload.live["status"]["desiredNumberScheduled"])
    return int(workload.live["spec"]["replicas"])


def _status_is_ready(workload: LiveWorkload, wanted: int, *, may_lag: bool) -> bool:
    counts = (workload.live.desired_count, workload.live.ready_count)
    return workload.live.is_observed and counts == (wanted, wanted) and (may_lag or not workload.live.outdated_count)


def _inspect(
    workload: LiveWorkload, nodes: Sequence[Node], targets: list[str] | None, wanted: int, *, may_lag: bool
) -> tuple[dict[str, str], int]:
    """The trouble on each node, and how many pods are missing from no node in particular."""
    scope, by_name = workload.scope, {node.name: node for node in nodes}
    spec = PodTemplate.of(workload.live).spec
    troubles = {}
    pods = workload.all_pods if workload.is_daemon_set else workload.pods
    for pod in pods:
        place = pod.node_name or pod.name
        if not pod.is_ready:
            troubles[place] = pod_trouble(scope, pod)
        elif not may_lag and workload.spec_of(pod) != spec:
            way = "it is due to be replaced." if workload.live.replaces_pods else "delete it, as OnDelete asks."
            troubles[place] = f"its pod is from an older template; {way}"
    if targets is None:
        return troubles, max(wanted - len(pods), 0)
    bare = set(targets) - {pod.node_name for pod in pods}
    troubles |= {name: str(absence(scope, workload.live, by_name[name], one_of_many=len(bare) > _FEW)) for name in bare}
    return {name: troubles[name] for name in targets if name in troubles}, 0
