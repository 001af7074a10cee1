"""This module describes a playbook's work on the hosts of one pool as the target of a rollout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import datetime

from ..._api.driver import JobPolicy, UpgradePolicy, WaitForCompletion
from ..._api.rollout import Action, DriverVersion, GpuRolloutSpec
from ..._k8s.kinds import GPU_ROLLOUT
from ..._k8s.objects import Manifest, Owner
from ..._k8s.views import manifest
from ..gpu_rollout.rollout import Rollout
from ..node_state import NodeUpgradeState
from .lister import SLURM_JOB_LABEL
from .reports import Host
from .store import POOLS
from .work import Work

_NAME_PREFIXES = {"HostDriver": "host-driver", "Maintenance": "maintenance"}


@dataclass(frozen=True, kw_only=True)
class HostTarget:
    action: Action
    pool_name: str
    # This tells the names of the pool's rollouts from those of other pools.
    name_suffix: str
    policy: UpgradePolicy
    driver: DriverVersion
    previous_version: str
    owner: Owner | None
    secrets: Set[str]
    now: datetime
    # No resource holds this target, so it has no edits and no download settings.
    download_checksum: str = ""
    generation: int = 0
    next_generation: int = 0
    is_edited: bool = False
    is_valid: bool = True

    def find_last_good(self, nodes: Sequence[NodeUpgradeState], history: Sequence[Rollout]) -> DriverVersion | None:
        """Each host rolls back to its own earlier driver, so this one is only for people, and has no checksum."""
        return DriverVersion.model_construct(version=self.previous_version) if self.previous_version else None

    def new_manifest(self, revision: int, spec: GpuRolloutSpec, history: Sequence[Rollout]) -> Manifest:
        if self.pool_name in POOLS.values():
            # Runs on different hosts do not see each other's rollouts, and must not give them the same name.
            revision = max(revision, int(f"{self.now:%Y%m%d%H%M%S}"))
        rollout = manifest(GPU_ROLLOUT, f"{_NAME_PREFIXES[self.action]}{self.name_suffix}-{revision}")
        return rollout.with_metadata(ownerReferences=[self.owner.reference] if self.owner else None)


def choose_target(work: Work, hosts: Sequence[Host], unfinished: Sequence[Rollout]) -> DriverVersion | None:
    """Hosts can want different drivers, so a run on some of a rollout's hosts continues that rollout."""
    stored = [rollout.spec.target for rollout in reversed(unfinished)]
    if work.only_sets_state:
        return next(iter(stored), None)
    wanted = work.target(hosts)
    versions = set(wanted.settings.get("versions", ()))
    covering = (target for target in stored if versions and versions.issubset(target.settings.get("versions", ())))
    return next(covering, wanted)


def most_common_previous(hosts: Sequence[Host]) -> str:
    plans = (host.role_plan for host in hosts if host.role_plan and host.role_plan.pending)
    counts = Counter(plan.previous for plan in plans if plan.previous)
    return counts.most_common(1)[0][0] if counts else ""


def policy_in_cluster(policy: UpgradePolicy, serial: int) -> UpgradePolicy:
    """The cluster's budget can lower upgrade_serial. A playbook runs whether or not autoUpgrade is on."""
    parallel = min(policy.max_parallel_upgrades or serial, serial)
    return policy.model_copy(update={"max_parallel_upgrades": parallel, "auto_upgrade": True})


def policy_outside_cluster(serial: int) -> UpgradePolicy:
    """Slurm's jobs are waited for, so no job is lost if its nodes go one by one."""
    return UpgradePolicy.model_construct(
        max_parallel_upgrades=serial,
        max_unavailable="100%",
        wait_for_completion=WaitForCompletion.model_construct(pod_selector=SLURM_JOB_LABEL),
        jobs=JobPolicy.model_construct(together=False),
    )
