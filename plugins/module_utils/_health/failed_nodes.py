"""This module gives a run the doctor's view of the nodes that have failed."""

from __future__ import annotations

from datetime import datetime

from .._engine.conditions import Condition
from .._k8s.selectors import Selector
from .._k8s.snapshot import Snapshot


def diagnose_failed_nodes(snapshot: Snapshot, now: datetime) -> dict[str, Condition]:
    """Return the cause of each node that is broken or degraded."""
    # Ansible compiles what a task imports for each run, and few runs need the doctor's report.
    from .doctor.report import examine_fleet
    from .doctor.states import Health

    report = examine_fleet(snapshot, now, Selector.parse(""), {}, {})
    failed = {node.name for node in report.nodes if node.state in (Health.BROKEN, Health.DEGRADED)}
    return {name: cause for cause in report.conditions or () for name in cause.nodes if name in failed}
