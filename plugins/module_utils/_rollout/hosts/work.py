"""This module defines the work that a playbook does on each host, and the record of how far one host has got."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from ..._api.base import Section
from ..._api.health_check import DcgmDiag, time_limit_of
from ..._api.rollout import Action, DriverVersion
from ..._api.scalars import DnsLabel, Text
from ..._api.schedule import TimeSpan
from ..._common.data import Json, checksum
from .reports import Host


class HostStep(StrEnum):
    """The playbook has a file in `tasks/rollout/steps` for each of these, except for the last three."""

    DRIVER = "driver"
    ROLL_BACK = "roll_back"
    # The host still has its old driver after a failure, and this step shows that it still works.
    KEEP_DRIVER = "keep_driver"
    TASKS = "tasks"
    MIG = "mig"
    REBOOT = "reboot"
    # The node's MIG manager applies the layout that a label names.
    MIG_LABEL = "mig_label"
    VERIFY = "verify"
    HEALTH_CHECKS = "health_checks"


class HostCheck(Section):
    """This check runs on the host itself, while that is still drained."""

    name: DnsLabel
    timeout: TimeSpan = ""
    command: list[Text] = Field([], description="The check passes if this program exits with 0.")
    dcgm_diag: DcgmDiag | None = None

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        if bool(self.command) == bool(self.dcgm_diag):
            raise ValueError("must have either command or dcgmDiag")
        if self.time_limit < timedelta(seconds=1):
            raise ValueError("needs a timeout of at least 1s")
        return self

    @property
    def time_limit(self) -> timedelta:
        return time_limit_of(self.timeout, self.dcgm_diag)

    @property
    def order(self) -> Json:
        """Orders are kept in files, and the user's command may hold a secret. So _host_report looks that up itself."""
        command = ["dcgmi", "diag", "--run", str(self.dcgm_diag.level), "--json"] if self.dcgm_diag else None
        return {"name": self.name, "command": command, "seconds": int(self.time_limit.total_seconds())}


@dataclass(frozen=True)
class Work:
    """This is what the playbook was asked to do. A host's driver is in that host's own plan."""

    action: Action
    tasks_name: str = ""
    tasks_checksum: str = ""
    reboot: bool = False
    mig_config: Any = None
    health_checks: Sequence[HostCheck] = ()
    # The run was given upgrade_health_checks, if only an empty list.
    has_chosen_checks: bool = False
    # The run was given no work, and only pauses, resumes or aborts.
    only_sets_state: bool = False

    @property
    def is_driver(self) -> bool:
        return self.action == "HostDriver"

    def target(self, hosts: Sequence[Host]) -> DriverVersion:
        if self.is_driver:
            versions = sorted(
                {host.role_plan.version for host in hosts if host.role_plan and not host.role_plan.is_blocked}
            )
            settings: Json = {"versions": versions}
            return DriverVersion.model_construct(
                checksum=checksum(settings), version=", ".join(versions), settings=settings
            )
        layout = f"MIG {self.mig_config}" if isinstance(self.mig_config, str) else "a MIG layout"
        parts = (self.tasks_name, self.mig_config and layout, self.reboot and "reboot")
        identity = checksum([self.tasks_checksum, self.reboot, self.mig_config])
        return DriverVersion.model_construct(checksum=identity, version=", ".join(str(part) for part in parts if part))

    def steps(self, mig_step: HostStep | None) -> list[HostStep]:
        """Return the steps for one host, or none if it needs nothing. `mig_step` is set if its layout differs."""
        if self.is_driver:
            return [HostStep.DRIVER]
        wanted = (HostStep.TASKS if self.tasks_name else None, mig_step, HostStep.REBOOT if self.reboot else None)
        steps = [step for step in wanted if step]
        return [*steps, HostStep.VERIFY] if steps else []


class WorkRecord(BaseModel, frozen=True):
    """This is stored in the node's UpgradeRecord. It is written before each step, so a killed run knows what began."""

    action: str = ""
    # This is the checksum of the target that the steps are for.
    target: str = ""
    # These have yet to succeed. The first is the current one.
    steps: list[HostStep] = []
    # This grows with each order, so an outcome cannot be taken for that of another.
    order_number: int = 0
    has_begun: bool = False
    is_touched: bool = False
    # The host had this boot ID before its reboot. It is never rebooted while it has another.
    boot_id: str = ""
    has_rebooted: bool = False
    passed_checks: list[str] = []
    # These four describe the host before the work.
    previous_driver: str = ""
    gpus: int = 0
    had_driver: bool = False
    known_problems: list[str] = []
    # After a failure, this step is to bring the host back into service.
    recovery: HostStep | None = None
    # This is the failure that the recovery follows.
    failure: str = ""
    # Somebody had drained the node with gpu_node, and gets it back drained.
    stays_drained: bool = False

    @classmethod
    def parse(cls, stored: Json) -> WorkRecord:
        """A record that was damaged by hand has no target, so its work begins again."""
        try:
            return cls.model_validate(stored)
        except ValidationError:
            return cls(action=str(stored.get("action")), is_touched=True)

    @property
    def step(self) -> HostStep | None:
        return self.steps[0] if self.steps else None

    def dump(self, **changes: Any) -> Json:
        return self.model_copy(update=changes).model_dump(mode="json", exclude_defaults=True)
