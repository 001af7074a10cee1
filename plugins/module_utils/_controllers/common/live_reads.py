"""This module says what has to be read from the API server before a plan for the operands is applied.

That matters only if the plan was made from a cache. One that removes an object is made again without the cache.
"""

from __future__ import annotations

from ..._engine.plan import Plan
from ..._fleet.live_reads import Read, reads_of_pods_on, reads_of_specs, reads_of_template, reads_of_workload
from ..._k8s.kinds import DAEMON_SET, NODE, WORKLOADS, Key
from ..._k8s.snapshot import Snapshot
from ..._k8s.views import Node, Pod
from ..._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from ..._operands.base.placement import node_placement


def with_live_reads(plan: Plan, snapshot: Snapshot) -> Plan:
    """Return the plan with the reads that its steps rest on, before those that the DriverGuard has named."""
    steps = [step for step in plan.steps if step.verb != "status"]
    if not steps:
        plan.live_reads = []
        return plan
    reads: list[Read] = reads_of_specs(snapshot)
    disturbed_nodes = set()
    for step in steps:
        before, after = step.before, step.after
        if after and step.key.kind in WORKLOADS:
            reads += reads_of_workload(after)
        elif isinstance(before, Node) and isinstance(after, Node) and _loses_pods(before, after):
            disturbed_nodes.add(before.name)
        elif isinstance(before, Pod) and after is None and before.controller.kind == DAEMON_SET.name:
            reads += [Key(DAEMON_SET, before.namespace, before.controller.name), *reads_of_template(before)]
            reads.append(Key(NODE, "", before.node_name))
            disturbed_nodes.add(before.node_name)
    plan.live_reads = list(dict.fromkeys([*reads, *reads_of_pods_on(disturbed_nodes), *plan.live_reads]))
    return plan


def _loses_pods(before: Node, after: Node) -> bool:
    """Return whether the new labels take the node away from some DaemonSet."""
    if node_placement(before) not in (None, node_placement(after)):
        return True
    selected = (key for key, value in before.labels.items() if value == "true" and key.startswith(DEPLOY_LABEL_PREFIX))
    return any(after.labels.get(key) != "true" for key in selected)
