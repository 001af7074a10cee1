"""This module finds the secret values in what a plan has read, so that no message or diff shows them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from .._k8s.names import GPU_RECORD_ANNOTATION, UPGRADE_RECORD_ANNOTATION, VAULT_MARKS_ANNOTATION
from .._k8s.objects import Manifest
from .._k8s.snapshot import FULL_NODES, NODES, POLICIES, POOLS, ROLLOUTS, Snapshot
from .plan import Step
from .vault import marked_values, marked_values_in


def vaulted_values_in(snapshot: Snapshot, steps: Sequence[Step]) -> set[str]:
    """A held workload, and a node's records of its driver, can still have values from an earlier spec.

    The caller keeps the values, so those of a node may be left out if an earlier snapshot of the cache has had them.
    """
    objects = [obj for step in steps for obj in (step.before, step.after) if obj]
    resources = snapshot.already_listed(*POLICIES, POOLS, ROLLOUTS) + [
        obj for obj in objects if VAULT_MARKS_ANNOTATION in obj.annotations
    ]
    contents = ([obj.get("spec"), obj.get("data")] for obj in objects)
    records = map(_driver_records, chain(_unsearched_nodes(snapshot, resources), objects))
    return marked_values_in(chain(contents, records), resources).union(*map(marked_values, resources))


def _driver_records(node: Manifest) -> list[Any]:
    return [
        node.json_annotation(UPGRADE_RECORD_ANNOTATION).get("previous"),
        node.json_annotation(GPU_RECORD_ANNOTATION),
    ]


def _unsearched_nodes(snapshot: Snapshot, resources: Sequence[Manifest]) -> Iterator[Manifest]:
    marks = {resource.annotations.get(VAULT_MARKS_ANNOTATION, "") for resource in resources}
    if listed := snapshot.already_listed(NODES, FULL_NODES):
        # The nodes are kept, so that no other object gets one of their IDs.
        nodes = dict(zip(map(id, listed), listed, strict=True))
        earlier_marks, searched = snapshot.memory.get(_unsearched_nodes, (set(), {}))
        snapshot.memory[_unsearched_nodes] = marks, nodes
        yield from (nodes[new] for new in (nodes.keys() - searched.keys() if marks <= earlier_marks else nodes))
