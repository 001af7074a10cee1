"""This module keeps the nodes and the rollouts of hosts outside Kubernetes, in place of an API server.

The planner's steps are applied to a copy. Orders then bring each host's file into line with that copy. A host has its
own node and all rollouts of its pool, so any of them can tell a later run about a failure or a pause.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime

from ..._api.rollout import Action
from ..._common.data import Json, dig, merged
from ..._common.times import timestamp
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Step
from ..._k8s.kinds import GPU_ROLLOUT, NODE
from ..._k8s.names import WAS_CORDONED_ANNOTATION
from ..._k8s.objects import Manifest
from ..._k8s.views import Node, manifest
from ..gpu_rollout.rollout import Rollout, parse_rollouts
from ..record import STATE_LABEL, UpgradeRecord, UpgradeState, enter_state, is_in_progress
from .reports import Host
from .work import WorkRecord

# No NVIDIADriver can have these names, since theirs are in lower case.
POOLS = {"slurm": "Slurm", "none": "Hosts"}


class HostStore:
    def __init__(
        self, hosts: Sequence[Host], action: Action, remembered: Iterable[Json], *, leaves_status_alone: bool
    ) -> None:
        """`remembered` has the rollouts as the run's last round left them.

        A run that only sets a state `leaves_status_alone`, since a run that works may have a newer one.
        """
        self.hosts = {host.name: host for host in hosts}
        self._action = action
        self._leaves_status_alone = leaves_status_alone
        copies = (
            rollout
            for host in hosts
            for rollout in dig(host.progress, "rollouts") or []
            if self._is_ours(rollout, host)
        )
        self._manifests = newest_rollouts([*remembered, *copies])
        self.nodes = {host.name: _node_of(host) for host in hosts}
        # These have been told to drain, or to return to service, and have yet to say that they have.
        self.draining: set[str] = set()
        self.returning: set[str] = set()

    @property
    def rollouts(self) -> list[Rollout]:
        return parse_rollouts(self._manifests.values(), [self._action])

    @property
    def manifests(self) -> list[Json]:
        return [dict(self._manifests[name]) for name in sorted(self._manifests)]

    def absent_nodes(self, rollout: Rollout) -> list[Node]:
        """Return the rollout's hosts that are not among the run's, as far as its status knows them."""
        status, failed = rollout.status, {failure.node: failure for failure in rollout.status.failures}
        nodes = {name: _bare_node(name) for name in status.due_hosts}
        for started in status.in_progress:
            work = WorkRecord(action=self._action, target=rollout.spec.target.checksum, is_touched=True).dump()
            state = UpgradeState.FAILED if started.name in failed else UpgradeState.MAINTENANCE
            nodes[started.name] = enter_state(_bare_node(started.name), state, 0, work=work)
        return [node for name, node in nodes.items() if name not in self.hosts]

    def pending_order(self, name: str) -> Condition | None:
        if error := self.hosts[name].slurm_error:
            return Condition.waiting(Reason.SLURM_ERROR, "", f"waiting for Slurm: {error}")
        if name in self.draining or name in self.returning:
            return Condition.waiting(Reason.HOST_SYNCING, "", "waiting for it to store its progress.")
        return None

    def is_local(self, step: Step) -> bool:
        if step.key.kind == GPU_ROLLOUT:
            return dig(step.before or step.after, "spec", "pool") in POOLS.values()
        return step.key.kind == NODE and step.before is not None and step.before.uid == step.key.name

    def apply(self, step: Step, now: datetime) -> None:
        if isinstance(step.after, Node):
            self._apply_to_node(step.after)
        elif step.after is None:
            del self._manifests[step.key.name]
        elif step.before is None:
            metadata = {
                "uid": step.key.name,
                "creationTimestamp": timestamp(now),
                "generation": 1,
                "resourceVersion": "1",
            }
            self._manifests[step.key.name] = Manifest(step.body).with_metadata(**metadata)
        else:
            self._patch_rollout(self._manifests[step.key.name], step.body)

    def wanted_progress(self, host: Host, *, with_status: bool) -> Json | None:
        """Return the host's file as it should be, or None if it need not change.

        The status changes with each step of any host. So until the run ends, only a host that is written gets it.
        """
        node, stored = self.nodes[host.name], host.progress or {}
        is_started = is_in_progress(node) and host.name not in self.returning
        wanted_node = {"labels": node.labels, "annotations": node.annotations} if is_started else None
        ours = [rollout for rollout in self.manifests if self._is_ours(rollout, host)]
        has = [rollout for rollout in stored.get("rollouts", []) if self._is_ours(rollout, host)]
        takes_part = has or any(host.name in (dig(rollout, "status", "dueHosts") or ()) for rollout in ours)
        compared = ("spec", "status") if with_status else ("spec",)
        is_outdated = _parts(ours, compared) != _parts(has, compared)
        if wanted_node == stored.get("node") and not (takes_part and is_outdated):
            return None
        others = [rollout for rollout in stored.get("rollouts", []) if not self._is_ours(rollout, host)]
        return {"node": wanted_node, "rollouts": others + ours}

    def _is_ours(self, rollout: Json, host: Host) -> bool:
        return (dig(rollout, "spec", "action"), dig(rollout, "spec", "pool")) == (self._action, POOLS[host.scheduler])

    def _apply_to_node(self, after: Node) -> None:
        before = self.nodes[after.name]
        if is_in_progress(before) and not is_in_progress(after):
            # Its slot is free only once the host is really back in service.
            self.returning.add(after.name)
            return
        if is_in_progress(after) and not (is_in_progress(before) and before.is_cordoned == after.is_cordoned):
            self.draining.add(after.name)
        self.nodes[after.name] = after.with_metadata(resourceVersion=str(before.resource_version + 1))

    def _patch_rollout(self, live: Manifest, patch: Json) -> None:
        counts_status = "status" in patch and not self._leaves_status_alone
        self._manifests[live.name] = merged(live, patch).with_metadata(
            generation=live.generation + ("spec" in patch), resourceVersion=str(live.resource_version + counts_status)
        )


def newest_rollouts(copies: Iterable[Json]) -> dict[str, Manifest]:
    """Here `generation` counts a rollout's specs and `resourceVersion` its statuses, so each is merged by itself."""
    newest: dict[str, Manifest] = {}
    for copy in map(Manifest, copies):
        known = newest.setdefault(copy.name, copy)
        # Of two edits at the same time, the one that stops the rollout wins.
        if (copy.generation, copy["spec"].get("state") != "running") > (
            known.generation,
            known["spec"].get("state") != "running",
        ):
            known = Manifest(known, spec=copy["spec"]).with_metadata(generation=copy.generation)
        if copy.resource_version > known.resource_version:
            known = Manifest(known, status=copy["status"]).with_metadata(resourceVersion=str(copy.resource_version))
        newest[copy.name] = known
    return newest


def _parts(rollouts: Sequence[Json], parts: Sequence[str]) -> list[object]:
    return [[rollout["metadata"]["name"], *(rollout.get(part) for part in parts)] for rollout in rollouts]


def _bare_node(name: str) -> Node:
    """A node's UID is its name, which tells it from those of Kubernetes."""
    return Node(manifest(NODE, name).with_metadata(uid=name, resourceVersion="1"))


def _node_of(host: Host) -> Node:
    stored = dig(host.progress, "node") or {}
    node = _bare_node(host.name).with_metadata(labels=stored.get("labels"), annotations=stored.get("annotations"))
    if _is_given_up(node, host) or (host.slurm_quarantine and not host.is_under_repair):
        node = _bare_node(host.name)
    is_cordoned = is_in_progress(node)
    if slurm := host.slurm_node:
        is_cordoned, is_others = slurm.is_out_of_service, slurm.is_out_of_service and not slurm.is_our_drain
        if is_in_progress(node):
            node = node.with_metadata(annotations={WAS_CORDONED_ANNOTATION: "true" if is_others else None})
    if not is_in_progress(node):
        # A late fault is blamed only on a node that has this state.
        node = node.with_metadata(labels={STATE_LABEL: UpgradeState.DONE.value})
    return merged(node, {"spec": {"unschedulable": is_cordoned}})


def _is_given_up(node: Node, host: Host) -> bool:
    """An abort frees a host whose maintenance has failed. In Slurm, somebody has to resume its node too."""
    rollouts = parse_rollouts(map(Manifest, dig(host.progress, "rollouts") or ()), ["Maintenance"])
    record = UpgradeRecord.of(node)
    has_failed = record.failed_in_state and record.work.get("action") == "Maintenance"
    is_drained = host.slurm_node.is_our_drain if host.slurm_node else host.scheduler == "slurm"
    return bool(has_failed and rollouts and rollouts[-1].spec.state == "aborted" and not is_drained)
