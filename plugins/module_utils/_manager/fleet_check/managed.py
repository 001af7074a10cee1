"""This module says whether a fleet's nodes are the operator's business."""

from __future__ import annotations

from ..._fleet.fleet import Fleet
from ..._fleet.ownership import FINALIZER


def is_managed(fleet: Fleet) -> bool:
    """Before an install and from an uninstall on, no node is meant to serve. The namespace may not be known either."""
    policy = fleet.policy
    return policy.stored is not None and FINALIZER in policy.stored.finalizers and not policy.is_being_deleted
