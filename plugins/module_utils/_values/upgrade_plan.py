"""This module reads a saved upgrade plan, of which a rollout needs only what is approved."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from .._api.rollout import Timestamp
from .._common.data import Json
from .._common.errors import FleetError

PLAN_KIND, PLAN_FORMAT = "UpgradePlan", 1
_MAX_PLAN_BYTES = 50_000_000
# The approval is stored in a GPURollout, and an object in etcd has a size limit.
_MAX_NODES, _MAX_JOBS = 10_000, 20_000
_ADVICE = "Make one with the upgrade playbook, --check and upgrade_plan_out."
_Id = Annotated[str, Field(pattern="^[0-9a-f]{12}$")]


class PlannedNode(BaseModel):
    name: Annotated[str, Field(max_length=253)]
    pool: str


class PlannedJob(BaseModel):
    ids: list[_Id]
    owner_id: _Id | Literal[""]


class PlannedOwner(BaseModel):
    # The owner had this many GPU pods, and the plan has a row for this many of them.
    pods: int
    rows: int


class SavedPlan(BaseModel):
    """The plan's other fields are for people."""

    kind: Literal["UpgradePlan"]
    format: Literal[1]
    created_at: Timestamp
    policy_uid: str
    spec_checksum: str
    options: Json
    nodes: Annotated[list[PlannedNode], Field(max_length=_MAX_NODES)]
    jobs: Annotated[list[PlannedJob], Field(max_length=_MAX_JOBS)]
    owners: dict[_Id, PlannedOwner]


def read_plan(given: Any) -> SavedPlan:
    """`given` is the plan as a mapping or as JSON, or the path of its file."""
    is_path = isinstance(given, str) and not given.lstrip().startswith("{")
    label = f"The plan {given}" if is_path else "The plan"
    try:
        if isinstance(given, str):
            given = json.loads(_read_file(given, label) if is_path else given)
        return SavedPlan.model_validate(given)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'its content'}: {first['msg']}"
        raise FleetError(f"{label} is not a valid upgrade plan ({problem}). Nothing was changed. {_ADVICE}") from None
    except (ValueError, RecursionError) as error:
        raise FleetError(f"{label} is not JSON ({error}). Nothing was changed. {_ADVICE}") from None


def _read_file(path: str, label: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MAX_PLAN_BYTES + 1)
    except OSError as error:
        raise FleetError(f"{label} cannot be read: {error.strerror}. Nothing was changed.") from None
    if len(content) > _MAX_PLAN_BYTES:
        raise FleetError(f"{label} is larger than {_MAX_PLAN_BYTES // 1_000_000} MB. Nothing was changed.")
    return content
