"""This module defines what a run of a playbook remembers from one round to the next.

None of it has to survive the run. What a later run needs is in the cluster or on the hosts.
"""

from __future__ import annotations

from pydantic import BaseModel

from ..._common.data import Json
from ..._engine.conditions import Condition


class RunMemory(BaseModel):
    has_begun: bool = False
    # These are the rollouts of the hosts outside Kubernetes.
    rollouts: list[Json] = []
    # Once the rollouts hold the run's options, they are not applied again, so that another run's pause survives.
    is_request_stored: bool = False
    # These two settle what upgrade_state=running means. See RolloutRequest.
    accepted: dict[str, list[str]] = {}
    ends_abort: bool = False
    # These runs had worked on the rollouts before this one began.
    earlier_runs: set[str] = set()
    # These had no work left for this run, which is a new request for the same maintenance.
    closed_rollouts: set[str] = set()
    # The run tries again what had failed before it began. These have the order, or the time, of each node's failure.
    retried_orders: dict[str, str] = {}
    retried_failures: dict[str, str] = {}

    # This run has completed the work on these nodes.
    finished: set[str] = set()
    # These had the work before it began. They are not due again when their rollout finishes.
    finished_earlier: set[str] = set()
    # These have failed, and were brought back with their old driver.
    recoveries: dict[str, Condition] = {}
    evicted: set[str] = set()
    has_changed: bool = False
    warnings: list[str] = []
    # Some host was last at work at this time.
    worked_at: float = 0
    # Once the run has given up, it only returns the untouched hosts to service and stores the rollout.
    failure: str = ""
    failure_remark: str = ""
    failure_conditions: list[Condition] = []

    # This has a checksum of the last order of each host. Repeating one only polls the host.
    last_orders: dict[str, str] = {}
    poll_seconds: float = 0
    printed: list[str] = []
