"""This module reads and writes one GPURollout."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from ..._api.crd import gpu_rollout_crd
from ..._api.rollout import Action, GpuRolloutSpec, GpuRolloutStatus
from ..._common.data import Json, changed_paths, dig, merge_patch, merged
from ..._common.errors import SpecError
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, Step, create_step, patch_step
from ..._k8s.kinds import Key
from ..._k8s.objects import Manifest
from ..._k8s.selectors import Selector
from ..._k8s.snapshot import ROLLOUTS, Snapshot
from ..._values.parse import SpecInput, parse, parse_leniently
from ..node_state import NodeUpgradeState
from .stored_status import KnownJobs, dump_status, parse_status

POD_ACTIONS: tuple[Action, ...] = ("ContainerDriver",)
HOST_ACTIONS: tuple[Action, ...] = ("HostDriver", "Maintenance")


@dataclass(frozen=True)
class Rollout:
    """This is a GPURollout as a plan wants it. `manifest` is what was read, or only the metadata of a new one."""

    manifest: Manifest
    spec: GpuRolloutSpec
    status: GpuRolloutStatus
    # These two are as they were read. They are None for a new rollout.
    stored_spec: GpuRolloutSpec | None = None
    stored_status: GpuRolloutStatus | None = None
    # The stored spec is not valid, so its limits are not known.
    problem: Condition | None = None
    # Somebody asked for what differs from the stored spec, so its write is reported as a change.
    is_requested: bool = False

    @classmethod
    def read(cls, stored: Manifest, earlier: Rollout | None = None) -> Rollout:
        """What is as in an `earlier` reading is not parsed again."""
        if earlier and earlier.manifest is stored:
            return earlier
        data, problem = stored.get("spec") or {}, None
        try:
            spec, _ = parse(GpuRolloutSpec, SpecInput(str(stored.key), data), strict=False)
        except SpecError as error:
            spec = parse_leniently(GpuRolloutSpec, data)
            remediation = "Correct this: " + " ".join(error.listed_problems)
            problem = Condition.stalled(Reason.INVALID_STORED_SPEC, "", f"{stored.key} is not valid.", remediation)
        status = parse_status(stored.get("status") or {}, earlier._known_jobs if earlier else KnownJobs([], []))
        return cls(stored, spec, status, spec, status, problem)

    @property
    def key(self) -> Key:
        return self.manifest.key

    @property
    def revision(self) -> int:
        """A pool's rollouts are numbered, so two runs that create the next one at once cannot both succeed."""
        number = self.manifest.name.rpartition("-")[2]
        return int(number) if number.isdecimal() else 0

    @property
    def change(self) -> str:
        """Return what the rollout brings to the nodes, for messages."""
        version = self.spec.target.version
        return f"maintenance ({version})" if self.spec.action == "Maintenance" else f"driver {version}"

    @property
    def playbook(self) -> str:
        return playbook_of(self.spec.action)

    @property
    def is_finished(self) -> bool:
        return bool(self.status.finished_at)

    @property
    def is_halted(self) -> bool:
        return bool(self.status.halted_at)

    @cached_property
    def target_deployed_at(self) -> datetime | None:
        """Return the time from which the target could reach nodes. A rollout that is not stored may have none."""
        if self.spec.target_deployed_at:
            return datetime.fromisoformat(self.spec.target_deployed_at)
        return self.manifest.created_at if self.manifest.is_stored else None

    @property
    def last_good_settings(self) -> Json:
        return self.spec.last_good.settings if self.spec.last_good else {}

    def with_spec(self, **changes: Any) -> Rollout:
        return replace(self, spec=self.spec.model_copy(update=changes))

    def with_status(self, **changes: Any) -> Rollout:
        return replace(self, status=self.status.model_copy(update=changes))

    def covers(self, node: NodeUpgradeState) -> bool:
        """Return whether the node is in the scope."""
        since = self.spec.reverts_pods_since
        if since and not node.has_driver_since(datetime.fromisoformat(since)):
            return False
        # A rollback keeps to the approved jobs, but must reach every node that has got the driver.
        if not (since or self.approves(node)):
            return False
        return node.name in self.spec.canary or self._selector.selects(node.manifest.labels)

    def approves(self, node: NodeUpgradeState) -> bool:
        return self.spec.approved_plan is None or node.name in self.spec.approved_plan.node_names

    @cached_property
    def _selector(self) -> Selector:
        return Selector.parse(self.spec.node_selector)

    @property
    def _known_jobs(self) -> KnownJobs:
        return KnownJobs.of(self.manifest.get("status"), self.stored_status)

    def write_steps(self) -> list[Step]:
        """Return the write that stores this rollout, if it needs one. That fails if another run was faster."""
        if (self.spec, self.status) == (self.stored_spec, self.stored_status):
            return []
        live, status = self.manifest, dump_status(self.status, self._known_jobs)
        if self.stored_spec is None:
            wanted = Manifest(live, spec=self.spec.dump(), status=status)
            step = create_step(wanted, f"it brings {self.change} to the nodes")
            return [replace(step, after=_for_diff(wanted), is_bookkeeping=not self.is_requested)]
        # Only what has changed is written, so a field that could not be read stays as its author left it.
        stored_spec, spec = self.stored_spec.dump(), self.spec.dump()
        wanted = Manifest(merged(live, {"spec": merge_patch(stored_spec, spec)}), status=status)
        fields = [".".join(path) for path in changed_paths(stored_spec, spec)]
        is_change = self.is_requested and bool(fields)
        # The engine gives up on a write that keeps coming with the same reason, so the reason names the progress.
        progress = f"{self.status.phase}, {self.status.progress}. {self.status.message}"
        progress += "".join(f" Last interrupted: {job.name}." for job in self.status.interrupted_jobs[-1:])
        step = patch_step(live, wanted, f"{truncate_list(fields)} changed" if is_change else progress)
        return [replace(step, before=_for_diff(live), after=_for_diff(wanted), is_bookkeeping=not is_change)]


def playbook_of(action: str) -> str:
    return "maintain" if action == "Maintenance" else "upgrade"


def read_rollouts(snapshot: Snapshot, actions: Collection[Action] = POD_ACTIONS) -> list[Rollout]:
    """Return the rollouts that have one of these actions, with each pool's oldest first."""
    earlier = snapshot.memory.get(Rollout, {})
    parsed = {stored.name: Rollout.read(stored, earlier.get(stored.name)) for stored in snapshot.list(ROLLOUTS)}
    snapshot.memory[Rollout] = parsed
    return _in_order(rollout for rollout in parsed.values() if _action_of(rollout.manifest) in actions)


def parse_rollouts(manifests: Iterable[Manifest], actions: Collection[Action]) -> list[Rollout]:
    return _in_order(Rollout.read(stored) for stored in manifests if _action_of(stored) in actions)


def _action_of(stored: Manifest) -> str:
    return dig(stored, "spec", "action") or "ContainerDriver"


def _in_order(rollouts: Iterable[Rollout]) -> list[Rollout]:
    return sorted(rollouts, key=lambda rollout: (rollout.spec.pool, rollout.revision))


def nodes_due_for_host_work(snapshot: Snapshot, actions: Collection[Action] = HOST_ACTIONS) -> set[str]:
    """Return the nodes whose state label and taint belong to a playbook's rollout."""
    rollouts = (rollout for rollout in read_rollouts(snapshot, actions) if rollout.spec.state != "aborted")
    return {name for rollout in rollouts if not rollout.is_finished for name in rollout.status.due_hosts}


def ranks_of_named_nodes(rollouts: Collection[Rollout]) -> dict[str, int]:
    """Return the place in the queue of each canary, and after them of each node in an order."""
    canaries = [name for rollout in rollouts for name in rollout.spec.canary]
    ordered = [name for rollout in rollouts for name in rollout.spec.order]
    return {name: rank for rank, name in enumerate(dict.fromkeys(canaries + ordered))}


def plan_crd_if_missing(snapshot: Snapshot) -> Plan:
    """A cluster that an earlier release installed lacks the CRD. The modules that store a spec keep it up to date."""
    if snapshot.serves(ROLLOUTS):
        return Plan()
    crd = gpu_rollout_crd()
    if snapshot.get(crd.key) is None:
        return Plan([Step("apply", crd.key, crd, "it defines GPURollout", None, crd)])
    return Plan.of(Condition.settling(Reason.API_NOT_SERVED, crd.key, "waiting for it to be served."))


def _for_diff(manifest: Manifest) -> Manifest:
    """The drivers' settings are long, and the diff of the pool's resource shows them already. So are a plan's jobs."""
    no_settings = {name: {"settings": None} for name in ("target", "lastGood") if name in manifest["spec"]}
    no_jobs = {"approvedPlan": {"jobs": None}} if "approvedPlan" in manifest["spec"] else {}
    return merged(manifest, {"spec": no_settings | no_jobs, "status": None})
