"""This module reads the fleet for a check, and says whether its nodes are the operator's business."""

from __future__ import annotations

from datetime import datetime

from ..._fleet.fleet import Fleet
from ..._fleet.ownership import FINALIZER
from ..._fleet.pools import read_pools, stored_policy
from ..._k8s.snapshot import Snapshot


def read_fleet(snapshot: Snapshot, now: datetime) -> Fleet:
    policy = stored_policy(snapshot, now)
    return Fleet(policy, read_pools(policy, {}))


def is_managed(fleet: Fleet) -> bool:
    """Before an install and from an uninstall on, no node is meant to serve. The namespace may not be known either."""
    policy = fleet.policy
    return policy.stored is not None and FINALIZER in policy.stored.finalizers and not policy.is_being_deleted
