"""This module defines the checks that a node must pass before it returns to service."""

from __future__ import annotations

from datetime import timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from .._common.data import Json
from .._common.times import parse_duration
from .base import Section
from .scalars import DnsLabel, Verbatim
from .schedule import TimeSpan

_DEFAULT_TIMEOUT = "30m"
# On eight GPUs, level 3 can take over half an hour, and level 4 several times that.
_DCGM_TIMEOUTS = {3: "1h", 4: "4h"}


class DcgmDiag(Section):
    level: Annotated[int, Field(ge=1, le=4)] = Field(1, description="This is the run level of dcgmi diag.")


def time_limit_of(timeout: str, dcgm_diag: DcgmDiag | None) -> timedelta:
    return parse_duration(timeout or _DCGM_TIMEOUTS.get(dcgm_diag.level if dcgm_diag else 0, _DEFAULT_TIMEOUT))


def _validate_pod_spec(spec: Json) -> Json:
    """The API server checks the rest, in a dry run before any node is drained."""
    for field in ("containers", "initContainers", "tolerations"):
        items = spec.get(field, [])
        if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            raise ValueError(f"{field} must be a list of mappings")
    containers = [*spec.get("containers", []), *spec.get("initContainers", [])]
    is_complete = all(isinstance(container.get(key), str) for container in containers for key in ("name", "image"))
    if spec and not (spec.get("containers") and is_complete):
        raise ValueError("must have containers, each with a name and an image")
    return spec


class HealthCheck(Section):
    """This check runs as a pod on each node while that is still cordoned."""

    #: A name that no other check has.
    name: DnsLabel
    timeout: TimeSpan = Field("", description="The default is 30m, or 1h and 4h for DCGM's levels 3 and 4.")
    pod_spec: Annotated[Verbatim, AfterValidator(_validate_pod_spec)] = Field(
        {}, description="The check passes if this pod succeeds."
    )
    #: Run `dcgmi diag` instead of a `podSpec`.
    dcgm_diag: DcgmDiag | None = None

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        if bool(self.pod_spec) == bool(self.dcgm_diag):
            raise ValueError("must have either podSpec or dcgmDiag")
        if self.time_limit < timedelta(seconds=1):
            raise ValueError("needs a timeout of at least 1s")
        return self

    @property
    def time_limit(self) -> timedelta:
        return time_limit_of(self.timeout, self.dcgm_diag)


def _require_distinct_names(checks: list[HealthCheck]) -> list[HealthCheck]:
    if len({check.name for check in checks}) < len(checks):
        raise ValueError("each check needs a name of its own")
    return checks


HealthChecks = Annotated[list[HealthCheck], AfterValidator(_require_distinct_names)]
