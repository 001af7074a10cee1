"""This module reads and writes a rollout's status, at a cost that does not grow with its list of interrupted jobs.

That list can have thousands of entries. They are added at its end, so most of it is as it was at the last reading.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from ..._api.rollout import GpuRolloutStatus, InterruptedJob
from ..._common.data import Json
from ..._values.parse import parse_leniently

_JOBS = "interruptedJobs"


class KnownJobs(NamedTuple):
    """These are the same entries, as they are stored and as they were parsed."""

    stored: list[Json]
    parsed: list[InterruptedJob]

    @classmethod
    def of(cls, data: Json | None, status: GpuRolloutStatus | None) -> KnownJobs:
        stored, parsed = (data or {}).get(_JOBS) or [], status.interrupted_jobs if status else []
        # The two do not line up if an entry was left out for not being valid.
        return cls(stored, parsed) if parsed and len(stored) == len(parsed) else cls([], [])


def parse_status(data: Json, known: KnownJobs) -> GpuRolloutStatus:
    jobs = data.get(_JOBS) or []
    unchanged = _count_leading(map(operator.eq, jobs, known.stored))
    status = parse_leniently(GpuRolloutStatus, {**data, _JOBS: jobs[unchanged:]})
    return status.model_copy(update={"interrupted_jobs": known.parsed[:unchanged] + status.interrupted_jobs})


def dump_status(status: GpuRolloutStatus, known: KnownJobs) -> Json:
    unchanged = _count_leading(map(operator.is_, status.interrupted_jobs, known.parsed))
    data = status.model_copy(update={"interrupted_jobs": status.interrupted_jobs[unchanged:]}).dump()
    return {**data, _JOBS: known.stored[:unchanged] + data.get(_JOBS, [])} if unchanged else data


def _count_leading(matches: Iterable[bool]) -> int:
    return sum(takewhile(bool, matches))
