"""This module defines what a playbook has learnt about its hosts. All times are Unix times of the controller."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from ..._common.data import Json
from ..._engine.conditions import Condition, Progress, Reason
from ..._fleet.quarantine import Quarantine
from ..._versions.model import Advice

Scheduler = Literal["kubernetes", "slurm", "none"]
# A large GPU server takes many minutes to test its memory.
REBOOT_SECONDS = 1800
UNREACHABLE_SECONDS = 300


class Problem(BaseModel):
    reason: str
    subject: str = ""
    message: str
    remediation: str = ""
    retryable: bool = False

    @property
    def key(self) -> str:
        """Return what stays the same for as long as the problem lasts."""
        return f"{self.reason}/{self.subject}"


class Inspection(BaseModel):
    # This counts the GPUs on the PCI bus.
    gpus: int = 0
    # The host has a driver of its own, and not one in a container.
    has_driver: bool = False
    # This is the loaded version, unless the driver's parts differ.
    driver: str = ""
    gpu_jobs: list[str] = []
    problems: list[Problem] = []
    is_booting: bool = False

    def as_condition(self, problem: Problem) -> Condition:
        progress = Progress.WAITING if problem.retryable or self.is_booting else Progress.STALLED
        return Condition(Reason.HOST_FAULT, "", problem.message, problem.remediation, progress)


class SlurmJob(BaseModel):
    id: str
    user: str
    name: str
    gpus: int = 0
    start: int | None = None
    end: int | None = None


class SlurmQuarantine(BaseModel):
    by: str = ""
    reason: str = ""
    since: int = 0


class SlurmNode(BaseModel):
    state: str
    reason: str = ""
    is_out_of_service: bool = False
    is_our_drain: bool = False
    is_busy: bool = False
    jobs: list[SlurmJob] = []
    quarantine: SlurmQuarantine | None = None
    configured_gpus: int = 0

    @property
    def is_down(self) -> bool:
        return not {"down", "fail", "not_responding"}.isdisjoint(self.state.split("+"))


class SlurmView(BaseModel):
    """One host can report on the other nodes of its cluster too."""

    at: float = 0
    cluster: str = ""
    nodes: dict[str, SlurmNode] = {}


class RolePlan(BaseModel):
    """This is the result of a role's preflight checks."""

    pending: bool = False
    disrupts: bool = False
    version: str = ""
    previous: str | None = ""
    was_ready: bool = True
    consent_refusals: list[str] = []
    advice: list[Advice] = []

    @property
    def is_blocked(self) -> bool:
        return any(advice.blocks for advice in self.advice)


class StepOutcome(BaseModel):
    order_id: str
    status: Literal["done", "reboot_required", "failed"] = "done"
    message: str = ""
    # A health check has these two.
    exit_code: int = 0
    output: str = ""


class Host(BaseModel):
    # This is its name in the inventory.
    name: str
    position: int = 0
    scheduler: Scheduler = "none"
    # This is its name in its scheduler.
    node_name: str = ""
    allows_disruption: bool = False
    # These say why no work may begin on it.
    refusals: list[str] = []
    is_controller: bool = False
    # It was quarantined when the run began, so the run does not contact it.
    is_excluded_by_quarantine: bool = False
    # The run was given only quarantined hosts, so it works on them. They stay quarantined.
    is_under_repair: bool = False
    # These two are from the start of the run.
    role_plan: RolePlan | None = None
    marker_at_start: Json | None = None

    boot_id: str = ""
    # These are the contents of its two files. See `_host/rollout/progress.py`.
    progress: Json | None = None
    marker: Json | None = None
    inspection: Inspection = Inspection()
    # The host has rebooted since that inspection, or has missed a later one.
    is_inspection_stale: bool = False
    slurm: SlurmView | None = None
    slurm_error: str = ""
    outcome: StepOutcome | None = None
    # The playbook last tried to inspect it at this time.
    looked_at: float = 0
    unreachable_since: float | None = None
    # Ansible has dropped the host from the play, so it can be given no further order.
    is_dropped: bool = False
    error: str = ""

    @property
    def is_in_kubernetes(self) -> bool:
        return self.scheduler == "kubernetes"

    @property
    def planned_name(self) -> str:
        """Return the name that it has in rollouts and plans."""
        return self.node_name if self.is_in_kubernetes else self.name

    @property
    def slurm_node(self) -> SlurmNode | None:
        return self.slurm.nodes.get(self.node_name) if self.slurm else None

    @property
    def slurm_quarantine(self) -> Quarantine | None:
        node = self.slurm_node
        return Quarantine(**node.quarantine.model_dump()) if node and node.quarantine else None

    def out_of_reach(self, now: float, *, is_rebooting: bool = False) -> Condition | None:
        """Return why the playbook cannot reach the host. The condition is stalled once it has given up."""
        if not (self.is_dropped or self.unreachable_since):
            return None
        limit = REBOOT_SECONDS if is_rebooting else UNREACHABLE_SECONDS
        if not self.is_dropped and now < (self.unreachable_since or now) + limit:
            return Condition.waiting(Reason.HOST_UNREACHABLE, "", "waiting for it to answer.")
        message = f"the playbook has lost it: {self.error or 'see the error above'}"
        return Condition.stalled(Reason.HOST_UNREACHABLE, "", f"{message.removesuffix('.')}.")


def with_newest_slurm_views(hosts: Iterable[Host]) -> list[Host]:
    """Return the hosts, each with the latest that any host has reported about its Slurm node."""
    hosts = list(hosts)
    newest: dict[tuple[str, str], SlurmView] = {}
    for view in sorted(filter(None, (host.slurm for host in hosts)), key=lambda view: view.at):
        newest |= {(view.cluster, name): view for name in view.nodes}
    return [
        host.model_copy(update={"slurm": newest.get((host.slurm.cluster, host.node_name), host.slurm)})
        if host.slurm
        else host
        for host in hosts
    ]
