"""This module defines what one run may do, apart from what its rollouts allow."""

from __future__ import annotations

from typing import NamedTuple

from .node_state import NodeUpgradeState
from .state_machine import NodeStateMachine


class RunOptions(NamedTuple):
    """These say which nodes one run may start, within the rollouts' limits. It finishes those in progress anyway."""

    only_auto: bool = False
    # The run is about to end, so it starts no further node.
    is_ending: bool = False
    # The run is for another driver than the one that is stored now, so no further node is its business.
    is_superseded: bool = False
    check_mode: bool = False
    # These are the UIDs of the pods of failed health checks that this run tries again.
    retried_checks: frozenset[str] = frozenset()
    # This plans the next step of a node that has started.
    machine: type[NodeStateMachine] = NodeStateMachine
    # At most this many units are under way in all pools together. With 0, only each pool's budget counts.
    max_units: int = 0

    def covers(self, node: NodeUpgradeState) -> bool:
        """A closed node belongs to a unit that is under way, which any run finishes."""
        return not self.is_superseded and (node.policy.auto_upgrade or not self.only_auto or node.is_closed)
